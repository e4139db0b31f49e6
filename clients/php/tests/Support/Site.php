<?php

declare(strict_types=1);

namespace Penstock\Tests\Support;

/** nginx and a php-fpm pool around one page. The pool has no php.ini, and so no optional extension. */
final class Site
{
    /** @var Process[] For the test to stop. */
    public readonly array $processes;
    private readonly int $port;

    public function __construct(string $folder, string $page, int $workers)
    {
        $this->port = Process::freePort();
        // Root's workers would become nobody, who may not be able to read the tree.
        $root = posix_geteuid() === 0;
        file_put_contents("$folder/index.php", $page);
        file_put_contents("$folder/fpm.conf", "[global]\ndaemonize = no\nerror_log = $folder/fpm.log\n[app]\n"
            . "listen = $folder/fpm.sock\npm = static\npm.max_children = $workers\n" . ($root ? "user = root\n" : ''));
        $paths = '';
        foreach (['client_body', 'proxy', 'fastcgi', 'scgi', 'uwsgi'] as $kind) {
            $paths .= "{$kind}_temp_path $folder/$kind; ";
        }
        file_put_contents("$folder/nginx.conf", ($root ? 'user root;' : '') . "daemon off; pid $folder/nginx.pid;
            events {} http { access_log off; $paths server { listen 127.0.0.1:$this->port; location / {
                fastcgi_pass unix:$folder/fpm.sock;
                fastcgi_param SCRIPT_FILENAME $folder/index.php;
                fastcgi_param REQUEST_METHOD \$request_method;
                fastcgi_param QUERY_STRING \$query_string;
                fastcgi_param REMOTE_ADDR \$remote_addr;
            } } }");
        $program = 'php-fpm' . PHP_MAJOR_VERSION . '.' . PHP_MINOR_VERSION;
        $pool = new Process([$program, '-n', '-R', '-y', "$folder/fpm.conf"], "$folder/fpm.log");
        $nginx = new Process(['nginx', '-p', $folder, '-c', 'nginx.conf', '-e', 'stderr'], "$folder/nginx.log");
        $this->processes = [$pool, $nginx];
    }

    public function waitUntilReady(): void
    {
        [$pool, $nginx] = $this->processes;
        $pool->waitUntil(static fn () => str_contains($pool->log(), 'ready to handle connections'), 'php-fpm');
        $nginx->waitUntil(fn () => @stream_socket_client("tcp://127.0.0.1:$this->port"), 'nginx');
    }

    public function get(array $query = []): object
    {
        return $this->getAll([$query])[0];
    }

    /** Sends up to 32 requests before it reads an answer. Each answer has status, headers and body. */
    public function getAll(array $queries): array
    {
        $answers = [];
        foreach (array_chunk($queries, 32) as $batch) {
            foreach (array_map($this->send(...), $batch) as $socket) {
                [$head, $body] = explode("\r\n\r\n", stream_get_contents($socket), 2);
                preg_match_all('/^([\w-]+): ([^\r]*)/m', $head, $found);
                $headers = array_combine($found[1], $found[2]);
                $answers[] = (object) ['status' => (int) substr($head, 9, 3), 'headers' => $headers, 'body' => $body];
            }
        }
        return $answers;
    }

    private function send(array $query)
    {
        $socket = stream_socket_client("tcp://127.0.0.1:$this->port");
        fwrite($socket, 'GET /?' . http_build_query($query) . " HTTP/1.0\r\n\r\n");
        return $socket;
    }
}
