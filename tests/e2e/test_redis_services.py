"""The rules of rented Redis services: scripts need keys, one endpoint enforces slots, and credentials rotate."""
import json
import shutil
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from parts.penstock import run
from parts.process import free_port
from parts.redis_admin import LEAST_GRANTS, USER, add_user, ask, errors
from parts.redis_server import RedisServer
from parts.redis_services import Lua54Server, OneNodeCluster, hide_the_cluster, refuse_keyless_scripts
from parts.relay import Relay
from parts.store_certificates import Authority
from parts.store_load import QUOTA, assert_exact, await_store, check, config, limit, outcome, readiness, remaining

SLOT_NOTICE = "refuses calls that span slots"
SPREAD = {"spread": {"limits": {"tenant": limit("token_bucket", QUOTA, per="tenant"),
                                "user": limit("sliding_log", 2, per="user")}}}


def operate(penstock, line):
    done = run(*line.split(), "--admin", f"127.0.0.1:{penstock.port('admin')}")
    assert done.returncode == 0, done.stderr


@pytest.fixture
def sharded(running, tmp_path):
    return running(OneNodeCluster(tmp_path))


@pytest.fixture
def endpoint(running, sharded):
    return running(Relay(sharded.port, hide_the_cluster))


def test_a_service_that_refuses_scripts_without_keys(running, serve, tmp_path):
    relay = running(Relay(running(RedisServer(tmp_path)).port, refuse_keyless_scripts))
    first, second = serve(config(relay.url)), serve(config(relay.url))
    assert readiness(first) == {"status": "ok", "store": "available"}
    assert_exact(first, "acme")
    operate(first, "block tenant=rogue")
    second.wait_until(lambda: check(second, "allow", tenant="rogue", dry_run=True)["reason"] == "blocked",
                      "the block to reach the other instance")
    assert " error " not in first.log() + second.log()


def test_an_endpoint_that_enforces_slots_is_exact_under_load(sharded, endpoint, serve):
    penstock = serve(config(endpoint.url))
    endpoint.delay_seconds = 0.005  # Checks gather behind the call in flight, so batches mix subjects.

    def client(number):
        with closing(penstock.client()) as connection:
            return [outcome(connection.check("allow", tenant=f"tenant-{(number + turn) % 8}")) for turn in range(40)]

    with ThreadPoolExecutor(16) as pool:
        outcomes = Counter(each for some in pool.map(client, range(16)) for each in some)
    assert outcomes == {("ok", False): 8 * QUOTA, ("limited", False): 16 * 40 - 8 * QUOTA}
    assert penstock.log().count(SLOT_NOTICE) == 1
    assert readiness(penstock) == {"status": "ok", "store": "available"}

    refused_calls = errors(sharded, "CROSSSLOT")
    with ThreadPoolExecutor(16) as pool:
        list(pool.map(client, range(16)))
    assert errors(sharded, "CROSSSLOT") == refused_calls > 0


def test_a_first_check_that_spans_slots_is_sent_again_and_stays_all_or_nothing(endpoint, serve):
    penstock = serve(config(endpoint.url, SPREAD))
    decisions = [check(penstock, "spread", tenant="acme", user="eve") for _ in range(4)]
    assert list(map(outcome, decisions)) == [("ok", False)] * 2 + [("limited", False)] * 2
    assert remaining(check(penstock, "spread", tenant="acme", user="bob")) == [QUOTA - 3, 1]
    assert SLOT_NOTICE in penstock.log()


def test_operators_orders_work_where_slots_are_enforced(endpoint, serve):
    first, second = serve(config(endpoint.url, SPREAD)), serve(config(endpoint.url, SPREAD))
    assert check(second, "spread", cost=2, tenant="acme", user="eve")["allowed"]
    operate(first, "reset tenant=acme user=eve")
    assert remaining(check(second, "spread", tenant="acme", user="eve")) == [QUOTA - 1, 1]
    operate(first, "block user=eve")
    second.wait_until(lambda: check(second, "spread", dry_run=True, tenant="acme", user="eve")["reason"] == "blocked",
                      "the block to reach the other instance")


def test_live_overrides_and_the_doctor_work_on_lua_54(running, serve, tmp_path):
    """The unit tests run the decision scripts' cases on this server."""
    url = running(Lua54Server(tmp_path)).url
    first = serve(config(url))
    with closing(first.client("admin")) as client:
        for number in range(100):  # The entries fill more than one page of the table.
            body = json.dumps({"attributes": {"tenant": f"rogue-{number}"}})
            assert client.request("POST", "/v1/block", body)[0] == 200
    operate(first, "unblock tenant=rogue-0")
    second = serve(config(url))
    assert check(second, "allow", tenant="rogue-99")["reason"] == "blocked"
    assert_exact(second, "rogue-0")
    done = run("doctor", "--store", url)
    assert done.stdout.count(" works") == 7, done.stdout + done.stderr


def drop_connections(server, penstock):
    ask(server.port, "CLIENT", "KILL", "TYPE", "normal")
    penstock.wait_until(lambda: not check(penstock, "deny", dry_run=True, tenant="new")["degraded"], "a new connection")
    await_store(penstock, "available")


def test_a_rotated_password_file_is_read_at_the_next_connection(running, serve, tmp_path):
    server, file = running(RedisServer(tmp_path)), tmp_path / "token"
    add_user(server, *LEAST_GRANTS, password="first")
    file.write_text("first\n")
    penstock = serve(config(server.url, username=USER, password_file=str(file)), "--threads", "1")
    assert_exact(penstock, "before")

    add_user(server, *LEAST_GRANTS, password="second")
    file.write_text("second\n")
    drop_connections(server, penstock)
    assert_exact(penstock, "after")

    file.unlink()
    drop_connections(server, penstock)
    assert_exact(penstock, "without")
    assert "connecting to Redis with its last value" in penstock.log()


def test_a_rotated_client_certificate_is_read_at_the_next_connection(running, serve, tmp_path):
    servers, old, new, port = Authority(tmp_path), Authority(tmp_path), Authority(tmp_path), free_port()
    server = running(RedisServer(tmp_path, "--tls-port", str(port), *servers.server_options("localhost"),
                                 "--tls-ca-cert-file", old.certificate, "--tls-auth-clients", "yes"))
    certificate, key = old.issue("penstock.test")
    tls = {"ca_file": servers.certificate, "cert_file": certificate, "key_file": key}
    penstock = serve(config(f"rediss://localhost:{port}", tls=tls), "--threads", "1")
    assert_exact(penstock, "before")

    new_certificate, new_key = new.issue("penstock.test")
    shutil.copy(new_certificate, certificate)
    drop_connections(server, penstock)  # Half of the rotation is done, so the key does not fit the certificate.
    assert_exact(penstock, "between")
    assert "last good files" in penstock.log()

    shutil.copy(new_key, key)
    ask(server.port, "CONFIG", "SET", "tls-ca-cert-file", new.certificate)
    drop_connections(server, penstock)
    assert_exact(penstock, "after")
