<?php

declare(strict_types=1);

namespace Penstock\Symfony;

use Penstock\Decision;
use Symfony\Component\HttpFoundation\JsonResponse;
use Symfony\Component\HttpKernel\Exception\HttpException;

/**
 * Ends a refused request before the controller's arguments are resolved.
 *
 * @internal
 */
final class Refusal extends HttpException
{
    public function __construct(private readonly Decision $decision)
    {
        parent::__construct($decision->status, $decision->body()['message'], null, $decision->headers());
    }

    public function response(): JsonResponse
    {
        return new JsonResponse($this->decision->body(), $this->getStatusCode(), $this->getHeaders());
    }
}
