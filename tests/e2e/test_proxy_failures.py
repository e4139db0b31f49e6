"""The reverse proxy, when the app or the client is slow, wrong or gone."""
import contextlib
import os
import random
import socket
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from parts.process import free_port, wait_for
from parts.redis_server import RedisServer
from parts.store_certificates import Authority
from parts.upstream import (CHUNKED, LAST_CHUNK, QUOTA, UPGRADE, App, Caller, chunk, curl, message, ok,
                            read_chunks, request, send_until_stalled)

TIMEOUT, TIMEOUT_SECONDS = "500ms", 0.5


def assert_failed(response, status):
    error = {408: "timeout", 502: "bad_gateway", 504: "gateway_timeout"}[status]
    assert (response.status, response.json()["error"]) == (status, error)
    assert response.headers.get_all("X-RateLimit-Limit") == [str(QUOTA)]


@contextlib.contextmanager
def no_sooner_than_the_timeout():
    began = time.monotonic()
    yield
    assert time.monotonic() - began >= TIMEOUT_SECONDS


def test_an_app_that_is_down_is_a_502_that_names_no_address(start, store_url):
    port = free_port()
    caller = start(f"http://127.0.0.1:{port}", store=store_url).connect()
    for used in (1, 2):
        response = caller.ask(request("POST /", body=b"body"))
        assert_failed(response, 502)
        assert response.headers["X-RateLimit-Remaining"] == str(QUOTA - used)
        assert str(port).encode() not in response.body
    caller.send(request("HEAD /") + request("GET /"))
    assert [caller.read(with_body=False).status, caller.read().status] == [502, 502]


def test_an_app_that_comes_up_later_is_found(start, running, tmp_path_factory):
    path = tmp_path_factory.mktemp("unix") / "app"
    caller = start(f"unix:{path}").connect()
    assert_failed(caller.ask(request("GET /")), 502)
    running(App(unix=path))
    assert caller.ask(request("GET /back")).body == b"/back"


def test_https_to_an_app_that_does_not_speak_it(start, running):
    listener = running(socket.create_server(("127.0.0.1", 0)))
    listener.settimeout(30)
    caller = start(f"https://127.0.0.1:{listener.getsockname()[1]}").connect()
    caller.send(request("GET /"))
    running(listener.accept()[0]).sendall(message("HTTP/1.1 400 Bad Request", body=b""))
    assert_failed(caller.read(), 502)


@pytest.mark.parametrize("answer", [
    b"", b"HTTP/1.1 200 OK\r\nContent-Le", b"SSH-2.0-OpenSSH\r\n\r\n", b"\x00\x01\x02", message("HTTP/1.1 2000 OK"),
    message("HTTP/1.1 099 Low"), message("HTTP/1.1 103 Early Hints") * 100, ok("X-Big: " + "x" * 70_000),
    message("HTTP/1.0 200 OK", CHUNKED) + LAST_CHUNK], ids=lambda answer: repr(answer[:20]))
@pytest.mark.parametrize("ending", ["close", "reset"])
def test_no_usable_answer_is_a_502(proxy, answer, ending):
    caller, call = proxy.begin(request("GET /manual"))
    with contextlib.suppress(ConnectionError):
        call.send(answer)
    getattr(call, ending)()
    while (response := caller.read()).status == 103:
        pass
    assert_failed(response, 502)
    assert caller.ask(request("GET /next")).body == b"/next"


def test_connecting_times_out(start, running):
    listener = running(socket.create_server(("127.0.0.1", 0), backlog=0))
    running(socket.create_connection(listener.getsockname()))  # Fills its queue, so the next is ignored.
    proxy = start(f"http://127.0.0.1:{listener.getsockname()[1]}", proxy={"connect_timeout": TIMEOUT})
    with no_sooner_than_the_timeout():
        assert_failed(proxy.connect().ask(request("GET /")), 504)


@pytest.mark.parametrize("scheme, size", [("http", 0), ("https", 0), ("http", 50_000_000)])
def test_an_app_that_reads_nothing_is_a_504(start, running, scheme, size):
    listener = running(socket.create_server(("127.0.0.1", 0)))
    proxy = start(f"{scheme}://127.0.0.1:{listener.getsockname()[1]}", proxy={"response_timeout": TIMEOUT})
    with no_sooner_than_the_timeout():
        assert_failed(proxy.connect().ask(request("POST /", body=bytes(size))), 504)


def test_a_request_that_timed_out_is_not_resent_and_its_connection_is_closed(start, app):
    caller = start(app, proxy={"response_timeout": "1s"}).connect()
    wait_for(lambda: caller.ask(request("GET /warm")).status == 200, "a pooled connection")
    assert_failed(caller.ask(request("GET /manual")), 504)
    assert app.take().ends()
    assert app.targets().count("/manual") == 1


