"""/metrics and /v1/status count exactly, and Prometheus accepts them and the example's rules."""
import json
import re
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
import redis

from parts import envoy
from parts.metrics import Scrape
from parts.process import ROOT, free_port, program
from parts.prometheus import EXAMPLE, Prometheus
from parts.redis_server import RedisServer
from parts.store_load import await_store, check

TOKEN = "t" * 32
FORWARDED = {"X-Forwarded-Method": "GET", "X-Forwarded-Uri": "/", "X-Forwarded-For": "203.0.113.7"}


def quota(count, **keys):
    return {"per": "tenant", "limits": {"all": f"{count}/366d"}, **keys}


def config(url="memory", **policies):
    return {"store": {"url": url, "timeout": "20s"}, "server": {"threads": 3}, "policies": policies}


def send(server, listener, method, path, body=None, headers=None):
    with closing(server.client(listener)) as client:
        return client.request(method, path, None if body is None else json.dumps(body), headers)


def status(server):
    return json.loads(send(server, "admin", "GET", "/v1/status")[2])


def promtool(*words, stdin=None):
    done = subprocess.run([program("promtool"), *words], input=stdin, cwd=EXAMPLE, capture_output=True, text=True,
                          timeout=120, check=False)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.fixture
def outage(running, serve, tmp_path):
    """Serves these policies and sections on a Redis that then dies."""
    def launch(policies, **sections):
        store = running(RedisServer(tmp_path))
        server = serve(config(store.url, **policies) | sections)
        await_store(server, "available")
        store.kill()
        await_store(server, "unavailable")
        return server, store
    return launch


def test_counts_are_exact_over_threads(serve, store_url):
    server = serve(config(store_url, api={"per": "tenant", "limits": {"all": "100/366d", "wide": "999/366d"}},
                          other=quota(999)))

    def ask(_):
        with closing(server.client()) as client:
            return sum(client.check("api", "other", tenant="acme")["allowed"] for _ in range(50))

    with ThreadPoolExecutor(6) as pool:
        assert sum(pool.map(ask, range(6))) == 100
    scrape = Scrape(server)
    assert scrape.by("reason", "checks_total") == {"ok": 100, "limited": 200}
    assert scrape.outcomes("api") == {"allowed": 100, "refused": 200}
    assert scrape.outcomes("api", "wide") == scrape.outcomes("other") == {"allowed": 100, "refused_elsewhere": 200}
    assert scrape.by("policy", "policy_checks_total", outcome="allowed") == {"api": 100, "other": 100}
    assert scrape.by("policy", "policy_checks_total", outcome="refused") == {"api": 200}
    assert scrape("decision_seconds_count") == scrape("decision_seconds_bucket", le="+Inf") == 300
    assert scrape("decision_seconds_sum") > 0
    through_redis = scrape("redis_batch_size_sum") + scrape("redis_remembered_refusals_total")
    assert through_redis == (0 if store_url == "memory" else 300)
    shown = status(server)
    assert shown["checks"] == {"allowed": 100, "refused": 200, "degraded": 0, "bad": 0}
    assert [(row["subject"], row["refusals"]) for row in shown["most_refused"]] == [("tenant=acme", 200)]
    promtool("check", "metrics", stdin=scrape.text)


