"""Holds, /v1/settle and concurrency limits."""
import base64
import contextlib

import pytest

from hold_cases import RACERS, STORES, TICK, api, at, check_at, decide, gist, post, race, settle, shared_stores
from parts.penstock import run
from parts.redis_server import RedisServer
from parts.store_load import ALGORITHMS, await_store

YEAR = 366 * 86400


def log(count, **more):
    return {"rate": f"{count}/366d", "algorithm": "sliding_log", **more}


def slots(count, **more):
    return {"algorithm": "concurrency", "max": count, **more}


def per_minute(algorithm, count=10):
    return {"rate": f"{count}/min", "algorithm": algorithm} | ({"queue": count - 1} if "leaky" in algorithm else {})


POLICIES = {
    "llm": {"per": "tenant", "limits": {"tokens": log(1000), "requests": log(10, cost=1)}},
    "login": {"per": "tenant", "limits": {"failures": log(5)}},
    "guarded": {"per": "tenant", "limits": {"failures": log(5, block="1h")}},
    "export": {"per": "tenant", "limits": {"running": slots(3)}},
    "spread": {"limits": {"tenant": log(1000, per="tenant"), "ip": log(1000, per="ip"), "user": log(1000, per="user")}},
    "short": {"per": "tenant", "limits": {"tokens": {"rate": "10/h"}}},
}


@pytest.fixture(scope="module")
def stores(pytestconfig, tmp_path_factory):
    return shared_stores(pytestconfig, tmp_path_factory)


@pytest.fixture(scope="module", params=STORES)
def fleet(request, stores):
    """Two instances on one store. With the memory store they are the same one."""
    with contextlib.ExitStack() as stack:
        first = stack.enter_context(stores.serve(request.param, POLICIES))
        yield first, first if request.param == "memory" else stack.enter_context(stores.serve(request.param, POLICIES))


def test_another_instance_settles_once(fleet):
    first, second = fleet
    held = decide(first, "llm", "once", cost=100, hold="1h")
    assert gist(held) == ("ok", 900, 9)
    assert settle(second, held["ticket"], cost=300) is True
    assert [settle(instance, held["ticket"], cost=0) for instance in fleet] == [False, False]
    assert gist(decide(first, "llm", "once")) == ("ok", 699, 8)


def test_only_an_admitted_hold_has_a_ticket(fleet):
    assert "ticket" not in decide(fleet[0], "login", "tickets")
    tickets = {decide(fleet[0], "login", "tickets", hold="1h")["ticket"] for _ in range(4)}
    assert len(tickets) == 4
    refusal = decide(fleet[0], "login", "tickets", hold="1h")
    assert refusal["reason"] == "limited" and "ticket" not in refusal


@pytest.mark.parametrize("cost", [40, 150])
def test_racing_settles_apply_once(fleet, cost):
    tenant = f"race-{cost}"
    decide(fleet[0], "llm", tenant, cost=500)
    ticket = decide(fleet[0], "llm", tenant, cost=100, hold="1h")["ticket"]
    answers = race(fleet, "/v1/settle", lambda _: {"ticket": ticket, "cost": cost})
    assert sorted(map(gist, answers)) == [False] * (RACERS - 1) + [True]
    assert gist(decide(fleet[1], "llm", tenant)) == ("ok", 499 - cost, 7)


def test_racing_settles_over_several_subjects_apply_one_cost(fleet):
    check = {"policies": ["spread"], "attributes": {"tenant": "acme", "ip": "203.0.113.7", "user": "alice"}}
    ticket = post(fleet[0], "/v1/check", **check, cost=100, hold="1h")[1]["ticket"]
    answers = race(fleet, "/v1/settle", lambda number: {"ticket": ticket, "cost": number})
    winners = [number for number, answer in enumerate(answers) if answer["settled"]]
    after = gist(post(fleet[1], "/v1/check", **check)[1])
    assert len(winners) == 1, (winners, after)
    assert after == ("ok", *[999 - winners[0]] * 3)


