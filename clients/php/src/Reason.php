<?php

declare(strict_types=1);

namespace Penstock;

enum Reason: string
{
    case Ok = 'ok';
    case Limited = 'limited';
    case Blocked = 'blocked';
    case CostTooHigh = 'cost_too_high';
    case StoreUnavailable = 'store_unavailable';
}
