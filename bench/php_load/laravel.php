<?php

// Laravel's throttle middleware for a signed-in user, without the kernel and the router around it.

declare(strict_types=1);

use Illuminate\Auth\GenericUser;
use Illuminate\Cache\RateLimiter;
use Illuminate\Cache\RedisStore;
use Illuminate\Cache\Repository;
use Illuminate\Container\Container;
use Illuminate\Http\Exceptions\ThrottleRequestsException;
use Illuminate\Http\Request;
use Illuminate\Http\Response;
use Illuminate\Redis\RedisManager;
use Illuminate\Routing\Middleware\ThrottleRequests;
use Illuminate\Routing\Middleware\ThrottleRequestsWithRedis;

require_once 'Illuminate/autoload.php';

return static function (stdClass $settings): Closure {
    $redis = new RedisManager(new Container(), 'phpredis', [
        'default' => ['host' => '127.0.0.1', 'port' => $settings->redis_port, 'persistent' => true],
    ]);
    $limiter = new RateLimiter(new Repository(new RedisStore($redis)));
    $middleware = $settings->scripted
        ? new ThrottleRequestsWithRedis($limiter, $redis)
        : new ThrottleRequests($limiter);

    // An application makes these with or without a limiter, so they are made once.
    $user = new GenericUser([]);
    $request = Request::create('/v1/items')->setUserResolver(static fn (): GenericUser => $user);
    $response = new Response();
    $next = static fn (): Response => $response;

    return static function (string $subject) use ($middleware, $user, $request, $response, $next, $settings): bool {
        $user->id = $subject;
        $response->headers->remove('X-RateLimit-Remaining');
        try {
            return $middleware->handle($request, $next, $settings->limit, decayMinutes: 24 * 60) === $response;
        } catch (ThrottleRequestsException) {
            return false;
        }
    };
};
