"""What a decision costs Redis: through Penstock, against the usual recipe, and in other shapes for sizing."""
from collections.abc import Mapping
from contextlib import ExitStack
from datetime import datetime, timezone
from statistics import median
from typing import Any

from . import sliding_log
from .machine import SERVER_CORE, SPARE_CORE
from .method import SUBJECTS, Plan, alternate
from .redis_contenders import BURST, CONNECTIONS, PER_HOUR, Recipe, Sample, ThroughPenstock, bytes_a_key
from .report import ratios, spread, table, target
from .servers import patient_store, redis_cluster, start_penstock, start_redis

BUCKET = {"hour": {"rate": f"{PER_HOUR}/hour", "burst": BURST}}
HOT_BUCKET = {"second": {"rate": "100/s", "burst": 10**9}}


def day_window() -> dict[str, Any]:
    """In a zone where midnight, which would expire the keys, is hours away."""
    zone = "UTC" if datetime.now(timezone.utc).hour < 18 else "Asia/Tokyo"
    return {"day": {"rate": f"{BURST}/day", "algorithm": "fixed_window", "timezone": zone}}


def compare(plan: Plan, stack: ExitStack) -> None:
    def through_penstock(limits: Mapping[str, Any], subjects: int, cluster: bool = False) -> ThroughPenstock:
        if cluster:
            nodes = stack.enter_context(redis_cluster(plan.folder, masters=3))
            url = f"redis+cluster://127.0.0.1:{nodes[0].port}"
        else:
            nodes = [stack.enter_context(start_redis(plan.folder, SERVER_CORE))]
            url = nodes[0].url
        penstock = stack.enter_context(start_penstock(plan.folder, SPARE_CORE, limits, store=patient_store(url)))
        return ThroughPenstock(penstock, nodes, subjects, len(limits))

    recipe = Recipe(stack.enter_context(start_redis(plan.folder, SERVER_CORE)))
    bucket = through_penstock(BUCKET, SUBJECTS)
    others = {
        "Penstock, bucket and calendar day": through_penstock(BUCKET | day_window(), SUBJECTS),
        "Penstock, one hot key": through_penstock(HOT_BUCKET, 1),
        "Penstock, one bucket, Cluster (sum of 3 masters)": through_penstock(BUCKET, SUBJECTS, cluster=True),
    }
    theirs, ours, *rest = alternate(plan, recipe.measure, bucket.measure, *(other.measure for other in others.values()))

    def ratio(samples: list[Sample]) -> list[float]:
        return ratios([sample.redis_cpu for sample in samples], [sample.redis_cpu for sample in theirs])

    def row(name: str, samples: list[Sample]) -> list[str]:
        cells = [name, spread([sample.per_second for sample in samples]),
                 spread([sample.redis_cpu for sample in samples], 1)]
        if samples is theirs:
            return cells
        return [*cells, spread([sample.penstock_cpu for sample in samples], 1), spread(ratio(samples), 2)]

    table(f"CPU a decision with Redis: {SUBJECTS:,} subjects, {CONNECTIONS} connections",
          ["Load", "Decisions a second", "Redis, µs", "Penstock, µs", "Redis's ratio to the recipe", "Target"],
          row("The usual recipe, one bucket", theirs),
          [*row("Penstock, one bucket", ours), target("at most 0.5×", median(ratio(ours)) <= 0.5)],
          *(row(name, samples) for name, samples in zip(others, rest)))
    table("Redis memory for a bucket", ["Written by", "Bytes a key"],
          ["The usual recipe", f"{bytes_a_key(recipe.redis):.0f}"], ["Penstock", f"{bytes_a_key(bucket.nodes[0]):.0f}"])


def run(plan: Plan) -> None:
    with ExitStack() as stack:
        compare(plan, stack)
    sliding_log.run(plan)