def test_every_front_end_counts(running, serve, app, store_url, tmp_path):
    rules = envoy.write_rules(tmp_path / "rules.yaml", envoy.rule("user", 3))
    server = serve(config(store_url, site=quota(6, per="global")) | {"routes": [{"match": "/**", "policies": "site"}]},
                   "--resp", "127.0.0.1:0", "--grpc", "127.0.0.1:0", "--envoy-config", str(rules),
                   "--proxy", "127.0.0.1:0", "--upstream", app.url)
    peer, cell = running(envoy.Peer(server)), running(redis.Redis("127.0.0.1", server.port("resp")))
    for _ in range(3):
        check(server, "site")
        send(server, "api", "GET", "/v1/auth", headers=FORWARDED)
        send(server, "api", "GET", "/v1/auth/nginx", headers=FORWARDED)
        send(server, "proxy", "GET", "/")
        send(server, "api", "POST", "/json", envoy.request("user=ann"))
        peer("user=ann")
        cell.execute_command("CL.THROTTLE", "ann", 0, 1, 10**7)
    scrape = Scrape(server)
    assert scrape.outcomes("site") == {"allowed": 6, "refused": 6}
    assert scrape.outcomes("@envoy/edge", "user") == {"allowed": 3, "refused": 3}
    assert scrape.outcomes("@throttle", "cell") == {"allowed": 1, "refused": 2}
    assert (scrape("checks_total"), scrape("bad_requests_total")) == (21, 0)

    assert send(server, "api", "POST", "/v1/check", {"policies": ["none"]})[0] == 400
    assert send(server, "api", "GET", "/v1/auth")[0] == 400
    assert send(server, "api", "GET", "/v1/auth/nginx")[0] == 403
    assert send(server, "api", "POST", "/json", {})[0] == 400
    assert peer.call({})[0] == envoy.INVALID_ARGUMENT
    with pytest.raises(redis.ResponseError):
        cell.execute_command("CL.THROTTLE", "ann", "many", 1, 1)
    scrape = Scrape(server)
    assert (scrape("checks_total"), scrape("bad_requests_total")) == (21, 6)


def test_questions_and_settles_are_not_checks(running, serve, store_url):
    server = serve(config(store_url, api=quota(5)), "--resp", "127.0.0.1:0")
    acme = {"attributes": {"tenant": "acme"}}
    ticket = json.loads(send(server, "api", "POST", "/v1/check", {**acme, "policies": ["api"], "hold": "1h"})[2])
    assert send(server, "api", "POST", "/v1/settle", {"ticket": ticket["ticket"], "cost": 2})[0] == 200
    check(server, "api", tenant="acme", dry_run=True)
    running(redis.Redis("127.0.0.1", server.port("resp"))).execute_command("CL.THROTTLE", "ann", 0, 1, 60, 0)
    for path in ("/v1/explain", "/v1/reset"):
        assert send(server, "admin", "POST", path, acme)[0] == 200
    assert Scrape(server)("checks_total") == 1


def test_a_stray_path_is_not_a_bad_check(serve):
    server = serve(config(api=quota(1)))
    assert send(server, "api", "GET", "/favicon.ico")[0] == 404
    assert Scrape(server)("bad_requests_total") == 0


def test_a_check_with_a_wrong_token_is_a_bad_request(serve):
    server = serve(config(api=quota(1)), env={"PENSTOCK_API_TOKEN": TOKEN})
    assert send(server, "api", "POST", "/v1/check", {"policies": ["api"]})[0] == 401
    assert Scrape(server)("bad_requests_total") == 1


def test_shadow_refusals_blocks_and_costs(serve, store_url):
    server = serve(config(store_url, trial=quota(2, mode="shadow"), api=quota(9)))
    for _ in range(5):
        check(server, "trial", "api", tenant="acme")
    check(server, "api", tenant="acme", cost=10)
    send(server, "admin", "POST", "/v1/block", {"attributes": {"tenant": "acme"}})
    check(server, "api", tenant="acme")
    scrape = Scrape(server)
    assert scrape.by("reason", "checks_total") == {"ok": 5, "cost_too_high": 1, "blocked": 1}
    assert scrape.outcomes("trial") == {"shadow_allowed": 2, "shadow_refused": 3}
    assert scrape.outcomes("api") == {"allowed": 5, "refused": 2}
    assert scrape.by("policy", "shadow_refusals_total") == {"trial": 3}
    assert scrape("live_overrides") == 1
    assert status(server)["policies"][1] == {"name": "trial", "allowed": 5, "refused": 0, "shadow_refused": 3}


