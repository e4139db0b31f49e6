<?php

declare(strict_types=1);

namespace Penstock;

/** A mistake in the program or its configuration, such as an unknown policy. Nothing was charged. */
final class BadRequest extends \InvalidArgumentException
{
    /** @param string $error The server's stable code, such as "unknown_policy". */
    public function __construct(public readonly string $error, string $message, int $status = 400)
    {
        parent::__construct("$message ($error)", $status);
    }
}
