<?php

declare(strict_types=1);

namespace Penstock\Laravel;

use Illuminate\Contracts\Container\Container;
use Illuminate\Routing\Events\RouteMatched;
use Illuminate\Routing\Router;
use Illuminate\Support\ServiceProvider;
use Penstock\Client;
use Penstock\Limiter;

/** Binds Penstock\Limiter, and adds the route middleware "penstock". */
final class PenstockServiceProvider extends ServiceProvider
{
    private const CONFIG = __DIR__ . '/../../config/penstock.php';

    public function register(): void
    {
        $this->mergeConfigFrom(self::CONFIG, 'penstock');
        $this->app->singleton(Limiter::class, static function (Container $app): Limiter {
            $settings = $app->make(Settings::class);
            return new Client(
                $settings->text('address') ?? '',
                $settings->seconds('timeout'),
                $settings->entries('on_error'),
                $app->make('log')->channel($settings->text('log_channel')),
                $settings->text('token'),
                $settings->entries('tls'),
            );
        });
    }

    public function boot(Router $router, Settings $settings): void
    {
        $this->publishes([self::CONFIG => $this->app->configPath('penstock.php')], 'penstock-config');
        $router->aliasMiddleware('penstock', LimitRequest::class);
        $order = new MiddlewareOrder($router, $settings);
        // Last of the listeners, since the others may add middleware or prepare what a controller needs.
        $this->app->booted(static function () use ($router, $order): void {
            $router->matched(static fn (RouteMatched $event) => $order->arrange($event->route));
        });
    }
}
