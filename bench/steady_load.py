"""Checks at a fixed pace. None waits for an earlier one's answer, so a slow server cannot hide its slowness."""
import json
import random
import select
import socket
import time
from collections.abc import Iterator
from dataclasses import dataclass

from .method import SUBJECTS, require


@dataclass(frozen=True)
class Answer:
    sent: float
    milliseconds: float
    allowed: bool
    degraded: bool


class SteadyLoad:
    def __init__(self, port: int, per_second: int) -> None:
        self.port, self.per_second = port, per_second
        self.idle = [self.connect() for _ in range(per_second // 16)]
        self.waiting: dict[socket.socket, tuple[float, bytearray]] = {}

    def connect(self) -> socket.socket:
        return socket.create_connection(("127.0.0.1", self.port), timeout=10)

    def send_one(self) -> None:
        body = json.dumps({"policies": ["api"], "attributes": {"tenant": random.randrange(SUBJECTS)}})
        request = ("POST /v1/check HTTP/1.1\r\nHost: 127.0.0.1\r\nContent-Type: application/json\r\n"
                   f"Content-Length: {len(body)}\r\n\r\n{body}").encode()
        connection = self.idle.pop(0) if self.idle else self.connect()
        self.waiting[connection] = time.monotonic(), bytearray()
        connection.sendall(request)

    def receive(self, connection: socket.socket) -> Answer | None:
        """None while a part of the answer is still to come."""
        sent, received = self.waiting[connection]
        piece = connection.recv(65536)
        elapsed = time.monotonic() - sent
        require(bool(piece), "Penstock closed a connection")
        received += piece
        head, _, body = received.partition(b"\r\n\r\n")
        if not body or len(body) < int(head.lower().partition(b"content-length:")[2].split()[0]):
            return None
        require(head.startswith(b"HTTP/1.1 200"), f"a check was answered with {received!r}")
        del self.waiting[connection]
        self.idle.append(connection)
        decision = json.loads(body)
        return Answer(sent, elapsed * 1000, decision["allowed"], decision["degraded"])

    def answers(self, seconds: float) -> Iterator[Answer]:
        due = time.monotonic()
        end = due + seconds
        while due < end or self.waiting:
            require(time.monotonic() < end + 10, f"{len(self.waiting)} checks were never answered")
            # select, unlike poll and epoll, waits for less than a millisecond.
            ready, _, _ = select.select(list(self.waiting), [], [], max(due - time.monotonic(), 0) if due < end else 1)
            yield from filter(None, map(self.receive, ready))
            if due < end and due <= time.monotonic():
                self.send_one()
                due += 1 / self.per_second

    def close(self) -> None:
        for connection in (*self.idle, *self.waiting):
            connection.close()
