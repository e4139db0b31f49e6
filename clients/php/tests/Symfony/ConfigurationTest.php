<?php

declare(strict_types=1);

namespace Penstock\Tests\Symfony;

use Penstock\Limiter;
use Penstock\Testing\FakeLimiter;
use PHPUnit\Framework\Attributes\DataProvider;
use Symfony\Component\Config\Definition\Exception\InvalidConfigurationException;

final class ConfigurationTest extends KernelTestCase
{
    public function testEnvironmentVariablesAreReadAtRunTime(): void
    {
        $this->boot([
            'address' => '%env(RL_ADDRESS)%',
            'timeout' => '%env(float:RL_SECONDS)%',
            'max_delay' => '%env(float:RL_SECONDS)%',
            'token' => '%env(RL_TOKEN)%',
            'tls' => ['cafile' => '%env(RL_CA)%'],
            'on_error' => ['*' => '%env(RL_MODE)%'],
            'default' => '%env(csv:RL_POLICIES)%',
            'login' => '%env(RL_LOGIN)%',
            'routes' => ['plain' => ['cost' => '%env(int:RL_COST)%']],
        ]);
        $port = $this->server::freePort();
        $this->server->stop();
        $server = $this->serve(self::POLICY . "\nlisten: {api: {address: '127.0.0.1:$port', token: sesame}}");
        $_ENV += [
            'RL_ADDRESS' => $server->address,
            'RL_SECONDS' => '20',
            'RL_TOKEN' => 'sesame',
            'RL_CA' => "$this->folder/ca.pem",
            'RL_MODE' => 'deny',
            'RL_POLICIES' => 'export,api',
            'RL_LOGIN' => 'login',
            'RL_COST' => '2',
        ];
        self::assertSame('200 1/3', self::summary($this->get('/plain')));
        self::assertSame(200, $this->login('ada', 'right')->getStatusCode());
        $server->stop();
        self::assertRefusal(503, 'store_unavailable', $this->get('/plain'));
    }

    public static function breakerPauses(): array
    {
        return [[3600, 2], [0, 0]];
    }

    /** @dataProvider breakerPauses */
    #[DataProvider('breakerPauses')]
    public function testTheBreakerCanBeSetOrTurnedOff(int $pause, int $unsent): void
    {
        $this->boot(['timeout' => 0.05, 'breaker_pause' => $pause]);
        $this->server->pause();
        array_map(fn () => $this->service(Limiter::class)->check(['api']), range(1, 5));
        self::assertCount($unsent, preg_grep('/the breaker is open/', file("$this->folder/app.log")));
    }

    public static function placesOfTheFake(): array
    {
        return [[true], [false]];
    }

    /** @dataProvider placesOfTheFake */
    #[DataProvider('placesOfTheFake')]
    public function testAFakeReplacesTheLimiter(bool $inConfiguration): void
    {
        $this->boot(services: $inConfiguration ? [Limiter::class => FakeLimiter::class] : []);
        if (!$inConfiguration) {
            $this->service('test.service_container')->set(Limiter::class, new FakeLimiter());
        }
        $fake = $this->service(Limiter::class)->refuse('api', after: 1);
        self::assertSame('200', self::summary($this->get('/own', ['HTTP_TOKEN' => 'ada'])));
        self::assertRefusal(429, 'rate_limited', $this->get('/plain'));
        $sent = ['tenant' => 'ada', 'ip' => '127.0.0.1', 'route' => 'own', 'method' => 'GET', 'path' => '/own'];
        self::assertSame($sent, $fake->calls('api')[0]->attributes);
        self::assertCount(1, $fake->calls('export'));
    }

    /** @dataProvider mistakes */
    #[DataProvider('mistakes')]
    public function testAMistakeStopsTheBuild(array $config, string $message): void
    {
        $this->expectException(InvalidConfigurationException::class);
        $this->expectExceptionMessage($message);
        $this->boot($config, secured: false);
    }

    public static function mistakes(): array
    {
        return [
            [['on_error' => ['a-b' => 'open']], 'penstock.on_error.a-b": "open" is neither'],
            [['default' => false], "penstock.default: A rate limit's policies must be"],
            [['default' => ['policies' => 'api']], "penstock.default: A rate limit's policies must be"],
            [['routes' => ['plain' => ['cost' => 0]]], "penstock.routes.plain: A rate limit's cost is 0"],
            [['routes' => ['plain' => ['cost' => ['tokens' => -1]]]], 'cost must map units to whole numbers'],
            [['routes' => ['plain' => ['cost' => [5]]]], 'cost must map units to whole numbers'],
            [['routes' => ['plain' => ['cost' => 'five']]], 'Expected "int"'],
            [['routes' => ['plain' => null]], 'penstock.routes.plain: A rate limit needs policies or a cost'],
            [['routes' => ['plain' => ['policy' => 'api']]], 'Unrecognized option "policy"'],
            [['login' => 'login'], 'penstock.login needs SecurityBundle'],
        ];
    }

    public function testTheManualsPolicyFileServes(): void
    {
        $manual = file_get_contents(dirname(__DIR__, 4) . '/docs/reference/symfony.md');
        self::assertSame(1, preg_match('/^# policy\.yaml\n(.*?)^```/ms', $manual, $found));
        $this->boot(['address' => $this->serve($found[1])->address, 'login' => 'login']);
        self::assertSame('200 99/100', self::summary($this->get('/plain')));
        self::assertSame(401, $this->login('ada', 'wrong')->getStatusCode());
    }
}
