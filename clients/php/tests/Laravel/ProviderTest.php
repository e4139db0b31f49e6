<?php

declare(strict_types=1);

namespace Penstock\Tests\Laravel;

use Illuminate\Foundation\Console\VendorPublishCommand;
use Penstock\Laravel\Facades\Penstock;
use Penstock\Limiter;
use PHPUnit\Framework\Attributes\BackupGlobals;
use PHPUnit\Framework\Attributes\DataProvider;
use Symfony\Component\Console\Tester\CommandTester;

final class ProviderTest extends LaravelTestCase
{
    /** @backupGlobals enabled */
    #[BackupGlobals(true)]
    public function testThePublishedFileReadsTheEnvironmentAndCanBeCached(): void
    {
        $server = $this->serve("listen: {api: {token: sesame-sesame-sesame}}\npolicies: {api: {limits: {a: 3/366d}}}");
        $this->boot(null);
        $publish = new VendorPublishCommand($this->app['files']);
        $publish->setLaravel($this->app);
        (new CommandTester($publish))->execute(['--tag' => ['penstock-config']]);
        $this->assertFileExists("$this->folder/config/penstock.php");

        $env = [
            'PENSTOCK_ADDRESS' => $server->address,
            'PENSTOCK_TIMEOUT' => '20',
            'PENSTOCK_TOKEN' => 'sesame-sesame-sesame',
            'PENSTOCK_ON_ERROR' => 'deny',
        ];
        $_SERVER = $env + $_SERVER;
        $this->boot(null);
        $_SERVER = array_diff_key($_SERVER, $env);
        // What config:cache writes.
        file_put_contents($this->app->getCachedConfigPath(), '<?php return ' . var_export(config()->all(), true) . ';');
        $this->boot(null);
        $this->route(['api']);
        $this->assertAnswer(200, 2, $this->get());
        $server->stop();
        $this->assertAnswer(503, null, $this->get());
    }

    public function testTheFacadeAndTheContainerShareOneLimiter(): void
    {
        $this->boot();
        $this->assertSame($this->app->make(Limiter::class), Penstock::getFacadeRoot());
        $this->assertTrue(Penstock::hold(['export'], ['tenant' => 1])->cancel());
        $this->assertTrue(Penstock::check(['export'], ['tenant' => 1])->allowed);
        $this->assertFalse(Penstock::check(['export'], ['tenant' => 1])->allowed);
    }

    public function testTheFakeReachesTheMiddleware(): void
    {
        $this->boot();
        $this->route(['api', 'auth:key', 'penstock:export,cost=5']);
        $fake = Penstock::fake()->refuse('export', after: 1);
        $this->assertAnswer(200, null, $this->get('/?user=ann'));
        $this->assertAnswer(429, null, $this->get('/?user=ann'));
        $this->assertCount(2, $fake->calls());
        $call = $fake->calls()[0];
        $request = ['route' => 'GET /', 'method' => 'GET', 'path' => '/'];
        $this->assertSame(
            [['api', 'export'], ['tenant' => 'ann', 'ip' => '203.0.113.7', ...$request], 5],
            [$call->policies, $call->attributes, $call->cost],
        );
    }

    public static function breakerPauses(): array
    {
        return [['3600', 2], ['0', 0]];
    }

    /** @dataProvider breakerPauses */
    #[DataProvider('breakerPauses')]
    public function testTheBreakerCanBeSetOrTurnedOff(string $pause, int $unsent): void
    {
        $this->boot(['timeout' => 0.05, 'breaker_pause' => $pause]);
        $this->server->pause();
        array_map(static fn () => Penstock::check(['api']), range(1, 5));
        $this->assertCount($unsent, preg_grep('/the breaker is open/', file("$this->folder/laravel.log")));
    }

    public static function mistakes(): array
    {
        return [
            [['timeout' => '100ms'], 'penstock.timeout must be seconds'],
            [['breaker_pause' => 'off'], 'penstock.breaker_pause must be seconds'],
            [['max_delay' => -1], 'penstock.max_delay must be seconds'],
            [['address' => 'localhost'], 'address is "localhost"'],
            [['token' => true], 'penstock.token must be a string'],
            [['on_error' => 'deny'], 'penstock.on_error must be an array'],
            [['on_error' => ['api' => 'closed']], "failure mode for 'api'"],
            [['resolver' => 'stdClass'], 'penstock.resolver must be'],
            [['after' => ['auth']], 'penstock.after must be'],
        ];
    }

    /** @dataProvider mistakes */
    #[DataProvider('mistakes')]
    public function testABadSettingIsNamed(array $settings, string $cause): void
    {
        $this->boot($settings);
        $this->route(['api']);
        $this->assertFault($cause, $this->get());
    }

    public function testThePolicyFileInTheDocsWorks(): void
    {
        $manual = file_get_contents(dirname(__DIR__, 4) . '/docs/reference/laravel.md');
        preg_match('/```yaml\n(.*?)```/s', $manual, $found);
        $this->boot(['address' => $this->serve($found[1])->address]);
        $this->route(['penstock:api,export']);
        $this->assertAnswer(200, 9, $this->get());
    }
}
