<?php

declare(strict_types=1);

namespace Penstock\Laravel;

use Illuminate\Contracts\Container\Container;
use Illuminate\Http\JsonResponse;
use Illuminate\Http\Request;
use Illuminate\Routing\Router;
use Penstock\Address;
use Penstock\BadRequest;
use Penstock\Limiter;
use Symfony\Component\HttpFoundation\Response;

/** The route middleware "penstock:POLICY,...,cost=N". Its state is on the request, so workers may be long-lived. */
final class LimitRequest
{
    /** The request attribute that holds the Penstock\Decision. */
    public const DECISION = 'penstock.decision';
    private const CHARGED = 'penstock.charged';

    public function __construct(private readonly Container $app, private readonly Settings $settings)
    {
    }

    public function handle(Request $request, \Closure $next, string ...$parameters): Response
    {
        [$policies, $cost] = self::parse($parameters);
        // A use as global middleware runs before the route is known, and cannot be merged with the route's.
        $charged = $request->attributes->get(self::CHARGED, []);
        $policies = array_values(array_diff($policies, $charged));
        if ($policies === []) {
            return $next($request);
        }
        $decision = $this->app->make(Limiter::class)
            ->pace($policies, $this->attributes($request), $cost, $this->settings->seconds('max_delay'));
        $request->attributes->add([self::DECISION => $decision, self::CHARGED => [...$charged, ...$policies]]);

        // The pipeline turns the exceptions of what follows into responses.
        $response = $decision->allowed ? $next($request) : new JsonResponse($decision->body(), $decision->status);
        // Other middleware may answer with a view, an array or a string.
        $response = $response instanceof Response ? $response : Router::toResponse($request, $response);
        $response->headers->add($request->attributes->get(self::DECISION)->headers());
        return $response;
    }

    /**
     * @param array<string> $parameters
     * @return array{array<string>, int} The policies, once each, and the highest cost.
     */
    private static function parse(array $parameters): array
    {
        $policies = [];
        $cost = 1;
        foreach (array_map(trim(...), $parameters) as $parameter) {
            if (preg_match('/^cost=([1-9]\d{0,12})$/D', $parameter, $found)) {
                $cost = max($cost, (int) $found[1]);
            } elseif (str_contains($parameter, '=')) {
                throw self::misuse("cannot read '$parameter'");
            } else {
                $policies[] = $parameter;
            }
        }
        return $policies === [] || in_array('', $policies, true)
            ? throw self::misuse('lacks the name of a policy')
            : [array_unique($policies), $cost];
    }

    private static function misuse(string $fault): BadRequest
    {
        return new BadRequest('bad_request', "the penstock middleware $fault; write it as penstock:api,export,cost=5");
    }

    /** @return array<string, string|int|\Stringable|null> */
    private function attributes(Request $request): array
    {
        $resolver = $this->settings->resolver();
        $attributes = $resolver === null ? [] : $this->app->make($resolver)->attributes($request);
        // Before routing, cookies are not decrypted yet, and a guard would look up a stranger's token unlimited.
        if (!array_key_exists('tenant', $attributes) && $request->route() !== null) {
            $attributes['tenant'] = $request->user()?->getAuthIdentifier();
        }
        $attributes['ip'] ??= Address::of($request->ip());
        return $attributes;
    }
}
