<?php

// One PHP process of the load: worker.php SETTINGS, a JSON object. It prints "ready", waits for the lock on the
// file `gate`, decides for `seconds`, and prints its counts as JSON.
// The file `limiter` returns a function from the settings to a limiter: a function from a subject to its verdict.

declare(strict_types=1);

const WARM_UP = 100;

set_error_handler(static function (int $level, string $message, string $file, int $line): bool {
    return error_reporting() & $level ? throw new ErrorException($message, 0, $level, $file, $line) : true;
});

$settings = json_decode($argv[1], flags: JSON_THROW_ON_ERROR);
$admits = (require __DIR__ . "/$settings->limiter.php")($settings);

if ($settings->greedy) {
    for ($admitted = 0; $admitted <= $settings->limit && $admits('greedy');) {
        $admitted++;
    }
    if ($admitted !== $settings->limit) {
        throw new RuntimeException("a limit of $settings->limit admitted $admitted requests");
    }
}

$decide = static function () use ($admits, $settings): void {
    $subject = sprintf('%012d', mt_rand(0, $settings->subjects - 1));
    if (!$admits($subject)) {
        throw new RuntimeException("the subject $subject was refused");
    }
};
$cpuSeconds = static function (): float {
    $used = getrusage();
    return $used['ru_utime.tv_sec'] + $used['ru_stime.tv_sec']
        + ($used['ru_utime.tv_usec'] + $used['ru_stime.tv_usec']) / 1e6;
};

// Connecting and loading classes stay off the clock.
for ($count = 0; $count < WARM_UP; $count++) {
    $decide();
}
echo "ready\n";
flock(fopen($settings->gate, 'r'), LOCK_SH);

[$cpuBefore, $start] = [$cpuSeconds(), hrtime(true)];
for ($count = 0; ($end = hrtime(true)) - $start < $settings->seconds * 1e9; $count++) {
    $decide();
}
echo json_encode([
    'warm_up' => WARM_UP,
    'decisions' => $count,
    'start' => $start / 1e9,
    'end' => $end / 1e9,
    'cpu' => $cpuSeconds() - $cpuBefore,
]), "\n";
