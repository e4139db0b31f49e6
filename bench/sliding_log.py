"""Whether a sliding log costs Redis more as it grows.

One connection charges one subject, so that no checks coalesce: each adds an entry, and about one leaves. The window is
chosen from the measured pace, so that it holds the wanted number of entries.
"""
import math
from contextlib import ExitStack
from statistics import median

from .machine import SERVER_CORE, SPARE_CORE
from .method import Plan, alternate, require
from .redis_contenders import ThroughPenstock
from .report import ratios, spread, table
from .servers import patient_store, start_penstock, start_redis

SHORT, LONG = 100, 12_000


class HeldLog:
    def __init__(self, plan: Plan, stack: ExitStack, window: float) -> None:
        self.window = window
        self.redis = stack.enter_context(start_redis(plan.folder, SERVER_CORE))
        limits = {"log": {"rate": f"1000000/{math.ceil(window * 1000)}ms", "algorithm": "sliding_log"}}
        penstock = stack.enter_context(
            start_penstock(plan.folder, SPARE_CORE, limits, store=patient_store(self.redis.url)))
        self.through = ThroughPenstock(penstock, [self.redis], subjects=1, connections=1)
        self.entries: list[int] = []
        self.bytes_an_entry: list[float] = []

    def measure(self, seconds: int) -> float:
        """Redis's CPU a decision, once the log has filled again after the other's turn."""
        self.through.load.admit(math.ceil(self.window))
        sample = self.through.measure(seconds)
        client = self.redis.client()
        key = client.keys()[0]
        entries, size = client.pipeline().llen(key).memory_usage(key, samples=0).execute()
        self.entries.append(entries)
        self.bytes_an_entry.append(size / entries)
        return sample.redis_cpu

    def row(self, cpu: list[float]) -> list[str]:
        return [spread(self.entries), spread(self.bytes_an_entry, 1), spread(cpu, 1)]


def run(plan: Plan) -> None:
    with ExitStack() as stack:
        pace = HeldLog(plan, stack, window=0.1).through.measure(1).per_second
    with ExitStack() as stack:
        short, long = HeldLog(plan, stack, SHORT / pace), HeldLog(plan, stack, LONG / pace)
        short_cpu, long_cpu = alternate(plan, short.measure, long.measure)
    require(median(long.entries) > 10 * median(short.entries),
            f"the logs held {short.entries} and {long.entries} entries, not about {SHORT} and {LONG}")
    table("A sliding log in Redis: one subject, one connection, so a script call a decision",
          ["Entries held", "Bytes an entry", "Redis CPU a decision, µs", "Ratio"],
          short.row(short_cpu), [*long.row(long_cpu), spread(ratios(long_cpu, short_cpu), 2)])
