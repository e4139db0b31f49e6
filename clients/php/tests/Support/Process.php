<?php

declare(strict_types=1);

namespace Penstock\Tests\Support;

/** A child process with its output in a file. */
class Process
{
    private $child;

    public function __construct(array $command, private readonly string $logFile)
    {
        $log = ['file', $logFile, 'a'];
        $unset = static fn ($name) => !str_starts_with($name, 'PENSTOCK_');
        $env = array_filter(getenv(), $unset, ARRAY_FILTER_USE_KEY);
        $env['PATH'] .= ':/usr/sbin';
        $streams = [['file', '/dev/null', 'r'], $log, $log];
        $this->child = proc_open(['env', ...$command], $streams, $pipes, dirname($logFile), $env);
    }

    /** A port below the range that the kernel gives to clients. */
    public static function freePort(): int
    {
        do {
            $port = random_int(10000, 31999);
        } while (!$probe = @stream_socket_server("tcp://127.0.0.1:$port"));
        fclose($probe);
        return $port;
    }

    public function log(): string
    {
        return file_get_contents($this->logFile);
    }

    /** Polls until the condition gives something true. Fails, with the log, if the process ends first. */
    public function waitUntil(callable $condition, string $what): mixed
    {
        for ($deadline = time() + 30; !$result = $condition(); usleep(5000)) {
            if (time() > $deadline || !proc_get_status($this->child)['running']) {
                throw new \RuntimeException("gave up waiting for $what:\n" . $this->log());
            }
        }
        return $result;
    }

    public function pause(): void
    {
        proc_terminate($this->child, SIGSTOP);
        $pid = proc_get_status($this->child)['pid'];
        $running = static fn ($task) => !str_contains((string) @file_get_contents($task), ') T ');
        $this->waitUntil(static fn () => !array_filter(glob("/proc/$pid/task/*/stat"), $running), 'the pause');
    }

    public function resume(): void
    {
        proc_terminate($this->child, SIGCONT);
    }

    public function stop(int $signal = SIGTERM): void
    {
        if (is_resource($this->child)) {
            $this->resume();
            proc_terminate($this->child, $signal);
            proc_close($this->child);
        }
    }
}
