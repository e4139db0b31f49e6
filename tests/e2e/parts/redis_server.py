"""One Redis or Valkey server."""
import tempfile
from pathlib import Path

import redis

from .process import Process, free_port, program


class RedisServer(Process):
    """Ready when the constructor returns. `options` are the server's own command-line words."""

    def __init__(self, folder: Path, *options: str, binary: str | None = None, port: int | None = None) -> None:
        self.folder = Path(tempfile.mkdtemp(prefix="redis-", dir=folder))
        self.port = port or free_port()
        self.url = f"redis://127.0.0.1:{self.port}"
        super().__init__([binary or program("redis-server"), "--bind", "127.0.0.1", "--port", str(self.port),
                          "--save", "", *options], self.folder / "log")
        self.await_ready()

    def await_ready(self) -> None:
        self.wait_until(lambda: "eady to accept connections" in self.log(), "Redis to be ready")

    def restart(self) -> None:
        """Starts it again on the same port, after kill() or stop()."""
        self.spawn()
        self.await_ready()

    def client(self) -> "redis.Redis[bytes]":
        return redis.Redis("127.0.0.1", self.port, socket_timeout=30)
