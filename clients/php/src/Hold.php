<?php

declare(strict_types=1);

namespace Penstock;

/** A charge whose true cost is yet to be told. Left open, it stays charged. */
final class Hold
{
    public readonly bool $allowed;

    /** Null if the hold was refused, or if the server could not be reached. */
    public readonly ?string $ticket;

    public function __construct(private readonly Limiter $limiter, public readonly Decision $decision)
    {
        $this->allowed = $decision->allowed;
        $this->ticket = $decision->ticket;
    }

    /** Replaces the held cost, or keeps it if null, and frees concurrency. See Limiter::settle. */
    public function settle(?int $cost = null): bool
    {
        return $this->ticket !== null && $this->limiter->settle($this->ticket, $cost);
    }

    /** Gives the whole charge back. */
    public function cancel(): bool
    {
        return $this->settle(0);
    }
}
