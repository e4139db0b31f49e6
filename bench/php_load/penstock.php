<?php

// Penstock's client.

declare(strict_types=1);

require_once __DIR__ . '/../../clients/php/tests/bootstrap.php';

return static function (stdClass $settings): Closure {
    // The load saturates the cores, where waiting for one could pass the default timeout.
    $client = new Penstock\Client($settings->address, timeout: 10);
    return static function (string $subject) use ($client): bool {
        $decision = $client->check(['api'], ['tenant' => $subject]);
        return $decision->degraded ? throw new RuntimeException('a decision was degraded') : $decision->allowed;
    };
};
