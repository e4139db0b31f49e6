"""Several stores, chosen by policy: the guide's two regions, and every operation across stores."""
import json
import re
import signal
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
import yaml

from parts.cluster import Cluster
from parts.json_service import JsonService, plain
from parts.metrics import Scrape
from parts.penstock import run
from parts.process import ROOT, free_port, wait_for
from parts.redis_admin import CLUSTER_GRANTS, HOLD_GRANTS, LEAST_GRANTS, add_user, ask, locate
from parts.redis_server import RedisServer
from parts.relay import Relay
from parts.store_load import ALGORITHMS, await_store, limit, outcome, readiness

PATIENT = "20s"  # A busy machine does not reach this timeout.
ALL = ["far", "near", "edge"]  # The reverse of the order in which their stores are asked.


def post(penstock, path, listener="api", status=200, **body):
    with closing(penstock.client(listener)) as client:
        answered, _, answer = client.request("POST", path, json.dumps(body))
    assert answered == status, answer
    return json.loads(answer)


def get(penstock, path):
    with closing(penstock.client("admin")) as client:
        return json.loads(client.request("GET", path)[2])


class Link(Relay):
    """A relay that records the commands on their way to a Redis."""

    def __init__(self, server, delay_seconds=0):
        self.commands = []
        super().__init__(server.port, self._record)
        self.delay_seconds = delay_seconds

    def _record(self, command):
        self.commands.append(command)
        return command

    def round_trips(self, tenant):
        return sum(any(f"tenant={tenant}".encode() in word for word in command) for command in self.commands)


class Region:
    """An instance on the guide's policy file, with a Redis of its own and 80 ms to the home Redis."""

    def __init__(self, running, serve, folder, home, mode, timeout):
        page = (ROOT / "docs/guides/regions.md").read_text(encoding="utf-8")
        [text] = re.findall(r"```yaml\n(.*?)```", page, re.DOTALL)
        self.near, self.far = running(Link(running(RedisServer(folder)))), running(Link(home, 0.08))
        file = yaml.safe_load(text)
        file["store"] |= {"url": self.near.url, "timeout": PATIENT}
        file["stores"]["home"] |= {"url": self.far.url, "timeout": timeout}
        file["policies"]["quota"]["on_store_error"] = mode
        assert file["stores"].keys() == {"home", "process"}
        self.penstock = serve(file, "--threads", "2", env={"LIMITER_SECRET": "a-secret-of-thirty-two-characters"})
        await_store(self.penstock, "available")

    def ask(self, path, tenant, plan="free", ip="203.0.113.7", **fields):
        target = {} if "policies" in fields else {"request": {"method": "GET", "path": "/v1/search"}}
        return post(self.penstock, path, attributes={"tenant": tenant, "plan": plan, "ip": ip}, **target, **fields)

    def check(self, tenant, **fields):
        return self.ask("/v1/check", tenant, **fields)

    def used(self, tenant, **fields):
        return {line["policy"]: line["used"] for line in self.ask("/v1/usage", tenant, **fields)["limits"]}

    def round_trips(self, tenant):
        return self.near.round_trips(tenant), self.far.round_trips(tenant)


@pytest.fixture
def region(running, serve, tmp_path):
    home = running(RedisServer(tmp_path))
    return lambda mode="allow", timeout=PATIENT: Region(running, serve, tmp_path, home, mode, timeout)


def refusers(decision):
    return [line["policy"] for line in decision["limits"] if not line["allowed"]]


@pytest.mark.parametrize("mode", ["allow", "local", "deny"])
def test_two_regions_admit_exactly_one_quota_under_racing_load(region, mode):
    regions = [region(mode), region(mode)]
    with ThreadPoolExecutor(64) as pool:
        decisions = list(pool.map(lambda number: regions[number % 2].check("acme"), range(320)))
    assert Counter(map(outcome, decisions)) == {("ok", False): 100, ("limited", False): 220}
    assert {tuple(refusers(decision)) for decision in decisions} == {(), ("quota",)}
    for place, each in enumerate(regions):
        admitted = sum(decision["allowed"] for decision in decisions[place::2])
        used = each.used("acme")
        assert (admitted > 0, used["regional"], used["quota"]) == (True, admitted, 100)


