"""A leaky bucket holds requests until their slots, in the proxy and in forward auth."""
import time
from contextlib import closing

import pytest

from parts.process import wait_for
from parts.redis_admin import ask, calls
from parts.redis_server import RedisServer
from parts.relay import Relay
from parts.upstream import ok, request, send_until_stalled

AUTH = request("GET /v1/auth", "X-Forwarded-Method: GET", "X-Forwarded-Uri: /", "X-Forwarded-For: 203.0.113.7")


def leaky(rate, queue):
    return {"algorithm": "leaky_bucket", "rate": rate, "queue": queue}


def await_places_left(api, left):
    """Waits until one more request would leave so many."""
    wait_for(lambda: api.check("site", dry_run=True)["limits"][0]["remaining"] == left, "a request to be held")


def test_fifty_at_once_reach_the_app_in_order_and_none_before_its_slot(start, app, store_url):
    proxy = start(app, limit=leaky("10/s", 50), store=store_url)
    callers = [proxy.connect() for _ in range(50)]
    for caller in callers:
        assert caller.ask(request("GET /free/accepted")).status == 200
    # The proxy finds all of them waiting, in the order of sending.
    proxy.pause()
    for number, caller in enumerate(callers):
        caller.send(request(f"GET /manual/{number}"))
    began = time.monotonic()
    proxy.resume()
    # None is answered yet, so each needs a new connection, and the kernel keeps those in order.
    arrived = sorted((app.take() for _ in callers), key=lambda call: call.connection)
    assert [call.target for call in arrived] == [f"/manual/{number}" for number in range(50)]
    assert [place for place, call in enumerate(arrived) if call.arrived - began < place / 10] == []
    for call in arrived:
        call.finish(ok(body=call.target.encode()))
    responses = [caller.read() for caller in callers]
    assert [response.body.decode() for response in responses] == [call.target for call in arrived]
    assert {response.headers["X-RateLimit-Limit"] for response in responses} == {"51"}


def test_a_late_reply_from_the_store_does_not_change_the_order(start, app, running, tmp_path):
    redis = running(RedisServer(tmp_path))
    relay = running(Relay(redis.port))
    proxy = start(app, limit=leaky("10/s", 50), store=f"redis://127.0.0.1:{relay.port}")
    first, second = proxy.connect(), proxy.connect()
    with closing(proxy.client()) as api:
        assert api.check("site", cost=8)["allowed"]
    before = calls(redis, "evalsha")
    relay.delay_seconds = 0.3
    first.send(request("GET /manual/first"))
    wait_for(lambda: calls(redis, "evalsha") > before, "the first to be decided")
    ask(redis.port, "PING")  # By now the relay has most likely taken its reply.
    relay.delay_seconds = 0
    second.send(request("GET /manual/second"))
    arrived = sorted([app.take(), app.take()], key=lambda call: call.connection)
    assert [call.target for call in arrived] == ["/manual/first", "/manual/second"]


def test_threads_share_the_slots(start, app, store_url):
    proxy = start(app, limit=leaky("50/s", 50), store=store_url, server={"threads": 2})
    callers = [proxy.connect() for _ in range(20)]
    began = time.monotonic()
    for caller in callers:
        caller.send(request("POST /", body=b"body"))
    assert [caller.read().body for caller in callers] == [b"body"] * 20
    arrivals = sorted(call.arrived - began for call in app.calls)
    assert [place for place, arrived in enumerate(arrivals) if arrived < place / 50] == []


def test_one_thread_serves_others_and_refuses_the_overflow_while_it_holds_requests(start, app, store_url):
    proxy = start(app, limit=leaky("1/day", 20), store=store_url)
    other = proxy.connect()
    assert other.ask(request("GET /first")).status == 200
    with closing(proxy.client()) as api:
        await_places_left(api, 19)
        with proxy.leaking_nothing():
            held = [proxy.connect() for _ in range(20)]
            for caller in held:
                caller.send(request("GET /held"))
            wait_for(lambda: not api.check("site", dry_run=True)["allowed"], "the queue to fill")
            assert other.ask(request("GET /free/a")).body == b"/free/a"
            assert other.ask(request("GET /overflow")).status == 429
            for number, caller in enumerate(held):
                caller.reset() if number % 2 else caller.close()
    assert app.targets() == ["/first", "/free/a"]


@pytest.mark.parametrize("size", [10, 70_000], ids=["small", "more than the proxy reads ahead"])
@pytest.mark.parametrize("ending", ["close", "reset"])
def test_a_client_that_leaves_while_held_is_dropped(start, app, size, ending):
    proxy = start(app, limit=leaky("2/s", 5))
    caller = proxy.connect()
    assert caller.ask(request("GET /free/accepted")).status == 200
    with closing(proxy.client()) as api:
        assert api.check("site", cost=2)["allowed"]
        # The client is gone before the proxy can go on, however slow this test is.
        proxy.pause()
        caller.send(request("POST /gone", body=bytes(size)))
        getattr(caller, ending)()
        proxy.resume()
    assert proxy.connect().ask(request("GET /behind")).body == b"/behind"
    assert "/gone" not in app.targets()


def test_a_client_that_resets_behind_a_large_body_is_not_held_until_its_slot(start, app):
    proxy = start(app, limit=leaky("1/day", 5), server={"threads": 1, "drain_timeout": "100ms"})
    with closing(proxy.client()) as api:
        assert api.check("site")["allowed"]
        with proxy.leaking_nothing():
            caller = proxy.connect()
            send_until_stalled(caller.socket, request("POST /gone", body=bytes(20_000_000)))
            await_places_left(api, 3)
            caller.reset()


def test_a_held_client_is_asked_for_its_body_only_at_its_slot(start, app):
    caller = start(app, limit=leaky("2/s", 5)).connect()
    began = time.monotonic()
    assert caller.ask(request("GET /first")).status == 200
    assert caller.ask(request("POST /", "Expect: 100-continue", "Content-Length: 4")).status == 100
    assert time.monotonic() - began >= 0.5
    assert caller.ask(b"body").body == b"body"


def test_sigterm_lets_a_held_request_finish(start, app):
    proxy = start(app, limit=leaky("2/s", 5))
    caller = proxy.connect()
    assert caller.ask(request("GET /first") + request("GET /held")).status == 200
    proxy.child.terminate()
    assert caller.read().body == b"/held"
    caller.close()
    assert proxy.child.wait(30) == 0


def test_forward_auth_answers_none_before_its_slot(start, app, store_url):
    caller = start(app, limit=leaky("10/s", 50), store=store_url, gateway={"max_delay": "10s"}).connect("api")
    began = time.monotonic()
    for place in range(4):
        assert caller.ask(AUTH).status == 200
        assert time.monotonic() - began >= place / 10


@pytest.mark.parametrize("ending", ["close", "reset"])
def test_forward_auth_holds_up_to_max_delay_and_drops_a_client_that_leaves(start, app, store_url, ending):
    proxy = start(app, limit=leaky("1/h", 5), store=store_url, gateway={"max_delay": "90min"})
    other = proxy.connect("api")
    assert other.ask(AUTH).status == 200
    with closing(proxy.client()) as api:
        await_places_left(api, 4)
        with proxy.leaking_nothing():
            held = proxy.connect("api")
            held.send(AUTH)
            await_places_left(api, 3)
            assert other.ask(AUTH).status == 429
            getattr(held, ending)()
