"""An app that says what it was sent, and Penstock in front of it, for tests of who is counted."""
import contextlib
import hashlib
import http.client
import json
import threading
from collections.abc import Iterator, Mapping, Sequence
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

from .penstock import Penstock
from .wire import Response

# Nothing that this counts runs out, or comes back, while a test runs.
ROOMY = {"all": {"rate": "5000/30d", "algorithm": "sliding_log"}}
DOORS = ["proxy", "auth"]
FORM = "Content-Type: application/x-www-form-urlencoded"
JSON = "Content-Type: application/json"
BOUNDARY = "----WebKitFormBoundary7MA4YWxkTrZu0gW"
MULTIPART = f"Content-Type: multipart/form-data; boundary={BOUNDARY}"


def multipart(*parts: tuple[str, bytes], boundary: str = BOUNDARY) -> bytes:
    """Each part is what follows `form-data; ` in its head, and its content."""
    pieces = [f"--{boundary}\r\nContent-Disposition: form-data; {head}\r\n\r\n".encode() + content + b"\r\n"
              for head, content in parts]
    return b"".join(pieces) + f"--{boundary}--\r\n".encode()


def digest(body: bytes) -> str:
    return hashlib.sha256(body).hexdigest()


class _Echo(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def read_body(self) -> bytes:
        if "Transfer-Encoding" not in self.headers:
            return self.rfile.read(int(self.headers.get("Content-Length", 0)))
        body = b""
        while size := int(self.rfile.readline(), 16):
            body += self.rfile.read(size + 2)[:size]
        self.rfile.readline()
        return body

    def echo(self) -> None:
        # self.path has lost its leading slashes.
        answer = json.dumps({"method": self.command, "target": self.requestline.split()[1],
                             "headers": {name.lower(): value for name, value in self.headers.items()},
                             "digest": digest(self.read_body())}).encode()
        self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%s"
                         % (len(answer), b"" if self.command == "HEAD" else answer))

    do_GET = do_HEAD = do_POST = do_PUT = do_PATCH = do_DELETE = do_OPTIONS = echo


class Guarded:
    """Penstock with the app behind it. A request goes through the proxy, or is described to /v1/auth."""

    def __init__(self, penstock: Penstock, door: str = "proxy") -> None:
        self.penstock, self.door = penstock, door
        self.api_port, self.proxy_port = penstock.port("api"), penstock.port("proxy")

    def through(self, door: str) -> "Guarded":
        return Guarded(self.penstock, door)

    def send(self, line: str = "GET /", headers: Sequence[str] = (), body: bytes | list[bytes] | None = None,
             peer: str = "127.0.0.1", host: str = "app.example.org") -> Response:
        """`peer` is a loopback address to send from. A list is sent as chunks."""
        method, target = line.split(" ")
        if self.door == "auth":
            assert body is None
            headers = [*headers, f"X-Forwarded-Method: {method}", f"X-Forwarded-Uri: {target}",
                       f"X-Forwarded-Host: {host}", f"X-Forwarded-For: {peer}"]
            method, target, peer, host = "GET", "/v1/auth", "127.0.0.1", "penstock"
        if isinstance(body, list):
            headers = [*headers, "Transfer-Encoding: chunked"]
            body = b"".join(b"%x\r\n%s\r\n" % (len(chunk), chunk) for chunk in [*body, b""])
        elif body is not None:
            headers = [*headers, f"Content-Length: {len(body)}"]
        head = "\r\n".join([f"{method} {target} HTTP/1.1", f"Host: {host}", *headers, "", ""])
        port = self.api_port if self.door == "auth" else self.proxy_port
        source = None if peer == "127.0.0.1" else (peer, 0)  # A bound port stays taken for a minute after its use.
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port, 30, source)) as connection:
            connection.connect()
            with contextlib.suppress(ConnectionError):  # A refusal may come before the body has gone.
                connection.send(head.encode() + (body or b""))
            with http.client.HTTPResponse(connection.sock, method=method) as response:
                response.begin()
                return Response(response.status, response.headers, response.read())

    def used(self, policy: str, **attributes: str) -> int:
        """How much a subject has spent of the policy's first limit."""
        with contextlib.closing(self.penstock.client()) as client:
            limit = client.check(policy, cost=None, dry_run=True, **attributes)["limits"][0]
        return int(limit["limit"] - limit["remaining"] - 1)

    @contextlib.contextmanager
    def charging(self, policy: str, cost: int = 1, /, **attributes: str) -> Iterator[None]:
        """Asserts that the block charges this subject exactly `cost`."""
        before = self.used(policy, **attributes)
        yield
        charged = self.used(policy, **attributes) - before
        assert charged == cost, f"{policy} {attributes} was charged {charged}, not {cost}"


@contextlib.contextmanager
def guarded(folder: Path, policy: Mapping[str, Any], *flags: str,
            env: Mapping[str, str] | None = None) -> Iterator[Guarded]:
    with ThreadingHTTPServer(("127.0.0.1", 0), _Echo) as app:
        threading.Thread(target=app.serve_forever, args=(0.01,), daemon=True).start()
        try:
            with Penstock(folder, {"store": {"timeout": "10s"}, **policy}, "--proxy", "127.0.0.1:0", "--upstream",
                          f"http://127.0.0.1:{app.server_port}", *flags, env=env) as penstock:
                yield Guarded(penstock)
        finally:
            app.shutdown()