def test_each_check_costs_the_round_trips_that_the_guide_lists(region):
    europe = region()
    assert europe.check("warm")["allowed"]

    def cost_of(tenant, **fields):
        before = europe.round_trips(tenant)
        decision = europe.check(tenant, **fields)
        return refusers(decision), *(now - then for now, then in zip(europe.round_trips(tenant), before))

    assert cost_of("admitted") == ([], 2, 2)
    assert cost_of("billed", policies=["quota"], cost=100) == ([], 0, 1)
    assert cost_of("billed") == (["quota"], 1, 1)
    assert cost_of("busy", policies=["regional"], cost=600) == ([], 1, 0)
    assert cost_of("busy") == (["regional"], 1, 0)
    assert cost_of("flood", policies=["perimeter"], ip="203.0.113.9", cost=1000) == ([], 0, 0)
    assert cost_of("flood", ip="203.0.113.9", cost=100) == (["perimeter"], 0, 0)


@pytest.mark.parametrize("mode", ["allow", "local", "deny"])
def test_regional_limits_work_while_the_link_is_cut_and_the_quota_recovers(region, mode):
    europe, america = region(mode, timeout="1s"), region(mode)
    assert outcome(america.check("acme", cost=40)) == ("ok", False)
    europe.far.sever()

    assert outcome(europe.check("acme", cost=20)) == ("store_unavailable" if mode == "deny" else "ok", True)
    # Under `local`, this instance's share of the 100 is 25.
    second = {"allow": "ok", "local": "limited", "deny": "store_unavailable"}[mode]
    assert outcome(europe.check("acme", cost=20)) == (second, True)
    charged = {"allow": 40, "local": 20, "deny": 0}[mode]
    assert europe.used("acme", policies=["regional"]) == {"regional": charged}
    assert outcome(europe.check("acme", policies=["perimeter", "regional"], cost=600 - charged)) == ("ok", False)
    refusal = europe.check("acme")
    assert (outcome(refusal), refusers(refusal)) == (("limited", False), ["regional"])
    assert outcome(america.check("acme", cost=10)) == ("ok", False)

    europe.far.restore()
    wait_for(lambda: not europe.check("acme", policies=["quota"], dry_run=True)["degraded"], "the link to return")
    assert europe.used("acme", policies=["quota"]) == {"quota": 50}
    assert outcome(europe.check("acme", policies=["quota"], cost=50)) == ("ok", False)
    assert outcome(america.check("acme")) == ("limited", False)


def test_an_exhausted_quota_stays_refused_while_the_link_is_cut(region):
    europe = region("allow", timeout="1s")
    wait_for(lambda: outcome(europe.check("acme", cost=50)) == ("limited", False), "the quota to run out")
    europe.far.sever()
    assert outcome(europe.check("globex")) == ("ok", True)
    assert outcome(europe.check("acme", cost=50)) == ("limited", True)


def test_the_perimeter_blocks_an_address_in_one_process_without_redis(region):
    europe, america = region(), region()
    assert europe.check("acme", policies=["perimeter"], cost=1000)["allowed"]
    assert europe.check("acme", cost=100)["reason"] == "blocked"
    blocked = europe.check("acme")
    assert (outcome(blocked), blocked["retry_after_ms"] > 500_000) == (("blocked", False), True)
    assert europe.round_trips("acme") == (0, 0)
    assert america.check("acme")["allowed"] and europe.check("acme", ip="203.0.113.8")["allowed"]

    post(europe.penstock, "/v1/reset", "admin", attributes={"ip": "203.0.113.7"})
    assert europe.check("acme")["allowed"]


def test_a_live_override_of_the_shared_quota_holds_in_its_own_region(region):
    europe, america = region(), region()
    post(europe.penstock, "/v1/overrides", "admin", attributes={"tenant": "acme"}, policy="quota",
         limits={"month": "200/month"})
    assert outcome(europe.check("acme", cost=150)) == ("ok", False)
    assert refusers(america.check("acme")) == ["quota"]


