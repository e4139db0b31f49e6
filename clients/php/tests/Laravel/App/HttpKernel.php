<?php

declare(strict_types=1);

namespace Penstock\Tests\Laravel\App;

use Illuminate\Auth\Middleware\Authenticate;
use Illuminate\Auth\Middleware\AuthenticateWithBasicAuth;
use Illuminate\Foundation\Bootstrap;
use Illuminate\Foundation\Http\Kernel;
use Illuminate\Routing\Middleware\SubstituteBindings;

final class HttpKernel extends Kernel
{
    // Without those that install error handlers and class aliases for the whole process.
    protected $bootstrappers = [
        Bootstrap\LoadConfiguration::class,
        Bootstrap\RegisterProviders::class,
        Bootstrap\BootProviders::class,
    ];
    protected $middlewareGroups = ['api' => ['penstock:api', SubstituteBindings::class]];
    protected $routeMiddleware = ['auth' => Authenticate::class, 'auth.basic' => AuthenticateWithBasicAuth::class];
}