def test_each_failure_mode_and_the_breaker(outage):
    modes = ("allow", "deny", "local")
    server, store = outage({mode: quota(2, on_store_error=mode) for mode in modes})
    for mode in modes * 3:
        check(server, mode, tenant="acme")
    scrape = Scrape(server)
    for mode in modes:
        assert scrape.by("mode", "degraded_decisions_total", policy=mode) == {mode: 3}
    assert scrape.by("reason", "checks_total") == {"ok": 5, "limited": 1, "store_unavailable": 3}
    assert scrape.by("policy", "policy_checks_total", outcome="refused") == {"deny": 3, "local": 1}
    assert scrape.outcomes("allow") == scrape.outcomes("deny") == {"uncounted": 3}
    assert scrape.outcomes("local") == {"allowed": 2, "refused": 1}
    assert [scrape(name) for name in ("store_up", "store_overloaded", "redis_open_breakers")] == [0, 0, 1]
    assert status(server)["checks"]["degraded"] == 9
    assert 'reason="store_unavailable"' not in server.log()
    store.restart()
    await_store(server, "available")
    scrape = Scrape(server)
    assert (scrape("store_up"), scrape("redis_open_breakers")) == (1, 0)


def test_a_check_that_was_refused_has_not_failed_open(outage):
    server, _ = outage({"site": quota(2), "login": quota(2, on_store_error="deny")})
    assert check(server, "site", "login", tenant="acme")["status"] == 503
    assert Scrape(server).by("mode", "degraded_decisions_total") == {"deny": 1}


def test_failing_open_shows_behind_a_shadow_descriptor(outage, tmp_path):
    rules = envoy.write_rules(tmp_path / "rules.yaml", envoy.rule("trial", 1, shadow_mode=True), envoy.rule("user", 1))
    server, _ = outage({"api": quota(1)}, envoy={"config": str(rules)})
    assert send(server, "api", "POST", "/json", envoy.request("trial=a", "user=ann"))[0] == 200
    assert Scrape(server).by("mode", "degraded_decisions_total") == {"allow": 1}


def test_keys_and_evictions(serve):
    server = serve(config(api=quota(5)) | {"store": {"max_keys": 100}})
    with closing(server.client()) as client:
        assert not any(client.check("api", tenant=str(number))["degraded"] for number in range(400))
    scrape = Scrape(server)
    assert 0 < scrape("memory_keys") <= scrape("memory_max_keys") == 100
    assert scrape("memory_keys") + scrape("memory_evictions_total") == 400


def replace_policy(server, text, result):
    """Swaps the file in whole, and waits for a reload with this result."""
    before = Scrape(server)("reloads_total", result=result)
    (server.folder / "next").write_text(text)
    (server.folder / "next").replace(server.folder / "policy.yaml")
    server.child.send_signal(signal.SIGHUP)
    server.wait_until(lambda: Scrape(server)("reloads_total", result=result) > before, "the reload")


def test_reloads_are_counted_and_keep_the_counts(serve):
    server = serve(config(old=quota(5)))
    check(server, "old", tenant="acme")
    replace_policy(server, "policies: [", "failed")
    assert (Scrape(server)("last_reload_ok"), Scrape(server)("reloads_total", result="ok")) == (0, 0)
    assert "policy.yaml" in status(server)["reloads"]["last_error"]
    replace_policy(server, json.dumps(config(new=quota(5))), "ok")
    server.wait_until(lambda: 'policy="new"' in Scrape(server).text, "the new policy's series")
    scrape = Scrape(server)
    assert (scrape("last_reload_ok"), scrape.outcomes("old"), scrape.outcomes("new")) == (1, {"allowed": 1}, {})


