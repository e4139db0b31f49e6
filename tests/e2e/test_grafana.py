"""Every query of the Grafana dashboard gives the right values, on a real Prometheus that scrapes two instances."""
import hashlib
import json
import re
import time
from contextlib import closing

import pytest

from parts.metrics import Scrape
from parts.penstock import run
from parts.process import ROOT
from parts.prometheus import Prometheus, instance
from parts.redis_server import RedisServer
from parts.store_load import await_store, check

TEXT = (ROOT / "examples/grafana/penstock.json").read_text()
DASHBOARD = json.loads(TEXT)
PANELS = {panel["title"]: panel for panel in DASHBOARD["panels"] if panel["type"] != "row"}
VARIABLES = {variable["name"]: variable for variable in DASHBOARD["templating"]["list"]}
TOKENS = {"READ_TOKEN": "r" * 32, "WRITE_TOKEN": "w" * 32}
WINDOW_SECONDS = 3600  # The window of each rate holds the whole test.
MAX_KEYS, MAX_BYTES = 1000, 2**20


class Between:
    """Equals any number from `low` to `high`."""

    def __init__(self, low, high):
        self.low, self.high = low, high

    def __eq__(self, value):
        return self.low <= value <= self.high

    def __repr__(self):
        return f"{self.low:g} to {self.high:g}"


def rate(count, per_seconds=1):
    """The rate of `count` events in the window.

    Prometheus extrapolates a little beyond the first and the last sample, and less as the samples add up.
    """
    exact = count * per_seconds / WINDOW_SECONDS
    return Between(exact * 0.999, exact * 1.1)


def rates(counts):
    return {legend: rate(count) for legend, count in counts.items()}


class Viewer:
    """Asks Prometheus what Grafana would, with these variables chosen and the others at "All"."""

    def __init__(self, prometheus, **chosen):
        self.prometheus = prometheus
        self.values = {name: variable["allValue"] for name, variable in VARIABLES.items() if "allValue" in variable}
        self.values |= {"job": "penstock", "__rate_interval": f"{WINDOW_SECONDS}s", **chosen}

    def expand(self, query):
        return re.sub(r"\$(\w+)", lambda found: self.values[found[1]], query)

    def choices(self, name):
        selector, label = re.fullmatch(r"label_values\((.+), (\w+)\)", VARIABLES[name]["query"]).groups()
        return sorted(self.prometheus.get(f"label/{label}/values", {"match[]": self.expand(selector)}))

    def panel(self, title):
        """The value of each line, by its legend."""
        lines = [(re.sub(r"\{\{(\w+)\}\}", lambda found: labels[found[1]], target["legendFormat"]), value)
                 for target in PANELS[title]["targets"]
                 for labels, value in self.prometheus.query(self.expand(target["expr"]))]
        assert len(dict(lines)) == len(lines), f"two lines of {title} have one legend: {lines}"
        return dict(lines)

    def expect(self, panels):
        """Waits for the scrapes that bring each panel to these values."""
        for title, expected in panels.items():
            deadline = time.monotonic() + 30
            while (shown := self.panel(title)) != expected:
                assert time.monotonic() < deadline, f"{title} shows {shown}, and not {expected}"
                time.sleep(0.1)


def policy_file(store, api_count):
    def policy(count, **keys):
        return {"per": "tenant", "limits": {"year": {"rate": f"{count}/366d", "algorithm": "sliding_log"}}, **keys}

    return json.dumps({
        "store": {"url": store.url, "timeout": "20s", "max_keys": MAX_KEYS, "max_memory": "1MiB"},
        "server": {"threads": 1},
        "listen": {"admin": {"tokens": {"prometheus": {"token_env": "READ_TOKEN", "role": "read"},
                                        "support": {"token_env": "WRITE_TOKEN", "role": "write"}}}},
        "policies": {"api": policy(api_count), "trial": policy(2, mode="shadow"),
                     "login": policy(100, on_store_error="deny"), "search": policy(100, on_store_error="local")}})


