"""What callers see while one Redis hangs, dies, fills up or is tampered with."""
import json
import re
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import pytest

from parts.process import wait_for
from parts.redis_admin import BUILDS, ask, calls, errors, limit_keys, locate
from parts.redis_server import RedisServer
from parts.relay import Relay
from parts.store_load import (ALGORITHMS, QUOTA, Load, assert_exact, await_store, check, config, outcome, readiness,
                              remaining)
from parts.wire import Wire

INSTANCES = 4
LOCAL_SHARE = 2  # QUOTA / INSTANCES, rounded up.


@pytest.fixture(params=BUILDS)
def server(request, running, tmp_path):
    """It logs each write before it replies, so SIGKILL loses none."""
    return running(RedisServer(tmp_path, "--appendonly", "yes", "--appendfsync", "no", binary=locate(request.param)))


def assert_failure_modes(penstock):
    for _ in range(QUOTA + 1):
        allowed = check(penstock, "allow", tenant="outage")
        assert (outcome(allowed), allowed["limits"]) == (("ok", True), [])

    for policies in (["deny"], ["allow", "local", "deny"]):
        denied = check(penstock, *policies, tenant="outage")
        assert outcome(denied) == ("store_unavailable", True)
        assert (denied["allowed"], denied["status"], denied["retry_after_ms"]) == (False, 503, 1000)

    local = [check(penstock, "local", tenant="outage") for _ in range(LOCAL_SHARE + 1)]
    assert [outcome(decision) for decision in local] == [("ok", True)] * LOCAL_SHARE + [("limited", True)]
    assert [line["limit"] for line in local[0]["limits"]] == [LOCAL_SHARE] * len(ALGORITHMS)

    ready = readiness(penstock)
    assert (ready["status"], ready["store"]) == ("degraded", "unavailable")


def assert_logged_once(penstock, gone="store unavailable", back="store available"):
    await_store(penstock, "available")
    penstock.wait_until(lambda: back in penstock.log(), "the store's return to be logged")
    log = penstock.log()
    assert (log.count(gone), log.count(back), log.count(" error ")) == (1, 1, 1), log


def test_a_hung_redis(server, serve, running):
    penstock = serve(config(server.url, timeout="500ms", instances=INSTANCES))
    load = running(Load(penstock))
    load.await_exact()

    server.pause()
    load.await_degraded()
    await_store(penstock, "unavailable")
    assert_failure_modes(penstock)

    server.resume()
    load.await_resumption()
    load.audit()
    assert_logged_once(penstock)


def test_paused_writes_keep_the_breaker_open(server, serve):
    """Such a Redis still answers a handshake and TIME, but holds every script back."""
    penstock = serve(config(server.url, timeout="300ms", instances=INSTANCES), "--threads", "1")
    wait_for(lambda: not check(penstock, "deny", tenant="acme")["degraded"], "an exact answer")
    held_connections = set()

    def stays_open_while_reconnecting():
        assert readiness(penstock)["store"] == "unavailable", penstock.log()
        held_connections.update(re.findall(rb"^id=(\d+) .* flags=b ", ask(server.port, "CLIENT", "LIST"), re.MULTILINE))
        return len(held_connections) >= 2

    ask(server.port, "CLIENT", "PAUSE", 600_000, "WRITE")
    try:
        await_store(penstock, "unavailable")
        wait_for(stays_open_while_reconnecting, "two probes to be held back")
        assert_failure_modes(penstock)
        assert "store available" not in penstock.log()
    finally:
        ask(server.port, "CLIENT", "UNPAUSE")
    assert_logged_once(penstock)
    wait_for(lambda: not check(penstock, "deny", tenant="acme")["degraded"], "an exact answer")


