<?php

declare(strict_types=1);

namespace Penstock\Tests\Symfony\App;

use Penstock\Symfony\RateLimit;
use Symfony\Component\HttpFoundation\Response;

#[RateLimit('export', cost: 3)]
class Reports
{
    public function index(): Response
    {
        return new Response();
    }

    #[RateLimit(['api', 'export'], cost: 1)]
    public function both(): Response
    {
        return new Response();
    }

    #[RateLimit([])]
    public function open(): Response
    {
        return new Response();
    }
}
