<?php

declare(strict_types=1);

namespace Penstock\Tests\Support;

/** `penstock serve`, ready when the constructor returns. PENSTOCK_PROGRAM names another build. */
final class Server extends Process
{
    /** What a Client is given. */
    public readonly string $address;

    public function __construct(string $folder, string $policy, ?string $listen = null)
    {
        $listen ??= '127.0.0.1:' . self::freePort();
        $this->address = str_starts_with($listen, 'unix:') ? 'unix://' . substr($listen, 5) : "tcp://$listen";
        $file = tempnam($folder, 'policy');
        file_put_contents($file, $policy);
        $program = getenv('PENSTOCK_PROGRAM') ?: dirname(__DIR__, 4) . '/build/bin/penstock';
        parent::__construct([$program, 'serve', '-c', $file, '--api', $listen, '--admin', '127.0.0.1:0'], "$file.log");
        $this->waitUntil(fn () => str_contains($this->log(), ' ready, with '), 'Penstock to be ready');
    }
}
