<?php

declare(strict_types=1);

namespace Penstock\Tests\Client;

use Penstock\Tests\Support\ClientTestCase;
use PHPUnit\Framework\Attributes\DataProvider;

final class ComposerTest extends ClientTestCase
{
    public static function repositoryTypes(): array
    {
        return [['vcs'], ['path']];
    }

    /** @dataProvider repositoryTypes */
    #[DataProvider('repositoryTypes')]
    public function testThePackageInstallsOfflineAndChecks(string $type): void
    {
        $root = dirname(__DIR__, 4);
        $this->command(['mkdir', '-p', 'penstock/clients/php', 'app']);
        $this->command(['cp', "$root/composer.json", 'penstock']);
        $this->command(['cp', '-r', "$root/clients/php/src", 'penstock/clients/php']);
        $env = ['env', '-i', 'PATH=' . getenv('PATH'), "HOME=$this->folder", 'COMPOSER_ALLOW_SUPERUSER=1'];
        foreach (['init -b main', 'add .', '-c user.name=Test -c user.email=test@example.org commit -m All'] as $step) {
            $this->command([...$env, 'git', ...explode(' ', $step)], 'penstock');
        }
        $psrLog = [
            'name' => 'psr/log',
            'version' => '1.1.4',
            'dist' => ['type' => 'path', 'url' => dirname(stream_resolve_include_path('Psr/Log/autoload.php'))],
            'autoload' => ['psr-4' => ['Psr\\Log\\' => '']],
        ];
        file_put_contents("$this->folder/app/composer.json", json_encode(['repositories' => [
            ['type' => $type, 'url' => $type === 'vcs' ? "file://$this->folder/penstock/.git" : '../penstock'],
            ['type' => 'package', 'package' => $psrLog],
            ['packagist.org' => false],
        ]]));
        $this->command([...$env, 'composer', '-n', 'require', '--no-audit', 'penstock/penstock:dev-main'], 'app');
        $code = 'require "vendor/autoload.php";
            $client = new Penstock\Client($argv[1], 20, logger: new Psr\Log\NullLogger());
            echo $client->check(["api"], ["tenant" => "acme"])->limits[0]->remaining;';
        $address = $this->serve(self::POLICY)->address;
        self::assertSame('2', $this->command([PHP_BINARY, '-n', '-r', $code, $address], 'app'));
    }
}
