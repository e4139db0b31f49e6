<?php

declare(strict_types=1);

namespace Penstock\Symfony;

use Symfony\Component\HttpKernel\Bundle\Bundle;

/** Symfony finds DependencyInjection\PenstockExtension by its name. */
final class PenstockBundle extends Bundle
{
}