def test_a_call_that_redis_runs_after_its_deadline_charges_nothing(server, serve):
    penstock = serve(config(server.url, timeout="1s"), "--threads", "1")
    with closing(penstock.client()) as client:
        server.pause()
        assert outcome(client.check("deny", tenant="late")) == ("store_unavailable", True)
        server.resume()
        wait_for(lambda: not client.check("deny", tenant="other", dry_run=True)["degraded"], "an exact answer")
    assert limit_keys(server.port) == []


def test_a_killed_and_restarted_redis(server, serve, running):
    penstock = serve(config(server.url, instances=INSTANCES))
    load = running(Load(penstock))
    load.await_exact()
    assert check(penstock, "deny", tenant="acme", cost=2)["allowed"]

    server.kill()
    load.await_degraded()
    assert_failure_modes(penstock)

    server.restart()
    load.await_resumption()
    load.audit()
    assert_logged_once(penstock)
    assert_exact(penstock, "acme", used=2)


def test_a_start_with_redis_down(server, serve, running):
    server.kill()
    penstock = serve(config(server.url, instances=INSTANCES))
    load = running(Load(penstock))
    load.await_degraded()
    assert_failure_modes(penstock)

    server.restart()
    load.await_resumption()
    load.audit()
    assert_logged_once(penstock)
    assert_exact(penstock, "outage")


def test_flushed_scripts_go_unnoticed(server, serve, running):
    penstock = serve(config(server.url))
    load = running(Load(penstock))
    for _ in range(5):
        load.await_exact()
        ask(server.port, "SCRIPT", "FLUSH")
    load.audit()
    assert errors(server, "NOSCRIPT") >= 5
    assert load.degraded() == 0
    assert " error " not in penstock.log()


def test_flushed_scripts_go_unnoticed_while_idle(server, serve):
    penstock = serve(config(server.url, timeout="500ms"), "--threads", "1")
    wait_for(lambda: not check(penstock, "deny", tenant="acme")["degraded"], "an exact answer")
    loads = calls(server, "script|load")

    ask(server.port, "SCRIPT", "FLUSH")
    wait_for(lambda: calls(server, "script|load") > loads, "the probe to load the script again")
    assert readiness(penstock)["store"] != "unavailable"
    wait_for(lambda: not check(penstock, "deny", tenant="acme")["degraded"], "an exact answer")
    assert errors(server, "NOSCRIPT") == 1
    assert " error " not in penstock.log()


def test_a_full_redis_still_refuses_an_exhausted_subject(server, serve, running):
    penstock = serve(config(server.url, instances=INSTANCES))
    load = running(Load(penstock))
    load.await_exact()
    assert check(penstock, "allow", tenant="exhausted", cost=QUOTA)["allowed"]

    ask(server.port, "CONFIG", "SET", "maxmemory", 1)
    load.await_degraded()
    assert outcome(check(penstock, "allow", tenant="exhausted")) == ("limited", False)
    assert outcome(check(serve(config(server.url)), "allow", tenant="exhausted")) == ("limited", False)
    assert_failure_modes(penstock)
    assert "out of memory" in readiness(penstock)["detail"]

    ask(server.port, "CONFIG", "SET", "maxmemory", 0)
    load.await_resumption()
    assert_logged_once(penstock, gone="out of memory", back="store accepts checks again")
    load.audit()
    assert_exact(penstock, "outage")


