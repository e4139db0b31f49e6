"""Reaching Redis: addresses, TLS, credentials and grants, and how a mistake in them is reported."""
import json
import tempfile
from urllib.parse import quote

import pytest

from parts.penstock import run
from parts.process import free_port
from parts.redis_admin import LEAST_GRANTS, PASSWORD, REPLAY_GRANTS, USER, add_user, ask
from parts.redis_server import RedisServer
from parts.store_certificates import Authority
from parts.store_load import ALGORITHMS, assert_exact, await_store, check, config, outcome, readiness


@pytest.fixture
def server(running, tmp_path):
    return running(RedisServer(tmp_path))


@pytest.fixture
def authority(tmp_path):
    return Authority(tmp_path)


@pytest.fixture
def tls_port(running, tmp_path, authority):
    """Starts a Redis with a certificate for `host`, and gives its TLS port."""
    def start(host="localhost", client_certificates="no"):
        port, (certificate, key) = free_port(), authority.issue(host)
        running(RedisServer(tmp_path, "--tls-port", str(port), "--tls-cert-file", certificate, "--tls-key-file", key,
                            "--tls-ca-cert-file", authority.certificate, "--tls-auth-clients", client_certificates))
        return port
    return start


def user_url(server, password=PASSWORD):
    return f"redis://{USER}:{quote(password, safe='')}@127.0.0.1:{server.port}"


def assert_unusable(penstock, words):
    assert outcome(check(penstock, "deny", tenant="acme")) == ("store_unavailable", True)
    assert words in readiness(penstock)["detail"]
    assert words in penstock.log()


def test_a_host_name(server, serve):
    assert_exact(serve(config(f"redis://localhost:{server.port}")), "acme")


def test_a_database_number(server, serve):
    assert_exact(serve(config(f"{server.url}/3")), "acme")
    assert list(server.client().info("keyspace")) == ["db3"]


def test_a_database_that_does_not_exist(server, serve):
    assert_unusable(serve(config(f"{server.url}/99")), "DB index is out of range")
    assert not server.client().info("keyspace")


def test_a_unix_socket(running, serve, tmp_path):
    path = running(tempfile.TemporaryDirectory()) + "/redis.sock"  # tmp_path can be too long for a socket.
    server = running(RedisServer(tmp_path, "--unixsocket", path))
    assert_exact(serve(config(f"unix://{path}?db=2")), "acme")
    assert list(server.client().info("keyspace")) == ["db2"]


def test_tls_with_an_own_authority(tls_port, authority, serve):
    assert_exact(serve(config(f"rediss://localhost:{tls_port()}", tls={"ca_file": authority.certificate})), "acme")


@pytest.mark.parametrize("host", ["localhost", "127.0.0.1"])
def test_tls_refuses_a_certificate_for_another_host(tls_port, authority, serve, host):
    penstock = serve(config(f"rediss://{host}:{tls_port('other.test')}", tls={"ca_file": authority.certificate}))
    assert_unusable(penstock, "TLS certificate was refused")
    assert "mismatch" in penstock.log()


def test_tls_can_expect_another_name(tls_port, authority, serve):
    tls = {"ca_file": authority.certificate, "server_name": "other.test"}
    assert_exact(serve(config(f"rediss://127.0.0.1:{tls_port('other.test')}", tls=tls)), "acme")


def test_tls_refuses_an_unknown_authority(tls_port, serve, tmp_path):
    url = f"rediss://localhost:{tls_port()}"
    assert_unusable(serve(config(url)), "TLS certificate was refused")
    assert_unusable(serve(config(url, tls={"ca_file": Authority(tmp_path).certificate})), "TLS certificate was refused")


def test_a_plain_url_for_a_tls_port_is_named(tls_port, serve):
    assert_unusable(serve(config(f"redis://127.0.0.1:{tls_port()}")), "start the URL with rediss)")


def test_a_tls_url_for_a_plain_port_is_named(server, serve):
    """Redis may wait in silence for the rest of what it takes for a command."""
    penstock = serve(config(f"rediss://127.0.0.1:{server.port}", timeout="500ms"))
    await_store(penstock, "unavailable")
    assert_unusable(penstock, "start the URL with redis)")


def test_tls_with_a_client_certificate(tls_port, authority, serve):
    url = f"rediss://localhost:{tls_port(client_certificates='yes')}"
    certificate, key = authority.issue("penstock.test")
    tls = {"ca_file": authority.certificate}
    assert_exact(serve(config(url, tls=tls | {"cert_file": certificate, "key_file": key})), "acme")
    assert outcome(check(serve(config(url, tls=tls)), "deny", tenant="other")) == ("store_unavailable", True)


