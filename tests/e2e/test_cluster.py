"""Redis Cluster: routing, checks that span slots, resharding and the loss of a node."""
import itertools
import json
import random
from contextlib import closing

import pytest

from parts.cluster import Cluster, slot_of
from parts.penstock import run
from parts.process import wait_for
from parts.redis_admin import (BUILDS, CLUSTER_GRANTS, LEAST_GRANTS, REPLAY_GRANTS, add_user, ask, calls, errors,
                               limit_keys, locate)
from parts.store_certificates import Authority
from parts.store_load import (ALGORITHMS, QUOTA, Load, assert_exact, await_store, check, config, limit, outcome,
                              readiness, remaining)


@pytest.fixture(scope="module", params=BUILDS)
def binary(request):
    return locate(request.param)


@pytest.fixture(scope="module")
def lasting_cluster(binary, tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("cluster"), binary) as cluster:
        yield cluster


@pytest.fixture
def cluster(lasting_cluster):
    """Emptied, for tests that kill no node."""
    for node in lasting_cluster.masters:
        ask(node.port, "FLUSHALL")
        ask(node.port, "CONFIG", "RESETSTAT")
        add_user(node, *LEAST_GRANTS, *CLUSTER_GRANTS)
    return lasting_cluster


@pytest.fixture
def serve_on(serve):
    def start(cluster, policies=None, **store):
        penstock = serve(config(cluster.url, policies, **store))
        await_store(penstock, "available")
        return penstock
    return start


def one_tenant_on_each(cluster, nodes, stem="load"):
    return [next(cluster.values_on(node, stem)) for node in nodes]


def test_subjects_spread_over_all_nodes_from_one_seed(cluster, serve):
    penstock = serve(config(cluster.url.split(",")[0]))
    await_store(penstock, "available")
    for number in range(60):
        assert outcome(check(penstock, "deny", tenant=f"tenant-{number}")) == ("ok", False)
    keys = [ask(node.port, "DBSIZE") for node in cluster.masters]
    assert sum(keys) == 60 * len(ALGORITHMS) and min(keys) >= 10 * len(ALGORITHMS)
    assert [errors(node, "MOVED") for node in cluster.masters] == [0, 0, 0]


def test_tls_to_every_node(binary, running, serve, tmp_path):
    authority = Authority(tmp_path)
    cluster = running(Cluster(tmp_path, binary, tls=authority.server_options("store.test")))
    assert cluster.url.startswith("rediss+cluster://")
    penstock = serve(config(cluster.url.split(",")[0],
                            tls={"ca_file": authority.certificate, "server_name": "store.test"}))
    for tenant in one_tenant_on_each(cluster, cluster.masters):
        assert_exact(penstock, tenant)
    assert [len(limit_keys(node.port)) for node in cluster.masters] == [len(ALGORITHMS)] * 3
    assert " error " not in penstock.log()


def test_a_plain_url_for_a_cluster_is_named(cluster, serve):
    penstock = serve(config(cluster.masters[0].url))
    assert check(penstock, "deny", tenant=next(cluster.values_on(cluster.masters[1], "acme")))["degraded"]
    assert "redis+cluster://" in penstock.log()


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_racing_checks_across_slots_pass_no_limit_and_are_refunded(cluster, serve_on, running, algorithm):
    policies = {"roomy": {"per": "tenant", "limits": {"only": limit(algorithm, 100)}},
                "scarce": {"per": "user", "limits": {"only": limit(algorithm, QUOTA)}}}
    instances = [serve_on(cluster, policies) for _ in range(2)]
    load = running(Load(instances[0]))
    # Slots are charged in rising order, so the roomy limit is charged before the scarce one refuses.
    first, last = cluster.masters[0], cluster.masters[2]
    tenant = next(cluster.values_on(first, "acme"))
    user = next(user for user in cluster.values_on(last, "ann", "user")
                if slot_of(f"user={user}") > slot_of(f"tenant={tenant}"))
    body = json.dumps({"policies": ["roomy", "scarce"], "attributes": {"tenant": tenant, "user": user}})
    clients = [running(closing(penstock.client())) for penstock in instances for _ in range(20)]
    for client in clients:
        client.request("GET", "/healthz")

    ask(first.port, "CONFIG", "SET", "slowlog-max-len", 100_000, "slowlog-log-slower-than", 0)
    ask(first.port, "SLOWLOG", "RESET")

    # With one node paused until all have asked, they all see room.
    last.pause()
    try:
        for client in clients:
            client.connection.request("POST", "/v1/check", body)
        for penstock in instances:
            check(penstock, "roomy", tenant=tenant, dry_run=True)
    finally:
        last.resume()
    decisions = [json.load(client.connection.getresponse()) for client in clients]

    assert sorted(map(outcome, decisions)) == [("limited", False)] * (40 - QUOTA) + [("ok", False)] * QUOTA
    wait_for(lambda: remaining(check(instances[0], "roomy", tenant=tenant, dry_run=True)) == [100 - QUOTA - 1],
             "the refused checks to be refunded")
    # The race really happened: beside the scripts that read and charge, the one that refunds ran on the tenant's key.
    commands = [entry[3] for entry in ask(first.port, "SLOWLOG", "GET", 100_000) if entry[3][0] == b"EVALSHA"]
    assert len({words[1] for words in commands if f"tenant={tenant}".encode() in b" ".join(words)}) == 3
    assert outcome(check(instances[1], "scarce", user=user)) == ("limited", False)
    load.audit()
    assert load.degraded() == 0