def three_stores(near_url, far_url, **limits):
    """A policy in each kind of store. Each has 100 unless `limits` gives it others."""
    def policy(name, **store):
        return {"per": "tenant", "on_store_error": "deny", "resettable": True, **store,
                "limits": limits.get(name, {"all": limit("fixed_window", 100)})}
    return {"store": {"url": near_url, "timeout": PATIENT}, "server": {"threads": 2},
            "stores": {"home": {"url": far_url, "timeout": PATIENT}, "process": {"url": "memory"}},
            "policies": {"far": policy("far", store="home"), "near": policy("near"),
                         "edge": policy("edge", store="process")}}


@pytest.fixture
def near(running, tmp_path):
    return running(RedisServer(tmp_path))


@pytest.fixture
def far(running, tmp_path):
    return running(RedisServer(tmp_path))


def check(penstock, policies=ALL, tenant="acme", **fields):
    return post(penstock, "/v1/check", policies=policies, attributes={"tenant": tenant}, **fields)


def used(penstock, policies=ALL, tenant="acme"):
    """Each limit's use, in the order of the policies."""
    lines = post(penstock, "/v1/usage", policies=policies, attributes={"tenant": tenant})["limits"]
    return [line["used"] for line in lines]


def settle(penstock, decision, **fields):
    return post(penstock, "/v1/settle", ticket=decision["ticket"], **fields)["settled"]


def with_slot(size=100, **more):
    return {"all": limit("fixed_window", size, **more), "running": {"algorithm": "concurrency", "max": 1}}


def test_each_policy_keeps_its_keys_in_its_own_store_under_that_stores_prefix(serve, near, far):
    file = three_stores(near.url, far.url)
    file["store"]["prefix"] = "region"
    decision = check(serve(file))
    assert [(line["policy"], line["remaining"]) for line in decision["limits"]] == [(name, 99) for name in ALL]
    [near_key], [far_key] = ask(near.port, "KEYS", "*acme*"), ask(far.port, "KEYS", "*acme*")
    assert near_key.startswith(b"region:") and b"near" in near_key
    assert far_key.startswith(b"rl:") and b"far" in far_key


@pytest.mark.parametrize("full, asked", [("edge", ["edge"]), ("near", ["near", "edge"]), ("far", ALL)])
def test_a_refusal_charges_nothing_and_leaves_later_stores_unasked(serve, near, far, full, asked):
    penstock = serve(three_stores(near.url, far.url))
    assert check(penstock, [full], cost=100)["allowed"]
    refusal = check(penstock)
    assert (outcome(refusal), refusers(refusal)) == (("limited", False), [full])
    assert [line["policy"] for line in refusal["limits"]] == asked
    assert used(penstock) == [100 * (name == full) for name in ALL]


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_a_far_refusal_between_the_read_and_the_charge_takes_the_near_charges_back(serve, running, near, far,
                                                                                   algorithm):
    limits = dict.fromkeys(["near", "edge"], {"all": limit(algorithm, 100)})
    rival = serve(three_stores(near.url, far.url, **limits))
    calls = []

    def let_the_rival_in(command):
        if any(b"tenant=acme" in word for word in command):
            calls.append(command)
            if len(calls) == 2:
                calls.append(check(rival, ["far"], cost=100)["allowed"])
        return command
    penstock = serve(three_stores(near.url, running(Relay(far.port, let_the_rival_in)).url, **limits))
    assert check(penstock, tenant="warm")["allowed"]
    assert (refusers(check(penstock, cost=10)), calls[2]) == (["far"], True)
    assert used(penstock) == [100, 0, 0]


def test_a_dry_run_reads_every_store_and_charges_none(serve, near, far):
    penstock = serve(three_stores(near.url, far.url))
    assert [line["remaining"] for line in check(penstock, cost=30, dry_run=True)["limits"]] == [70] * 3
    assert used(penstock) == [0] * 3


