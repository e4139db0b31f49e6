<?php

declare(strict_types=1);

namespace Penstock\Http;

/**
 * No usable answer came. The request may have been acted on.
 *
 * @internal
 */
final class Unreachable extends \RuntimeException
{
}
