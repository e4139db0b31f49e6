<?php

declare(strict_types=1);

namespace Penstock\Tests\Symfony\App;

use Penstock\Symfony\RateLimit;
use Symfony\Component\HttpFoundation\Response;

final class Invokable extends Reports
{
    #[RateLimit(cost: 7)]
    public function __invoke(): Response
    {
        return new Response();
    }
}
