"""Envoy's side of the rate limit service: its requests, its rule files, and grpc++ to carry the calls."""
import json
import subprocess
from pathlib import Path
from typing import Any

from .penstock import PROGRAM, Penstock

Json = dict[str, Any]
OK, OVER = "OK", "OVER_LIMIT"
INVALID_ARGUMENT, UNAVAILABLE, UNAUTHENTICATED = 3, 14, 16


def rule(match: str, count: int | None = None, *children: Json, limit: Json | None = None, **keys: Any) -> Json:
    """A descriptor of a rule file. `match` is `key` or `key=value`, and `count` is for a year."""
    rate = ({} if count is None else {"unit": "year", "requests_per_unit": count}) | (limit or {})
    return {**dict(zip(("key", "value"), match.split("=", 1))), "rate_limit": rate or None,
            "descriptors": children, **keys}


def write_rules(path: Path, *rules: Json, domain: str = "edge") -> Path:
    path.write_text(json.dumps({"domain": domain, "descriptors": rules}))
    return path


def descriptor(entries: str, hits: int | None = None, **fields: Any) -> Json:
    """`entries` is like `a=1,b=2`. `hits` may be negative."""
    pairs = [dict(zip(("key", "value"), entry.split("=", 1))) for entry in entries.split(",")]
    cost = {} if hits is None else {"hits_addend": abs(hits), "is_negative_hits": hits < 0}
    return {"entries": pairs, **cost, **fields}


def request(*descriptors: str | Json, domain: str = "edge", **fields: Any) -> Json:
    return {"domain": domain, "descriptors": [descriptor(d) if isinstance(d, str) else d for d in descriptors],
            **fields}


def standing(answer: Json) -> list[Any]:
    """The overall code, then each descriptor's code and what it has left."""
    return [answer["overallCode"], *((each["code"], each.get("limitRemaining", 0)) for each in answer["statuses"])]


def headers(answer: Json) -> dict[str, str]:
    return {header["key"]: header["value"] for header in answer.get("responseHeadersToAdd", [])}


class Peer:
    """One grpc++ channel. `access` is the token, the authority's file, the certificate and its key, or a prefix."""

    def __init__(self, penstock: Penstock, *access: str) -> None:
        self.penstock = penstock
        target = f"{'localhost' if access[1:] else '127.0.0.1'}:{penstock.port('grpc')}"
        self._child = subprocess.Popen([str(Path(PROGRAM).with_name("grpc_peer")), "call", target, *access],
                                       stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)

    def call(self, message: Json, seconds: int = 30) -> tuple[int, str]:
        """The gRPC status, with the answer's JSON or the error's message."""
        assert self._child.stdin and self._child.stdout
        print(seconds * 1000, json.dumps(message), file=self._child.stdin, flush=True)
        code, _, text = self._child.stdout.readline().partition(" ")
        return int(code), text

    def ask(self, *descriptors: str | Json, seconds: int = 30, **fields: Any) -> Any:
        code, text = self.call(request(*descriptors, **fields), seconds)
        assert code == 0, text
        return json.loads(text)

    def __call__(self, *descriptors: str | Json, **fields: Any) -> list[Any]:
        return standing(self.ask(*descriptors, **fields))

    def limit(self, entries: str, domain: str = "edge") -> Any:
        """The count of the rule that applies, or None. Charges nothing."""
        [status] = self.ask(descriptor(entries, 0), domain=domain)["statuses"]
        return status["currentLimit"].get("requestsPerUnit", 0) if "currentLimit" in status else None

    def __enter__(self) -> "Peer":
        return self

    def __exit__(self, *_: object) -> None:
        self._child.kill()
        self._child.communicate()


class Service(Penstock):
    """Penstock with a gRPC listener, these rules if any, and these sections of a policy file."""

    def __init__(self, folder: Path, rules: Path | None, store: str = "memory", **sections: Any) -> None:
        flags = ["--envoy-config", str(rules)] if rules else []
        policy = {"store": {"url": store, "timeout": "60s"}, **sections}
        super().__init__(folder, policy, "--grpc", "127.0.0.1:0", *flags)
