"""Named admin tokens, their roles, and the hash of the policy file."""
import hashlib
import json
import re
from contextlib import closing

import pytest

from parts.penstock import run
from parts.process import wait_for
from test_admin import ORDERS, attempt, config, send

ENV = {"SCRAPE": "secret-of-prometheus", "ALICE": "secret-of-alice"}
TOKENS = {"prometheus": {"token_env": "SCRAPE"}, "alice": {"token_env": "ALICE", "role": "write"}}
CHANGES = {path: body for path, body in ORDERS.items() if path != "/v1/explain"}


def with_tokens(tokens, **admin):
    return config() | {"listen": {"admin": {"tokens": tokens, **admin}}}


def bearer(token):
    return {"Authorization": f"Bearer {token}"}


def scrape(penstock, headers=None):
    with closing(penstock.client("admin")) as client:
        status, _, page = client.request("GET", "/metrics", headers=headers)
    return status, page.decode()


def test_a_token_reads_by_default_and_changes_nothing(serve):
    penstock = serve(with_tokens(TOKENS), env=ENV)
    reader = bearer(ENV["SCRAPE"])
    assert scrape(penstock, reader)[0] == 200
    assert [scrape(penstock, headers)[0] for headers in ({}, bearer("wrong"), bearer(""))] == [401] * 3
    for path, body in CHANGES.items():
        assert send(penstock, "admin", path, body, reader) == (403, {
            "error": "read_only", "message": "the token 'prometheus' may only read; use one whose role is write"})
    assert send(penstock, "admin", "/v1/overrides", None, reader) == (200, {"overrides": [], "next": None})
    assert send(penstock, "admin", "/v1/refusals", None, reader)[0] == 200
    assert send(penstock, "admin", "/v1/explain", ORDERS["/v1/explain"], reader)[0] == 200
    assert send(penstock, "admin", "/v1/status", None, reader)[1]["caller"] == {"name": "prometheus", "role": "read"}
    assert "may only read" in attempt(penstock, "block tenant=acme", {"PENSTOCK_ADMIN_TOKEN": ENV["SCRAPE"]}).stderr
    assert "admin:" not in penstock.log()


def test_the_log_names_the_token_of_each_change_even_on_a_shared_connection(serve):
    penstock = serve(with_tokens(TOKENS, token="the-old-kind"), env=ENV)
    with closing(penstock.client("admin")) as client:
        for token in (ENV["ALICE"], "the-old-kind"):
            for path, body in CHANGES.items():
                assert client.request("POST", path, json.dumps(body), {"X-Penstock-Token": token})[0] == 200
    authors = re.findall(r"admin: (.*?) (?:reset|set|removed) ", penstock.log())
    assert authors == ["alice (127.0.0.1)"] * 5 + ["127.0.0.1"] * 5
    assert not any(secret in penstock.log() for secret in ENV.values())
    assert send(penstock, "admin", "/v1/status", None, bearer("the-old-kind"))[1]["caller"] == {
        "name": None, "role": "write"}


def test_a_command_needs_only_its_own_token(serve):
    penstock = serve(with_tokens(TOKENS), env=ENV)
    done = attempt(penstock, f"block tenant=acme -c {penstock.folder / 'policy.yaml'}",
                   {"PENSTOCK_ADMIN_TOKEN": ENV["ALICE"]})
    assert done.returncode == 0, done.stderr


def checked(tmp_path, policy, *flags, env=None):
    (tmp_path / "policy.yaml").write_text(json.dumps(policy))
    return run("check", "-c", tmp_path / "policy.yaml", *flags, env=env)


def test_named_tokens_guard_a_public_address_and_check_can_go_without_their_secrets(tmp_path):
    policy = with_tokens(TOKENS, address="0.0.0.0:9080")
    assert checked(tmp_path, policy, env=ENV).returncode == 0
    assert "SCRAPE" in checked(tmp_path, policy).stderr
    assert checked(tmp_path, policy, "--no-secrets", "--strict").returncode == 0


@pytest.mark.parametrize("policy, advice", [
    (with_tokens({}), "there are 0 tokens"),
    (with_tokens({"a": "hunter2"}), "token 'a' has no secret"),
    (with_tokens({"a": {"role": "read"}}), "token 'a' has no secret"),
    (with_tokens({"a b": {"token": "hunter2"}}), "cannot name a token"),
    (with_tokens({"a": {"token": "hunter2", "role": "admin"}}), "read"),
    (with_tokens({"a": {"token": "hunter2\nx"}}), "cannot travel in a header"),
    (with_tokens({"a": {"token": "hunter2"}, "b": {"token": "hunter2"}}), "the same secret"),
    (with_tokens({"a": {"token_env": "ALICE"}, "b": {"token_env": "ALICE"}}), "the same secret"),
    (with_tokens({"a": {"token": "hunter2"}}, token="hunter2"), "the same secret"),
    (config() | {"listen": {"api": {"tokens": {"a": {"token": "hunter2"}}}}}, "'tokens'")])
def test_a_mistake_is_named_without_the_secret(tmp_path, policy, advice):
    for flags in ([], ["--no-secrets"]):
        done = checked(tmp_path, policy, *flags, env=ENV)
        assert done.returncode == 1 and advice in done.stderr and "hunter2" not in done.stderr


def test_the_policy_hash_is_that_of_the_file_in_force(serve):
    penstock = serve(config())
    file = penstock.folder / "policy.yaml"

    def shown():
        return re.findall(r'^penstock_policy_info\{hash="(\w*)"\} 1$', scrape(penstock)[1], re.MULTILINE)

    first = hashlib.sha256(file.read_bytes()).hexdigest()[:16]
    assert shown() == [first] == [send(penstock, "admin", "/v1/status")[1]["policy_hash"]]
    file.write_text("policies: [")
    wait_for(lambda: "reload failed" in penstock.log(), "the reload to fail")
    assert shown() == [first]
    file.write_bytes(b"\xef\xbb\xbf" + json.dumps(config()).replace("5/30d", "6/30d").encode() + b"\r\n")
    wait_for(lambda: "reloaded the policies" in penstock.log(), "the reload")
    assert shown() == [hashlib.sha256(file.read_bytes()).hexdigest()[:16]]
