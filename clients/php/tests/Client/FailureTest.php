<?php

declare(strict_types=1);

namespace Penstock\Tests\Client;

use Penstock\Tests\Support\ClientTestCase;
use Penstock\Tests\Support\MockServer as Mock;
use PHPUnit\Framework\Attributes\DataProvider;

final class FailureTest extends ClientTestCase
{
    public function testFailureModesDecideAndAreLogged(): void
    {
        $address = "unix://$this->folder/absent.sock";
        $client = $this->client($address, onError: ['login' => 'deny']);
        $open = $client->check(['api'], self::ACME);
        $closed = $client->check(['api', 'login'], self::ACME);
        self::assertSame([true, 200, []], [$open->allowed, $open->status, $open->headers()]);
        self::assertSame([false, 503, '1'], [$closed->allowed, $closed->status, $closed->headers()['Retry-After']]);
        $this->assertDegraded('No such file', $closed);
        self::assertFalse($client->settle('ticket'));
        self::assertSame(['warning', 'warning', 'warning'], array_column($this->logged, 'level'));
        self::assertSame(
            ['failing open', 'failing closed', 'the hold may stay charged'],
            array_column(array_column($this->logged, 'context'), 'outcome'),
        );
        self::assertStringNotContainsString('acme', json_encode($this->logged));
        $strict = $this->client($address, onError: ['*' => 'deny', 'api' => 'allow']);
        self::assertSame([true, false], [$strict->hold(['api'])->allowed, $strict->pace(['other'])->allowed]);
    }

    public function testOneDeadlineCoversADrippedReply(): void
    {
        // Each byte is in time, and the whole would take a minute.
        $mock = $this->mock(['send' => Mock::decision(str_repeat('x', 3000)), 'gap' => 20_000]);
        $start = hrtime(true);
        $this->assertDegraded('timed out', $this->client($mock->address, 0.3)->check(['api']));
        self::assertGreaterThan(0.29e9, hrtime(true) - $start);
        self::assertLessThan(10e9, hrtime(true) - $start);
    }

    public function testTheDeadlineCoversAWriteThatNobodyReads(): void
    {
        $listener = stream_socket_server($address = "unix://$this->folder/deaf.sock");
        $decision = $this->client($address, 0.2)->check(['api'], ['tenant' => str_repeat('x', 260_000)]);
        $this->assertDegraded('timed out', $decision);
        fclose($listener);
    }

    public function testAReplyInPiecesIsJoined(): void
    {
        $mock = $this->mock(['send' => Mock::decision('whole'), 'gap' => 500]);
        self::assertSame('whole', $this->client($mock->address)->check(['api'])->ticket);
    }

    public static function garbage(): array
    {
        return array_map(static fn ($bytes) => [$bytes], [
            'nothing' => '',
            'not HTTP' => "-ERR unknown command\r\n\r\n",
            'endless head' => str_repeat('x', 2 << 20),
            'cut short' => substr(Mock::decision('cut'), 0, -5),
            'huge length' => "HTTP/1.1 200 OK\r\nContent-Length: 999999999\r\n\r\n",
            'chunked' => "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n",
            "another server's 404" => Mock::http('<html>', 404),
            'full server' => Mock::http('{"error":"too_many_connections","message":"Full"}', 429),
            'scalar' => Mock::http('"yes"'),
            'empty object' => Mock::http('{}'),
            'verdict as text' => Mock::decision('t', ['allowed' => 'false']),
            'limits as text' => Mock::decision('t', ['limits' => 'none']),
            'nested header' => Mock::decision('t', ['headers' => ['A' => []]]),
            'split header' => Mock::decision('t', ['headers' => ['A' => "b\r\nC: d"]]),
        ]);
    }

    /** @dataProvider garbage */
    #[DataProvider('garbage')]
    public function testGarbageDegradesAndNothingIsSentTwice(string $bytes): void
    {
        $mock = $this->mock(['send' => Mock::decision('first')], ['send' => $bytes, 'close' => true]);
        $client = $this->client($mock->address, onError: ['*' => 'deny']);
        self::assertSame('first', $client->check(['api'])->ticket);
        $decision = $client->check(['api']);
        self::assertSame([false, true], [$decision->allowed, $decision->degraded]);
        self::assertCount(1, $this->logged);
        self::assertSame([1, 1], $mock->requests());
    }

    public function testAConnectionWithASurplusOrACloseIsNotUsedAgain(): void
    {
        $mock = $this->mock(
            ['send' => Mock::decision('a') . Mock::decision('surplus')],
            ['send' => Mock::http('{"allowed":true,"status":200,"ticket":"b"}', 200, "Connection: close\r\n")],
            ['send' => Mock::decision('c')],
        );
        $client = $this->client($mock->address);
        self::assertSame(['a', 'b', 'c'], array_map(static fn () => $client->check(['api'])->ticket, [1, 2, 3]));
        self::assertSame([1, 2, 3], $mock->requests());
    }

    public function testPaceSleepsNoLongerThanItAgreedTo(): void
    {
        $mock = $this->mock(['send' => Mock::decision('t', ['delay_ms' => 30_000])]);
        $start = time();
        self::assertTrue($this->client($mock->address)->pace(['api'], maxDelay: 0.01)->allowed);
        self::assertLessThan(15, time() - $start);
    }
}