@pytest.mark.parametrize("source", ["url", "file", "variable"])
def test_credentials_work_and_are_never_shown(server, serve, tmp_path, source):
    password = f"{PASSWORD}@:/%#"
    add_user(server, "+@all", password=password)
    ask(server.port, "ACL", "SETUSER", "default", "off")
    (tmp_path / "password").write_text(password + "\n")
    settings = {"url": config(user_url(server, password)),
                "file": config(server.url, username=USER, password_file=str(tmp_path / "password")),
                "variable": config(server.url, username_env="REDIS_USER", password_env="REDIS_PASSWORD")}[source]
    penstock = serve(settings, env={"REDIS_USER": USER, "REDIS_PASSWORD": password})
    assert_exact(penstock, "acme")

    server.kill()
    await_store(penstock, "unavailable")
    assert PASSWORD not in json.dumps(readiness(penstock)) + penstock.log()


def test_a_password_without_a_user(running, serve, tmp_path):
    server = running(RedisServer(tmp_path, "--requirepass", PASSWORD))
    assert_exact(serve(config(f"redis://:{PASSWORD}@127.0.0.1:{server.port}")), "acme")
    assert_unusable(serve(config(server.url)), "wants a password")


def test_a_wrong_password_is_named_and_can_be_put_right(server, serve):
    add_user(server, "+@all", password="another")
    penstock = serve(config(user_url(server)))
    assert_unusable(penstock, "refused the user name or the password")

    add_user(server, "+@all")
    await_store(penstock, "available")
    assert_exact(penstock, "acme")
    assert PASSWORD not in penstock.log()


def test_a_malformed_url_is_not_repeated(tmp_path):
    (tmp_path / "policy.yaml").write_text(json.dumps(config(f"redis://{USER}:{PASSWORD}@127.0.0.1:port")))
    done = run("check", "-c", tmp_path / "policy.yaml")
    assert done.returncode == 1 and "bad host or port" in done.stderr
    assert PASSWORD not in done.stdout + done.stderr


@pytest.mark.parametrize("policy", ["allkeys-lru", "volatile-ttl", "noeviction"])
def test_an_evicting_memory_policy_is_named(server, serve, policy):
    ask(server.port, "CONFIG", "SET", "maxmemory-policy", policy)
    penstock = serve(config(server.url))
    assert_exact(penstock, "acme")
    warnings = [line for line in penstock.log().splitlines() if "maxmemory-policy" in line]
    assert [policy in line for line in warnings] == ([] if policy == "noeviction" else [True])


def test_the_least_acl_serves(server, serve):
    add_user(server, *LEAST_GRANTS)
    penstock = serve(config(user_url(server)))
    assert_exact(penstock, "acme")
    assert " error " not in penstock.log()


@pytest.mark.parametrize("missing", ["+evalsha", "+script|load", "+time", "+mget", "+setex", "+llen"])
def test_a_missing_grant_is_named(server, serve, missing):
    add_user(server, *(grant for grant in LEAST_GRANTS if grant != missing))
    assert_unusable(serve(config(user_url(server))), "ACL lacks a grant")


def test_a_missing_key_pattern_is_named(server, serve):
    add_user(server, *LEAST_GRANTS, keys="~other:*")
    assert_unusable(serve(config(user_url(server))), "ACL lacks a grant")


def test_the_least_acl_is_enough_for_every_path_and_has_nothing_to_spare(server, tmp_path):
    """On its own clock, replay can make a log grow, share an entry and be trimmed."""
    limits = {algorithm: {"rate": "9/10s", "algorithm": algorithm} for algorithm in ALGORITHMS}
    limits["leaky_bucket"]["queue"] = 8
    (tmp_path / "policy.yaml").write_text(json.dumps({"policies": {"all": {"per": "global", "limits": limits}}}))
    (tmp_path / "log.jsonl").write_text("".join(
        json.dumps({"time": f"2026-01-01T00:00:{second:02}Z", "policies": ["all"]}) + "\n"
        for second in [0, 0, 1, 2, 3, 4, 5, 6, 7, 8, 13, 14, 30]))

    def replay(url):
        done = run("replay", "-c", tmp_path / "policy.yaml", "--store", url, "--decisions", tmp_path / "log.jsonl")
        return done.returncode, done.stdout, done.stderr

    expected, grants = replay("memory"), LEAST_GRANTS + REPLAY_GRANTS
    add_user(server, *grants)
    assert expected[0] == 0 and replay(user_url(server)) == expected
    assert ask(server.port, "DBSIZE") == 0

    for missing in grants:
        add_user(server, *(grant for grant in grants if grant != missing))
        assert "ACL lacks a grant" in replay(user_url(server))[2], missing
