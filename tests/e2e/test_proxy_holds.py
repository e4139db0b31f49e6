"""The proxy holds and settles by itself: `count`, `cost_from` and concurrency."""
import pytest

from hold_cases import RACERS, post
from parts.process import free_port, wait_for
from parts.redis_server import RedisServer
from parts.upstream import CHUNKED, LAST_CHUNK, Proxy, chunk, message, ok, request

SLOT = {"algorithm": "concurrency", "max": 1}


def log(count, **more):
    return {"rate": f"{count}/366d", "algorithm": "sliding_log", **more}


@pytest.fixture
def start(running, tmp_path, app, store_url):
    """A proxy whose one route has these terms. Each limit is counted globally."""
    def proxy(limits, upstream=app, always=(), **terms):
        policies = {"site": {"per": "global", "limits": limits}, "outer": {"per": "global", "limits": {"a": log(100)}}}
        return running(Proxy(tmp_path, upstream, store=store_url, policies=policies, always=always,
                             routes=[{"match": "/**", "policies": ["site"], **terms}]))
    return proxy


def left(proxy, policy="site"):
    """What each limit has left, read without charging."""
    _, decision = post(proxy, "/v1/check", policies=[policy], hold="1s", dry_run=True)
    return [line["remaining"] + decision["allowed"] for line in decision["limits"]]


def await_left(proxy, *expected):
    """The proxy settles after it has answered."""
    try:
        wait_for(lambda: left(proxy) == list(expected), "the proxy to settle", 15)
    except TimeoutError:
        assert left(proxy) == list(expected)


def answer(status, *headers):
    return message(f"HTTP/1.1 {status} Whatever", *headers, body=b"")


def exchange(proxy, status, *headers):
    caller, call = proxy.begin(request("GET /manual"))
    call.finish(answer(status, *headers))
    assert caller.read().status == status


def test_count_keeps_the_charge_only_for_its_statuses(start):
    proxy = start({"failures": log(2), "running": SLOT}, count=[401, 403], always=["outer"])
    for status, failures_left in [(200, 2), (401, 1), (302, 1), (500, 1), (403, 0)]:
        exchange(proxy, status)
        await_left(proxy, failures_left, 1)
    assert proxy.connect().ask(request("GET /")).status == 429
    assert left(proxy, "outer") == [95]


def test_of_many_wrong_passwords_at_once_five_reach_the_app(start, app):
    proxy = start({"failures": log(5)}, count=[401])
    for _ in range(6):
        exchange(proxy, 200)
        await_left(proxy, 5)
    callers = [proxy.connect() for _ in range(RACERS)]
    for caller in callers:
        caller.send(request("POST /manual/login", body=b""))
    for call in [app.take() for _ in range(5)]:
        call.finish(answer(401))
    assert sorted(caller.read().status for caller in callers) == [401] * 5 + [429] * (RACERS - 5)
    assert app.targets().count("/manual/login") == 5


def test_cost_from_settles_from_a_response_header(start):
    proxy = start({"tokens": log(1000), "requests": log(100, cost=1), "running": SLOT},
                  cost=10, cost_from="X-Tokens-Used")
    tokens, requests = 1000, 100
    for header, cost in [("X-Tokens-Used: 250", 250), ("x-tokens-used: 3", 3), ("X-Tokens-Used: 0", 0),
                         ("X-Other: 7", 10), ("X-Tokens-Used: many", 10), ("X-Tokens-Used: -5", 10)]:
        exchange(proxy, 200, header)
        tokens, requests = tokens - cost, requests - 1
        await_left(proxy, tokens, requests, 1)
    exchange(proxy, 200, "X-Tokens-Used: 5000")
    await_left(proxy, 0, requests - 1, 1)
    assert proxy.connect().ask(request("GET /")).status == 429


