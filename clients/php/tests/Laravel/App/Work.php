<?php

declare(strict_types=1);

namespace Penstock\Tests\Laravel\App;

use Illuminate\Bus\Queueable;
use Illuminate\Contracts\Events\Dispatcher;
use Illuminate\Contracts\Queue\ShouldQueue;
use Illuminate\Queue\InteractsWithQueue;

final class Work implements ShouldQueue
{
    use InteractsWithQueue;
    use Queueable;

    public $tries = 5;

    public function handle(Dispatcher $events): void
    {
        $events->dispatch('working');
    }
}
