"""A sliding log in Redis: its bytes against the usual sorted set, and whether it costs more as it grows.

One connection charges one subject, so that no checks coalesce: each adds an entry, and about one leaves. The window is
chosen from the measured pace, so that it holds the wanted number of entries.
"""
import math
from contextlib import ExitStack, closing
from pathlib import Path
from statistics import median
from typing import Any

from parts.redis_admin import limit_keys
from parts.redis_server import RedisServer

from .machine import SERVER_CORE, SPARE_CORE
from .method import Plan, alternate, require
from .redis_contenders import ThroughPenstock
from .report import against_rival, evaluate, median_range, ratios, table
from .servers import long_timeout_store, start_penstock, start_redis

SHORT, LONG = 100, 12_000
ENTRIES = 10_000


class SteadyLog:
    def __init__(self, plan: Plan, stack: ExitStack, window: float) -> None:
        self.window = window
        self.redis = stack.enter_context(start_redis(plan.folder, SERVER_CORE))
        limits = {"log": {"rate": f"1000000/{math.ceil(window * 1000)}ms", "algorithm": "sliding_log"}}
        penstock = stack.enter_context(
            start_penstock(plan.folder, SPARE_CORE, limits, store=long_timeout_store(self.redis.url)))
        self.through = ThroughPenstock(penstock, [self.redis], subjects=1, connections=1)
        self.entries: list[int] = []
        self.bytes_per_entry: list[float] = []

    def measure(self, seconds: int) -> float:
        """Redis's CPU a decision, once the log has filled again after the other's turn."""
        self.through.load.admit(math.ceil(self.window))
        sample = self.through.measure(seconds)
        client = self.redis.client()
        key = limit_keys(self.redis.port)[0]
        entries, size = client.pipeline().llen(key).memory_usage(key, samples=0).execute()
        self.entries.append(entries)
        self.bytes_per_entry.append(size / entries)
        return sample.redis_cpu

    def row(self, cpu: list[float]) -> list[str]:
        return [median_range(self.entries), median_range(self.bytes_per_entry, 1), median_range(cpu, 1)]


def full_log_bytes(name: str, redis: RedisServer, admitted: list[bool]) -> int:
    require(admitted == [True] * ENTRIES + [False], f"{name} did not admit exactly the first {ENTRIES} requests")
    client: Any = redis.client()
    keys = limit_keys(redis.port)
    require(len(keys) == 1, f"{name} wrote {len(keys)} keys, not one")
    held = client.zcard(keys[0]) if client.type(keys[0]) == b"zset" else client.llen(keys[0])
    require(held >= ENTRIES, f"{name} holds only {held} entries")
    return int(client.memory_usage(keys[0], samples=0))


def compare_bytes(plan: Plan) -> None:
    limits = {"log": {"rate": f"{ENTRIES}/hour", "algorithm": "sliding_log"}}
    with (start_redis(plan.folder, SERVER_CORE) as redis,
          start_penstock(plan.folder, SPARE_CORE, limits, store=long_timeout_store(redis.url)) as penstock,
          closing(penstock.client()) as client):
        ours = full_log_bytes("Penstock", redis,
                              [client.check("api", tenant="acme")["allowed"] for _ in range(ENTRIES + 1)])
    with start_redis(plan.folder, SERVER_CORE) as redis:
        recipe = redis.client().register_script(Path(__file__).with_name("sorted_set.lua").read_text())
        theirs = full_log_bytes("The sorted set", redis,
                                [recipe(["rl:api:acme"], [ENTRIES, 3_600_000]) == 1 for _ in range(ENTRIES + 1)])
    against_rival("Redis's memory for a sliding log, against a sorted set", [ours / theirs], lower_is_better=True)
    table(f"A sliding log of {ENTRIES:,} entries in Redis",
          ["Written by", "Bytes", "Bytes an entry", "Times fewer", "Target"],
          ["The usual sorted set", f"{theirs:,}", f"{theirs / ENTRIES:.1f}"],
          ["Penstock", f"{ours:,}", f"{ours / ENTRIES:.1f}", *evaluate([theirs / ours], 6)])


def run(plan: Plan) -> None:
    compare_bytes(plan)
    with ExitStack() as stack:
        pace = SteadyLog(plan, stack, window=0.1).through.measure(1).per_second
    with ExitStack() as stack:
        short, long = SteadyLog(plan, stack, SHORT / pace), SteadyLog(plan, stack, LONG / pace)
        short_cpu, long_cpu = alternate(plan, short.measure, long.measure)
    require(median(long.entries) > 10 * median(short.entries),
            f"the logs held {short.entries} and {long.entries} entries, not about {SHORT} and {LONG}")
    table("A sliding log in Redis: one subject, one connection, so a script call a decision",
          ["Entries held", "Bytes an entry", "Redis CPU a decision, µs", "Ratio", "Target"],
          short.row(short_cpu),
          [*long.row(long_cpu), *evaluate(ratios(long_cpu, short_cpu), 1.5, True)])