def test_live_resharding_goes_unnoticed(cluster, serve_on, running):
    penstock = serve_on(cluster)
    load = running(Load(penstock, one_tenant_on_each(cluster, cluster.masters)))
    load.await_exact()
    for index, tenant in enumerate(load.tenants):
        slot, target = slot_of(f"tenant={tenant}"), cluster.masters[index - 1]
        cluster.begin_move(slot, target)
        while cluster.move_key(slot, target):
            load.await_exact()
        cluster.finish_move(slot, target)
        load.await_exact()
    load.audit()
    assert load.degraded() == 0, penstock.log()
    assert sum(errors(node, "MOVED") for node in cluster.masters) > 0


@pytest.mark.parametrize("keys_moved", [None, 0, 2, len(ALGORITHMS)], ids=["new", "none", "some", "all"])
def test_a_check_with_several_keys_in_a_slot_that_is_moving(cluster, serve_on, keys_moved):
    penstock = serve_on(cluster)
    source, target = cluster.masters[:2]
    tenant = next(cluster.values_on(source, "moving"))
    slot, used = slot_of(f"tenant={tenant}"), 0 if keys_moved is None else 2
    if used:
        assert check(penstock, "deny", tenant=tenant, cost=used)["allowed"]

    cluster.begin_move(slot, target)
    try:
        for _ in range(keys_moved or 0):
            assert cluster.move_key(slot, target)
        assert_exact(penstock, tenant, used)
    finally:
        cluster.finish_move(slot, target)

    assert (errors(source, "ASK") > 0) == (keys_moved != 0)
    assert (errors(source, "TRYAGAIN") + errors(target, "TRYAGAIN") > 0) == (keys_moved in (None, 2))
    assert remaining(check(penstock, "deny", tenant=tenant, dry_run=True)) == [0] * len(ALGORITHMS)


def test_replay_gives_the_memory_stores_decisions(cluster, tmp_path):
    policies = {algorithm: {"limits": {
        "tenant": {"rate": "7/10s", "algorithm": algorithm, "per": "tenant"},
        "user": {"rate": "5/7s", "algorithm": algorithm, "per": "user"}}} for algorithm in ALGORITHMS}
    for numbers in policies["leaky_bucket"]["limits"].values():
        numbers["queue"] = 4
    policies["shadow"] = {"per": "global", "mode": "shadow", "limits": {"all": "20/10s"}}
    (tmp_path / "policy.yaml").write_text(json.dumps({"policies": policies}))
    chance = random.Random(1)
    (tmp_path / "log.jsonl").write_text("".join(json.dumps({
        "time": f"2026-01-01T00:00:{micros // 10**6:02}.{micros % 10**6:06}Z",
        "policies": chance.sample(list(policies), 2), "cost": chance.randint(1, 3), "dry_run": chance.random() < 0.1,
        "attributes": {"tenant": chance.choice("abcd"), "user": chance.choice("uvwxyz")}}) + "\n"
        for micros in sorted(chance.sample(range(60 * 10**6), 600))))
    for node in cluster.masters:
        add_user(node, *LEAST_GRANTS, *CLUSTER_GRANTS, *REPLAY_GRANTS)

    def replay(url):
        done = run("replay", "-c", tmp_path / "policy.yaml", "--store", url, "--decisions", tmp_path / "log.jsonl")
        assert done.returncode == 0, done.stderr
        return [json.loads(line) for line in done.stdout.splitlines()]

    expected = replay("memory")
    assert len(expected) == 600 and set(map(outcome, expected)) == {("ok", False), ("limited", False)}
    assert replay(cluster.url) == expected
    assert all(calls(node, "evalsha") > 0 and ask(node.port, "DBSIZE") == 0 for node in cluster.masters)


