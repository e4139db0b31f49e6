"""Thousands of connections that say nothing more, or say it a byte at a time."""
import contextlib
import select
import socket
from dataclasses import dataclass

from parts import http2
from parts.upstream import request

from .failures import TIMEOUT, Failure
from .server import LISTENERS, Server

SLOW_ONE_IN = 10
STEP = 0.2
STEPS_PER_BYTE = 20
BYTES_BEFORE_GIVING_UP = 7  # Outlasts server.request_timeout.

_HTTP = (request("GET /healthz"), b"GET / HTTP/1.1\r\nX-Slow: ")
# A whole exchange, and the start of one that a slow connection goes on with.
_OPENINGS = {
    "api": _HTTP, "admin": _HTTP, "proxy": _HTTP,
    "grpc": (http2.PREFACE + http2.frame(http2.SETTINGS, 0, 0) + http2.frame(http2.SETTINGS, http2.ACK, 0),
             http2.frame(http2.HEADERS, http2.END_HEADERS, 1, b"\x00\x01a\x64" + b"a" * 100)[:-100]),
    "resp": (b"PING\r\n", b"*2\r\n$4\r\nECHO\r\n$100\r\n")}


@dataclass
class Member:
    listener: str
    slow: bool
    connection: socket.socket | None = None
    bytes_left: int = 0


class IdleConnections:
    """An idle connection must stay open. A slow one is replaced when either side gives up."""

    def __init__(self, server: Server, size: int) -> None:
        self.server = server
        self._members = [Member(LISTENERS[n % len(LISTENERS)], n < size // SLOW_ONE_IN) for n in range(size)]
        self._slow = [member for member in self._members if member.slow]
        self._by_descriptor: dict[int, Member] = {}
        self._poll = select.epoll()
        self._steps = 0

    def open_all(self) -> None:
        for number, member in enumerate(self._members):
            connection = self._open(member)
            if member.slow:
                member.bytes_left = number % BYTES_BEFORE_GIVING_UP  # So that they do not all leave at once.
            elif not connection.recv(4096):
                raise Failure(f"no answer: connection {number} to {member.listener} on {self.server.name}")

    def step(self) -> None:
        for descriptor, _ in self._poll.poll(0):
            self._read(self._by_descriptor[descriptor])
        self._steps += 1
        for member in self._slow[self._steps % STEPS_PER_BYTE::STEPS_PER_BYTE]:
            with contextlib.suppress(ConnectionError):  # The next read finds it closed.
                if member.connection and member.bytes_left:
                    member.bytes_left -= 1
                    member.connection.send(b"a")
                else:
                    self._open(member)

    def _open(self, member: Member) -> socket.socket:
        self._close(member)
        connection = socket.create_connection(("127.0.0.1", self.server.port(member.listener)), TIMEOUT)
        member.connection, member.bytes_left = connection, BYTES_BEFORE_GIVING_UP
        self._by_descriptor[connection.fileno()] = member
        self._poll.register(connection, select.EPOLLIN)
        whole, unfinished = _OPENINGS[member.listener]
        connection.sendall(whole + unfinished * member.slow)
        return connection

    def _read(self, member: Member) -> None:
        with contextlib.suppress(ConnectionError):
            if member.connection and member.connection.recv(4096):
                return
        if not member.slow:
            raise Failure(f"no service: an idle connection to {member.listener} was closed")
        self._close(member)
        with contextlib.suppress(ConnectionError):
            if not self.server.out_of_fds:
                self._open(member)

    def _close(self, member: Member) -> None:
        if member.connection:
            del self._by_descriptor[member.connection.fileno()]
            self._poll.unregister(member.connection)
            member.connection.close()
        member.connection = None

    def close(self) -> None:
        for member in self._members:
            self._close(member)
        self._poll.close()
