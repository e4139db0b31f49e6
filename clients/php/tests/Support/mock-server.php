<?php

// The process behind MockServer.

declare(strict_types=1);

$steps = unserialize(file_get_contents($argv[2]));
$sockets = [stream_socket_server($argv[1])];
$late = [];
$none = null;
echo "ready\n";
for ($ready = $sockets; stream_select($ready, $none, $none, 120); $ready = $sockets) {
    foreach ($ready as $number => $socket) {
        if ($number === 0) {
            $sockets[] = stream_socket_accept($socket);
            continue;
        }
        $head = (string) @stream_get_line($socket, 65536, "\r\n\r\n");
        $step = ['close' => true];
        if (preg_match('/Content-Length: (\d+)/', $head, $length)) {
            $request = json_decode(stream_get_contents($socket, (int) $length[1]), true);
            echo "request on $number\n";
            $step = array_shift($steps) ?? $step;
        }
        if (isset($step['signal'])) {
            posix_kill((int) $request['attributes']['tenant'], SIGUSR1);
        }
        $bytes = ($late[$number] ?? '') . ($step['send'] ?? '');
        $late[$number] = $step['late'] ?? '';
        foreach (isset($step['gap']) ? str_split($bytes) : [$bytes] as $piece) {
            usleep($step['gap'] ?? 0);
            if (!@fwrite($socket, $piece)) {
                break;
            }
        }
        if (isset($step['close'])) {
            fclose($socket);
            unset($sockets[$number]);
        }
    }
}
