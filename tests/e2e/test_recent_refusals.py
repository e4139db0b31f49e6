"""Recent refusals keep their context, on one instance and across a fleet."""
import json
import re
import time
from contextlib import closing
from pathlib import Path

import pytest

from parts.cluster import Cluster
from parts.process import wait_for
from parts.redis_admin import LEAST_GRANTS, PASSWORD, USER, add_user, ask, calls, locate
from parts.redis_server import RedisServer
from test_admin import command, post, send

SECRET = "sk_live_51Hx9"
POLICIES = {
    "attributes": {"api_key": {"header": "X-Api-Key", "secret": True}},
    "policies": {
        "api": {"per": "tenant", "limits": {"short": "5/30d", "long": "1000/366d"},
                "overrides": [{"when": {"plan": "pro"}, "limits": {"short": "8/30d"}},
                              {"when": {"ip": "2001:db8::7"}, "limits": {"short": "2/30d"}}]},
        "keyed": {"per": "api_key", "limits": {"all": "1/30d"},
                  "overrides": [{"when": {"api_key": SECRET}, "limits": {"all": "2/30d"}}]},
        "login": {"limits": {"address": {"rate": "100/366d", "per": "ip"},
                             "pair": {"rate": "1/30d", "per": ["ip", "email"], "block": "1h"}}},
        "strict": {"per": "user", "on_store_error": "deny", "limits": {"all": "5/30d"}},
        "trial": {"per": "tenant", "mode": "shadow", "limits": {"wide": "2/30d", "narrow": "1/366d"}}}}


def config(url="memory", **store):
    return POLICIES | {"store": {"url": url, "timeout": "20s", **store}}


def checks(penstock, times, policy="api", cost=1, **attributes):
    with closing(penstock.client()) as client:
        return [client.check(policy, cost=cost, **attributes)["reason"] for _ in range(times)]


def listed(penstock):
    return post(penstock, "admin", "/v1/refusals", None)


def refusals(penstock, total, kind="refusals"):
    """Waits until the list adds up to `total`, since another instance's entries take a moment."""
    found = []

    def has_all():
        found[:] = listed(penstock)[kind]
        return sum(entry["refusals"] for entry in found) == total
    wait_for(has_all, f"{total} refusals")
    return found


def explain(penstock, **body):
    return post(penstock, "admin", "/v1/explain", body)


def lines(answer):
    return {f"{line['policy']}/{line['name']}": line for line in answer["limits"]}


def failures(penstock):
    with closing(penstock.client("admin")) as client:
        page = client.request("GET", "/metrics")[2].decode()
    return int(re.search(r"^penstock_refusal_sync_failures_total (\d+)$", page, re.MULTILINE)[1])


@pytest.fixture
def pair(serve, store_url):
    """The instance that refuses, and the one that an operator asks. On the memory store they are the same."""
    first = serve(config(store_url))
    return first, first if store_url == "memory" else serve(config(store_url))


def test_a_refusal_under_a_plan_keeps_that_plan(pair):
    refusing, asked = pair
    assert checks(refusing, 11, tenant="acme", plan="pro").count("limited") == 3
    [refusal] = refusals(asked, 3)
    assert abs(refusal.pop("last_ms") / 1000 - time.time()) < 120
    assert 0 < refusal.pop("retry_after_ms") <= 30 * 86_400_000 / 8
    assert refusal == {"policy": "api", "limit": "short", "subject": "tenant=acme", "shadow": False, "refusals": 3,
                       "context": "ip=,plan=pro,tenant=acme", "reason": "limited", "rate": "8/30d", "capacity": 8,
                       "used": 8, "cost": 1, "unit": "", "degraded": False, "blocked_on": None,
                       "source": {"kind": "file", "when": "plan is 'pro'"}}
    answer = explain(asked, subject=refusal["context"])
    line = lines(answer)["api/short"]
    assert (line["used"], line["limit"], line["untested"]) == (8, 8, [])
    assert (answer["context"], answer["notes"]) == (refusal["context"], [])


