"""One client for each way to ask for a decision. Each checks the form of the answer, and says what it means."""
import json
import random
import re
from abc import ABC, abstractmethod
from enum import Enum

from parts import http2
from parts.upstream import Caller, request
from parts.wire import Response, Wire

from .failures import expect
from .server import BRIEF, QUOTA, Server


class Outcome(Enum):
    ALLOWED = "allowed"
    LIMITED = "limited"
    DEGRADED = "degraded"
    DROPPED = "dropped"


BY_STATUS = {200: Outcome.ALLOWED, 429: Outcome.LIMITED, 503: Outcome.DEGRADED}


class ProtocolClient(ABC):
    """One connection. It raises OSError if that breaks."""
    wire: Wire
    reusable = True

    @abstractmethod
    def __init__(self, server: Server) -> None:
        ...

    @abstractmethod
    def ask(self, policy: str, user: str) -> Outcome:
        ...


class HttpClient(ProtocolClient):
    listener = "api"

    def __init__(self, server: Server) -> None:
        self.wire = Caller(server.port(self.listener))

    def exchange(self, line: str, *headers: str, body: bytes | None = None) -> Response:
        answer = self.wire.ask(request(line, *headers, body=body))
        self.reusable = answer.headers["Connection"] != "close"
        if answer.status == 502:
            raise ConnectionError("the proxy did not reach the app")
        return answer

    @staticmethod
    def gateway_outcome(answer: Response, body_if_allowed: bytes) -> Outcome:
        expect(answer.status in BY_STATUS, answer)
        if answer.status == 200:
            expect(answer.body == body_if_allowed and answer.headers["X-RateLimit-Limit"] == str(QUOTA), answer)
        else:
            error = "rate_limited" if answer.status == 429 else "store_unavailable"
            expect(answer.json()["error"] == error and "Retry-After" in answer.headers, answer)
        return BY_STATUS[answer.status]


class Check(HttpClient):
    def ask(self, policy: str, user: str) -> Outcome:
        body = json.dumps({"policies": [policy], "attributes": {"user": user}}).encode()
        if random.random() < 0.1:
            answer = self.exchange("POST /v1/check", body=body[:-1])
            expect(answer.status == 400 and answer.json()["error"] == "bad_json", answer)
        answer = self.exchange("POST /v1/check", body=body)
        expect(answer.status == 200, answer)
        decision = answer.json()
        outcome = BY_STATUS[decision["status"]]
        subjects = [] if outcome is Outcome.DEGRADED else [(policy, f"user={user}")]
        expect(decision["allowed"] == (outcome is Outcome.ALLOWED)
               and [(limit["policy"], limit["subject"]) for limit in decision["limits"]] == subjects, decision)
        return outcome


class Auth(HttpClient):
    def ask(self, policy: str, user: str) -> Outcome:
        return self.gateway_outcome(self.exchange(
            "GET /v1/auth", "X-Forwarded-Method: GET", f"X-Forwarded-Uri: /{policy}/page",
            "X-Forwarded-For: 203.0.113.7", f"X-User: {user}"), b"")


class Proxy(HttpClient):
    listener = "proxy"

    def ask(self, policy: str, user: str) -> Outcome:
        target = f"/{policy}/{user}"
        body = random.randbytes(random.choice([1, 2000, 150_000])) if policy == BRIEF else None
        answer = self.exchange(f"{'POST' if body else 'GET'} {target}", f"X-User: {user}", body=body)
        return self.gateway_outcome(answer, body or target.encode())


class Admin(HttpClient):
    """Reads a page and explains the subject. It decides nothing, so ALLOWED stands for an answer."""
    listener = "admin"
    PAGES = {"/metrics": b"penstock_checks_total", "/v1/status": b"{", "/readyz": b'"store"', "/": b"<html"}

    def ask(self, policy: str, user: str) -> Outcome:
        path, content = random.choice(list(self.PAGES.items()))
        page = self.exchange(f"GET {path}")
        expect(page.status == 200 and content in page.body, page)
        answer = self.exchange("POST /v1/explain", "Content-Type: application/json",
                               body=json.dumps({"policy": policy, "attributes": {"user": user}}).encode())
        expect(answer.status == 503 or answer.status == 200 and user.encode() in answer.body, answer)
        return BY_STATUS[answer.status]

    def exchange(self, line: str, *headers: str, body: bytes | None = None) -> Response:
        """The admin listener refuses a foreign Host."""
        return self.wire.ask(request(line, *headers, body=body).replace(b"app.test", b"127.0.0.1", 1))


class Http2(http2.Http2):
    def take(self) -> bool:
        if not super().take():
            raise ConnectionError("the server closed the connection")
        return True


class Grpc(ProtocolClient):
    wire: Http2

    def __init__(self, server: Server) -> None:
        self.wire = Http2(server)

    def ask(self, policy: str, user: str) -> Outcome:
        entry = http2.nested(1, http2.nested(1, b"user") + http2.nested(2, user.encode()))
        call = self.wire.call(http2.framed(http2.nested(1, policy.encode()) + http2.nested(2, entry)))
        expect(call.reset is None and call.status() == 0 and call.codes() in ([http2.OK], [http2.OVER_LIMIT]), call)
        if call.codes() == [http2.OK]:
            return Outcome.ALLOWED
        return Outcome.DEGRADED if b"store_unavailable" in call.body else Outcome.LIMITED


class Resp(ProtocolClient):
    def __init__(self, server: Server) -> None:
        self.wire = Wire(server.port("resp"))

    def ask(self, policy: str, user: str) -> Outcome:
        words = ["CL.THROTTLE", user, str(QUOTA - 1), str(QUOTA), str(1 if policy == BRIEF else 366 * 86400)]
        self.wire.send(("*5\r\n" + "".join(f"${len(word)}\r\n{word}\r\n" for word in words)).encode())
        reply = self.wire.input.readline()
        if not reply:
            raise ConnectionError("the server closed the connection")
        expect(reply == b"*5\r\n", reply)
        reply = b"".join(self.wire.input.readline() for _ in range(5))
        refused, limit, left, wait, _ = map(int, re.findall(rb":(-?\d+)\r\n", reply))
        expect(limit == QUOTA and (refused == 0 and wait == -1 and 0 <= left < QUOTA
                                   or refused == 1 and wait > 0 and left == 0), reply)
        if not refused:
            return Outcome.ALLOWED
        return Outcome.DEGRADED if wait == 1 else Outcome.LIMITED


PROTOCOLS: list[type[ProtocolClient]] = [Check, Auth, Proxy, Grpc, Resp, Admin]
