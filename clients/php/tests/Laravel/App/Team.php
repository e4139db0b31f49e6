<?php

declare(strict_types=1);

namespace Penstock\Tests\Laravel\App;

use Illuminate\Http\Request;
use Penstock\Laravel\AttributeResolver;

/** A middleware that finds the team, and the resolver that depends on it. */
final class Team implements AttributeResolver
{
    public function handle(Request $request, \Closure $next)
    {
        $request->attributes->set('team', $request->query('team'));
        return $next($request);
    }

    public function attributes(Request $request): array
    {
        return ['tenant' => $request->attributes->get('team'), 'plan' => $request->query('plan')];
    }
}
