<?php

declare(strict_types=1);

namespace Penstock\Symfony;

/**
 * Chooses a request's policies, and apart from them its cost, from the first that states them: the route
 * map, the method or closure, the class, the default.
 *
 * @internal
 */
final class Rules
{
    /** @param array<string, RateLimit> $routes By route name. */
    public function __construct(private readonly RateLimit $default, private readonly array $routes)
    {
    }

    /** @return array{list<string>, int} The policies and the cost. */
    public function choose(string $route, callable $controller): array
    {
        $policies = $cost = null;
        foreach ([$this->routes[$route] ?? null, ...self::declared($controller), $this->default] as $rule) {
            $policies ??= $rule?->policies;
            $cost ??= $rule?->cost;
        }
        return [$policies ?? [], $cost ?? 1];
    }

    /**
     * ControllerEvent::getAttributes() would not do: 5.4 lacks it, and it merges a class's with a method's.
     *
     * @return list<RateLimit> The nearest first.
     */
    private static function declared(callable $controller): array
    {
        $function = new \ReflectionFunction($controller(...));
        $class = $function->isAnonymous() ? null : $function->getClosureCalledClass();
        $methods = $class ? [] : [$function];
        $classes = [];
        // Parents count, since a lazy service is a generated subclass without attributes.
        for (; $class; $class = $class->getParentClass()) {
            $classes[] = $class;
            if ($class->hasMethod($function->name)) {
                $methods[] = $class->getMethod($function->name);
            }
        }
        $rules = [];
        foreach ([...$methods, ...$classes] as $place) {
            foreach ($place->getAttributes(RateLimit::class) as $attribute) {
                $rules[] = $attribute->newInstance();
            }
        }
        return $rules;
    }
}