def test_a_far_limit_starts_its_block(serve, near, far):
    penstock = serve(three_stores(near.url, far.url, far={"all": limit("sliding_log", 1, block="10min")}))
    assert [check(penstock)["reason"] for _ in range(3)] == ["ok", "blocked", "blocked"]
    assert used(penstock) == [1, 1, 1]


def test_a_shadow_policy_in_a_near_store_does_not_stop_the_check(serve, near, far):
    file = three_stores(near.url, far.url, near={"all": limit("fixed_window", 1)})
    file["policies"]["near"]["mode"] = "shadow"
    penstock = serve(file)
    assert [check(penstock)["allowed"] for _ in range(3)] == [True] * 3
    assert used(penstock) == [3, 1, 3]


@pytest.mark.parametrize("true_cost", [0, 4, 10, 150])
def test_a_hold_settles_once_in_every_store(serve, near, far, true_cost):
    penstock = serve(three_stores(near.url, far.url, **dict.fromkeys(ALL, with_slot())))
    held = check(penstock, cost=10, hold="10min")
    assert used(penstock) == [10, 1] * 3
    assert (settle(penstock, held, cost=true_cost), settle(penstock, held, cost=77)) == (True, False)
    assert used(penstock) == [true_cost, 0] * 3


def test_another_instance_settles_the_redis_parts_of_a_hold(serve, near, far):
    file = three_stores(near.url, far.url, **dict.fromkeys(ALL, with_slot()))
    first, second = serve(file), serve(file)
    held = check(first, cost=10, hold="10min")
    assert settle(second, held, cost=4)
    assert (used(first), used(second)) == ([4, 0, 4, 0, 10, 1], [4, 0, 4, 0, 0, 0])
    assert not settle(first, held, cost=4)
    assert used(first, ["far", "near"]) == [4, 0, 4, 0]


def test_units_settle_across_stores(serve, near, far):
    penstock = serve(three_stores(near.url, far.url, far={"all": limit("fixed_window", 100, unit="cents")},
                                  near={"all": limit("sliding_log", 100, unit="tokens")}))
    held = check(penstock, cost={"tokens": 40}, hold="10min")
    assert used(penstock) == [0, 40, 1]
    assert settle(penstock, held, cost={"tokens": 25, "cents": 7})
    assert used(penstock) == [7, 25, 1]


def test_a_renewal_reaches_every_store(serve, near, far):
    penstock = serve(three_stores(near.url, far.url, **dict.fromkeys(ALL, with_slot())))
    held = check(penstock, cost=10, hold="10min")
    assert post(penstock, "/v1/renew", ticket=held["ticket"], hold="1ms") == {"renewed": True}
    wait_for(lambda: used(penstock) == [10, 0] * 3, "the shortened hold to run out in every store")
    assert not settle(penstock, held, cost=0)


def test_a_settle_that_failed_on_the_far_store_is_finished_by_its_retry(serve, running, near, far):
    link = running(Relay(far.port))
    file = three_stores(near.url, link.url, **dict.fromkeys(ALL, with_slot()))
    direct = serve(three_stores(near.url, far.url, **dict.fromkeys(ALL, with_slot())))
    file["stores"]["home"]["timeout"] = "1s"
    penstock = serve(file)
    held = check(direct, ["far", "near"], cost=10, hold="10min")
    link.sever()
    assert post(penstock, "/v1/settle", status=503, ticket=held["ticket"], cost=4)["error"] == "store_unavailable"
    assert used(direct, ["far", "near"]) == [10, 1, 4, 0]
    assert not settle(direct, held, cost=4)
    assert used(direct, ["far", "near"]) == [4, 0, 4, 0]


