<?php

// Symfony's rate limiter, with its cache and its lock on one Redis connection.

declare(strict_types=1);

use Symfony\Component\Cache\Adapter\RedisAdapter;
use Symfony\Component\Lock\LockFactory;
use Symfony\Component\Lock\Store\RedisStore;
use Symfony\Component\RateLimiter\RateLimiterFactory;
use Symfony\Component\RateLimiter\Storage\CacheStorage;

require_once 'Symfony/Component/Cache/autoload.php';
require_once 'Symfony/Component/RateLimiter/autoload.php';

return static function (stdClass $settings): Closure {
    $redis = RedisAdapter::createConnection(
        "redis://127.0.0.1:$settings->redis_port",
        ['class' => Redis::class, 'persistent' => 1],
    );
    $factory = new RateLimiterFactory(
        ['id' => 'api', 'policy' => 'fixed_window', 'limit' => $settings->limit, 'interval' => '1 day'],
        new CacheStorage(new RedisAdapter($redis)),
        new LockFactory(new RedisStore($redis)),
    );
    return static fn (string $subject): bool => $factory->create($subject)->consume()->isAccepted();
};
