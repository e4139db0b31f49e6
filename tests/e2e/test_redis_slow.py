"""Limits stay in force on a Redis that is far away, paused, or holds a damaged key, and what is uncounted shows."""
import json
import time
from contextlib import closing

import pytest

from parts.metrics import Scrape
from parts.redis_admin import ask, calls
from parts.redis_server import RedisServer
from parts.redis_services import OneNodeCluster
from parts.relay import Relay
from parts.store_load import (ALGORITHMS, QUOTA, assert_exact, await_store, check, config, limit, outcome, readiness,
                              remaining)

UNCOUNTED = "a check was admitted although one of its limits could not be counted"
SPREAD = {"spread": {"limits": {per: limit("token_bucket", 2, per=per) for per in ("tenant", "user")}}}


@pytest.fixture
def server(running, tmp_path):
    return running(RedisServer(tmp_path))


def post(penstock, path, body):
    with closing(penstock.client()) as client:
        status, _, answer = client.request("POST", path, json.dumps(body))
    assert status == 200, answer
    return json.loads(answer)


def slow_checks(penstock, count):
    """Each comes on a new connection, so the threads take turns, and after more than a second of silence."""
    decisions = []
    for _ in range(count):
        time.sleep(1.2)
        decisions.append(check(penstock, "spread", tenant="acme", user="eve"))
    return decisions


def test_a_distant_redis_is_overload_at_any_pace_and_is_named_at_the_start(server, running, serve):
    relay = running(Relay(server.port))
    relay.delay_seconds = 0.4
    penstock = serve(config(relay.url, SPREAD, timeout="250ms"))
    penstock.wait_until(lambda: "cannot fit store.timeout" in penstock.log(), "the warning")
    assert list(map(outcome, slow_checks(penstock, 4))) == [("ok", True)] * 2 + [("limited", True)] * 2
    assert Scrape(penstock)("uncounted_admissions_total") == 0
    assert readiness(penstock)["store"] == "overloaded"


@pytest.mark.parametrize("delay_seconds", [0.2, 0.3], ids=["while charging", "while reading"])
def test_a_check_on_two_slots_that_runs_out_of_time(running, serve, tmp_path, delay_seconds):
    relay = running(Relay(running(OneNodeCluster(tmp_path)).port))
    relay.delay_seconds = delay_seconds
    penstock = serve(config(relay.url, SPREAD, timeout="500ms"))
    assert list(map(outcome, slow_checks(penstock, 4))) == [("ok", True)] * 2 + [("limited", True)] * 2
    assert Scrape(penstock)("uncounted_admissions_total") == 0
    assert "not within store.timeout" in penstock.log()


@pytest.mark.parametrize("fault", ["pause", "kill"])
@pytest.mark.parametrize("policy", ["allow", "local"])
def test_a_refusal_stands_through_an_outage_on_every_thread(server, serve, policy, fault):
    penstock = serve(config(server.url, timeout="500ms"))
    assert check(penstock, policy, tenant="acme", cost=QUOTA)["allowed"]
    refusal = check(penstock, policy, tenant="acme")
    assert outcome(refusal) == ("limited", False)

    getattr(server, fault)()
    time.sleep(1.1)  # No thread repeats its own refusal for longer than a second.
    decisions = [check(penstock, policy, tenant="acme") for _ in range(20)]
    assert set(map(outcome, decisions)) == {("limited", True)}
    assert 0 < refusal["retry_after_ms"] - decisions[-1]["retry_after_ms"] < 120_000
    assert Scrape(penstock)("redis_standing_refusals_total") == 20
    assert outcome(check(penstock, policy, tenant="other")) == ("ok", True)
    server.kill()


