"""Finding the master through Sentinel, and following it through a failover."""
import itertools

import pytest

from parts.process import free_port, wait_for
from parts.redis_admin import BUILDS, LEAST_GRANTS, PASSWORD, USER, add_user, ask, await_replication, locate
from parts.redis_server import RedisServer
from parts.sentinel import MASTER_NAME, Sentinel
from parts.store_certificates import Authority
from parts.store_load import RESUMES_WITHIN_SECONDS, Load, assert_exact, await_store, check, config, outcome, readiness


@pytest.fixture(params=BUILDS)
def binary(request):
    return locate(request.param)


@pytest.fixture
def master(running, tmp_path, binary):
    server = running(RedisServer(tmp_path, "--repl-diskless-sync-delay", "0", binary=binary))
    add_user(server, *LEAST_GRANTS, "+role")
    return server


@pytest.fixture
def replica(running, tmp_path, binary, master):
    server = running(RedisServer(tmp_path, "--replicaof", "127.0.0.1", str(master.port), binary=binary))
    add_user(server, *LEAST_GRANTS, "+role")
    await_replication(server)
    return server


@pytest.fixture
def watch(running, tmp_path, binary, master):
    return lambda: running(Sentinel(tmp_path, master.port, binary))


def url(*addresses, name=MASTER_NAME):
    return f"redis+sentinel://{USER}:{PASSWORD}@{','.join(addresses)}/{name}"


def charge_and_replicate(penstock, replica):
    assert check(penstock, "deny", tenant="acme", cost=2)["allowed"]
    wait_for(lambda: ask(replica.port, "KEYS", "*tenant=acme*"), "the charge to reach the replica")


def test_failover_from_a_killed_master(master, replica, watch, serve, running):
    sentinel = watch()
    sentinel.await_replica()
    penstock = serve(config(url(sentinel.address)))
    load = running(Load(penstock))
    load.await_exact()
    charge_and_replicate(penstock, replica)

    master.kill()
    load.await_degraded()
    assert readiness(penstock)["store"] == "unavailable"
    sentinel.give_up_on_master_after(1000)
    sentinel.await_master(replica)

    load.await_resumption()
    load.audit(store_forgets=True)
    await_store(penstock, "available")
    assert_exact(penstock, "acme", used=2)
    assert (penstock.log().count("store unavailable"), penstock.log().count("store available")) == (1, 1)


def test_manual_failover_leaves_a_master_that_still_answers(master, replica, watch, serve, running):
    sentinel = watch()
    sentinel.await_replica()
    penstock = serve(config(url(sentinel.address)), "--threads", "1")
    load = running(Load(penstock))
    load.await_exact()
    charge_and_replicate(penstock, replica)

    ask(sentinel.port, "SENTINEL", "FAILOVER", MASTER_NAME)
    sentinel.await_master(replica)

    def lands_on_the_new_master(tenants=itertools.count()):
        tenant = f"probe-{next(tenants)}"
        return check(penstock, "deny", tenant=tenant)["allowed"] and ask(replica.port, "KEYS", f"*={tenant}}}*")

    wait_for(lands_on_the_new_master, "charges to reach the new master", RESUMES_WITHIN_SECONDS)
    load.audit(store_forgets=True)
    assert_exact(penstock, "acme", used=2)
    master.kill()  # Asked politely, it would wait for the replica that it has lost.


@pytest.mark.parametrize("fate", ["absent", "hung"])
def test_a_dead_sentinel_first_in_the_list(watch, serve, fate):
    first = f"127.0.0.1:{free_port()}"
    if fate == "hung":
        hung = watch()
        hung.pause()
        first = hung.address
    penstock = serve(config(url(first, watch().address)))
    await_store(penstock, "available")
    assert_exact(penstock, "acme")


def test_the_master_is_kept_when_every_sentinel_dies(watch, serve, running):
    sentinel = watch()
    penstock = serve(config(url(sentinel.address)))
    load = running(Load(penstock))
    load.await_exact()
    await_store(penstock, "available")

    sentinel.kill()
    penstock.wait_until(lambda: "keeping to the last one known" in penstock.log(), "the loss to be logged")
    assert_exact(penstock, "acme")
    load.audit()


def test_tls_to_the_sentinel_and_to_the_master(binary, running, serve, tmp_path):
    authority, master_port, sentinel_port = Authority(tmp_path), free_port(), free_port()
    options = authority.server_options("store.test")
    running(RedisServer(tmp_path, "--tls-port", str(master_port), *options, binary=binary))
    running(Sentinel(tmp_path, master_port, binary, "--tls-port", str(sentinel_port), "--tls-replication", "yes",
                     *options))
    penstock = serve(config(f"rediss+sentinel://127.0.0.1:{sentinel_port}/{MASTER_NAME}",
                            tls={"ca_file": authority.certificate, "server_name": "store.test"}))
    assert_exact(penstock, "acme")
    assert " error " not in penstock.log()


def test_an_unknown_master_name_is_named(watch, serve):
    penstock = serve(config(url(watch().address, name="misspelt")))
    assert outcome(check(penstock, "deny", tenant="acme")) == ("store_unavailable", True)
    assert "knows no master called" in readiness(penstock)["detail"]
    assert "knows no master called" in penstock.log() and PASSWORD not in penstock.log()


def test_a_sentinel_with_its_own_user_and_the_least_acl(watch, serve):
    sentinel = watch()
    ask(sentinel.port, "ACL", "SETUSER", "finder", "on", ">open-sesame", "+sentinel|get-master-addr-by-name")
    ask(sentinel.port, "ACL", "SETUSER", "default", "off")
    penstock = serve(config(url(sentinel.address), sentinel_username="finder", sentinel_password="open-sesame"))
    await_store(penstock, "available")
    assert_exact(penstock, "acme")
    assert "open-sesame" not in penstock.log()
