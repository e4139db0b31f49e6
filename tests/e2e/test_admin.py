"""The admin API and its commands."""
import contextlib
import datetime
import json
import re
import time

import pytest

from parts.cluster import Cluster
from parts.echo_app import guarded
from parts.penstock import run
from parts.process import wait_for
from parts.redis_admin import CLUSTER_GRANTS, LEAST_GRANTS, add_user, locate
from parts.redis_server import RedisServer

ADMIN_GRANTS = ["+del", "+hmget", "+hget", "+hset", "+hdel", "+zadd", "+zrem", "+zscore", "+zrangebyscore"]
ACME = {"attributes": {"tenant": "acme"}}
ORDERS = {"/v1/explain": ACME, "/v1/reset": ACME, "/v1/block": ACME, "/v1/unblock": ACME,
          "/v1/overrides": {**ACME, "policy": "api", "limits": "unlimited"},
          "/v1/overrides/remove": {**ACME, "policy": "api"}}


def config(url="memory", **store):
    return {"store": {"url": url, "timeout": "20s", **store},
            "policies": {
                "api": {"per": "tenant", "limits": {"all": "5/30d"},
                        "overrides": [{"when": {"plan": "pro"}, "limits": {"all": "50/30d"}}]},
                "login": {"per": "user", "limits": {"tries": {"rate": "1/30d", "block": "1h"}}},
                "export": {"per": "team", "limits": {"running": {"algorithm": "concurrency", "max": 1}}}}}


def send(penstock, listener, path, body=None, headers=None):
    with contextlib.closing(penstock.client(listener)) as client:
        status, _, answer = client.request("GET" if body is None else "POST", path,
                                           None if body is None else json.dumps(body), headers)
    return status, json.loads(answer)


def post(penstock, listener, path, body):
    status, answer = send(penstock, listener, path, body)
    assert status == 200, answer
    return answer


def check(penstock, policy="api", cost=1, hold=None, dry_run=False, **attributes):
    return post(penstock, "api", "/v1/check", {"policies": [policy], "cost": cost, "hold": hold, "dry_run": dry_run,
                                               "attributes": attributes or {"tenant": "acme"}})


def capacity(penstock, **attributes):
    return check(penstock, dry_run=True, **attributes)["limits"][0]["limit"]


def attempt(penstock, line, env=None):
    return run(*line.split(), "--admin", f"127.0.0.1:{penstock.port('admin')}", env=env)


def command(penstock, line):
    done = attempt(penstock, line)
    assert (done.returncode, done.stderr) == (0, "")
    return json.loads(done.stdout) if "--json" in line else done.stdout


def explain(penstock, words="tenant=acme"):
    [line] = command(penstock, f"explain {words} --json")["limits"]
    return line


def listed(penstock):
    return command(penstock, "override list --json")["overrides"]


def table(text):
    """The rows of the first paragraph, by the headings that their cells stand under."""
    head, *rows = text.split("\n\n")[0].splitlines()
    headings = list(re.finditer(r"\S+(?: \S+)*", head))
    ends = [heading.start() for heading in headings[1:]] + [None]
    return [{heading[0]: row[heading.start():end].strip() for heading, end in zip(headings, ends)} for row in rows]


def seconds_until(stamp):
    return datetime.datetime.fromisoformat(stamp).timestamp() - time.time()


def earn_block(penstock):
    assert [check(penstock, "login", user="eve")["allowed"] for _ in range(2)] == [True, False]
    assert check(penstock, "login", user="eve")["reason"] == "blocked"


@pytest.fixture
def penstock(serve, store_url):
    return serve(config(store_url))


@pytest.fixture(params=["redis", "cluster"])
def shared_url(request, running, tmp_path):
    if request.param == "redis":
        return running(RedisServer(tmp_path)).url
    cluster = running(Cluster(tmp_path, locate("redis-server")))
    for node in cluster.nodes:
        add_user(node, *LEAST_GRANTS, *CLUSTER_GRANTS, *ADMIN_GRANTS)
    return cluster.url


def test_explain_changes_nothing(penstock):
    check(penstock, cost=2)
    assert check(penstock, "login", user="eve")["allowed"]
    for _ in range(2):
        line = explain(penstock)
        assert (line["subject"], line["limit"], line["used"], line["remaining"]) == ("tenant=acme", 5, 2, 3)
        assert explain(penstock, "user=eve")["block"] is None
    [row] = table(command(penstock, "explain tenant=acme"))
    assert (row["POLICY"], row["USED"], row["LEFT"], row["NUMBERS FROM"]) == ("api", "2 of 5", "3", "the limit")
    assert check(penstock, cost=3)["allowed"]
    assert "admin: " not in penstock.log()