def test_a_block_on_the_address_is_named_though_the_limit_counts_tenants(serve):
    penstock = serve(config())
    command(penstock, "block ip=192.0.2.9 -p keyed")
    assert checks(penstock, 1, "keyed", api_key="k", ip="192.0.2.9") == ["blocked"]
    [refusal] = refusals(penstock, 1)
    assert (refusal["reason"], refusal["blocked_on"], refusal["used"]) == ("blocked", "ip=192.0.2.9", 0)
    assert lines(explain(penstock, subject=refusal["context"]))["keyed/all"]["block"]["when"] == "ip=192.0.2.9"

    typed = explain(penstock, query="api_key=k")
    assert [lines(typed)["keyed/all"][key] for key in ("block", "untested", "untested_blocks")] == [None, [], ["ip"]]
    assert "an operator has blocks on ip under keyed, and no ip was given" in typed["notes"]
    assert typed["refusals"] == [refusal]
    assert [block["id"] for block in explain(penstock, query="192.0.2.9")["blocks"]] == ["keyed//ip=192.0.2.9"]


def test_each_reason_is_kept_with_the_limit_that_explains_it(serve):
    penstock = serve(config())
    assert checks(penstock, 1, cost=6, tenant="greedy") == ["cost_too_high"]
    assert checks(penstock, 3, "login", ip="192.0.2.1", email="a@example.org") == ["ok", "blocked", "blocked"]
    blocked, costly = refusals(penstock, 3)
    assert [costly[key] for key in ("reason", "limit", "cost", "capacity", "retry_after_ms", "context")] == [
        "cost_too_high", "short", 6, 5, None, "ip=,plan=,tenant=greedy"]
    assert [blocked[key] for key in ("reason", "limit", "blocked_on", "context")] == [
        "blocked", "pair", None, "email=a@example.org,ip=192.0.2.1"]


def test_a_live_override_and_a_whole_ipv6_address_are_kept(serve):
    penstock = serve(config())
    command(penstock, "override set tenant=lent -p api --to short=1/30d")
    checks(penstock, 2, tenant="lent")
    checks(penstock, 4, tenant="six", ip="2001:db8::7")
    six, lent = refusals(penstock, 3)
    assert (lent["source"], lent["rate"]) == ({"kind": "live", "when": "tenant=lent"}, "1/30d")
    answer = explain(penstock, subject=six["context"])
    assert (six["context"], answer["context"]) == ("ip=2001:db8::7,plan=,tenant=six",) * 2
    assert (lines(answer)["api/short"]["limit"], len(answer["refusals"])) == (2, 1)


def test_a_hashed_subject_opens_and_changes_without_its_secret(pair, store_url):
    refusing, asked = pair
    assert checks(refusing, 3, "keyed", api_key=SECRET) == ["ok", "ok", "limited"]
    [refusal] = refusals(asked, 1)
    assert re.fullmatch("api_key=#[0-9a-f]{32}", refusal["context"])
    answer = explain(asked, subject=refusal["context"])
    line = lines(answer)["keyed/all"]
    assert (line["used"], line["limit"], line["source"]["kind"]) == (2, 2, "file")
    assert explain(asked, query=SECRET)["context"] \
        == explain(asked, query=refusal["subject"])["context"] == refusal["context"]
    shown = json.dumps([refusal, answer]) + command(asked, f"explain --subject {refusal['subject']}")
    assert "2 of 2" in shown and SECRET not in shown
    if store_url != "memory":
        port = int(store_url.rsplit(":", 1)[1])
        [key] = ask(port, "KEYS", "rl:{refusals}:*:v1")
        assert SECRET.encode() not in ask(port, "GET", key) and 0 < ask(port, "TTL", key) <= 600

    post(refusing, "admin", "/v1/overrides", {"subject": refusal["subject"], "policy": "keyed", "limits": "unlimited"})
    assert checks(refusing, 1, "keyed", api_key=SECRET) == ["ok"]
    command(refusing, f"block --subject {refusal['subject']}")
    assert checks(refusing, 1, "keyed", api_key=SECRET) + checks(refusing, 1, "keyed", api_key="k") == ["blocked", "ok"]


