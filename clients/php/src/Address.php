<?php

declare(strict_types=1);

namespace Penstock;

/** @internal */
final class Address
{
    /**
     * The attribute "ip" for a peer as the web server names it, without a link-local address's zone. Null if it is
     * no IP address: behind a Unix socket, nginx gives "unix:".
     */
    public static function of(?string $peer): ?string
    {
        $address = substr($peer ?? '', 0, strcspn($peer ?? '', "%\0"));
        return inet_pton($address) === false ? null : $address;
    }
}
