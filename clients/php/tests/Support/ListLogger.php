<?php

declare(strict_types=1);

namespace Penstock\Tests\Support;

use Psr\Log\AbstractLogger;

/** Appends each record to the caller's array. */
final class ListLogger extends AbstractLogger
{
    public function __construct(private array &$records)
    {
    }

    public function log($level, $message, array $context = []): void
    {
        $this->records[] = compact('level', 'message', 'context');
    }
}