@pytest.mark.parametrize("policy", ["login", "guarded"])
def test_five_wrong_passwords_pass_and_good_logins_cost_nothing(fleet, policy):
    for _ in range(7):
        good = decide(fleet[0], policy, "alice", hold="1h")
        assert gist(good) == ("ok", 4)
        assert settle(fleet[1], good["ticket"], cost=0) is True
    attempts = race(fleet, "/v1/check",
                    lambda _: {"policies": [policy], "attributes": {"tenant": "alice"}, "hold": "1h"})
    assert sorted(attempt["reason"] for attempt in attempts) == ["limited"] * (RACERS - 5) + ["ok"] * 5
    assert all(settle(fleet[1], attempt["ticket"], cost=1) for attempt in attempts if attempt["allowed"])
    assert not decide(fleet[0], policy, "alice", hold="1h")["allowed"]


def test_a_settle_forgets_a_remembered_refusal(fleet):
    ticket = decide(fleet[0], "login", "remembered", cost=5, hold="1h")["ticket"]
    assert [decide(fleet[0], "login", "remembered")["reason"] for _ in range(4)] == ["limited"] * 4
    assert settle(fleet[0], ticket, cost=0) is True
    assert [gist(decide(fleet[0], "login", "remembered")) for _ in range(4)] == [("ok", n) for n in (4, 3, 2, 1)]


def test_no_altered_ticket_settles(fleet):
    ticket = decide(fleet[0], "llm", "altered", cost=100, hold="1h")["ticket"]
    raw = base64.urlsafe_b64decode(ticket + "==")
    changed = [raw[:i] + bytes([raw[i] ^ 1]) + raw[i + 1:] for i in range(len(raw))]
    for other in [*changed, *(raw[:size] for size in range(0, len(raw), 23)), raw + b"\0", raw + raw[23:]]:
        text = base64.urlsafe_b64encode(other).decode().rstrip("=")
        assert settle(fleet[1], text, cost=0) in (False, "bad_ticket"), other
    assert gist(decide(fleet[0], "llm", "altered")) == ("ok", 899, 8)
    assert settle(fleet[1], ticket, cost=0) is True


def test_a_bad_settle_is_a_400_that_leaves_the_hold_open(fleet):
    ticket = decide(fleet[0], "llm", "garbage", cost=100, hold="1h")["ticket"]
    for garbage in ("", "x", "not a ticket", "é\0", "A" * 4000):
        assert settle(fleet[0], garbage, cost=0) == "bad_ticket", garbage
    for body in ({}, {"cost": 1}, {"ticket": 7}, {"ticket": ticket, "policies": ["llm"]},
                 *({"ticket": ticket, "cost": cost} for cost in (-1, 1.5, "3", True, 10 ** 12 + 1))):
        assert post(fleet[0], "/v1/settle", **body)[0] == 400, body
    assert settle(fleet[0], ticket) is True
    assert gist(decide(fleet[0], "llm", "garbage")) == ("ok", 899, 8)


def test_racing_holds_take_exactly_the_slots(fleet):
    answers = race(fleet, "/v1/check",
                   lambda _: {"policies": ["export"], "attributes": {"tenant": "busy"}, "hold": "1h"})
    assert sorted(map(gist, answers)) == [("limited", 1000)] * (RACERS - 3) + [("ok", 0), ("ok", 1), ("ok", 2)]
    assert settle(fleet[1], next(answer["ticket"] for answer in answers if answer["allowed"])) is True
    assert [gist(decide(fleet[0], "export", "busy", hold="1h")) for _ in range(2)] == [("ok", 0), ("limited", 1000)]