def test_a_standing_refusal_ends_when_its_wait_is_over(server, serve):
    penstock = serve(config(server.url, {"brief": {"per": "tenant", "limits": {"pace": "1/2s"}}}))
    penstock.wait_until(lambda: not check(penstock, "brief", tenant="acme")["allowed"], "a refusal")
    server.kill()
    time.sleep(2)
    assert outcome(check(penstock, "brief", tenant="acme")) == ("ok", True)


def assert_shown_as_uncounted(penstock, count):
    assert Scrape(penstock)("uncounted_admissions_total") == count
    penstock.wait_until(lambda: UNCOUNTED in penstock.log(), "the log to tell")
    ready = readiness(penstock)
    assert (ready["status"], "uncounted_admissions" in ready["problems"]) == ("degraded", True), ready


def test_admissions_in_an_outage_show_in_a_metric_the_log_and_readiness(server, serve):
    penstock = serve(config(server.url))
    server.kill()
    await_store(penstock, "unavailable")
    for policy in ("allow", "allow", "local", "deny"):
        check(penstock, policy, tenant="acme")
    assert_shown_as_uncounted(penstock, 2)


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_a_damaged_key_leaves_the_other_limits_of_its_check_counted(server, serve, algorithm):
    penstock = serve(config(server.url))
    assert check(penstock, "allow", tenant="victim")["allowed"]
    [key] = ask(server.port, "KEYS", f"rl:allow:{{tenant=victim}}:{algorithm}:*")
    ask(server.port, "SET", key, "foreign")

    for left in reversed(range(QUOTA - 1)):
        decision = check(penstock, "allow", tenant="victim")
        assert (outcome(decision), remaining(decision)) == (("ok", True), [left] * (len(ALGORITHMS) - 1))
    assert check(penstock, "allow", tenant="victim")["reason"] == "limited"
    assert_shown_as_uncounted(penstock, QUOTA - 1)
    assert ask(server.port, "GET", key) == b"foreign"
    assert_exact(penstock, "bystander")


@pytest.mark.parametrize("policy", ["allow", "local"])
def test_a_damaged_key_in_a_check_on_two_slots_leaves_its_neighbour_counted(running, serve, tmp_path, policy):
    server = running(OneNodeCluster(tmp_path))
    limits = {"first": limit("token_bucket", 40, per="tenant"), "second": limit("token_bucket", QUOTA, per="tenant"),
              "elsewhere": limit("token_bucket", 40, per="user")}
    penstock = serve(config(server.url, {"spread": {"on_store_error": policy, "limits": limits}}))
    assert check(penstock, "spread", tenant="victim", user="eve")["allowed"]
    [key] = ask(server.port, "KEYS", "*:first:*")
    ask(server.port, "SET", key, "foreign")
    reasons = [check(penstock, "spread", tenant="victim", user="eve")["reason"] for _ in range(QUOTA + 1)]
    assert reasons == ["ok"] * (QUOTA - 1) + ["limited"] * 2


def test_settling_lower_on_a_long_log_takes_many_short_calls_and_ends_exact(server, serve):
    entries = 5000
    penstock = serve(config(server.url, {"log": {"per": "tenant", "limits": {"all": limit("sliding_log", 10 ** 6)}}}))
    hold = {"policies": ["log"], "attributes": {"tenant": "acme"}, "cost": 1000, "hold": "1h"}
    with closing(penstock.client()) as client:
        for number in range(entries):
            if number == entries // 2:
                ticket = post(penstock, "/v1/check", hold)["ticket"]
            client.check("log", tenant="acme")

    ask(server.port, "CONFIG", "RESETSTAT")
    post(penstock, "/v1/settle", {"ticket": ticket, "cost": 10})
    penstock.wait_until(lambda: calls(server, "ltrim") > 0, "the refund to reach the log's end")
    assert calls(server, "evalsha") >= (entries / 2 - 1000) / 100
    assert remaining(check(penstock, "log", tenant="acme")) == [10 ** 6 - entries - 10 - 1]
    assert Scrape(penstock)("redis_lost_refunds_total") == 0