def test_a_live_override_beats_the_file_and_explain_names_each(penstock):
    pro = "tenant=acme plan=pro"
    assert explain(penstock)["source"] == {"kind": "base"}
    assert explain(penstock, pro)["source"] == {"kind": "file", "when": "plan is 'pro'"}

    [row] = table(command(penstock, "override set tenant=acme -p api --to all=7/30d --note deal"))
    assert (row["SUBJECT"], row["SET TO"], row["NOTE"]) == ("tenant=acme", "7/30d", "deal")
    assert table(command(penstock, "override list")) == [row]
    assert [capacity(penstock, tenant=tenant, plan="pro") for tenant in ("acme", "globex")] == [7, 50]
    assert explain(penstock, pro)["source"] == {"kind": "live", "when": "tenant=acme", "until": None, "note": "deal"}
    assert "live override when tenant=acme" in command(penstock, f"explain {pro}")

    assert command(penstock, "override remove tenant=acme -p api").startswith("Removed:")
    assert capacity(penstock, tenant="acme", plan="pro") == 50
    assert "no live overrides" in command(penstock, "override list")
    assert "nothing to remove" in command(penstock, "override remove tenant=acme -p api")


def test_unlimited_and_removal_by_id(penstock):
    [entry] = command(penstock, "override set tenant=acme -p api --to unlimited --json")["overrides"]
    assert listed(penstock) == [entry]
    assert check(penstock, cost=1000)["allowed"]
    assert command(penstock, f"override remove --id {entry['id']} --json") == {"overrides": [entry]}
    assert check(penstock, cost=1000)["reason"] == "cost_too_high"


def test_reset_frees_only_its_subject(penstock):
    for tenant in ("acme", "globex"):
        assert check(penstock, cost=5, tenant=tenant)["allowed"]
        assert not check(penstock, tenant=tenant)["allowed"]
    assert command(penstock, "reset tenant=acme").strip() == "Reset api/all for tenant=acme"
    assert [check(penstock, cost=5, tenant=tenant)["allowed"] for tenant in ("acme", "globex")] == [True, False]
    assert [command(penstock, "reset tenant=acme --json")["limits"][0]["had_state"] for _ in range(2)] == [True, False]


def test_block_and_unblock(penstock):
    [row] = table(command(penstock, "block tenant=acme --for 2h --note abuse"))
    assert (row["POLICY"], row["SET TO"]) == ("api", "blocked") and 7000 < seconds_until(row["UNTIL"]) <= 7201
    decision = check(penstock)
    assert (decision["reason"], decision["status"]) == ("blocked", 429)
    assert 7_000_000 < decision["retry_after_ms"] <= 7_200_000
    assert check(penstock, tenant="globex")["allowed"]
    assert explain(penstock)["block"] == {"by": "operator", "until": row["UNTIL"], "when": "tenant=acme",
                                          "note": "abuse"}
    assert [entry["kind"] for entry in command(penstock, "unblock tenant=acme --json")["overrides"]] == ["block"]
    assert check(penstock, cost=5)["allowed"]


def test_unblock_lifts_a_limits_own_block_and_keeps_its_use(penstock):
    earn_block(penstock)
    block = explain(penstock, "user=eve")["block"]
    assert block["by"] == "limit" and 3400 < seconds_until(block["until"]) <= 3601
    assert command(penstock, "unblock user=eve").splitlines() == [
        "Lifted the block of login/tries for user=eve", "",
        "note: login/tries still has 1 of 1 used, so its next refusal starts another block; reset it, or raise it"]
    line = explain(penstock, "user=eve")
    assert (line["block"], line["used"]) == (None, 1)


def test_overrides_and_blocks_expire(penstock):
    began = time.time()
    command(penstock, "override set tenant=acme -p api --to all=7/30d --for 500ms")
    command(penstock, "block tenant=globex --for 500ms")
    command(penstock, "override set tenant=initech -p api --to all=8/30d --for 1h")
    wait_for(lambda: capacity(penstock) == 5, "the override to end")
    assert time.time() - began >= 0.5
    wait_for(lambda: check(penstock, tenant="globex")["allowed"], "the block to end")
    assert [entry["subject"] for entry in listed(penstock)] == ["tenant=initech"]
    assert capacity(penstock, tenant="initech") == 8


