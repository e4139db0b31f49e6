<?php

declare(strict_types=1);

namespace Penstock\Symfony;

use Penstock\Decision;
use Penstock\Limiter;
use Symfony\Component\EventDispatcher\EventSubscriberInterface;
use Symfony\Component\HttpKernel\Event\ControllerEvent;
use Symfony\Component\HttpKernel\Event\ExceptionEvent;
use Symfony\Component\HttpKernel\Event\ResponseEvent;
use Symfony\Component\HttpKernel\KernelEvents;

/**
 * Checks each main request between the firewall and the controller. Its state is in the request, so it
 * suits workers that outlive one.
 *
 * @internal
 */
final class RateLimitSubscriber implements EventSubscriberInterface
{
    private const DECISION = '_penstock';

    public function __construct(
        private readonly Limiter $limiter,
        private readonly Rules $rules,
        private readonly Identity $identity,
        private readonly float $maxDelay,
    ) {
    }

    /** @return array<string, array{string, int}> */
    public static function getSubscribedEvents(): array
    {
        return [
            // Ahead of listeners that load entities.
            KernelEvents::CONTROLLER => ['check', 64],
            // Ahead of error logs and trackers: a refusal is no fault.
            KernelEvents::EXCEPTION => ['refuse', 4096],
            // Behind listeners that replace the response.
            KernelEvents::RESPONSE => ['addHeaders', -512],
        ];
    }

    public function check(ControllerEvent $event): void
    {
        if (!$event->isMainRequest()) {
            return;
        }
        $request = $event->getRequest();
        [$policies, $cost] = $this->rules->choose($request->attributes->get('_route') ?? '', $event->getController());
        if ($policies === []) {
            return;
        }
        $decision = $this->limiter->pace($policies, $this->identity->attributes($request), $cost, $this->maxDelay);
        $request->attributes->set(self::DECISION, $decision);
        if (!$decision->allowed) {
            throw new Refusal($decision);
        }
    }

    public function refuse(ExceptionEvent $event): void
    {
        $thrown = $event->getThrowable();
        if ($thrown instanceof Refusal) {
            $event->setResponse($thrown->response());
        }
    }

    public function addHeaders(ResponseEvent $event): void
    {
        $decision = $event->getRequest()->attributes->get(self::DECISION);
        if ($event->isMainRequest() && $decision instanceof Decision) {
            $headers = $event->getResponse()->headers;
            foreach ($decision->headers() as $name => $value) {
                // A controller that relays a decision of its own keeps its headers.
                if (!$headers->has($name)) {
                    $headers->set($name, $value);
                }
            }
        }
    }
}
