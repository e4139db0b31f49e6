"""Reloading the policy file while the server runs."""
import contextlib
import json
import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from parts.penstock import run
from parts.process import wait_for

RELOADED, FAILED = "reloaded the policies", "reload failed"


def policy(count, **store):
    return json.dumps({"store": {"timeout": "20s", **store}, "policies": {
        "api": {"per": "tenant", "limits": {"all": {"rate": f"{count}/366d", "algorithm": "sliding_log"}}}}})


def standing(penstock, tenant="acme"):
    """Charges 1, and gives the limit and how much of it is used."""
    with contextlib.closing(penstock.client()) as client:
        [line] = client.check("api", tenant=tenant)["limits"]
    return line["limit"], line["limit"] - line["remaining"]


def replace(path, text):
    path.with_suffix(".new").write_text(text)
    path.with_suffix(".new").replace(path)


@contextlib.contextmanager
def logging(penstock, words):
    """Afterwards, waits for the log to hold these words once more."""
    before = penstock.log().count(words)
    yield
    penstock.wait_until(lambda: penstock.log().count(words) > before, repr(words))


def test_sighup_reloads_an_untouched_file(serve):
    penstock = serve(policy(10))
    assert standing(penstock) == (10, 1)
    with logging(penstock, RELOADED):
        penstock.child.send_signal(signal.SIGHUP)
    assert standing(penstock) == (10, 2)


def test_an_edit_keeps_usage_holds_and_live_overrides(serve, store_url):
    penstock = serve(policy(10), "--store", store_url)
    assert run("override", "set", "tenant=globex", "-p", "api", "--to", "all=77/366d",
               "--admin", f"127.0.0.1:{penstock.port('admin')}").returncode == 0
    with contextlib.closing(penstock.client()) as client:
        hold = {"policies": ["api"], "attributes": {"tenant": "acme"}, "hold": "10min"}
        ticket = json.loads(client.request("POST", "/v1/check", json.dumps(hold))[2])["ticket"]
        with (penstock.folder / "policy.yaml").open("r+") as file:
            file.write(policy(20))  # The same size and inode.
        wait_for(lambda: client.check("api", dry_run=True, tenant="acme")["limits"][0]["limit"] == 20, "the edit")
        answer = client.request("POST", "/v1/settle", json.dumps({"ticket": ticket, "cost": 4}))[2]
    assert json.loads(answer) == {"settled": True}
    assert (standing(penstock), standing(penstock, "globex")) == ((20, 5), (77, 1))


def test_a_symlink_swapped_as_kubernetes_does(serve, tmp_path):
    def publish(count):
        (tmp_path / f"..{count}").mkdir()
        (tmp_path / f"..{count}/policy.yaml").write_text(policy(count))
        os.utime(tmp_path / f"..{count}/policy.yaml", (1, 1))
        (tmp_path / "..data_tmp").symlink_to(f"..{count}")
        (tmp_path / "..data_tmp").replace(tmp_path / "..data")

    publish(10)
    (tmp_path / "policy.yaml").symlink_to("..data/policy.yaml")
    penstock = serve(None, "-c", str(tmp_path / "policy.yaml"))
    for used, count in enumerate((20, 30), start=1):
        publish(count)
        wait_for(lambda: standing(penstock, "probe")[0] == count, "the swap")
        assert standing(penstock) == (count, used)


def test_no_request_is_dropped_and_no_usage_lost(serve, store_url):
    penstock = serve(policy(9000), "--store", store_url, "--threads", "2")
    stopping, limits_seen = threading.Event(), [None, None]

    def keep_checking(index):
        with contextlib.closing(penstock.client()) as client:
            sent = 0
            while not stopping.wait(0.005):
                decision = client.check("api", tenant="acme")
                assert decision["allowed"] and not decision["degraded"], decision
                limits_seen[index] = decision["limits"][0]["limit"]
                sent += 1
            return sent

    with ThreadPoolExecutor() as pool:
        clients = [pool.submit(keep_checking, index) for index in range(len(limits_seen))]
        try:
            for count in range(9000, 9006):
                replace(penstock.folder / "policy.yaml", policy(count))
                penstock.child.send_signal(signal.SIGHUP)
                wait_for(lambda: set(limits_seen) == {count} or any(client.done() for client in clients),
                         "every connection to see the new numbers")
        finally:
            stopping.set()
    assert standing(penstock) == (count, sum(client.result() for client in clients) + 1)


@pytest.mark.parametrize("text", [policy("many"), "policies: [", "", None], ids=["rate", "syntax", "empty", "gone"])
def test_a_bad_file_is_reported_and_the_old_one_stays(serve, text):
    penstock = serve(policy(10))
    path = penstock.folder / "policy.yaml"
    assert standing(penstock) == (10, 1)
    with logging(penstock, FAILED):
        if text is None:
            path.unlink()
        else:
            replace(path, text)
    assert "policy.yaml" in penstock.log().partition(FAILED)[2]
    assert standing(penstock) == (10, 2)
    replace(path, policy(20))
    wait_for(lambda: standing(penstock, "probe")[0] == 20, "the mended file")
    assert standing(penstock) == (20, 3)


def test_a_setting_that_needs_a_restart_is_reported(serve):
    penstock = serve(policy(10))
    with logging(penstock, "restart to apply"):
        replace(penstock.folder / "policy.yaml", policy(20, max_keys=1000))
    wait_for(lambda: standing(penstock)[0] == 20, "the new numbers")


def test_a_failed_reload_is_tried_again_when_its_missing_file_appears(serve):
    penstock = serve(policy(10))
    with logging(penstock, FAILED):
        replace(penstock.folder / "policy.yaml",
                json.dumps(json.loads(policy(20)) | {"client_ip": {"trusted_proxies": [{"file": "ranges"}]}}))
    with logging(penstock, RELOADED):
        replace(penstock.folder / "ranges", "10.0.0.0/8\n")
    assert standing(penstock) == (20, 1)
