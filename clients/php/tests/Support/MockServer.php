<?php

declare(strict_types=1);

namespace Penstock\Tests\Support;

/** A server that answers each request by the next step of a script, and logs the connection that it came on. */
final class MockServer extends Process
{
    public readonly string $address;

    /**
     * A step may have: "send" (bytes), "gap" (microseconds before each byte), "close", "signal" (SIGUSR1 to the
     * process that the tenant names, before sending), and "late" (bytes held until that connection's next request).
     */
    public function __construct(string $folder, array $steps)
    {
        $this->address = 'tcp://127.0.0.1:' . self::freePort();
        $file = tempnam($folder, 'mock');
        file_put_contents($file, serialize($steps));
        parent::__construct([PHP_BINARY, __DIR__ . '/mock-server.php', $this->address, $file], "$file.log");
        $this->waitUntil(fn () => str_contains($this->log(), 'ready'), 'the mock');
    }

    public static function http(string $body, int $status = 200, string $headers = ''): string
    {
        return "HTTP/1.1 $status X\r\n{$headers}Content-Length: " . strlen($body) . "\r\n\r\n$body";
    }

    /** An allowing reply, told from others by its ticket. */
    public static function decision(string $ticket, array $more = []): string
    {
        return self::http(json_encode($more + ['allowed' => true, 'status' => 200, 'ticket' => $ticket]));
    }

    /** For each request so far, the number of its connection. */
    public function requests(): array
    {
        preg_match_all('/^request on (\d+)$/m', $this->log(), $found);
        return array_map('intval', $found[1]);
    }
}
