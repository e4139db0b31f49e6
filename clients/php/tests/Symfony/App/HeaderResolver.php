<?php

declare(strict_types=1);

namespace Penstock\Tests\Symfony\App;

use Penstock\Symfony\Resolver;
use Symfony\Component\HttpFoundation\Request;

final class HeaderResolver implements Resolver
{
    public function attributes(Request $request): array
    {
        return array_filter(['tenant' => $request->headers->get('Team'), 'plan' => $request->headers->get('Plan')]);
    }
}
