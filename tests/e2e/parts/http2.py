"""gRPC frame by frame, for what a well-behaved client will not send."""
import struct
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import hpack  # type: ignore[import]

from .penstock import Penstock
from .wire import Wire

PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
DATA, HEADERS, RST_STREAM, SETTINGS, PING, GOAWAY, WINDOW_UPDATE, CONTINUATION = 0, 1, 3, 4, 6, 7, 8, 9
END_STREAM, ACK, END_HEADERS = 1, 1, 4
NO_ERROR, PROTOCOL_ERROR, REFUSED_STREAM, CANCEL, ENHANCE_YOUR_CALM = 0, 1, 7, 8, 11
MAX_CONCURRENT_STREAMS, INITIAL_WINDOW_SIZE, MAX_HEADER_LIST_SIZE = 3, 4, 6
FRAME_BYTES, FIRST_WINDOW, GREATEST = 16384, 65535, 2**31 - 1

SHOULD_RATE_LIMIT = "/envoy.service.ratelimit.v3.RateLimitService/ShouldRateLimit"
CHECK, WATCH = "/grpc.health.v1.Health/Check", "/grpc.health.v1.Health/Watch"
OK, OVER_LIMIT = 1, 2
SERVING, NOT_SERVING, SERVICE_UNKNOWN = 1, 2, 3
QUOTA = 1000


def start_grpc(folder: Path, store: str = "memory", token: str | None = None, **server: Any) -> Penstock:
    """A server whose domain `api` allows each `user` QUOTA hits. `server` holds the keys of that section."""
    policy = {"policies": {"api": {"per": "user", "limits": {
                  "all": {"rate": f"{QUOTA}/366d", "algorithm": "sliding_log"}}}},
              "store": {"url": store, "timeout": "20s"}, "server": {"threads": 2} | server,
              "listen": {"grpc": {"address": "127.0.0.1:0"} | ({"token": token} if token else {})}}
    return Penstock(folder, policy)


def frame(kind: int, flags: int, stream: int, payload: bytes = b"") -> bytes:
    return len(payload).to_bytes(3, "big") + struct.pack(">BBI", kind, flags, stream) + payload


def reset(stream: int) -> bytes:
    return frame(RST_STREAM, 0, stream, struct.pack(">I", CANCEL))


def credit(stream: int, size: int) -> bytes:
    return frame(WINDOW_UPDATE, 0, stream, struct.pack(">I", size))


def nested(number: int, content: bytes) -> bytes:
    """A protobuf field that has a length."""
    size, digits = len(content), b""
    while size > 127:
        size, digits = size >> 7, digits + bytes([size & 127 | 128])
    return bytes([number << 3 | 2]) + digits + bytes([size]) + content


def framed(message: bytes, flag: int = 0) -> bytes:
    return struct.pack(">BI", flag, len(message)) + message


def request(user: bytes = b"ann", padding: int = 0) -> bytes:
    """The body of a ShouldRateLimit. The padding goes in a field that the server does not know."""
    descriptor = nested(1, nested(1, b"user") + nested(2, user))
    return framed(nested(1, b"api") + nested(2, descriptor) + (nested(15, bytes(padding)) if padding else b""))


@dataclass
class Call:
    id: int
    headers: dict[str, str] = field(default_factory=dict)  # With the trailers.
    body: bytes = b""
    ended: bool = False
    reset: int | None = None

    def done(self) -> bool:
        return self.ended or self.reset is not None

    def status(self) -> int:
        return int(self.headers["grpc-status"])

    def codes(self) -> list[int]:
        """The first field of each message: the overall code, or the health."""
        codes, rest = [], self.body
        while rest:
            end = 5 + int.from_bytes(rest[1:5], "big")
            assert rest[0] == 0 and rest[5] == 8 and len(rest) >= end, rest
            codes.append(rest[6])
            rest = rest[end:]
        return codes


