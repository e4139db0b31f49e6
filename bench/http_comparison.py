"""Penstock against other HTTP limiters: the same requests, key and allowance, in requests a CPU second."""
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass

from parts.penstock import Client
from parts.process import Process

from .machine import cpu_seconds
from .method import SUBJECTS, WrongAnswer
from .report import median_range, ratios, table
from .wrk import Load

CONNECTIONS = 64
# The bucket is deep enough to admit every request, and drains so slowly that both sides keep every subject.
BURST = 5000
LIMITS = {"minute": {"rate": "1/min", "burst": BURST}}
NGINX_ZONE = "limit_req_zone $http_x_tenant zone=tenants:32m rate=1r/m; limit_req_status 429;"
NGINX_LIMIT = f"limit_req zone=tenants burst={BURST} nodelay;"


@dataclass(frozen=True)
class Sample:
    per_cpu_second: float
    per_second: float
    p99_ms: float
    requests: int


class Contender:
    """Warm when the constructor returns."""

    def __init__(self, name: str, server: Process, port: int, path: str) -> None:
        self.name, self.server, self.load = name, server, Load(port, SUBJECTS, CONNECTIONS, path)
        self.prove_limiting()
        self.load.warm_up()

    def ask(self, client: Client) -> int:
        """The status for one more request of a greedy subject."""
        headers = {"X-Tenant": "greedy", "X-Forwarded-Method": "GET", "X-Forwarded-Uri": "/v1/items",
                   "X-Forwarded-For": "203.0.113.7"}
        return client.request("GET", self.load.path, headers=headers)[0]

    def prove_limiting(self) -> None:
        with closing(Client(self.load.port)) as client:
            for admitted in range(BURST + 10):
                status = self.ask(client)
                if status == 429 and admitted >= BURST:
                    return
                if status != 200:
                    raise WrongAnswer(f"{self.name} answered {status} after {admitted} requests")
        raise WrongAnswer(f"{self.name} does not limit")

    def measure(self, seconds: int) -> Sample:
        before = cpu_seconds(self.server)
        result = self.load.admit(seconds)
        spent = cpu_seconds(self.server) - before
        return Sample(result.requests / spent, result.requests / result.seconds, result.p99_ms, result.requests)


def row(contender: Contender, samples: list[Sample]) -> list[str]:
    return [contender.name, median_range([sample.per_cpu_second for sample in samples]),
            median_range([sample.per_second for sample in samples]),
            median_range([sample.p99_ms for sample in samples], 2)]


def speed_ratios(ours: list[Sample], theirs: list[Sample]) -> list[float]:
    return ratios([sample.per_cpu_second for sample in ours], [sample.per_cpu_second for sample in theirs])


def show(title: str, *rows: Sequence[str]) -> None:
    table(f"{title}: {SUBJECTS:,} subjects, {CONNECTIONS} connections",
          ["Server", "Requests a CPU second", "Requests a second", "p99, ms", "Ratio", "Target"], *rows)
