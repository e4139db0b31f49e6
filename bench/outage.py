"""Latency and memory while Redis hangs, at the default store.timeout."""
import math
import time
from contextlib import closing
from dataclasses import dataclass
from statistics import median

from .machine import SERVER_CORE, SPARE_CORE, megabytes
from .method import Plan, require
from .report import median_range, table, target
from .servers import start_penstock, start_redis
from .steady_load import SteadyLoad

PER_SECOND = 2000
TIMEOUT_MS = 25


@dataclass(frozen=True)
class Sample:
    opens_after_ms: float
    p99_before_ms: float
    p99_open_ms: float
    resident_mb: float
    growth_mb: float


def p99(values: list[float]) -> float:
    return sorted(values)[math.ceil(0.99 * len(values)) - 1]


def hang(plan: Plan, seconds: int) -> Sample:
    with (start_redis(plan.folder, SPARE_CORE) as redis,
          start_penstock(plan.folder, SERVER_CORE, {"hour": "1000/hour"}, store={"url": redis.url},
                         on_store_error="allow") as penstock,
          closing(SteadyLoad(penstock.port(), PER_SECOND)) as load):
        healthy = list(load.answers(1))
        require(all(answer.allowed for answer in healthy), "a check was refused while Redis was well")
        require(not all(answer.degraded for answer in healthy[-100:]) and redis.client().dbsize() > 0,
                "Redis was not deciding before it hung")
        resident, logged = megabytes(penstock, "VmRSS"), len(penstock.log())

        redis.pause()
        paused, opened, answers = time.monotonic(), math.inf, []
        for answer in load.answers(seconds):
            answers.append(answer)
            if opened == math.inf and "store unavailable" in penstock.log()[logged:]:
                opened = time.monotonic()
        growth = megabytes(penstock, "VmRSS") - resident
        redis.resume()

    require(all(answer.allowed and answer.degraded for answer in answers),
            "a check was refused, or not marked as degraded, while Redis hung")
    before = [answer.milliseconds for answer in answers if answer.sent < opened]
    after = [answer.milliseconds for answer in answers if answer.sent >= opened]
    require(bool(after), "the breaker did not open")
    return Sample((opened - paused) * 1000, p99(before), p99(after), resident, growth)


def run(plan: Plan) -> None:
    seconds = plan.seconds
    samples = [hang(plan, seconds) for _ in range(plan.runs)]
    before = [sample.p99_before_ms for sample in samples]
    after = [sample.p99_open_ms for sample in samples]
    growth = [sample.growth_mb for sample in samples]
    table(f"Redis hangs for {seconds} s: {PER_SECOND:,} checks a second, a timeout of {TIMEOUT_MS} ms",
          ["Measure", "Result", "Target"],
          ["The breaker opens after, ms", median_range([sample.opens_after_ms for sample in samples])],
          ["p99 until then, ms", median_range(before, 1),
           target(f"at most {TIMEOUT_MS + 10}", median(before) <= TIMEOUT_MS + 10)],
          ["p99 once it is open, ms", median_range(after, 2), target("under 2", median(after) < 2)],
          ["Resident memory before the hang, MB", median_range([sample.resident_mb for sample in samples], 1)],
          ["Its growth by the end, MB", median_range(growth, 2), target("flat (under 1)", median(growth) < 1)])