def test_bad_commands_change_nothing(serve):
    penstock = serve(config())
    for line, cause in {"block tenat=acme": "tenant", "block tenant=": "tenant", "block global": "everybody",
                        "block tenant=acme --for soon": "soon", "reset acme": "no value",
                        "override set tenant=acme -p nope --to all=1/s": "nope",
                        "override set tenant=acme -p api --to all=1/s --to nope=1/s": "nope",
                        "override set tenant=acme -p api --to all=fast": "fast"}.items():
        done = attempt(penstock, line)
        assert (done.returncode, done.stdout) == (1, "") and cause in done.stderr, (line, done.stderr)
    assert listed(penstock) == []


def test_each_change_is_logged(serve):
    penstock = serve(config())
    earn_block(penstock)
    changes = {"override set tenant=acme -p api --to all=7/30d --note deal": "set the override of api/all.*7/30d.*deal",
               "override remove tenant=acme -p api": "removed the override of api/all.*tenant=acme",
               "block tenant=acme": "set the block of api.*tenant=acme.*until",
               "unblock tenant=acme": "removed the block of api.*tenant=acme",
               "unblock user=eve": "lifted the block of login/tries.*user=eve",
               "reset tenant=acme": "reset api/all.*tenant=acme"}
    for line, pattern in changes.items():
        command(penstock, line)
        wait_for(lambda: re.search(r"admin: 127\.0\.0\.1 " + pattern, penstock.log()), f"the log of {line}")
    assert penstock.log().count("admin: ") == len(changes)


def test_changes_reach_other_instances(serve, shared_url):
    first, second = serve(config(shared_url)), serve(config(shared_url))

    def reaches(line, arrived):
        """Counts the pauses between polls, so that a stalled machine does not pass for a slow instance."""
        command(first, line)
        polls = []
        wait_for(lambda: polls.append(None) or arrived(), f"{line} to arrive")
        assert len(polls) <= 200, f"{line} took over 2 s"

    reaches("override set tenant=acme -p api --to all=7/30d", lambda: capacity(second) == 7)
    reaches("block tenant=globex", lambda: check(second, dry_run=True, tenant="globex")["reason"] == "blocked")
    third = serve(config(shared_url))
    assert (capacity(third), check(third, tenant="globex")["reason"]) == (7, "blocked")
    reaches("override remove tenant=acme -p api", lambda: capacity(second) == 5)
    assert check(second, cost=5)["allowed"] and not check(second)["allowed"]
    reaches("reset tenant=acme", lambda: check(second)["allowed"])


def test_more_overrides_than_one_page(running, serve, tmp_path):
    policy = config(running(RedisServer(tmp_path)).url)
    names = [f"n{number}" for number in range(25)]
    policy["policies"]["wide"] = {"per": "tenant", "limits": dict.fromkeys(names, "5/30d")}
    first = serve(policy)
    ids = [entry["id"] for number in range(42) for entry in post(first, "admin", "/v1/overrides", {
        "attributes": {"tenant": f"a&b +{number}%"}, "policy": "wide",
        "limits": dict.fromkeys(names, "7/30d")})["overrides"]]
    page = send(first, "admin", "/v1/overrides")[1]
    assert (len(ids), len(page["overrides"]), page["next"]) == (1050, 1000, sorted(ids)[999])
    for penstock in (first, serve(policy)):
        assert [entry["id"] for entry in listed(penstock)] == sorted(ids)
    assert command(first, "override list -p api --json") == {"overrides": []}


def leave_marks(penstock):
    """An override, both kinds of block and a hold. Returns the hold's ticket."""
    command(penstock, "override set tenant=acme -p api --to all=7/30d --for 1h --note deal")
    command(penstock, "block tenant=globex")
    earn_block(penstock)
    return check(penstock, "export", hold="10min", team="red")["ticket"]


def assert_marks(penstock, ticket):
    assert capacity(penstock) == 7
    assert check(penstock, tenant="globex")["reason"] == "blocked"
    assert check(penstock, "login", user="eve")["reason"] == "blocked"
    assert not check(penstock, "export", hold="10min", team="red")["allowed"]
    assert post(penstock, "api", "/v1/settle", {"ticket": ticket, "cost": 1}) == {"settled": True}
    assert check(penstock, "export", hold="10min", team="red")["allowed"]