@pytest.mark.parametrize("in_memory", ["edge", "near"])
def test_a_settle_frees_the_slots_in_memory_while_the_only_redis_is_cut_off(serve, running, near, far, in_memory):
    link = running(Relay(far.port))
    file = three_stores(near.url if in_memory == "edge" else "memory", link.url, **dict.fromkeys(ALL, with_slot()))
    file["stores"]["home"]["timeout"] = "1s"
    penstock, direct = serve(file), serve(three_stores(near.url, far.url, **dict.fromkeys(ALL, with_slot())))
    held = check(penstock, ["far", in_memory], cost=10, hold="10min")
    link.sever()
    assert post(penstock, "/v1/settle", status=503, ticket=held["ticket"], cost=4)["error"] == "store_unavailable"
    assert (used(penstock, [in_memory]), used(direct, ["far"])) == ([4, 0], [10, 1])
    assert settle(direct, held, cost=4)
    assert used(direct, ["far"]) == [4, 0]


def test_a_ticket_for_a_store_that_the_instance_lacks_is_bad(serve, near, far):
    file = three_stores(near.url, far.url)
    penstock = serve(file)
    held = check(penstock, cost=10, hold="10min")
    lacking = serve({"store": file["store"], "policies": {"near": file["policies"]["near"]}})
    assert post(lacking, "/v1/settle", status=400, ticket=held["ticket"], cost=0)["error"] == "bad_ticket"
    assert post(lacking, "/v1/renew", status=400, ticket=held["ticket"], hold="1s")["error"] == "bad_ticket"
    assert used(penstock) == [10] * 3


def test_force_refund_explain_and_reset_reach_every_store(serve, near, far):
    penstock = serve(three_stores(near.url, far.url))
    subject = {"attributes": {"tenant": "acme"}}
    assert check(penstock, ["edge"], cost=100)["allowed"]
    assert not check(penstock, cost=30, force=True)["allowed"]
    assert used(penstock) == [30, 30, 130]

    post(penstock, "/v1/refund", policies=ALL, cost=10, **subject)
    explained = post(penstock, "/v1/explain", "admin", **subject)["limits"]
    assert {line["policy"]: line["used"] for line in explained} == {"far": 20, "near": 20, "edge": 120}

    assert post(penstock, "/v1/reset", policies=ALL, **subject) == {"reset": True}
    assert used(penstock) == [0] * 3
    assert check(penstock, cost=100)["allowed"]
    post(penstock, "/v1/reset", "admin", **subject)
    assert used(penstock) == [0] * 3


def test_an_operators_block_covers_the_policies_of_other_stores(serve, near, far):
    penstock = serve(three_stores(near.url, far.url))
    post(penstock, "/v1/block", "admin", attributes={"tenant": "acme"})
    assert [check(penstock, [name])["reason"] for name in ALL] == ["blocked"] * 3
    assert ask(far.port, "KEYS", "*") == []


def test_inline_limits_use_the_default_store_beside_a_far_policy(serve, near, far):
    penstock = serve(three_stores(near.url, far.url))
    inline = [{"key": "user:7", "rate": "1/366d"}]
    assert [check(penstock, ["far"], limits=inline)["allowed"] for _ in range(2)] == [True, False]
    assert (used(penstock, ["far"]), len(ask(near.port, "KEYS", "*user:7*"))) == ([1], 1)


def test_a_memory_default_works_beside_a_named_redis(serve, far):
    penstock = serve(three_stores("memory", far.url))
    assert settle(penstock, check(penstock, cost=10, hold="10min"), cost=4)
    assert (used(penstock), len(ask(far.port, "KEYS", "*near*"))) == ([4] * 3, 0)


def test_the_home_store_may_be_the_regions_own_server(serve, near):
    penstock = serve(three_stores(near.url, near.url))
    assert settle(penstock, check(penstock, cost=10, hold="10min"), cost=4)
    assert used(penstock) == [4] * 3