@pytest.mark.parametrize("fate", ["killed", "hung", "hung and replaced by hand"])
def test_failover(binary, running, serve_on, tmp_path, fate):
    cluster = running(Cluster(tmp_path, binary, replica=True))
    master, replica = cluster.masters[0], cluster.nodes[3]
    penstock = serve_on(cluster, timeout="10s" if fate == "killed" else "1s")
    # Two connections in a row reach both threads, each of which keeps its own slot map.
    hit = running(Load(penstock, list(itertools.islice(cluster.values_on(master, "load"), 2))))
    hit.await_exact()
    spared = running(Load(penstock, one_tenant_on_each(cluster, cluster.masters[1:])))
    tenant = next(cluster.values_on(master, "acme"))
    assert check(penstock, "deny", tenant=tenant, cost=2)["allowed"]
    wait_for(lambda: ask(replica.port, "KEYS", f"*={tenant}}}*"), "the charge to reach the replica")

    if fate == "killed":
        master.kill()
    else:
        master.pause()
    cluster.leave_out(master)
    hit.await_degraded()
    if fate == "hung and replaced by hand":  # No node ever says CLUSTERDOWN, so silence is the only sign.
        ask(replica.port, "CLUSTER", "FAILOVER", "TAKEOVER")
    else:
        cluster.give_up_on_nodes_after(1000)
    cluster.await_promotion(replica)

    hit.await_resumption()
    spared.await_resumption()
    await_store(penstock, "available")
    hit.audit(store_forgets=True)
    spared.audit()
    assert_exact(penstock, tenant, used=2)
    lines = penstock.log().count("store unavailable"), penstock.log().count("store available")
    assert lines == (1, 1) or (fate != "killed" and lines == (0, 0))  # It can end before the breaker opens.


def test_a_dead_node_degrades_only_its_own_slots(binary, running, serve_on, tmp_path):
    cluster = running(Cluster(tmp_path, binary, "--cluster-require-full-coverage", "no",
                              "--appendonly", "yes", "--appendfsync", "no"))
    dead, *alive = cluster.masters
    penstock = serve_on(cluster, {"user": {"per": "user", "on_store_error": "deny", "limits": {"all": "1/366d"}}})
    hit = running(Load(penstock, one_tenant_on_each(cluster, [dead])))
    spared = running(Load(penstock, one_tenant_on_each(cluster, alive)))
    hit.await_exact()

    dead.kill()
    cluster.leave_out(dead)
    hit.await_degraded()
    cluster.give_up_on_nodes_after(3000)
    cluster.await_failure(dead)
    assert f"127.0.0.1:{dead.port}" in readiness(penstock)["detail"]
    tenant, user = next(cluster.values_on(alive[0], "acme")), next(cluster.values_on(dead, "ann", "user"))
    assert outcome(check(penstock, "deny", "user", tenant=tenant, user=user)) == ("store_unavailable", True)
    assert_exact(penstock, tenant)
    spared.await_exact()

    dead.restart()
    add_user(dead, *LEAST_GRANTS, *CLUSTER_GRANTS)
    wait_for(lambda: cluster.serves(dead), "the node to serve again")
    hit.await_resumption()
    await_store(penstock, "available")
    hit.audit()
    spared.audit()
    assert spared.degraded() == 0


def test_a_local_refusal_for_a_dead_node_leaves_the_live_node_uncharged(binary, running, serve_on, tmp_path):
    cluster = running(Cluster(tmp_path, binary, "--cluster-require-full-coverage", "no"))
    alive, _, dead = cluster.masters
    penstock = serve_on(cluster, {"user": {"per": "user", "on_store_error": "local", "limits": {"all": "2/366d"}}})
    tenant, user = next(cluster.values_on(alive, "acme")), next(cluster.values_on(dead, "ann", "user"))

    dead.kill()
    decisions = [check(penstock, "deny", "user", tenant=tenant, user=user) for _ in range(2 + QUOTA)]
    assert list(map(outcome, decisions)) == [("ok", True)] * 2 + [("limited", True)] * QUOTA
    assert remaining(decisions[-1]) == [QUOTA - 2] * len(ALGORITHMS) + [0]
    assert_exact(penstock, tenant, used=2)


@pytest.mark.parametrize("setting, degraded", [({"mode": "shadow"}, False), ({"on_store_error": "allow"}, True),
                                               ({"on_store_error": "local"}, True)], ids=["shadow", "allow", "local"])
def test_a_limit_on_a_hung_node_leaves_those_on_healthy_nodes_exact(cluster, serve_on, setting, degraded):
    healthy, _, hung = cluster.masters
    penstock = serve_on(cluster, {"user": {"per": "user", "limits": {"all": "100/366d"}, **setting}}, timeout="4s")
    tenant, user = next(cluster.values_on(healthy, "acme")), next(cluster.values_on(hung, "ann", "user"))
    with closing(penstock.client()) as client:
        assert outcome(client.check("deny", "user", tenant=tenant, user=user)) == ("ok", False)
        hung.pause()
        try:
            decision = client.check("deny", "user", tenant=tenant, user=user)
        finally:
            hung.resume()
    assert outcome(decision) == ("ok", degraded)
    assert remaining(decision)[:len(ALGORITHMS)] == [QUOTA - 2] * len(ALGORITHMS)
    assert_exact(penstock, tenant, used=2)
