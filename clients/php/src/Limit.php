<?php

declare(strict_types=1);

namespace Penstock;

/** One limit's part in a decision. */
final class Limit
{
    public function __construct(
        public readonly string $policy,
        public readonly string $name,
        public readonly string $subject,
        public readonly bool $allowed,
        public readonly int $limit,
        public readonly int $remaining,
        public readonly int $resetAfterMs,
        public readonly bool $shadow = false,
    ) {
    }
}