def test_a_response_that_goes_silent_is_cut_off(start, app):
    caller, call = start(app, proxy={"stream_timeout": TIMEOUT}).begin(request("GET /manual"))
    with no_sooner_than_the_timeout(), pytest.raises(ConnectionError):
        call.send(ok(CHUNKED) + chunk(b"start"))
        caller.read()
    assert call.ends()


def test_a_tunnel_that_goes_silent_is_closed(start, app):
    caller, call = start(app, proxy={"stream_timeout": TIMEOUT}).begin(request("GET /manual", *UPGRADE))
    with no_sooner_than_the_timeout():
        call.send(message("HTTP/1.1 101 Switching Protocols", *UPGRADE))
        assert (caller.read().status, caller.ends(), call.ends()) == (101, True, True)


def test_a_stream_outlives_the_timeouts_that_are_not_its_own(start, app):
    proxy = start(app, proxy={"pool_timeout": TIMEOUT, "client_timeout": TIMEOUT},
                  server={"threads": 1, "idle_timeout": "1s", "request_timeout": "1s"})
    caller, call = proxy.begin(request("GET /manual"))
    call.send(ok(CHUNKED))
    caller.read(with_body=False)
    assert proxy.connect().ends()
    call.send(chunk(b"still here"))
    assert read_chunks(caller.input, 10) == b"still here"


def test_a_body_that_stops_coming_is_a_408(start, app):
    proxy = start(app, proxy={"client_timeout": TIMEOUT})
    with no_sooner_than_the_timeout():
        caller, call = proxy.begin(request("PUT /manual", CHUNKED))
        assert_failed(caller.read(), 408)
    assert (caller.ends(), call.ends()) == (True, True)


def test_a_client_that_reads_nothing_is_dropped(start, app):
    proxy = start(app, proxy={"client_timeout": TIMEOUT})
    with proxy.leaking_nothing():
        _, call = proxy.begin(request("GET /manual"))
        with no_sooner_than_the_timeout(), pytest.raises(ConnectionError):
            call.send(ok(body=bytes(100_000_000)))


def test_an_idle_pooled_connection_is_closed(start, app):
    caller, call = start(app, proxy={"pool_timeout": TIMEOUT}).begin(request("GET /manual"))
    with no_sooner_than_the_timeout():
        call.send(ok(body=b"done"))
        assert (caller.read().body, call.ends()) == (b"done", True)


def test_a_pooled_connection_that_the_app_closed_is_not_used(proxy, app):
    caller = proxy.connect()
    assert caller.ask(request("GET /")).status == 200
    before = proxy.descriptors()
    app.hang_up()
    wait_for(lambda: proxy.descriptors() < before, "the proxy to close its end")
    assert caller.ask(request("POST /", body=b"once")).body == b"once"


def test_a_connection_that_the_app_closed_along_with_its_response_is_not_used(proxy):
    caller, call = proxy.begin(request("GET /manual") + request("POST /", body=b"once"))
    proxy.pause()
    call.send(ok(body=b"first"))
    call.close()
    proxy.resume()
    assert [caller.read().body, caller.read().body] == [b"first", b"once"]


@pytest.mark.parametrize("ending", ["close", "reset"])
@pytest.mark.parametrize("method", ["GET", "PUT", "DELETE", "POST", "PATCH"])
def test_a_request_that_may_have_reached_the_app_is_resent_only_if_idempotent(proxy, app, method, ending):
    assert proxy.connect().ask(request("GET /warm")).status == 200
    caller, call = proxy.begin(request(f"{method} /manual", CHUNKED) + chunk(b"one"))
    caller.send(chunk(b"two") + LAST_CHUNK)
    assert call.body() == b"onetwo"
    getattr(call, ending)()
    if method in ("POST", "PATCH"):
        assert_failed(caller.read(), 502)
        assert app.targets() == ["/warm", "/manual"]
    else:
        again = app.take()
        again.finish(ok(body=again.body()))
        response = caller.read()
        assert (response.body, response.headers.get_all("X-RateLimit-Remaining")) == (b"onetwo", [str(QUOTA - 2)])


def test_a_request_is_resent_in_the_middle_of_its_body_but_only_once(proxy, app):
    assert proxy.connect().ask(request("GET /warm")).status == 200
    caller, call = proxy.begin(request("PUT /manual", "Content-Length: 6") + b"one")
    call.reset()
    again = app.take()
    caller.send(b"two")
    assert again.body() == b"onetwo"
    again.close()
    assert_failed(caller.read(), 502)
    assert app.targets() == ["/warm", "/manual", "/manual"]