def test_a_slot_is_held_until_the_response_ends(start):
    proxy = start({"running": SLOT})
    assert "forward auth cannot" not in proxy.log()
    caller, call = proxy.begin(request("GET /manual"))
    refusal = proxy.connect().ask(request("GET /"))
    assert (refusal.status, refusal.headers["Retry-After"]) == (429, "1")
    call.send(ok(CHUNKED) + chunk(b"part"))
    assert caller.read(with_body=False).status == 200
    assert left(proxy) == [0]
    call.finish(LAST_CHUNK)
    await_left(proxy, 1)


def test_an_app_that_fails_frees_the_slot(start):
    proxy = start({"running": SLOT})
    caller, call = proxy.begin(request("POST /manual", body=b""))
    call.reset()
    assert caller.read().status == 502
    await_left(proxy, 1)


def test_a_request_that_never_reached_the_app_is_not_counted(start):
    proxy = start({"failures": log(5), "running": SLOT}, upstream=f"http://127.0.0.1:{free_port()}", count=[401])
    assert proxy.connect().ask(request("GET /")).status == 502
    await_left(proxy, 5, 1)


@pytest.mark.parametrize("terms, header, cost", [({"count": [401]}, "X-Other: 1", 10),
                                                 ({"cost_from": "X-Used"}, "X-Used: 1", 10),
                                                 ({"cost_from": "X-Used"}, "X-Used: 60", 60)])
def test_a_client_that_leaves_keeps_its_charge_and_its_slot_until_the_app_ends(start, terms, header, cost):
    proxy = start({"tokens": log(100), "running": SLOT}, cost=10, **terms)
    caller, call = proxy.begin(request("GET /manual"))
    with_client = proxy.descriptors()
    caller.reset()
    wait_for(lambda: proxy.descriptors() < with_client, "the proxy to notice")
    assert left(proxy) == [90, 0]
    call.send(ok(CHUNKED, header) + chunk(b"part"))
    assert left(proxy) == [90, 0]
    call.finish(LAST_CHUNK)
    await_left(proxy, 100 - cost, 1)


def test_cost_from_leaves_the_always_policies_alone(start):
    proxy = start({"tokens": log(1000)}, cost_from="X-Used", always=["outer"])
    for used, tokens_left in [(0, 1000), (300, 700)]:
        exchange(proxy, 200, f"X-Used: {used}")
        await_left(proxy, tokens_left)
    assert left(proxy, "outer") == [98]


def test_a_client_that_leaves_in_mid_body_keeps_its_slot_until_the_app_ends(start):
    proxy = start({"running": SLOT})
    caller, call = proxy.begin(message("POST /manual HTTP/1.1", "Host: app", "Content-Length: 5"))
    with_client = proxy.descriptors()
    caller.reset()
    wait_for(lambda: proxy.descriptors() < with_client, "the proxy to drop the client")
    assert left(proxy) == [0]
    call.finish(answer(400))
    await_left(proxy, 1)


def test_a_hold_counted_locally_is_settled_at_its_share_of_the_rate(serve):
    penstock = serve({"store": {"url": f"redis://127.0.0.1:{free_port()}", "instances": 1000}, "policies": {
        "site": {"per": "global", "on_store_error": "local", "limits": {"tokens": "1000000/1000s"}}}})
    _, held = post(penstock, "/v1/check", policies=["site"], hold="1h")
    assert post(penstock, "/v1/settle", ticket=held["ticket"], cost=2000) == (200, {"settled": True})
    _, refusal = post(penstock, "/v1/check", policies=["site"])
    assert refusal["retry_after_ms"] > 900_000  # At one a second, where the whole fleet drains a thousand.


def test_settles_do_not_count_as_connections(running, tmp_path, app):
    redis = running(RedisServer(tmp_path))
    proxy = running(Proxy(tmp_path, app, store=redis.url, server={"threads": 1, "max_connections": 6},
                          routes=[{"match": "/free", "policies": []},
                                  {"match": "/**", "policies": ["site"], "count": [401]}]))
    begun = [proxy.begin(request("GET /manual")) for _ in range(3)]
    redis.pause()
    for caller, call in begun:
        call.finish(answer(200))
        assert caller.read().status == 200
    assert [proxy.connect().ask(request("GET /free")).status for _ in range(3)] == [200] * 3
    redis.resume()
