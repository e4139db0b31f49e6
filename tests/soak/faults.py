"""What goes wrong in each round, and the wait for service to return."""
import contextlib
import resource
import signal
import socket
from collections.abc import Callable

from parts.redis_admin import ask
from parts.redis_server import RedisServer

from .failures import TIMEOUT, Workers
from .protocols import PROTOCOLS
from .server import LISTENERS, Server, policy_file
from .traffic import serves

FAULT_INTERVAL = 1.5
HANG = 5  # Long enough for the breaker to open.
OUTAGE = 2
CONNECTIONS_PAST_THE_LIMIT = 300


class Faults:
    def __init__(self, workers: Workers, redis: RedisServer, servers: list[Server]) -> None:
        self.workers, self.redis, self.servers = workers, redis, servers
        self.all: list[Callable[[], None]] = [
            self.bad_reload, self.good_reload, self.redis_pause, self.script_flush, self.redis_kill,
            self.connection_kill, self.descriptor_shortage]

    def round(self) -> None:
        for fault in self.all:
            for server in self.servers:
                server.in_fault = True
            fault()
            for server in self.servers:
                for kind in PROTOCOLS:
                    self.workers.until(lambda: serves(server, kind),
                                       f"no service: {kind.__name__} on {server.name} since the {fault.__name__}")
            for server in self.servers:
                server.in_fault = server.out_of_fds = False
            self.workers.sleep(FAULT_INTERVAL)

    def bad_reload(self) -> None:
        for server in self.servers:
            self._reload(server, policy_file(server.store, server.version + 1).replace("/366d", "/never", 1),
                         "reload failed")

    def good_reload(self) -> None:
        for server in self.servers:
            server.version += 1
            self._reload(server, policy_file(server.store, server.version), "reloaded the policies")

    def _reload(self, server: Server, text: str, logged: str) -> None:
        before = server.log().count(logged)
        server.write_policy(text)
        if server.version % 2:  # Otherwise the server must notice the change.
            server.child.send_signal(signal.SIGHUP)
        self.workers.until(lambda: server.log().count(logged) > before, f"no reload: no '{logged}' on {server.name}")
        self.workers.until(lambda: server.active_version() == server.version,
                           f"wrong answer: the wrong policies are in force on {server.name} since '{logged}'")

    def redis_pause(self) -> None:
        self.redis.pause()
        self.workers.sleep(HANG)
        self.redis.resume()

    def script_flush(self) -> None:
        ask(self.redis.port, "SCRIPT", "FLUSH")

    def redis_kill(self) -> None:
        self.redis.kill()
        self.workers.sleep(OUTAGE)
        self.redis.restart()

    def connection_kill(self) -> None:
        for _ in range(5):
            ask(self.redis.port, "CLIENT", "KILL", "TYPE", "normal")
            self.workers.sleep(0.1)

    def descriptor_shortage(self) -> None:
        """With none left, each server is also made to reload, and one to reconnect to Redis."""
        with contextlib.ExitStack() as undo:
            for server in self.servers:
                self._exhaust_fds(server, undo)
                server.child.send_signal(signal.SIGHUP)
            self.connection_kill()
            self.workers.sleep(OUTAGE)

    def _exhaust_fds(self, server: Server, undo: contextlib.ExitStack) -> None:
        server.out_of_fds = True
        limit = len(server.descriptors())
        usual = resource.prlimit(server.child.pid, resource.RLIMIT_NOFILE)
        resource.prlimit(server.child.pid, resource.RLIMIT_NOFILE, (limit, usual[1]))
        undo.callback(resource.prlimit, server.child.pid, resource.RLIMIT_NOFILE, usual)
        for number in range(CONNECTIONS_PAST_THE_LIMIT):
            port = server.port(LISTENERS[number % len(LISTENERS)])
            undo.enter_context(socket.create_connection(("127.0.0.1", port), TIMEOUT))
        self.workers.until(lambda: sum(number < limit for number in server.descriptors()) == limit,
                           f"no fault: the server on {server.name} has descriptors left")
