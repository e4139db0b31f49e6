<?php

declare(strict_types=1);

namespace Penstock\Tests\Symfony;

use Penstock\Tests\Symfony\App\HeaderResolver;
use Penstock\Tests\Symfony\App\Pages;
use PHPUnit\Framework\Attributes\DataProvider;

final class RequestTest extends KernelTestCase
{
    public function testRefusesBeforeTheControllerAndLogsNothing(): void
    {
        $this->boot(secured: false);
        foreach (['200 2/3', '200 1/3', '200 0/3', '429 0/3'] as $expected) {
            self::assertSame($expected, self::summary($response = $this->get('/plain')));
        }
        self::assertRefusal(429, 'rate_limited', $response);
        self::assertSame(3, $this->service(Pages::class)->served);
        self::assertSame('', $this->appLog());
        self::assertSame('200 2/3', self::summary($this->get('/plain', ['REMOTE_ADDR' => '192.0.2.9'])));
    }

    public function testAttributesAndWhatIsNotCharged(): void
    {
        $this->boot();
        $this->assertPaths([
            '/costly' => '200 1/3',
            '/free' => '200',
            '/reports/index' => '200 17/20',
            '/reports/both' => '200 2/3',
            '/reports/open' => '200',
            '/invokable' => '200 13/20',
            '/closure' => '200 16/20',
            '/nested' => '200 2/3',
            '/broken' => '500 2/3',
            '/own' => '200 19/20',
            '/private' => '401',
            '/nowhere' => '404',
        ]);
    }

    public function testTheRouteMapComesFirst(): void
    {
        $this->boot(['default' => [], 'routes' => [
            'by-map' => ['policies' => ['export'], 'cost' => 5],
            'free' => 'api',
            'costly' => ['export'],
            'reports_index' => ['cost' => 9],
            'reports_both' => [],
        ]]);
        $this->assertPaths([
            '/by-map' => '200 15/20',
            '/free' => '200 2/3',
            '/costly' => '200 18/20',
            '/reports/index' => '200 11/20',
            '/reports/both' => '200',
            '/plain' => '200',
        ]);
    }

    public function testALazyFirewallGivesItsUserAndPagesStayCacheable(): void
    {
        $this->boot();
        $session = self::cookie($this->login('ada', 'right'), 'MOCKSESSID');
        self::assertSame('200 2/3', self::summary($this->get('/plain', ['REMOTE_ADDR' => '192.0.2.7'], $session)));
        self::assertSame('200 1/3', self::summary($signedIn = $this->get('/cached', [], $session)));
        self::assertTrue($signedIn->headers->hasCacheControlDirective('private'));
        self::assertSame('200 0/3', self::summary($this->get('/plain', ['HTTP_TOKEN' => 'ada'])));
        self::assertSame('200 2/3', self::summary($this->get('/plain', ['HTTP_TOKEN' => 'bob'])));
        $anonymous = $this->get('/cached');
        self::assertSame('200 2/3', self::summary($anonymous));
        self::assertSame('public, s-maxage=60', $anonymous->headers->get('Cache-Control'));
    }

    public function testAResolverGivesTheTenantOrLeavesItToTheUser(): void
    {
        $this->boot(['resolver' => HeaderResolver::class], services: [HeaderResolver::class]);
        foreach (['ada' => '200 2/3', 'bob' => '200 1/3'] as $user => $expected) {
            $response = $this->get('/plain', ['HTTP_TOKEN' => $user, 'HTTP_TEAM' => 'a']);
            self::assertSame($expected, self::summary($response));
        }
        self::assertSame('200 49/50', self::summary($this->get('/plain', ['HTTP_PLAN' => 'pro'])));
        $unix = ['HTTP_TOKEN' => 'ada', 'REMOTE_ADDR' => 'unix:'];
        self::assertSame('200 2/3', self::summary($this->get('/plain', $unix)));
    }

    public function testADelayAboveMaxDelayIsRefused(): void
    {
        $this->boot(['default' => 'slow', 'max_delay' => 0]);
        self::assertSame(200, $this->get('/plain')->getStatusCode());
        self::assertRefusal(429, 'rate_limited', $this->get('/plain'));
    }

    public function testAnUnknownPolicyIsAnError(): void
    {
        $this->boot(['default' => 'typo']);
        self::assertSame('500', self::summary($this->get('/plain')));
        self::assertStringContainsString('unknown_policy', $this->appLog());
    }

    public static function outages(): array
    {
        return [['stop'], ['pause']];
    }

    /** @dataProvider outages */
    #[DataProvider('outages')]
    public function testFailureModes(string $fault): void
    {
        $this->boot(['timeout' => 0.05, 'login' => 'login', 'on_error' => ['export' => 'deny', 'login' => 'deny']]);
        $this->server->$fault();
        self::assertSame('200', self::summary($this->get('/plain')));
        self::assertRefusal(503, 'store_unavailable', $this->get('/reports/index'));
        self::assertRefusal(503, 'store_unavailable', $this->login('ada', 'right'));
        self::assertMatchesRegularExpression('/failing open.*failing closed/s', $this->appLog());
    }

    private function appLog(): string
    {
        return file_get_contents("$this->folder/app.log");
    }

    /** Each path is asked from an address of its own. */
    private function assertPaths(array $expected): void
    {
        $seen = [];
        foreach (array_keys($expected) as $index => $path) {
            $seen[$path] = self::summary($this->get($path, ['REMOTE_ADDR' => "192.0.2.$index"]));
        }
        self::assertSame($expected, $seen);
    }
}
