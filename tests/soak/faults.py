"""What goes wrong in each round, and the wait for service to return."""
import contextlib
import resource
import signal
import socket
from collections.abc import Callable

from parts.redis_admin import ask
from parts.redis_server import RedisServer

from .doors import DOORS
from .server import LISTENERS, Server, policy_file
from .traffic import serves
from .verdict import PATIENCE, Crew

CALM = 1.5
HANG = 5  # Long enough for the breaker to open.
OUTAGE = 2
CONNECTIONS_PAST_THE_LIMIT = 300


class Faults:
    def __init__(self, crew: Crew, redis: RedisServer, servers: list[Server]) -> None:
        self.crew, self.redis, self.servers = crew, redis, servers
        self.all: list[Callable[[], None]] = [
            self.bad_reload, self.good_reload, self.redis_pause, self.script_flush, self.redis_kill,
            self.connection_kill, self.descriptor_shortage]

    def round(self) -> None:
        for fault in self.all:
            for server in self.servers:
                server.troubled = True
            fault()
            for server in self.servers:
                for kind in DOORS:
                    self.crew.until(lambda: serves(server, kind),
                                    f"no service: {kind.__name__} on {server.name} since the {fault.__name__}")
            for server in self.servers:
                server.troubled = server.starved = False
            self.crew.rest(CALM)

    def bad_reload(self) -> None:
        for server in self.servers:
            self._reload(server, policy_file(server.store, server.edition + 1).replace("/366d", "/never", 1),
                         "reload failed")

    def good_reload(self) -> None:
        for server in self.servers:
            server.edition += 1
            self._reload(server, policy_file(server.store, server.edition), "reloaded the policies")

    def _reload(self, server: Server, text: str, logged: str) -> None:
        before = server.log().count(logged)
        server.write_policy(text)
        if server.edition % 2:  # Otherwise the server must notice the change.
            server.child.send_signal(signal.SIGHUP)
        self.crew.until(lambda: server.log().count(logged) > before, f"no reload: no '{logged}' on {server.name}")
        self.crew.until(lambda: server.edition_in_force() == server.edition,
                        f"wrong answer: the wrong policies are in force on {server.name} since '{logged}'")

    def redis_pause(self) -> None:
        self.redis.pause()
        self.crew.rest(HANG)
        self.redis.resume()

    def script_flush(self) -> None:
        ask(self.redis.port, "SCRIPT", "FLUSH")

    def redis_kill(self) -> None:
        self.redis.kill()
        self.crew.rest(OUTAGE)
        self.redis.restart()

    def connection_kill(self) -> None:
        for _ in range(5):
            ask(self.redis.port, "CLIENT", "KILL", "TYPE", "normal")
            self.crew.rest(0.1)

    def descriptor_shortage(self) -> None:
        """With none left, each server is also made to reload, and one to reconnect to Redis."""
        with contextlib.ExitStack() as undo:
            for server in self.servers:
                self._starve(server, undo)
                server.child.send_signal(signal.SIGHUP)
            self.connection_kill()
            self.crew.rest(OUTAGE)

    def _starve(self, server: Server, undo: contextlib.ExitStack) -> None:
        server.starved = True
        limit = len(server.descriptors())
        usual = resource.prlimit(server.child.pid, resource.RLIMIT_NOFILE)
        resource.prlimit(server.child.pid, resource.RLIMIT_NOFILE, (limit, usual[1]))
        undo.callback(resource.prlimit, server.child.pid, resource.RLIMIT_NOFILE, usual)
        for number in range(CONNECTIONS_PAST_THE_LIMIT):
            port = server.port(LISTENERS[number % len(LISTENERS)])
            undo.enter_context(socket.create_connection(("127.0.0.1", port), PATIENCE))
        self.crew.until(lambda: sum(number < limit for number in server.descriptors()) == limit,
                        f"no fault: the server on {server.name} has descriptors left")