def test_the_snapshot_keeps_overrides_blocks_and_holds(serve, tmp_path):
    policy = config(snapshot=str(tmp_path / "limits.snapshot"))
    first = serve(policy)
    ticket, entries = leave_marks(first), listed(first)
    assert first.stop() == 0
    second = serve(policy)
    assert listed(second) == entries
    assert_marks(second, ticket)


def test_the_cap_evicts_no_override_block_or_hold(serve):
    penstock = serve(config(max_keys=32))
    ticket = leave_marks(penstock)
    with contextlib.closing(penstock.client()) as client:
        for number in range(200):
            client.check("api", tenant=f"crowd-{number}")
            client.check("login", user=f"crowd-{number}")
    wait_for(lambda: "store.max_keys" in penstock.log(), "evictions")
    assert_marks(penstock, ticket)


def test_each_port_has_its_own_token(serve):
    tokens = {"api": "a" * 32, "admin": "b" * 32}
    penstock = serve(config(), env={f"PENSTOCK_{name.upper()}_TOKEN": token for name, token in tokens.items()})
    calls = [("api", "/v1/check", {"policies": ["api"], **ACME}), ("admin", "/v1/overrides", None),
             *(("admin", path, body) for path, body in ORDERS.items())]
    for listener, path, body in calls:
        for token in (None, *tokens.values(), tokens[listener][:-1], tokens[listener] + "x"):
            status, _ = send(penstock, listener, path, body, {"X-Penstock-Token": token} if token else {})
            assert status == (200 if token == tokens[listener] else 401), (path, token)
    assert [attempt(penstock, "override list", {"PENSTOCK_ADMIN_TOKEN": token}).returncode
            for token in ("", *tokens.values())] == [1, 1, 0]
    named = {"X-Penstock-Token": tokens["admin"], "Host": "limiter.example"}
    assert send(penstock, "admin", "/v1/overrides", headers=named)[0] == 200
    assert not any(token in penstock.log() for token in tokens.values())


def test_without_a_token_a_foreign_host_or_origin_is_refused(serve):
    penstock = serve(config())
    port = penstock.port("admin")
    for headers in ({"Host": f"other.example:{port}"}, {"Host": "localhost.other.example"}, {"Origin": "null"},
                    {"Origin": "https://other.example"}, {"Origin": f"http://127.0.0.1:{port + 1}"},
                    {"Host": f"other.example:{port}", "Origin": f"http://other.example:{port}"}):
        for path, body in [*ORDERS.items(), ("/v1/overrides", None)]:
            status, answer = send(penstock, "admin", path, body, headers)
            assert (status, answer.get("error")) == (403, "foreign_origin"), (path, headers)
    assert listed(penstock) == []
    for host in (f"127.0.0.1:{port}", f"localhost:{port}", f"[::1]:{port}"):
        assert send(penstock, "admin", "/v1/explain", ACME, {"Host": host, "Origin": f"http://{host}"})[0] == 200


def test_the_proxy_and_api_ports_expose_none_of_it(tmp_path):
    with guarded(tmp_path, config() | {"routes": [{"match": "/**", "policies": []}]}) as app:
        for path, body in [*ORDERS.items(), ("/v1/overrides", None)]:
            # The api port's own /v1/reset takes a check, and so refuses an operator's order.
            assert send(app.penstock, "api", path, body)[0] == (400 if path == "/v1/reset" else 404)
            assert send(app.penstock, "proxy", path, body)[1]["target"] == path
        for path in ("/v1/check", "/v1/settle"):
            assert send(app.penstock, "proxy", path, ACME)[1]["target"] == path
        assert "admin: " not in app.penstock.log()


def test_a_tenants_live_override_beats_its_plans(serve):
    penstock = serve(config())
    command(penstock, "override set plan=pro -p api --to all=7/30d")
    command(penstock, "override set tenant=acme -p api --to all=999/30d")
    assert capacity(penstock, tenant="acme", plan="pro") == 999
    assert capacity(penstock, tenant="globex", plan="pro") == 7


def test_an_operators_block_starts_none_of_the_limits_own(serve, store_url):
    penstock = serve({"store": {"url": store_url, "timeout": "20s"},
                      "policies": {"login": {"per": "user", "limits": {"tries": {"rate": "1/h", "block": "30d"}}}}})
    assert check(penstock, "login", user="ann")["allowed"]
    command(penstock, "block user=ann --for 2h")
    decision = check(penstock, "login", user="ann")
    assert decision["reason"] == "blocked" and 3_600_000 < decision["retry_after_ms"] <= 7_200_000
