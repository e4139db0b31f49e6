"""How much of a flood from refused clients stays away from Redis."""
from statistics import median

from parts.redis_admin import limit_keys

from .machine import SERVER_CORE, SPARE_CORE
from .method import Plan, alternate, require
from .report import median_range, table, target
from .servers import long_timeout_store, start_penstock, start_redis
from .wrk import Load

SUBJECTS, CONNECTIONS, ALLOWANCE = 100, 64, 5


def run(plan: Plan) -> None:
    with (start_redis(plan.folder, SPARE_CORE) as redis,
          start_penstock(plan.folder, SERVER_CORE, {"day": f"{ALLOWANCE}/day"},
                         store=long_timeout_store(redis.url)) as penstock):
        client, load = redis.client(), Load(penstock.port(), SUBJECTS, CONNECTIONS)

        def lookups() -> int:
            """Keys and not calls, since one call carries many checks."""
            stats = client.info("stats")
            return int(stats["keyspace_hits"] + stats["keyspace_misses"])

        def measure(seconds: int) -> tuple[float, float, float]:
            before = lookups()
            result = load.send(seconds, status=429)
            reached = lookups() - before
            return result.requests / result.seconds, reached / result.seconds, 100 * (1 - reached / result.requests)

        warm_up = load.send(2)
        admitted = warm_up.requests - warm_up.refused
        require(admitted == SUBJECTS * ALLOWANCE, f"{admitted} requests were admitted, not {SUBJECTS * ALLOWANCE}")
        require(len(limit_keys(redis.port)) == SUBJECTS and lookups() >= SUBJECTS,
                "Redis did not count the subjects")
        requests, reached, spared = zip(*alternate(plan, measure)[0])
    table(f"A flood from {SUBJECTS} refused subjects: {CONNECTIONS} connections",
          ["Refusals a second", "Keys that Redis looks up a second", "Never reach Redis, %", "Target"],
          [median_range(requests), median_range(reached), median_range(spared, 2),
           target("at least 99%", median(spared) >= 99)])