def test_each_store_makes_its_events_and_regions_agree_on_the_id(serve, running, tmp_path, near, far):
    receiver = running(JsonService(lambda _: plain({})))
    limits = dict.fromkeys(ALL, {"all": limit("fixed_window", 100) | {"notify": ["50%", "80%"]}})
    europe, america = (serve(three_stores(server.url, far.url, **limits) | {"events": {"url": receiver.url}})
                       for server in (near, running(RedisServer(tmp_path))))

    def events(count):
        receiver.wait_for_calls(count)
        return [call.json() for call in receiver.calls]

    held = check(europe, cost=50, hold="10min")
    assert settle(europe, held, cost=85)
    assert sorted((event["policy"], event["percent"], event["used"]) for event in events(6)) == [
        (name, *crossing) for name in sorted(ALL) for crossing in [(50, 50), (80, 85)]]

    post(europe, "/v1/refund", policies=["far"], attributes={"tenant": "acme"}, cost=10)
    assert check(america, cost=5)["allowed"]
    *earlier, again = events(7)
    assert [(event["policy"], event["percent"]) for event in earlier if event["id"] == again["id"]] == [("far", 80)]
    assert (Scrape(europe)("events_total"), Scrape(america)("events_total")) == (6, 1)


@pytest.mark.parametrize("place", ["default", "named"])
def test_a_cluster_may_be_either_store(serve, running, tmp_path, near, place):
    cluster = running(Cluster(tmp_path, locate("redis-server")))
    for node in cluster.nodes:
        add_user(node, *LEAST_GRANTS, *HOLD_GRANTS, *CLUSTER_GRANTS)
    urls = (cluster.url, near.url) if place == "default" else (near.url, cluster.url)
    # The two subjects of each policy lie in different slots.
    limits = {"all": limit("sliding_log", 100), "total": limit("fixed_window", 40, per="global")}
    file = three_stores(*urls, far=limits, near=limits)
    instances = [serve(file), serve(file)]
    assert settle(instances[1], check(instances[0], ["far", "near"], cost=30, hold="10min"), cost=10)
    with ThreadPoolExecutor(16) as pool:
        decisions = list(pool.map(lambda number: check(instances[number % 2], ["far", "near"]), range(80)))
    assert Counter(map(outcome, decisions)) == {("ok", False): 30, ("limited", False): 50}
    assert used(instances[0], ["far", "near"]) == [40] * 4


def test_readiness_metrics_and_status_name_the_store_that_is_down(serve, near, far):
    penstock = serve(three_stores(near.url, far.url))

    def health():
        scrape = Scrape(penstock)
        [home] = [each for each in get(penstock, "/v1/status")["store"]["others"] if each["name"] == "home"]
        assert str(far.port) in home["location"]
        return scrape("store_up"), scrape.matching("named_store_up", {}), home["state"]

    await_store(penstock, "available")
    assert health() == (1, [({"store": "home"}, 1)], "available")
    far.kill()
    await_store(penstock, "unavailable")
    assert (readiness(penstock)["status"], "home" in readiness(penstock)["detail"]) == ("degraded", True)
    assert health() == (0, [({"store": "home"}, 0)], "unavailable")
    assert outcome(check(penstock, ["near", "edge"])) == ("ok", False)
    assert outcome(check(penstock)) == ("store_unavailable", True)
    assert Scrape(penstock).by("policy", "degraded_decisions_total") == {"far": 1}
    assert post(penstock, "/v1/usage", status=503, policies=ALL, attributes={"tenant": "acme"})

    far.restart()
    wait_for(lambda: health() == (1, [({"store": "home"}, 1)], "available"), "the home store to return")
    wait_for(lambda: check(penstock)["allowed"], "an exact check")
    assert used(penstock) == [1, 2, 2]


def test_a_named_store_stays_exact_while_the_default_is_down(serve, far):
    file = three_stores(f"redis://127.0.0.1:{free_port()}", far.url)
    file["policies"]["near"]["on_store_error"] = "allow"
    penstock = serve(file)
    assert outcome(check(penstock, cost=100)) == ("ok", True)
    assert outcome(check(penstock, ["far"])) == ("limited", False)
    assert (Scrape(penstock)("store_up"), Scrape(penstock)("named_store_up", store="home")) == (0, 1)


def reload(penstock, file, words):
    """Replaces the policy file, and gives the line of the log that has these words."""
    start = len(penstock.log())
    (penstock.folder / "policy.new").write_text(json.dumps(file))
    (penstock.folder / "policy.new").replace(penstock.folder / "policy.yaml")
    penstock.child.send_signal(signal.SIGHUP)
    return penstock.wait_until(lambda: re.search(f".*{words}.*\n", penstock.log()[start:]), repr(words))[0]