def test_debt_outlives_the_usual_ttl_and_every_key_expires(stores):
    with stores.serve("redis", POLICIES) as penstock, stores.redis.client() as redis:
        ticket = decide(penstock, "short", "debtor", hold="1h")["ticket"]
        decide(penstock, "export", "debtor", hold="1h")
        assert all(0 < redis.ttl(key) <= 3700 for key in redis.keys("*debtor*"))
        assert settle(penstock, ticket, cost=1000) is True
        [bucket] = redis.keys("rl:short:*debtor*")
        assert 99 * 3600 < redis.ttl(bucket) < 101 * 3600


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_a_settle_replaces_the_cost(stores, algorithm):
    stores.expect(api(a=per_minute(algorithm)),
                  (check_at(0, cost=2), ("ok", 8)),
                  (check_at(0, cost=5, hold="5min", ticket="lower"), ("ok", 3)),
                  (at(0, ticket="lower", cost=1), True),
                  (check_at(0, hold="5min", ticket="higher"), ("ok", 6)),
                  (at(0, ticket="higher", cost=3), True),
                  (check_at(0, cost=4, hold="5min", ticket="cancelled"), ("ok", 0)),
                  (at(0, ticket="cancelled", cost=0), True),
                  (at(0, ticket="cancelled", cost=0), False),
                  (at(0, ticket="unknown", cost=0), False),
                  (check_at(0), ("ok", 3)))


@pytest.mark.parametrize("algorithm, free_at", [("token_bucket", 546), ("leaky_bucket", 546), ("fixed_window", 60),
                                                ("sliding_log", 60), ("sliding_counter", 114.6)])
def test_a_higher_cost_becomes_debt(stores, algorithm, free_at):
    stores.expect(api(a=per_minute(algorithm)),
                  (check_at(0, hold="5min", ticket="t"), ("ok", 9)),
                  (at(0, ticket="t", cost=100), True),
                  (check_at(0), ("limited", round(free_at * 1000))),
                  (check_at(free_at - TICK), ("limited", 1)),
                  (check_at(free_at), ("ok", 9 if algorithm in ("fixed_window", "sliding_log") else 0)))


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_a_late_settle_records_a_higher_cost_and_gives_nothing_to_an_ended_window(stores, algorithm):
    # A bucket has no window that could end.
    refund = [] if "bucket" in algorithm else [(at(130, ticket="lower", cost=0), True)]
    stores.expect(api(a=per_minute(algorithm)),
                  (check_at(0, cost=6, hold="5min", ticket="lower"), ("ok", 4)),
                  (check_at(0, hold="5min", ticket="higher"), ("ok", 3)),
                  (check_at(130, cost=4), ("ok", 6)),
                  *refund,
                  (at(130, ticket="higher", cost=3), True),
                  (check_at(130), ("ok", 3)))


def test_nothing_goes_back_to_a_calendar_day_that_has_ended(stores):
    midnight = 23 * 3600
    stores.expect(api(a={"rate": "10/day", "algorithm": "fixed_window", "timezone": "Europe/Berlin"}),
                  (check_at(midnight - 1, cost=6, hold="5min", ticket="t"), ("ok", 4)),
                  (check_at(midnight, cost=7), ("ok", 3)),
                  (at(midnight + 1, ticket="t", cost=0), True),
                  (check_at(midnight + 1), ("ok", 2)))


def test_a_hold_that_runs_out_stays_charged(stores):
    stores.expect(api(a=log(10)),
                  (check_at(0, cost=3, hold="10s", ticket="in time"), ("ok", 7)),
                  (check_at(0, cost=4, hold="10s", ticket="late"), ("ok", 3)),
                  (at(10 - TICK, ticket="in time", cost=0), True),
                  (at(10, ticket="late", cost=0), False),
                  (check_at(10), ("ok", 5)))


def test_a_fixed_cost_counts_requests_beside_tokens(stores):
    stores.expect(api(tokens=log(1000), requests=log(3, cost=1)),
                  (check_at(0, cost=100, hold="1h", ticket="a"), ("ok", 900, 2)),
                  (at(0, ticket="a", cost=400), True),
                  (check_at(0, cost=100, hold="1h", ticket="b"), ("ok", 500, 1)),
                  (at(0, ticket="b", cost=0), True),
                  (check_at(0, cost=50), ("ok", 550, 1)),
                  (check_at(0, cost=50), ("ok", 500, 0)),
                  (check_at(0), ("limited", YEAR * 1000)))