@pytest.mark.parametrize("size, answer", [(1_000_000, b""), (1, b"HTTP/1.1 2")])
def test_a_request_is_not_resent_once_its_body_is_gone_or_its_answer_has_begun(proxy, app, size, answer):
    assert proxy.connect().ask(request("GET /warm")).status == 200
    caller, call = proxy.begin(request("PUT /manual", f"Content-Length: {size}"))
    with ThreadPoolExecutor() as pool:
        pool.submit(caller.send, bytes(size))
        assert len(call.body()) == size
    call.send(answer)
    call.close()
    assert_failed(caller.read(), 502)
    assert app.targets() == ["/warm", "/manual"]


@pytest.mark.parametrize("ending", ["stay", "close", "reset"])
def test_an_early_answer_reaches_a_client_that_is_still_uploading(proxy, ending):
    with proxy.leaking_nothing():
        caller, call = proxy.begin(request("POST /manual", "Content-Length: 100000000"))
        send_until_stalled(caller.socket, bytes(99_000_000))
        call.send(message("HTTP/1.1 413 Too Large", body=b"too large"))
        if ending != "stay":
            getattr(call, ending)()
        status, headers, body = caller.read()
        assert (status, body, headers["Connection"], caller.ends()) == (413, b"too large", "close", True)
        caller.close()


def test_a_connection_that_is_owed_part_of_a_body_is_not_pooled(proxy, app):
    hidden = request("GET /hidden")
    caller, call = proxy.begin(request("POST /manual", f"Content-Length: {len(hidden)}"))
    call.send(ok(body=b"early"))
    assert caller.read().body == b"early"
    caller.send(hidden)
    assert (caller.ends(), call.ends(), app.targets()) == (True, True, ["/manual"])


@pytest.mark.parametrize("begun, ending", [
    (ok("Content-Length: 10") + b"part", "close"), (ok("Content-Length: 10") + b"part", "reset"),
    (ok(CHUNKED) + chunk(b"part"), "close"), (ok(CHUNKED) + b"a\r\npart", "reset"),
    (ok(CHUNKED) + chunk(b"part") + b"nonsense\r\n", "close"), (ok() + b"part", "reset")])
def test_curl_can_tell_that_a_response_broke_off(proxy, app, begun, ending):
    with proxy.leaking_nothing(), ThreadPoolExecutor() as pool:
        result = pool.submit(curl, f"{proxy.url}/manual")
        call = app.take()
        call.send(begun)
        getattr(call, ending)()
        assert result.result().returncode in (18, 56)
    assert app.targets() == ["/manual"]


def test_an_http_10_client_can_tell_that_a_response_broke_off(proxy):
    """Its body ends with the connection, so an orderly close would say that it is whole."""
    caller, call = proxy.begin(message("GET /manual HTTP/1.0"))
    call.send(ok(CHUNKED) + chunk(b"part"))
    caller.read(with_body=False)
    assert caller.input.read(4) == b"part"
    call.close()
    with pytest.raises(ConnectionResetError):
        caller.input.read()


@pytest.mark.parametrize("late", [False, True], ids=["at once", "later"])
@pytest.mark.parametrize("method, answer", [
    ("GET", ok(body=b"mine")), ("GET", ok(CHUNKED) + chunk(b"mine") + LAST_CHUNK),
    ("HEAD", ok("Content-Length: 44")), ("GET", message("HTTP/1.1 204 No Content", "Content-Length: 44"))])
def test_extra_bytes_from_the_app_reach_nobody(proxy, method, answer, late):
    extra = ok(body=b"secret")
    caller, call = proxy.begin(request(f"{method} /manual"))
    call.send(answer if late else answer + extra)
    assert caller.read(with_body=method == "GET").body in (b"mine", b"")
    if late:
        call.send(extra)
    assert call.ends()
    assert proxy.connect().ask(request("GET /other")).body == b"/other"
    assert caller.ask(request("GET /next")).body == b"/next"


@pytest.mark.parametrize("size", [4096, 4096 + 8192])
def test_extra_bytes_that_wait_unread_behind_a_response_reach_nobody(proxy, size):
    """The sizes make the response end just where one of the proxy's reads does."""
    caller, call = proxy.begin(request("GET /manual") + request("GET /next"))
    body = bytes(size - len(ok(f"Content-Length: {size}")))
    call.send(ok(body=body) + ok(body=b"secret"))
    assert caller.read().body == body
    assert caller.read().body == b"/next"


def test_extra_bytes_that_wait_unread_never_reach_another_client(proxy):
    other = proxy.connect()
    assert other.ask(request("GET /warm")).status == 200
    caller, call = proxy.begin(request("GET /manual"))
    body = bytes(4096 - len(ok("Content-Length: 4096")))
    proxy.pause()
    call.send(ok(body=body) + ok(body=b"secret"))
    other.send(request("GET /other"))
    proxy.resume()
    assert caller.read().body == body
    assert other.read().body == b"/other"


