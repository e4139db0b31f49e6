<?php

declare(strict_types=1);

namespace Penstock\Tests\Support;

use PHPUnit\Framework\TestCase;

/** A test with a folder of its own, whose processes stop when it ends. */
abstract class ServerTestCase extends TestCase
{
    /** A client's timeout that a busy machine does not reach. */
    protected const PATIENT = 20.0;

    protected string $folder;
    private array $processes = [];

    protected function setUp(): void
    {
        $this->folder = sys_get_temp_dir() . '/penstock-php-' . bin2hex(random_bytes(6));
        mkdir($this->folder);
    }

    protected function tearDown(): void
    {
        foreach (array_reverse($this->processes) as $process) {
            $process->stop();
        }
        exec('rm -rf ' . escapeshellarg($this->folder));
    }

    protected function running(Process $process): Process
    {
        return $this->processes[] = $process;
    }

    protected function serve(string $policy, ?string $listen = null): Server
    {
        return $this->running(new Server($this->folder, $policy, $listen));
    }
}