def test_a_reload_may_move_a_policy_and_an_open_hold_settles_where_it_was_taken(serve, near, far):
    file = three_stores(near.url, far.url)
    penstock, unchanged = serve(file), serve(file)
    held = check(penstock, cost=10, hold="10min")
    file["policies"]["near"]["store"] = "home"
    reload(penstock, file, "reloaded the policies")
    assert settle(penstock, held, cost=4)
    assert (used(penstock), used(unchanged, ["near"])) == ([4, 0, 4], [4])


def test_a_reload_that_names_a_new_store_fails_and_says_to_restart(serve, near, far):
    file = three_stores(near.url, far.url)
    penstock = serve(file)
    assert check(penstock)["allowed"]
    file["stores"]["other"] = {"url": near.url}
    file["policies"]["far"]["store"] = "other"
    line = reload(penstock, file, "reload failed")
    assert "other" in line and "restart" in line
    assert used(penstock) == [1] * 3


def test_a_reload_that_changes_a_stores_url_warns_and_keeps_the_old(serve, near, far):
    penstock = serve(three_stores(near.url, far.url))
    assert check(penstock)["allowed"]
    reload(penstock, three_stores(near.url, near.url), "reloaded the policies")
    penstock.wait_until(lambda: re.search(r"warning .*stores", penstock.log()), "the warning")
    assert used(penstock) == [1] * 3


def test_the_store_flag_replaces_only_the_default(serve, near, far):
    assert check(serve(three_stores(near.url, far.url), "--store", "memory"))["allowed"]
    assert (len(ask(near.port, "KEYS", "*acme*")), len(ask(far.port, "KEYS", "*acme*"))) == (0, 1)


@pytest.mark.parametrize("stores, name, words", [
    ({"home": "memory"}, "hoem", "hoem"),
    (None, "home", "home"),
    ({"home": {"timeout": "1s"}}, "home", "url"),
    ({"home": "ftp://127.0.0.1"}, "home", "redis://"),
    ({"home": {"url": "memory", "timeout": "1s"}}, "home", "only its url"),
    ({"home": {"url": "redis://127.0.0.1", "secret": "x"}}, "home", "secret"),
    ({"home": {"url": "redis://127.0.0.1", "max_keys": 5}}, "home", "max_keys"),
    ({"home": {"url": "redis://127.0.0.1", "instances": 0}}, "home", "instances"),
    ({"@memory": "memory"}, "@memory", "@memory"),
    ({f"s{number}": "redis://127.0.0.1" for number in range(17)}, "s0", "16"),
])
def test_a_bad_store_is_a_load_error_with_its_place(tmp_path, stores, name, words):
    file = {"policies": {"api": {"store": name, "limits": {"all": "5/s"}}}} | ({"stores": stores} if stores else {})
    (tmp_path / "policy.yaml").write_text(json.dumps(file))
    done = run("check", "-c", tmp_path / "policy.yaml")
    assert done.returncode == 1 and words in re.split(r"policy\.yaml:\d+:\d+: ", done.stderr)[1], done.stderr


def test_replay_runs_every_policy_on_its_one_store(tmp_path, running, near, far, store_url):
    links = [running(Link(server)) for server in (near, far)]
    file = three_stores(*(link.url for link in links), far={"all": limit("fixed_window", 2)})
    (tmp_path / "policy.yaml").write_text(json.dumps(file))
    record = json.dumps({"time": "2020-01-01T00:00:00Z", "policies": ALL, "attributes": {"tenant": "acme"}})
    done = run("replay", "-c", tmp_path / "policy.yaml", "--decisions", "--store", store_url, "-",
               stdin=f"{record}\n" * 3)
    assert [refusers(json.loads(line)) for line in done.stdout.splitlines()] == [[], [], ["far"]], done.stderr
    assert [link.commands for link in links] == [[], []]