def test_a_shadow_policy_lists_whom_it_would_refuse(pair):
    refusing, asked = pair
    assert checks(refusing, 4, "trial", tenant="acme") == ["ok"] * 4
    [entry] = refusals(asked, 3, "shadow")
    assert [entry[key] for key in ("limit", "shadow", "reason")] == ["narrow", True, "limited"]
    assert listed(asked)["refusals"] == post(asked, "admin", "/v1/status", None)["most_refused"] == []


def test_an_inline_limit_is_listed_without_a_look_up(serve):
    penstock = serve(config())
    for _ in range(2):
        post(penstock, "api", "/v1/check", {"limits": [{"key": "user:7", "rate": "1/30d"}]})
    [entry] = refusals(penstock, 1)
    assert (entry["policy"], entry["subject"], entry["context"]) == ("@inline", "key=user:7", None)
    assert (listed(penstock)["scope"], listed(penstock)["problem"]) == ("instance", None)


def test_the_fleet_adds_up_on_the_least_acl_and_then_leaves_redis_alone(running, serve, tmp_path):
    server = running(RedisServer(tmp_path))
    add_user(server, *LEAST_GRANTS)
    fleet = [serve(config(server.url, username=USER, password=PASSWORD)) for _ in range(3)]
    checks(fleet[0], 7, tenant="acme")
    checks(fleet[1], 3, tenant="acme")
    for penstock in fleet:
        assert [entry["subject"] for entry in refusals(penstock, 5)] == ["tenant=acme"]
        assert [listed(penstock)[key] for key in ("scope", "instances", "problem")] == ["fleet", 2, None]
    assert [failures(penstock) for penstock in fleet] == [0, 0, 0]

    writes = calls(server, "setex")
    fleet[0].stop()
    assert refusals(fleet[2], 5) and calls(server, "setex") == writes


def test_a_report_is_written_again_after_redis_has_lost_it(running, serve, tmp_path):
    server = running(RedisServer(tmp_path))
    checks(serve(config(server.url)), 6, tenant="acme")
    for _ in range(2):
        wait_for(lambda: ask(server.port, "KEYS", "rl:{refusals}:*"), "the report")
        ask(server.port, "FLUSHALL")


def test_a_known_secret_never_reaches_redis_unhashed(running, serve, tmp_path):
    server = running(RedisServer(tmp_path))
    penstock = serve(config(server.url))
    checks(penstock, 1, "keyed", api_key=SECRET)
    ask(server.port, "CONFIG", "SET", "slowlog-log-slower-than", "0")
    assert explain(penstock, query=SECRET)["context"].startswith("api_key=#")
    commands = repr(ask(server.port, "SLOWLOG", "GET", "128"))
    assert "api_key=#" in commands and SECRET not in commands


def test_a_path_that_holds_a_secret_is_kept_as_a_hash(serve):
    penstock = serve({"attributes": {"token": {"param": "token", "secret": True}},
                      "routes": [{"match": "/files/{token}", "policies": ["files"]}],
                      "policies": {"files": {"per": "token", "limits": {"all": "1/30d"}, "overrides": [
                          {"when": {"path": "/files/public"}, "limits": {"all": "2/30d"}}]}}})
    for token in [SECRET] * 3 + ["public"] * 3:
        post(penstock, "api", "/v1/check", {"request": {"method": "GET", "path": f"/files/{token}"}})
    secret, public = refusals(penstock, 3)
    assert re.fullmatch("path=#[0-9a-f]{32},token=#[0-9a-f]{32}", secret["context"])
    assert [explain(penstock, subject=one["context"])["limits"][0]["limit"] for one in (secret, public)] == [1, 2]


