<?php

// The usual recipe: one EVALSHA from phpredis, with no headers and no failure mode.

declare(strict_types=1);

return static function (stdClass $settings): Closure {
    $redis = new Redis();
    $redis->pconnect('127.0.0.1', $settings->redis_port);
    $sha = $redis->script('load', file_get_contents(__DIR__ . '/../recipe.lua'));
    $bucket = [(string) $settings->limit, (string) ($settings->per_hour / 3_600_000)];
    return static fn (string $subject): bool => $redis->evalSha($sha, ["rl:api:$subject", ...$bucket], 1)[0] === 1;
};
