"""In the memory store, one policy's flood takes no other policy down, and the store keeps within its bytes."""
import json
from collections import Counter
from contextlib import closing

import pytest

from parts.metrics import Scrape
from parts.penstock import run
from parts.store_load import limit, outcome, readiness

MAX_KEYS = 1000
FLOODS = {"new subjects": {"on_store_error": "deny", "limits": {"all": limit("token_bucket", 1)}},
          "blocks": {"limits": {"all": limit("token_bucket", 1, block="1h")}}}


def hold(client, tenant):
    body = {"policies": ["api"], "attributes": {"tenant": tenant}, "hold": "10min"}
    return json.loads(client.request("POST", "/v1/check", json.dumps(body))[2])


@pytest.mark.parametrize("flood", FLOODS)
def test_a_flood_leaves_another_policys_holds_exact(serve, flood):
    penstock = serve({"store": {"max_keys": MAX_KEYS}, "policies": {
        "login": {"per": "user", **FLOODS[flood]}, "api": {"per": "tenant", "limits": {"all": "10/h"}}}})
    with closing(penstock.client()) as client:
        assert client.check("api", tenant="known")["allowed"]
        for number in range(2 * MAX_KEYS):
            for _ in range(2):
                client.check("login", user=f"flood-{number}")
        assert Scrape(penstock)("memory_keys") > MAX_KEYS / 2
        for tenant, left in (("known", 9), ("new", 10)):
            assert Counter(outcome(hold(client, tenant)) for _ in range(200)) == {
                ("ok", False): left, ("limited", False): 200 - left}


def test_a_block_without_room_shows_in_a_metric_the_log_and_readiness(serve):
    penstock = serve({"store": {"max_keys": 100}, "policies": {"login": {"per": "user", **FLOODS["blocks"]}}})
    with closing(penstock.client()) as client:
        reasons = Counter(client.check("login", user=f"flood-{number // 2}")["reason"] for number in range(600))
    assert reasons == {"ok": 300, "blocked": 300}
    assert Scrape(penstock)("memory_skipped_blocks_total") >= 300 - 100
    penstock.wait_until(lambda: "a block did not start" in penstock.log(), "the log to tell")
    assert "memory_skipped_blocks" in readiness(penstock)["problems"]


def test_a_hold_without_room_for_its_record_is_charged_and_shows(serve):
    penstock = serve({"store": {"max_keys": 100},
                      "policies": {"api": {"per": "tenant", "limits": {"all": "200/366d"}}}})
    with closing(penstock.client()) as client:
        decisions = [hold(client, "acme") for _ in range(201)]
    assert [decision["allowed"] for decision in decisions] == [True] * 200 + [False]
    degraded = sum(decision["degraded"] for decision in decisions)
    assert Scrape(penstock)("memory_unrecorded_holds_total") == degraded >= 100
    assert "memory_unrecorded_holds" in readiness(penstock)["problems"]


def test_sliding_logs_keep_within_max_memory_and_still_hold_their_limits(serve):
    penstock = serve({"store": {"max_memory": "64KiB"}, "policies": {
        "api": {"per": "tenant", "on_store_error": "deny", "limits": {"all": limit("sliding_log", 1000)}}}})
    with closing(penstock.client()) as client:
        outcomes = Counter(outcome(client.check("api", tenant=f"tenant-{number % 8}")) for number in range(8800))
    assert outcomes == {("ok", False): 8000, ("limited", False): 800}
    scrape = Scrape(penstock)
    assert 32 * 1024 < scrape("memory_bytes") <= scrape("memory_max_bytes") == 64 * 1024
    assert scrape("memory_merged_log_entries_total") > 0
    penstock.wait_until(lambda: "raise store.max_memory" in penstock.log(), "the log to tell")


@pytest.mark.parametrize("size", ["lots", "-1GB", "12", "1,5GB", "1.5.2GiB", "99999999999999TiB"])
def test_a_bad_max_memory_is_named(tmp_path, size):
    (tmp_path / "policy.yaml").write_text(f"store:\n  max_memory: {size}\npolicies: {{api: {{limits: {{all: 1/s}}}}}}")
    done = run("check", "-c", tmp_path / "policy.yaml")
    assert (done.returncode, "max_memory" in done.stderr) == (1, True), done.stderr