FOREIGN_VALUES = {
    "text": ["SET", "not ours"],
    "empty text": ["SET", ""],
    "number": ["SET", "3"],
    "text as long as a bucket": ["SET", b"b" + b"\xff" * 25],
    "text as long as a window": ["SET", b"w" + b"\xff" * 21],
    "list": ["RPUSH", "not", "ours"],
    "hash": ["HSET", "field", "value"],
    "set": ["SADD", "member"],
    "sorted set": ["ZADD", "1", "member"],
    "stream": ["XADD", "*", "field", "value"],
}


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_a_foreign_value_fails_only_its_own_checks(server, serve, running, algorithm):
    penstock = serve(config(server.url))
    load = running(Load(penstock))
    assert check(penstock, "deny", tenant="victim")["allowed"]
    [key] = ask(server.port, "KEYS", f"rl:deny:{{tenant=victim}}:{algorithm}:*")
    ours = ask(server.port, "DUMP", key)

    for kind, (command, *arguments) in FOREIGN_VALUES.items():
        ask(server.port, "DEL", key)
        ask(server.port, command, key, *arguments)
        foreign = ask(server.port, "DUMP", key)
        assert outcome(check(penstock, "deny", tenant="victim")) == ("store_unavailable", True), kind
        assert (ask(server.port, "DUMP", key), ask(server.port, "TTL", key)) == (foreign, -1), kind
        load.await_exact()

    assert readiness(penstock)["store"] == "available"
    assert "foreign value" in penstock.log() and "tenant=victim" in penstock.log()
    ask(server.port, "RESTORE", key, 0, ours, "REPLACE")
    assert_exact(penstock, "victim", used=1)
    load.audit()
    assert load.degraded() == 0


def test_a_charge_whose_reply_is_lost_is_not_sent_again(server, running, serve):
    relay = running(Relay(server.port))
    penstock = serve(config(relay.url))
    load = running(Load(penstock))
    load.await_exact()

    relay.lose_replies_from = b"tenant=unlucky"
    with ThreadPoolExecutor() as pool:
        answer = pool.submit(check, penstock, "deny", tenant="unlucky")
        wait_for(lambda: ask(server.port, "KEYS", "*tenant=unlucky*"), "the charge to land")
        relay.cut()
        assert outcome(answer.result()) == ("store_unavailable", True)

    load.await_resumption()
    load.audit()
    await_store(penstock, "available")
    assert_exact(penstock, "unlucky", used=1)


def test_a_flood_does_not_switch_limiting_off(server, running, serve):
    relay = running(Relay(server.port))
    penstock = serve(config(relay.url, timeout="1s"), "--threads", "1")
    load = running(Load(penstock))
    load.await_exact()

    def flood(number):
        time.sleep(number / 20)  # Spreads the clients over one timeout, as real ones are.
        check(penstock, "allow", tenant="first")  # Until one late reply has come, slow and hung look alike.
        check(penstock, "allow", tenant="first")
        return [check(penstock, "allow", tenant="flooder") for _ in range(2)]

    relay.delay_seconds = 1.5
    with ThreadPoolExecutor(20) as pool:
        decisions = [decision for some in pool.map(flood, range(20)) for decision in some]
    assert sorted(map(outcome, decisions)) == [("limited", True)] * (40 - QUOTA) + [("ok", True)] * QUOTA
    wait_for(lambda: readiness(penstock)["store"] == "overloaded", "/readyz to tell of the overload")

    relay.delay_seconds = 0
    load.audit()
    assert load.degraded() > 0
    assert "not within store.timeout" in penstock.log()
    assert "store unavailable" not in penstock.log()


def check_in_a_stall(penstock, seconds, body):
    """Tries to stop a server of one thread after it has read this check, and before it has asked Redis.

    Other requests that are ready in the same turn of its loop keep it busy in between.
    """
    busywork = (b"GET /healthz HTTP/1.1\r\n" + b"a:b\r\n" * 250 + b"\r\n") * 45
    with ExitStack() as stack:
        client = stack.enter_context(closing(penstock.client()))
        others = [stack.enter_context(Wire(penstock.port())) for _ in range(100)]
        client.request("GET", "/healthz")
        for wire in others:
            wire.ask(b"GET /healthz HTTP/1.1\r\n\r\n")
        penstock.pause()
        client.connection.request("POST", "/v1/check", json.dumps(body).encode())
        for wire in others:
            wire.send(busywork)
        penstock.resume()
        others[1].read()
        penstock.pause()
        over = time.monotonic() + seconds
        wait_for(lambda: time.monotonic() > over, "the check's time to run out")
        penstock.resume()
        return json.load(client.connection.getresponse())


