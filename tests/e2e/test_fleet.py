"""Exactness under contention: three processes on one Redis, and four threads on one memory store."""
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import pytest

from parts.penstock import Client, Penstock
from parts.redis_server import RedisServer

ALGORITHMS = ["token_bucket", "fixed_window", "sliding_log", "sliding_counter", "leaky_bucket"]
CLIENTS, CHECKS_EACH = 64, 6
# Lengths in days, long enough that nothing refills, and whose periods do not end today or tomorrow.
SHORT, LONG = [days for days in range(360, 367) if time.time() / 86_400 % days < days - 2][:2]


def limit(algorithm, count, days):
    queue = {"queue": count - 1} if algorithm == "leaky_bucket" else {}
    return {"rate": f"{count}/{days}d", "algorithm": algorithm, **queue}


POLICY = {"store": {"timeout": "20s"}, "policies": {
    **{name: {"per": "tenant", "limits": {"only": limit(name, 100, SHORT)}} for name in ALGORITHMS},
    **{f"two_{name}": {"per": "tenant", "limits": {"wide": limit(name, 1000, LONG), "narrow": limit(name, 100, SHORT)}}
       for name in ALGORITHMS}}}


@pytest.fixture(scope="module")
def redis(tmp_path_factory):
    with RedisServer(tmp_path_factory.mktemp("redis")) as server:
        yield server


@pytest.fixture(scope="module")
def processes(tmp_path_factory, redis):
    with ExitStack() as stack:
        yield [stack.enter_context(Penstock(tmp_path_factory.mktemp("fleet"), POLICY, "--store", redis.url,
                                            "--threads", "2")) for _ in range(3)]


@pytest.fixture(scope="module")
def threads(tmp_path_factory):
    with Penstock(tmp_path_factory.mktemp("threads"), POLICY, "--threads", "4") as penstock:
        yield [penstock]


@pytest.fixture(params=["processes", "threads"])
def fleet(request):
    return request.getfixturevalue(request.param)


def stampede(fleet, policy, tenant, cost=1):
    """The admitted decisions, after all clients have asked at once."""
    ports = [penstock.port() for penstock in fleet]
    start = threading.Barrier(CLIENTS, timeout=60)

    def ask(number):
        with closing(Client(ports[number % len(ports)])) as client:
            client.connection.connect()
            start.wait()
            return [client.check(policy, cost=cost, tenant=tenant) for _ in range(CHECKS_EACH)]

    with ThreadPoolExecutor(CLIENTS) as pool:
        decisions = [decision for share in pool.map(ask, range(CLIENTS)) for decision in share]
    assert {(decision["reason"], decision["degraded"]) for decision in decisions} == {("ok", False), ("limited", False)}
    return [decision for decision in decisions if decision["allowed"]]


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_exactly_100_are_admitted(fleet, algorithm):
    admitted = stampede(fleet, algorithm, "acme")
    assert sorted(decision["limits"][0]["remaining"] for decision in admitted) == list(range(100))


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_refusals_cost_the_other_window_nothing(fleet, algorithm):
    assert len(stampede(fleet, f"two_{algorithm}", "acme")) == 100
    for penstock in fleet:
        with closing(penstock.client()) as client:
            decision = client.check(f"two_{algorithm}", dry_run=True, tenant="acme")
        assert {line["name"]: line["remaining"] for line in decision["limits"]} == {"wide": 900, "narrow": 0}


def test_a_cost_that_does_not_fit_leaves_the_rest(fleet):
    assert len(stampede(fleet, "token_bucket", "costly", cost=7)) == 14
    assert len(stampede(fleet, "token_bucket", "costly")) == 2


def test_every_redis_key_has_a_ttl_that_covers_its_state(processes, redis):
    for algorithm in ALGORITHMS:
        stampede(processes, f"two_{algorithm}", "expiring")
    client = redis.client()
    assert len(client.keys("rl:*{tenant=expiring}*")) == 2 * len(ALGORITHMS)
    assert [key for key in client.keys() if b":{refusals}:" not in key and client.ttl(key) < 86_400] == []