def test_requests_add_no_series(running, serve, tmp_path):
    rules = envoy.write_rules(tmp_path / "rules.yaml", envoy.rule("user", 0, detailed_metric=True),
                              envoy.rule('odd="\\\n\x1b', 0))
    server = serve(config(api=quota(0)), "--resp", "127.0.0.1:0", "--envoy-config", str(rules))
    client, cell = running(closing(server.client())), running(redis.Redis("127.0.0.1", server.port("resp")))
    own = {"requests_per_unit": 1, "unit": "YEAR"}

    def series_after(numbers):
        for text in (f'stranger{number}"}} 1\n\x1b' for number in numbers):
            client.check("api", tenant=text)
            client.request("POST", "/v1/check", json.dumps({"policies": [text]}))
            for domain in ("edge", text):
                message = envoy.request(f"user={text}", envoy.descriptor(f"{text}=1", limit=own), domain=domain)
                client.request("POST", "/json", json.dumps(message))
            cell.execute_command("CL.THROTTLE", text, 0, 1, 10**7)
        return [sample[:2] for sample in Scrape(server).samples]

    assert series_after(range(2)) == series_after(range(2, 300))
    text = Scrape(server).text
    assert "stranger" not in text and text.replace("\n", "").isprintable()
    assert len(status(server)["most_refused"]) == 20
    promtool("check", "metrics", stdin=text)


def test_limits_past_the_cap_are_counted_together(serve):
    wide = {"per": "global", "limits": {f"l{number}": "9/366d" for number in range(50)}}
    server = serve(config(**{f"p{number}": wide for number in range(42)}), "--threads", "1")
    for number in range(42):
        check(server, f"p{number}")
    scrape = Scrape(server)
    assert (scrape("decisions_total"), scrape.outcomes("@other", "@other")) == (2100, {"allowed": 100})


@pytest.mark.parametrize("path", ["/metrics", "/v1/status"])
def test_access(serve, path):
    server = serve(config(api=quota(1)), env={"PENSTOCK_ADMIN_TOKEN": TOKEN})
    for given, expected in ((f"Bearer {TOKEN}", 200), (f"bearer  {TOKEN}", 200), (f"Bearer {TOKEN}x", 401),
                            ("Bearer", 401), (TOKEN, 401), (f"Basic {TOKEN}", 401), ("", 401)):
        assert send(server, "admin", "GET", path, headers={"Authorization": given})[0] == expected, given
    for method, expected in (("GET", 200), ("HEAD", 200), ("POST", 405)):
        assert send(server, "admin", method, path, headers={"X-Penstock-Token": TOKEN})[0] == expected
    assert send(server, "api", "GET", path)[0] == 404
    foreign = send(serve(config(api=quota(1))), "admin", "GET", path, headers={"Host": "limiter.example"})
    assert foreign[0] == (200 if path == "/metrics" else 403)


def test_the_manual_and_the_alerts_name_what_exists(running, serve, tmp_path):
    # One gauge is served only with a JWKS URL, and one only with a named Redis.
    store = running(RedisServer(tmp_path))
    server = serve(config(api=quota(1, store="home")) | {
        "jwt": {"jwks_url": f"http://127.0.0.1:{free_port()}/jwks.json"}, "stores": {"home": store.url}})
    served = set(re.findall(r"^# TYPE (\w+)", Scrape(server).text, re.MULTILINE))
    manual, rules, tests = (path.read_text() for path in (
        ROOT / "docs/reference/monitoring.md", EXAMPLE / "alerts.yml", EXAMPLE / "alerts_test.yml"))
    assert set(re.findall(r"penstock_\w+", manual)) == served
    assert {name.removesuffix("_bucket") for name in re.findall(r"penstock_\w+", rules)} <= served
    alerts = [set(re.findall(r"Penstock[A-Z]\w+", text)) for text in (manual, rules, tests)]
    assert alerts[0] == alerts[1] == alerts[2]


def test_promtool_accepts_the_example():
    promtool("check", "config", "prometheus.yml")
    promtool("test", "rules", "alerts_test.yml")


def test_prometheus_scrapes_with_the_token_and_alerts_on_failing_open(running, serve, tmp_path):
    server = serve(config(f"redis://127.0.0.1:{free_port()}", api=quota(1)), env={"PENSTOCK_ADMIN_TOKEN": TOKEN})
    prometheus = running(Prometheus(tmp_path, [server], TOKEN))

    def fires():
        assert check(server, "api", tenant="acme")["degraded"]
        return prometheus.query('ALERTS{alertname="PenstockFailingOpen", alertstate="firing"}')

    prometheus.wait_until(fires, "the alert")