def test_a_cluster_shares_them_too(running, serve, tmp_path):
    cluster = running(Cluster(tmp_path, locate("redis-server")))
    refusing, asked = serve(config(cluster.url)), serve(config(cluster.url))
    checks(refusing, 6, tenant="acme")
    assert refusals(asked, 1)[0]["subject"] == "tenant=acme"


def test_a_flood_of_subjects_makes_a_bounded_report_with_the_heaviest_and_the_latest(running, serve, tmp_path):
    server = running(RedisServer(tmp_path))
    refusing, asked = serve(config(server.url)), serve(config(server.url))
    checks(refusing, 50, cost=6, tenant="heavy")
    with closing(refusing.client()) as client:
        for number in range(600):
            client.check("api", cost=6, tenant=f"light-{number}")
    wait_for(lambda: explain(asked, query="tenant=light-599")["refusals"], "the latest refusal")
    assert [listed(asked)["refusals"][0][key] for key in ("subject", "refusals")] == ["tenant=heavy", 50]
    left_out = explain(asked, query="tenant=light-300")
    assert left_out["refusals"] == [] and any("may not have been kept" in note for note in left_out["notes"])
    [key] = ask(server.port, "KEYS", "rl:{refusals}:*")
    assert ask(server.port, "STRLEN", key) <= 16 * 1024 + 17


def test_an_instance_finds_the_one_free_key_and_overwrites_no_other(running, serve, tmp_path):
    server = running(RedisServer(tmp_path))
    penstock = serve(config(server.url))
    taken = {f"rl:{{refusals}}:{number}:v1": '0123456789abcdef\n{"refusals":[]}' for number in range(128) if number % 8}
    server.client().mset(taken)
    checks(penstock, 6, tenant="acme")
    wait_for(lambda: len(ask(server.port, "KEYS", "rl:{refusals}:*")) == len(taken) + 1, "the report")
    assert server.client().mget(list(taken)) == [value.encode() for value in taken.values()]


def test_an_outage_leaves_this_instances_list_and_says_so(running, serve, tmp_path):
    server = running(RedisServer(tmp_path))
    penstock = serve(config(server.url))
    server.stop()
    assert checks(penstock, 1, "strict", user="ann") == ["store_unavailable"]
    answer = listed(penstock)
    assert (answer["scope"], answer["problem"]) == ("instance", "Redis is not connected")
    assert [answer["refusals"][0][key] for key in ("reason", "used", "degraded")] == ["store_unavailable", None, True]
    assert failures(penstock) == 1 and "recent refusals could not be shared" in penstock.log()


def test_a_report_that_redis_refuses_or_that_is_damaged_is_counted(running, serve, tmp_path):
    server = running(RedisServer(tmp_path))
    add_user(server, *LEAST_GRANTS, keys="~rl:[^{]*")
    ask(server.port, "ACL", "SETUSER", USER, "~rl:{[^r]*")
    barred, other = serve(config(server.url, username=USER, password=PASSWORD)), serve(config(server.url))
    assert checks(barred, 6, tenant="acme")[-1] == "limited"
    wait_for(lambda: failures(barred) > 0, "the failure to be counted")
    assert "NOPERM" in barred.log()

    ask(server.port, "SET", "rl:{refusals}:5:v1", "foreign")
    assert (listed(other)["scope"], failures(other)) == ("fleet", 1)
    assert "is not a report" in listed(other)["problem"]


def test_a_stored_report_of_version_1_is_read_whole(running, serve, tmp_path):
    """Never edit the fixture: add one. Its times are in 2190, so that its entries count as recent."""
    stored = json.loads((Path(__file__).parent / "fixtures/refusal-report-v1.json").read_bytes())
    server = running(RedisServer(tmp_path))
    server.client().set(stored["key"], stored["value"])
    answer = listed(serve(config(server.url)))
    assert answer["refusals"] + answer["shadow"] == stored["listed"]
    assert {entry["reason"] for entry in stored["listed"]} == {"limited", "blocked", "cost_too_high"}


def test_only_get_lists_them(serve):
    assert send(serve(config()), "admin", "/v1/refusals", {})[0] == 405
