"""The ways to load Redis with decisions: through Penstock, or with the usual recipe."""
import math
import subprocess
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from parts.penstock import Penstock
from parts.process import program
from parts.redis_server import RedisServer

from .machine import cpu_seconds
from .method import SUBJECTS, require
from .wrk import Load

CONNECTIONS = 256
# The bucket is deep enough to admit every request, and drains so slowly that Redis keeps every subject.
PER_HOUR, BURST = 10, 10_000
BUCKET = {"hour": {"rate": f"{PER_HOUR}/hour", "burst": BURST}}


@dataclass(frozen=True)
class Sample:
    """CPU times are in microseconds a decision."""
    redis_cpu: float
    penstock_cpu: float
    per_second: float


def require_keys(nodes: Sequence[RedisServer], decisions: int, subjects: int, limits: int = 1) -> None:
    """Redis must hold as many keys as that many random draws give."""
    expected = limits * subjects * (1 - math.exp(-decisions / subjects))
    held = sum(node.client().dbsize() for node in nodes)
    require(abs(held - expected) <= 0.05 * expected, f"Redis holds {held} keys, not about {expected:.0f}")


def bytes_per_key(redis: RedisServer) -> float:
    """Empties Redis, to see what its keys took: names, expiry and tables included."""
    client = redis.client()
    keys, full = client.dbsize(), client.info("memory")
    client.flushall()
    empty = client.info("memory")
    buffers = full["mem_clients_normal"] - empty["mem_clients_normal"]
    return float(full["used_memory"] - empty["used_memory"] - buffers) / keys


class ThroughPenstock:
    """Warm when the constructor returns."""

    def __init__(self, penstock: Penstock, nodes: Sequence[RedisServer], subjects: int, limits: int = 1,
                 connections: int = CONNECTIONS) -> None:
        self.penstock, self.nodes, self.limits = penstock, nodes, limits
        self.load = Load(penstock.port(), subjects, connections)
        self.decisions = self.load.warm_up()

    def measure(self, seconds: int) -> Sample:
        redis_before, own_before = cpu_seconds(*self.nodes), cpu_seconds(self.penstock)
        result = self.load.admit(seconds)
        redis_spent, own_spent = cpu_seconds(*self.nodes) - redis_before, cpu_seconds(self.penstock) - own_before
        self.decisions += result.requests
        require_keys(self.nodes, self.decisions, self.load.subjects, self.limits)
        return Sample(redis_spent * 1e6 / result.requests, own_spent * 1e6 / result.requests,
                      result.requests / result.seconds)


class Recipe:
    """One EVALSHA a request, from redis-benchmark. Warm when the constructor returns."""

    def __init__(self, redis: RedisServer, subjects: int = SUBJECTS, connections: int = CONNECTIONS,
                 burst: int = BURST) -> None:
        self.redis, self.subjects, self.connections, self.burst = redis, subjects, connections, burst
        self.decisions = 0
        self.client: Any = redis.client()
        self.sha = self.client.script_load(Path(__file__).with_name("recipe.lua").read_text())
        self.per_second = self.send(max(subjects, 20_000)).per_second

    def send(self, requests: int) -> Sample:
        before, start = cpu_seconds(self.redis), time.monotonic()
        subprocess.run([program("redis-benchmark"), "-h", "127.0.0.1", "-p", str(self.redis.port), "-q",
                        "-c", str(self.connections), "-n", str(requests), "-r", str(self.subjects),
                        "EVALSHA", self.sha, "1", "rl:api:__rand_int__", str(self.burst), str(PER_HOUR / 3_600_000)],
                       stdout=subprocess.DEVNULL, check=True)
        spent, elapsed = cpu_seconds(self.redis) - before, time.monotonic() - start
        self.decisions += requests
        # The script writes only when it admits.
        admitted = self.client.info("commandstats")["cmdstat_hset"]["calls"]
        require(admitted == self.decisions, f"the recipe admitted {admitted} of {self.decisions} requests")
        require_keys([self.redis], self.decisions, self.subjects)
        return Sample(spent * 1e6 / requests, 0, requests / elapsed)

    def measure(self, seconds: int) -> Sample:
        """redis-benchmark takes a count and no duration, so the count follows the warm-up's pace."""
        return self.send(math.ceil(self.per_second * seconds))