def test_a_slot_frees_on_settle_or_when_its_hold_runs_out(stores):
    stores.expect(api(running=slots(2)),
                  (check_at(0), "hold_required"),
                  (check_at(0, hold="10s", dry_run=True), ("ok", 1)),
                  (check_at(0, cost=50, hold="10s", ticket="crashed"), ("ok", 1)),
                  (check_at(0, hold="1h", ticket="done"), ("ok", 0)),
                  (check_at(1, hold="1h"), ("limited", 1000)),
                  (at(2, ticket="done", cost=99), True),
                  (check_at(2, hold="1h"), ("ok", 0)),
                  (check_at(10 - TICK, hold="1h"), ("limited", 1)),
                  (check_at(10, hold="1h"), ("ok", 0)),
                  (at(11, ticket="crashed", cost=0), False),
                  (check_at(11, hold="1h"), ("limited", 1000)))


@pytest.mark.parametrize("per", ["tenant", "ip", "global"])
def test_slots_and_rates_are_all_or_nothing(stores, per):
    stores.expect(api(running=slots(1), rate=log(10, per=per)),
                  (check_at(0, cost=4, hold="1h", ticket="a"), ("ok", 0, 6)),
                  (check_at(0, hold="1h"), ("limited", 1000)),
                  (at(0, ticket="a", cost=5), True),
                  (at(0, ticket="a", cost=0), False),
                  (check_at(0, cost=6, hold="1h"), ("limited", YEAR * 1000)),
                  (check_at(0, cost=5, hold="1h"), ("ok", 0, 0)))


def test_forward_auth_says_that_it_cannot_settle(serve):
    penstock = serve({"policies": {"export": {"limits": {"running": slots(1)}}},
                      "routes": [{"match": "/exports", "policies": ["export"]}]})
    assert "forward auth cannot" in penstock.log()
    checked = run("check", "-c", penstock.folder / "policy.yaml")
    assert checked.returncode == 0 and "forward auth cannot" in checked.stdout + checked.stderr
    headers = {"X-Forwarded-Method": "GET", "X-Forwarded-Uri": "/exports", "X-Forwarded-For": "203.0.113.7"}
    with contextlib.closing(penstock.client()) as client:
        status, _, body = client.request("GET", "/v1/auth", headers=headers)
        assert status == 400 and b'"hold_required"' in body
        status, answer, _ = client.request("GET", "/v1/auth/nginx", headers=headers)
        assert (status, answer["X-Penstock-Status"], answer["X-Penstock-Error"]) == (403, "400", "hold_required")


def test_degraded_holds(serve, running, tmp_path):
    redis = running(RedisServer(tmp_path))
    policies = {mode: {"per": "tenant", "on_store_error": mode, "limits": {"running": slots(1), "tokens": log(10)}}
                for mode in ("allow", "local", "deny")}
    penstock = serve({"store": {"url": redis.url, "timeout": "20s"}, "policies": policies})
    await_store(penstock, "available")
    redis.kill()
    allowed, local, denied = (decide(penstock, mode, "acme", cost=5, hold="1h") for mode in policies)
    assert allowed["degraded"] and local["degraded"]
    assert denied["reason"] == "store_unavailable" and "ticket" not in denied

    assert gist(decide(penstock, "local", "acme", hold="1h")) == ("limited", 1000)
    assert settle(penstock, local["ticket"], cost=2) is True
    assert gist(decide(penstock, "local", "acme", hold="1h")) == ("ok", 0, 7)

    assert post(penstock, "/v1/settle", ticket=allowed["ticket"], cost=0)[0] == 503
    redis.restart()
    penstock.wait_until(lambda: not decide(penstock, "allow", "probe", hold="1ms")["degraded"], "Redis to be used")
    penstock.wait_until(lambda: post(penstock, "/v1/settle", ticket=allowed["ticket"], cost=0)
                        == (200, {"settled": False}), "a hold that Redis never saw to settle nothing")
