<?php

declare(strict_types=1);

namespace Penstock\Testing;

use Penstock\BadRequest;
use Penstock\Decision;
use Penstock\Hold;
use Penstock\Http\Body;
use Penstock\Limiter;
use Penstock\Reason;

/** A Limiter for an application's own tests. It allows all that it was not told to refuse, and never sleeps. */
final class FakeLimiter implements Limiter
{
    /** @var list<Call> */
    private array $calls = [];

    /** @var array<string, array{int, Decision}> By policy: the checks still to allow, and the answer after them. */
    private array $scripts = [];

    /** Refuses checks of this policy ("*" for any), once $after more of them have passed. */
    public function refuse(string $policy = '*', int $retryAfter = 60, int $after = 0): self
    {
        $headers = ['Retry-After' => (string) $retryAfter, 'Cache-Control' => 'no-store'];
        $refusal = new Decision(false, Reason::Limited, 429, $retryAfter * 1000, headers: $headers);
        return $this->answer($refusal, $policy, $after);
    }

    /** Answers as a client does whose server is down. */
    public function unreachable(bool $allowed = true, string $policy = '*'): self
    {
        return $this->answer(Decision::unreachable($allowed), $policy);
    }

    /** Gives this very decision. */
    public function answer(Decision $decision, string $policy = '*', int $after = 0): self
    {
        $this->scripts[$policy] = [$after, $decision];
        return $this;
    }

    /** Allows everything again. */
    public function allow(): self
    {
        $this->scripts = [];
        return $this;
    }

    /** @return list<Call> The checks so far, oldest first: all, or those that named this policy. */
    public function calls(?string $policy = null): array
    {
        $wanted = static fn (Call $call): bool => $policy === null || in_array($policy, $call->policies, true);
        return array_values(array_filter($this->calls, $wanted));
    }

    public function check(array $policies, array $attributes = [], int $cost = 1, bool $dryRun = false): Decision
    {
        return $this->decide('check', $policies, $attributes, $cost, $dryRun);
    }

    public function hold(array $policies, array $attributes = [], int $cost = 1, string $for = '5min'): Hold
    {
        return new Hold($this, $this->decide('hold', $policies, $attributes, $cost, false));
    }

    public function pace(array $policies, array $attributes = [], int $cost = 1, float $maxDelay = 1.0): Decision
    {
        return $this->decide('pace', $policies, $attributes, $cost, false);
    }

    public function settle(string $ticket, ?int $cost = null): bool
    {
        foreach ($this->calls as $call) {
            if ($call->decision->ticket === $ticket && $call->settledCost === null) {
                $call->settledCost = $cost ?? $call->cost;
                return true;
            }
        }
        return false;
    }

    /**
     * @param list<string> $policies
     * @param array<string, string|int|\Stringable|null> $attributes
     */
    private function decide(string $method, array $policies, array $attributes, int $cost, bool $dryRun): Decision
    {
        Body::check($policies, $attributes, $cost, ''); // Throws for the types that the real client throws for.
        if ($cost < 1) {
            throw new BadRequest('bad_cost', "cost is $cost; use a whole number from 1");
        }
        $scripts = array_intersect_key($this->scripts, array_flip([...$policies, '*']));
        $decision = null;
        foreach ($scripts as [$after, $scripted]) {
            if ($after <= 0 && ($decision === null || $decision->allowed)) {
                $decision = $scripted;
            }
        }
        $ticket = $method === 'hold' ? 'fake-' . count($this->calls) : null;
        $decision ??= new Decision(true, Reason::Ok, 200, ticket: $ticket);
        if ($decision->allowed && !$dryRun) {
            foreach (array_keys($scripts) as $policy) {
                --$this->scripts[$policy][0];
            }
        }
        $this->calls[] = new Call($method, $policies, $attributes, $cost, $dryRun, $decision);
        return $decision;
    }
}