def policy_hash(text):
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def ask(server, listener, method, path, body=None):
    with closing(server.client(listener)) as client:
        return client.request(method, path, body and json.dumps(body), {"X-Penstock-Token": TOKENS["WRITE_TOKEN"]})[0]


def reload(server, text, logged):
    """Swaps the file in whole. The server notices that by itself, and so reloads exactly once."""
    (server.folder / "next").write_text(text)
    (server.folder / "next").replace(server.folder / "policy.yaml")
    server.wait_until(lambda: logged in server.log(), "the reload")


def send(server, count, *policies, **fields):
    for _ in range(count):
        check(server, *policies, **fields)


def test_every_query_gives_the_right_values(running, serve, tmp_path):
    store, started = running(RedisServer(tmp_path)), time.time()
    old, new = policy_file(store, 5), policy_file(store, 6)
    first, second = (serve(old, env=TOKENS) for _ in range(2))
    one, two = instance(first), instance(second)

    # A rate needs a sample from before the traffic. Three early checks make the shadow limit's series appear.
    await_store(first, "available")
    await_store(second, "available")
    send(first, 3, "trial", tenant="early")
    prometheus = running(Prometheus(tmp_path, [first, second], TOKENS["READ_TOKEN"]))
    viewer = Viewer(prometheus)
    viewer.expect({"Checks by instance": {one: 0, two: 0}, "Refused": {}, "Degraded checks": {},
                   "Store state": {one: 1, two: 1}, "Instances with a failing store": {"failing": 0},
                   "Open breakers": {one: 0, two: 0}, "Last reload": {one: 1, two: 1},
                   "Policy versions": {"versions": 1}, "Firing alerts": {}})
    assert viewer.choices("job") == ["penstock"]
    assert viewer.choices("instance") == sorted([one, two])
    assert viewer.choices("policy") == ["api", "login", "search", "trial"]

    send(first, 5, "api", "trial", tenant="acme")   # All pass, and `trial` would refuse 3.
    send(second, 4, "api", tenant="acme")           # All are limited, since the instances share their counts.
    send(first, 1, "api", tenant="bulk", cost=99)
    assert ask(second, "admin", "POST", "/v1/block", {"attributes": {"tenant": "spam"}, "policy": "api"}) == 200
    send(second, 2, "api", tenant="spam")
    assert ask(first, "api", "POST", "/v1/check", {"policies": ["misspelt"]}) == 400
    viewer.expect({"Live overrides and blocks": {one: 1, two: 1}})

    reload(first, new, "reloaded the policies")
    reload(second, "policies: [", "reload failed")
    store.kill()
    await_store(first, "unavailable")
    await_store(second, "unavailable")
    assert ask(first, "admin", "GET", "/v1/refusals") == 200  # It cannot read the other instance's refusals.
    send(first, 7, "api", tenant="during")          # All pass uncounted.
    send(first, 3, "login", tenant="during")        # All are refused for want of a store.
    send(second, 2, "search", tenant="during")      # Both are counted locally, in one key.
    send(second, 1, "api", tenant="acme", cost=2)   # The earlier refusal stands; no check of this cost is cached.

    viewer.expect({"Checks": rates({"checks": 25})})
    # These two counts depend on timing, so they are taken from the counters themselves.
    [(_, remembered)] = prometheus.query("sum(max_over_time(penstock_redis_remembered_refusals_total[1h]))")
    [(_, sync_failures)] = prometheus.query("sum(max_over_time(penstock_refusal_sync_failures_total[1h]))")
    assert sync_failures >= 1
    alarms = {title: {target["legendFormat"]: 0 for target in PANELS[title]["targets"]} for title in (
        "Checks not fully limited", "Costs and events lost", "Identity and recent refusals", "Out of room")}
    alarms["Checks not fully limited"] |= rates({"bad_requests": 1, "uncounted_admissions": 7})
    alarms["Identity and recent refusals"]["refusal_sync_failures"] = rate(sync_failures)
    uptime = Between(-1, time.time() - started + 600)
    expected = alarms | {
        "Checks": rates({"checks": 25}),
        "Refused": {"refused": pytest.approx(11 / 25, rel=0.04)},
        "Admitted uncounted": rates({"uncounted": 7}),
        "Instances down": {"down": 0},
        "Instances with a failing store": {"failing": 2},
        "Policy versions": {"versions": 2},
        "Firing alerts": {"PenstockFailingOpen": 1, "PenstockFailingClosed": 1},
        "Checks by reason": rates({"ok": 14, "limited": 5, "cost_too_high": 1, "blocked": 2, "store_unavailable": 3}),
        "Checks by instance": rates({one: 16, two: 9}),
        "Allowed by policy": rates({"api": 12, "trial": 5, "login": 0, "search": 2}),
        "Refused by policy": rates({"api": 8, "trial": 0, "login": 3, "search": 0}),
        "Refused by limit": rates({"api/year": 8, "trial/year": 0, "login/year": 0, "search/year": 0}),
        "Would be refused": rates({"trial/year": 3}),
        "Share that would be refused": {"trial/year": pytest.approx(3 / 5, rel=0.04)},
        "Store state": {one: 0, two: 0},
        "Degraded checks": rates({"api: allow": 7, "login: deny": 3, "search: local": 2}),
        "Open breakers": {one: 1, two: 1},
        "Decision time": {"median": Between(1e-7, 1), "99th percentile": Between(1e-7, 1)},
        "Checks in each call to Redis": {one: pytest.approx(1), two: pytest.approx(1)},
        "Refusals answered without Redis": rates({"remembered": remembered, "standing": 1}),
        "Memory store keys": {one: 0, two: 1 / MAX_KEYS},
        "Memory store bytes": {one: 0, two: Between(72 / MAX_BYTES, 1024 / MAX_BYTES)},
        "Evictions": {one: 0, two: 0},
        "Connections": {one: 1, two: 1},
        "Policy of each instance": {f"{one}: {policy_hash(new)}": 1, f"{two}: {policy_hash(old)}": 1},
        "Last reload": {one: 1, two: 0},
        "Reloads": {"ok": rate(1, per_seconds=60), "failed": rate(1, per_seconds=60)},
        "Live overrides and blocks": {one: 1, two: 1},
        "Instances by version": {run("--version").stdout.split()[1]: 2},
        "Uptime": {one: uptime, two: uptime},
    }
    assert expected.keys() == PANELS.keys()
    viewer.expect(expected)
    Viewer(prometheus, instance=two).expect({"Checks": rates({"checks": 9}), "Policy versions": {"versions": 2}})
    Viewer(prometheus, policy="login").expect({"Refused by policy": rates({"login": 3}), "Would be refused": {}})
    elsewhere = Viewer(prometheus, job="another")
    assert not [title for title in PANELS if elsewhere.panel(title)]

    second.kill()
    viewer.expect({"Instances down": {"down": 1}, "Policy versions": {"versions": 1}})


def test_every_alarm_is_on_the_dashboard(serve):
    served = Scrape(serve(None, "--limit", "1/s")).text
    alarms = set(re.findall(r"^# HELP (\w+) How often ", served, re.MULTILINE))
    assert alarms and not alarms - set(re.findall(r"penstock_\w+", TEXT))


def test_every_panel_follows_the_data_source_variable():
    assert VARIABLES["datasource"]["type"] == "datasource"
    queried = [*PANELS.values(), *(variable for variable in VARIABLES.values() if variable["type"] == "query")]
    assert {each["datasource"]["uid"] for each in queried} == {"${datasource}"}
    assert len({panel["id"] for panel in DASHBOARD["panels"]}) == len(DASHBOARD["panels"])
    assert len(PANELS) == sum(panel["type"] != "row" for panel in DASHBOARD["panels"])