class Http2(Wire):
    """One connection, past the exchange of settings. `window` is what each answer may send unasked."""

    def __init__(self, server: Penstock, window: int = GREATEST, acknowledge: bool = True) -> None:
        super().__init__(server.port("grpc"))
        self.encoder, self.decoder = hpack.Encoder(), hpack.Decoder()
        self.calls: dict[int, Call] = {}
        self.settings: dict[int, int] = {}
        self.room: dict[int, int] = defaultdict(lambda: FIRST_WINDOW)
        self.goaways: list[tuple[int, int]] = []  # The last stream and the error.
        self.pongs = 0
        self.send(PREFACE + frame(SETTINGS, 0, 0, struct.pack(">HI", INITIAL_WINDOW_SIZE, window))
                  + credit(0, GREATEST - FIRST_WINDOW))
        self.until(lambda: self.settings)
        if acknowledge:
            self.send(frame(SETTINGS, ACK, 0))

    def head(self, path: str = SHOULD_RATE_LIMIT, headers: Mapping[str, str] | None = None) -> tuple[Call, bytes]:
        """A new call, and the frames that would begin it."""
        call = Call(2 * len(self.calls) + 1)
        self.calls[call.id] = call
        block = self.encoder.encode({":method": "POST", ":scheme": "http", ":path": path, ":authority": "penstock",
                                     "te": "trailers", "content-type": "application/grpc", **(headers or {})},
                                    huffman=False)
        return call, b"".join(frame(CONTINUATION if at else HEADERS, END_HEADERS * (at + FRAME_BYTES >= len(block)),
                                    call.id, block[at:at + FRAME_BYTES]) for at in range(0, len(block), FRAME_BYTES))

    def whole(self, body: bytes = request()) -> tuple[Call, bytes]:
        """A new ShouldRateLimit, and all its frames."""
        call, head = self.head()
        return call, head + frame(DATA, END_STREAM, call.id, body)

    def begin(self, body: bytes = request(), path: str = SHOULD_RATE_LIMIT,
              headers: Mapping[str, str] | None = None, end: bool = True) -> Call:
        call, head = self.head(path, headers)
        self.send(head)
        self.write(call, body, end)
        return call

    def write(self, call: Call, body: bytes, end: bool = True) -> None:
        """Keeps to the server's windows, and stops once the call is answered."""
        while not call.done():
            size = min(len(body), FRAME_BYTES, self.room[0], self.room[call.id])
            if body and not size:
                assert self.take(), "the server closed the connection"
                continue
            self.send(frame(DATA, END_STREAM * (end and size == len(body)), call.id, body[:size]))
            self.room[0] -= size
            self.room[call.id] -= size
            if not (body := body[size:]):
                return

    def finish(self, call: Call) -> Call:
        self.until(call.done)
        return call

    def call(self, body: bytes = request(), path: str = SHOULD_RATE_LIMIT,
             headers: Mapping[str, str] | None = None) -> Call:
        return self.finish(self.begin(body, path, headers))

    def sync(self) -> None:
        """Returns when the server has read all that was sent, and has said all that it then could."""
        for _ in range(2):  # A ping's answer overtakes other frames.
            before = self.pongs
            self.send(frame(PING, 0, 0, bytes(8)))
            self.until(lambda: self.pongs > before)

    def until(self, condition: Callable[[], object]) -> None:
        while not condition():
            assert self.take(), f"the server closed the connection, after GOAWAY {self.goaways}"

    def read_to_end(self) -> list[tuple[int, int]]:
        """Waits for the server to close the connection, and returns its GOAWAY frames."""
        while self.take():
            pass
        return self.goaways

    def take(self) -> bool:
        """Reads one frame. False if the connection ended instead."""
        try:
            head = self.input.read(9)
            size = int.from_bytes(head[:3], "big")
            payload = self.input.read(size)
        except ConnectionResetError:
            return False
        if len(head) + len(payload) < 9 + size:
            return False
        kind, flags, stream = struct.unpack(">BBI", head[3:])
        if kind == SETTINGS:
            self.settings.update({key: value for key, value in struct.iter_unpack(">HI", payload)})
        elif kind == PING:
            self.pongs += 1
        elif kind == GOAWAY:
            self.goaways.append((int.from_bytes(payload[:4], "big"), int.from_bytes(payload[4:8], "big")))
        elif kind == WINDOW_UPDATE:
            self.room[stream] += int.from_bytes(payload, "big")
        elif kind == RST_STREAM:
            self.calls[stream].reset = int.from_bytes(payload, "big")
        else:
            call = self.calls[stream]
            call.headers.update(self.decoder.decode(payload) if kind == HEADERS else [])
            call.body += payload if kind == DATA else b""
            call.ended = bool(flags & END_STREAM)
        return True


def serves(server: Penstock) -> bool:
    """Whether a new client has a hit allowed."""
    with (client := Http2(server)):
        return client.call(request(b"newcomer")).codes() == [OK]


def used(server: Penstock, user: str = "ann") -> int:
    """The hits counted so far, for a user who has some left."""
    client = server.client()
    fresh, left = (client.check("api", dry_run=True, user=name)["limits"][0]["remaining"] for name in ("nobody", user))
    client.close()
    return int(fresh - left)
