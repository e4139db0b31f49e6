<?php

declare(strict_types=1);

namespace Penstock\Http;

/**
 * As much HTTP/1.1 as Penstock's API needs. A request is sent once at most.
 *
 * @internal
 */
final class Connection
{
    private const ADDRESS = '~^(?:unix://[^\0]+|(?:tcp|tls)://(?<host>(?:[\w.-]+|\[[\da-fA-F:.]+\]):\d+))$~D';
    private const MAX_REPLY_BYTES = 1 << 20;

    private readonly string $headers;
    private readonly Socket $socket;
    private bool $busy = false;

    /** @param array<string, mixed> $tls */
    public function __construct(
        string $address,
        #[\SensitiveParameter] ?string $token,
        #[\SensitiveParameter] array $tls,
    ) {
        if (!preg_match(self::ADDRESS, $address, $parts)) {
            throw new \InvalidArgumentException(
                "Penstock's address is \"$address\"; use tcp://HOST:PORT, tls://HOST:PORT or unix:///PATH",
            );
        }
        if ($token !== null && preg_match('/[\x00-\x1f\x7f]/', $token)) {
            throw new \InvalidArgumentException("Penstock's token holds a control character, such as a line feed");
        }
        $this->headers = 'Host: ' . ($parts['host'] ?? 'localhost') . "\r\nContent-Type: application/json\r\n"
            . ($token === null || $token === '' ? '' : "X-Penstock-Token: $token\r\n");
        $this->socket = new Socket($address, $tls);
    }

    /**
     * @param int $deadline In the nanoseconds of hrtime().
     * @return array{int, string} The status and the body.
     * @throws Unreachable
     */
    public function post(string $path, string $body, int $deadline): array
    {
        if ($this->busy) {
            throw new Unreachable('a call began in the middle of another, as from a signal handler');
        }
        $this->busy = true;
        $reusable = false;
        // Frameworks turn the warnings of a failing socket into exceptions, some even behind an @.
        set_error_handler(static fn (): bool => true, E_WARNING | E_NOTICE);
        try {
            $this->socket->acquire($deadline);
            $head = "POST $path HTTP/1.1\r\n{$this->headers}Content-Length: " . strlen($body);
            $this->socket->write("$head\r\n\r\n$body", $deadline);
            [$status, $reply, $reusable] = $this->readReply($deadline);
            return [$status, $reply];
        } finally {
            $reusable ? $this->socket->release() : $this->socket->close();
            restore_error_handler();
            $this->busy = false;
        }
    }

    /** @return array{int, string, bool} The status, the body, and whether the connection can go on. */
    private function readReply(int $deadline): array
    {
        $bytes = '';
        while (($end = strpos($bytes, "\r\n\r\n")) === false && strlen($bytes) < self::MAX_REPLY_BYTES) {
            $bytes .= $this->socket->read($deadline);
        }
        $head = strtolower(substr($bytes, 0, (int) $end + 2));
        if (
            !preg_match('~^http/1\.[01] (\d{3}).*\r\ncontent-length: *(\d{1,9}) *\r\n~s', $head, $found)
            || (int) $found[2] > self::MAX_REPLY_BYTES
        ) {
            throw new Unreachable("the reply is not Penstock's");
        }
        $size = $end + 4 + (int) $found[2];
        while (strlen($bytes) < $size) {
            $bytes .= $this->socket->read($deadline);
        }
        $reusable = strlen($bytes) === $size && !str_contains($head, "\r\nconnection: close");
        return [(int) $found[1], substr($bytes, $end + 4, (int) $found[2]), $reusable];
    }
}
