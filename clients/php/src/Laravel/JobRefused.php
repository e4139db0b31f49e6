<?php

declare(strict_types=1);

namespace Penstock\Laravel;

use Penstock\Decision;

/** A job was refused, and releasing it would not help. */
final class JobRefused extends \RuntimeException
{
    public function __construct(public readonly Decision $decision, string $message)
    {
        parent::__construct($message);
    }
}