def test_a_stalled_event_loop_is_overload_and_no_outage(server, running, serve):
    relay = running(Relay(server.port))
    penstock = serve(config(relay.url, timeout="1s"), "--threads", "1")
    wait_for(lambda: outcome(check(penstock, "allow", tenant="acme", cost=QUOTA)) == ("limited", False),
             "the quota to be used up")
    relay.delay_seconds = 0.05  # No reply comes in the very turn that sends its call.
    late = []

    def stalled_twice():
        decision = check_in_a_stall(penstock, 1, {"policies": ["allow"], "attributes": {"tenant": "acme"},
                                                  "cost": QUOTA})
        assert remaining(decision) == [0] * len(ALGORITHMS), f"admitted uncounted: {decision}"
        if decision["degraded"]:
            late.append(decision["reason"])
        return len(late) == 2

    wait_for(stalled_twice, "two checks to meet a stall", 120)
    assert late == ["limited", "limited"]  # The refusal stands.
    assert "answers, but not within store.timeout" in penstock.log()
    assert "store unavailable" not in penstock.log()


def test_refused_clients_are_kept_from_redis(server, serve):
    with closing(serve(config(server.url)).client()) as client:
        assert client.check("deny", tenant="acme", cost=QUOTA)["allowed"]
        before, started = calls(server, "evalsha"), time.monotonic()
        for _ in range(500):
            decision = client.check("deny", tenant="acme")
            assert (outcome(decision), remaining(decision)) == (("limited", False), [0] * len(ALGORITHMS))
        assert calls(server, "evalsha") - before <= 2 + (time.monotonic() - started)


def test_a_remembered_refusal_answers_no_dry_run_and_no_other_cost(server, serve):
    with closing(serve(config(server.url)).client()) as client:
        assert client.check("deny", tenant="acme", cost=QUOTA - 2)["allowed"]
        assert not client.check("deny", tenant="acme", cost=3)["allowed"]
        before = calls(server, "evalsha")
        assert not client.check("deny", tenant="acme", cost=3, dry_run=True)["allowed"]
        assert not client.check("deny", tenant="acme", cost=4)["allowed"]
        assert client.check("deny", tenant="acme", cost=2)["allowed"]
        assert calls(server, "evalsha") - before == 3
        assert remaining(client.check("deny", tenant="acme", cost=3)) == [0] * len(ALGORITHMS)


def test_a_remembered_refusal_ends_at_its_retry_time(server, serve):
    brief = {"brief": {"per": "tenant", "limits": {"pace": "1/300ms"}}}
    with closing(serve(config(server.url, brief)).client()) as client:
        wait_for(lambda: not client.check("brief", tenant="acme")["allowed"], "a refusal")
        again = wait_for(lambda: client.check("brief", tenant="acme")["retry_after_ms"], "a repeated refusal")
        time.sleep(again / 1000)
        assert outcome(client.check("brief", tenant="acme")) == ("ok", False)


def test_a_remembered_refusal_lasts_a_second_at_most(server, serve):
    with closing(serve(config(server.url)).client()) as client:
        assert client.check("deny", tenant="acme", cost=QUOTA)["allowed"]
        assert not client.check("deny", tenant="acme")["allowed"]
        ask(server.port, "FLUSHALL")
        time.sleep(1)
        assert outcome(client.check("deny", tenant="acme")) == ("ok", False)


def test_a_cost_above_the_local_share_waits_for_the_store(server, serve):
    server.kill()
    jobs = {"per": "global", "on_store_error": "local", "limits": {"all": "100/min"}}
    penstock = serve(config(server.url, {"jobs": jobs}, instances=INSTANCES))
    above_share = check(penstock, "jobs", cost=30)
    assert (outcome(above_share), above_share["retry_after_ms"]) == (("limited", True), 1000)
    assert check(penstock, "jobs", cost=101)["reason"] == "cost_too_high"