def test_extra_bytes_in_an_unfinished_tls_record_reach_nobody(start, running, tmp_path):
    authority = Authority(tmp_path)
    proxy = start(running(App(certificate=authority.issue("localhost"))),
                  proxy={"tls": {"ca_file": authority.certificate}})
    caller, call = proxy.begin(request("GET /manual") + request("GET /next"))
    proxy.pause()
    call.send(ok(body=b"mine"))
    call.send(ok(body=b"secret" * 2000))
    proxy.resume()
    assert [caller.read().body, caller.read().body[:6]] == [b"mine", b"/next"]


@pytest.mark.parametrize("ending", ["half_close", "close", "reset", "nonsense"])
def test_the_app_can_tell_that_an_upload_broke_off(proxy, ending):
    with proxy.leaking_nothing():
        caller, call = proxy.begin(request("POST /manual", CHUNKED) + chunk(b"part"))
        if ending == "nonsense":
            assert caller.ask(b"nonsense\r\n").status == 400
        else:
            getattr(caller, ending)()
        with pytest.raises(ConnectionError):
            call.body()
        caller.close()


def test_a_client_that_half_closes_after_its_request_gets_all_of_the_answer(start, app, store_url):
    caller, body = start(app, store=store_url).connect(), os.urandom(3_000_000)
    caller.send(request("POST /manual", body=b"question"))
    caller.half_close()
    call = app.take()
    assert call.body() == b"question"
    with ThreadPoolExecutor() as pool:
        pool.submit(call.finish, ok(body=body))
        assert (caller.read().body == body, caller.ends()) == (True, True)


def test_a_client_that_resets_while_the_app_thinks_frees_its_connection(proxy):
    with proxy.leaking_nothing():
        caller, call = proxy.begin(request("GET /manual"))
        caller.reset()
        assert call.ends()


def test_a_client_that_resets_while_the_store_thinks_is_dropped(start, app, running, tmp_path):
    redis = running(RedisServer(tmp_path))
    proxy = start(app, store=redis.url)
    other = proxy.connect()
    assert other.ask(request("GET /first")).status == 200
    redis.pause()
    with proxy.leaking_nothing():
        caller = proxy.connect()
        assert caller.ask(request("GET /free/a") + request("POST /gone", body=b"body")).status == 200
        caller.reset()
    redis.resume()
    assert other.ask(request("GET /last")).body == b"/last"
    assert app.targets() == ["/first", "/free/a", "/last"]


def test_a_store_that_is_down_keeps_requests_from_the_app_only_under_deny(start, app):
    policies = {mode: {"on_store_error": mode, "limits": {"day": "5/day"}} for mode in ("allow", "deny")}
    caller = start(app, store=f"redis://127.0.0.1:{free_port()}", policies=policies,
                   routes=[{"match": f"/{mode}", "policies": [mode]} for mode in policies]).connect()
    assert [caller.ask(request(f"GET /{mode}")).status for mode in ("deny", "allow")] == [503, 200]
    assert app.targets() == ["/allow"]


def test_many_clients_that_leave_at_every_stage_disturb_nobody(start, app, store_url):
    proxy = start(app, store=store_url, server={"threads": 2})
    port = proxy.port("proxy")

    def visit(seed):
        dice = random.Random(seed)
        with Caller(port) as caller:
            for _ in range(dice.randrange(4)):
                body = dice.randbytes(dice.choice([20, 5000, 200_000]))
                data = dice.choice([request("POST /", body=body),
                                    request("PUT /", CHUNKED) + chunk(body) + LAST_CHUNK])
                assert caller.ask(data).body == body
            data = request("POST /", body=dice.randbytes(dice.choice([20, 200_000]))) * 2
            caller.send(data[:dice.choice([dice.randrange(80), dice.randrange(len(data)), len(data) // 2, None])])
            dice.choice([caller.close, caller.reset, caller.half_close])()

    before = proxy.descriptors() + (0 if store_url == "memory" else 2)  # Each thread may yet dial the store.
    with ThreadPoolExecutor(24) as pool:
        list(pool.map(visit, range(400)))
    wait_for(lambda: app.hang_up() or proxy.descriptors() <= before, "every connection to be closed")
    assert proxy.connect().ask(request("GET /after")).body == b"/after"


def test_a_unix_upstream_with_a_full_queue_is_named_as_such(start, running, tmp_path_factory):
    path = str(tmp_path_factory.mktemp("unix") / "app")
    running(socket.create_server(path, family=socket.AF_UNIX, backlog=0))
    running(socket.socket(socket.AF_UNIX)).connect(path)
    proxy = start(f"unix:{path}")
    assert_failed(proxy.connect().ask(request("GET /")), 502)
    assert "its queue of waiting connections is full" in proxy.log()
