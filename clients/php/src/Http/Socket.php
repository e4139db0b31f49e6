<?php

declare(strict_types=1);

namespace Penstock\Http;

/**
 * A socket that outlives the script, and is used again only if its last call ran to the end.
 *
 * A script can die in mid-call without running another line, and the reply that it left may not have
 * arrived yet. So the proof of a finished call has to live on the socket itself. A stream's chunk size
 * is a number that PHP keeps with a persistent stream, and costs no system call: while the socket is
 * idle it holds a mark, and during a call an ordinary size. The mark names the process, so that a
 * forked child never shares its parent's socket, and the time, so that a socket is retired before a
 * server or a NAT drops it for idleness.
 *
 * Deadlines are in the nanoseconds of hrtime().
 *
 * @internal
 */
final class Socket
{
    private const NEW = 8192; // PHP's default.
    private const IN_CALL = 8191;
    private const TICK_SECONDS = 15;

    /** @var resource|null */
    private $stream = null;

    /** @param array<string, mixed> $tls PHP's SSL context options. */
    public function __construct(private readonly string $address, private readonly array $tls)
    {
    }

    /** Starts a call on a socket with nothing owed on it. */
    public function acquire(int $deadline): void
    {
        for ($try = 0; $try < 2; ++$try) {
            if (!is_resource($this->stream)) {
                $this->connect($deadline);
            }
            $mark = stream_set_chunk_size($this->stream, self::IN_CALL);
            if ($mark === self::NEW || (($mark === self::mark(0) || $mark === self::mark(1)) && $this->isQuiet())) {
                return;
            }
            $this->close();
        }
        throw new Unreachable('no clean connection');
    }

    /** Ends a call whose reply has been read whole. */
    public function release(): void
    {
        stream_set_chunk_size($this->open(), self::mark(0));
    }

    public function close(): void
    {
        if (is_resource($this->stream)) {
            fclose($this->stream);
        }
        $this->stream = null;
    }

    public function write(string $bytes, int $deadline): void
    {
        // In pieces, since fwrite() would start its timeout afresh after each partial write.
        for ($at = 0; $at < strlen($bytes); $at += $written) {
            $this->waitUntil($deadline);
            $written = fwrite($this->open(), substr($bytes, $at, self::IN_CALL));
            if (!$written) {
                throw $this->failure();
            }
        }
    }

    /** At least one byte. */
    public function read(int $deadline): string
    {
        $this->waitUntil($deadline);
        $bytes = fread($this->open(), self::IN_CALL);
        return $bytes === false || $bytes === '' ? throw $this->failure() : $bytes;
    }

    private static function mark(int $ticksAgo): int
    {
        $tick = intdiv(hrtime()[0], self::TICK_SECONDS) - $ticksAgo;
        return 1 << 30 | ($tick & 0xFF) << 22 | getmypid() & 0x3FFFFF;
    }

    private function connect(int $deadline): void
    {
        $context = stream_context_create(['socket' => ['tcp_nodelay' => true], 'ssl' => $this->tls]);
        $flags = STREAM_CLIENT_CONNECT | STREAM_CLIENT_PERSISTENT;
        $seconds = self::millisecondsLeft($deadline) / 1000;
        $this->stream = stream_socket_client($this->address, $code, $why, $seconds, $flags, $context)
            ?: throw new Unreachable('cannot connect: ' . ($why ?: 'the TLS handshake failed'));
    }

    /** Whether the peer has neither closed the socket nor spoken unasked. */
    private function isQuiet(): bool
    {
        stream_set_timeout($this->open(), 0, 1); // Less than poll() can wait.
        $bytes = fread($this->open(), 1);
        return ($bytes === false || $bytes === '') && stream_get_meta_data($this->open())['timed_out'];
    }

    private function waitUntil(int $deadline): void
    {
        $left = self::millisecondsLeft($deadline);
        stream_set_timeout($this->open(), intdiv($left, 1000), $left % 1000 * 1000);
    }

    private static function millisecondsLeft(int $deadline): int
    {
        $left = $deadline - hrtime(true);
        return $left > 0 ? intdiv($left + 999_999, 1_000_000) : throw new Unreachable('timed out');
    }

    /** @return resource */
    private function open()
    {
        // A signal handler that checks in the middle of a check replaces the socket.
        return is_resource($this->stream) ? $this->stream : throw new Unreachable('the call was interrupted');
    }

    private function failure(): Unreachable
    {
        return new Unreachable(stream_get_meta_data($this->open())['timed_out'] ? 'timed out' : 'connection lost');
    }
}
