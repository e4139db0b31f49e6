"""HTTP/1.1 itself: framing, limits and shutdown."""
import json
import signal
import socket
import tempfile
from pathlib import Path

import pytest

from parts.penstock import Penstock, run
from parts.wire import Wire

POLICY = """
store: {timeout: 10s}
policies: {api: {per: tenant, limits: {day: {rate: 5000/day, algorithm: sliding_log}}}}
"""
HEALTH = b"GET /healthz HTTP/1.1\r\nHost: x\r\n\r\n"
POST = b"POST /v1/check HTTP/1.1\r\nHost: x\r\n"
CHUNKED = POST + b"Transfer-Encoding: chunked\r\n\r\n"
MAX_HEAD, MAX_BODY = 64 << 10, 256 << 10


def body_for(tenant):
    return json.dumps({"policies": ["api"], "attributes": {"tenant": tenant}}).encode()


def post(body, *lines):
    return POST + b"".join(line + b"\r\n" for line in lines) + b"Content-Length: %d\r\n\r\n" % len(body) + body


def used(response):
    assert response.status == 200, response.body
    return 5000 - response.json()["limits"][0]["remaining"]


def assert_carries_on(penstock):
    """Polls, since a full or impatient server may turn a new connection away."""
    def decides():
        try:
            with Wire(penstock.port()) as wire:
                response = wire.ask(post(body_for("next")))
        except ConnectionError:
            return False
        return response.status == 200 and response.json()["allowed"]
    penstock.wait_until(decides, "a decision")


@pytest.fixture(scope="module")
def penstock(tmp_path_factory):
    with Penstock(tmp_path_factory.mktemp("http"), POLICY + "server: {request_timeout: 10min}") as server:
        yield server


@pytest.fixture
def wire(penstock):
    with Wire(penstock.port()) as connection:
        yield connection


@pytest.fixture
def socket_path():
    with tempfile.TemporaryDirectory() as folder:  # A test's own folder can be too long for a socket's name.
        yield Path(folder) / "api.sock"


def test_a_connection_outlives_answers_and_errors_until_asked_to_close(wire):
    assert used(wire.ask(post(body_for("alive")))) == 1
    assert wire.ask(post(b"{")).status == 400
    assert wire.ask(b"GET /nothing HTTP/1.1\r\nHost: x\r\n\r\n").status == 404
    last = wire.ask(post(body_for("alive"), b"Connection: close"))
    assert (used(last), last.headers["Connection"]) == (2, "close")
    assert wire.ends()


def test_pipelined_requests_are_answered_in_order(serve, store_url):
    with Wire(serve(POLICY, "--store", store_url).port()) as wire:
        wire.send((post(body_for("acme")) + HEALTH + post(b"[]")) * 100)
        for count in range(1, 101):
            assert used(wire.read()) == count
            assert wire.read().json() == {"status": "ok"}
            assert wire.read().status == 400


def test_pipelined_requests_whose_answers_outgrow_the_output_buffer_are_all_answered(serve, store_url):
    with Wire(serve(POLICY, "--store", store_url).port()) as wire:
        wire.send(post(body_for("acme")) * 1000)
        assert [used(wire.read()) for _ in range(1000)] == list(range(1, 1001))


def test_a_request_may_arrive_a_byte_at_a_time(wire):
    wire.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    for byte in post(body_for("trickle")):
        wire.send(bytes([byte]))
    assert used(wire.read()) == 1


def test_a_chunked_body_with_extensions_and_trailers(wire):
    body = body_for("chunked")
    chunks = b"".join(b"%x;note=1\r\n%s\r\n" % (len(part), part) for part in (body[:11], body[11:]))
    assert used(wire.ask(CHUNKED + chunks + b"0\r\nX-Sum: 1\r\n\r\n" + HEALTH)) == 1
    assert wire.read().json() == {"status": "ok"}


def test_expect_100_continue(wire):
    body = body_for("expect")
    assert wire.ask(post(body, b"Expect: 100-continue").removesuffix(body)).status == 100
    assert used(wire.ask(body)) == 1


def test_head_gets_the_length_but_no_body(wire):
    wire.send(HEALTH.replace(b"GET", b"HEAD") + HEALTH)
    head, get = wire.read(with_body=False), wire.read()
    assert (head.status, get.status, int(head.headers["Content-Length"])) == (200, 200, len(get.body))


def test_http_10_closes_unless_asked_not_to(wire):
    kept = wire.ask(b"GET /healthz HTTP/1.0\r\nConnection: keep-alive\r\n\r\n")
    assert (kept.status, kept.headers["Connection"]) == (200, "keep-alive")
    assert wire.ask(b"GET /healthz HTTP/1.0\r\n\r\n").status == 200
    assert wire.ends()


def test_a_client_that_half_closes_gets_its_answers(serve, store_url):
    penstock = serve(POLICY, "--store", store_url)
    request = post(body_for("acme"))
    with Wire(penstock.port()) as wire:
        wire.send(request * 3 + request[:-1])
        wire.socket.shutdown(socket.SHUT_WR)
        assert [used(wire.read()) for _ in range(3)] == [1, 2, 3]
        assert wire.ends()
    with Wire(penstock.port()) as wire:
        assert used(wire.ask(request)) == 4


def test_a_unix_socket_is_served_and_removed(serve, socket_path):
    penstock = serve(POLICY, api=f"unix:{socket_path}")
    with Wire(socket_path) as wire:
        assert used(wire.ask(post(body_for("acme")))) == 1
    assert penstock.stop() == 0
    assert not socket_path.exists()


def test_a_stale_socket_file_is_replaced(serve, socket_path):
    serve(POLICY, api=f"unix:{socket_path}").kill()
    assert socket_path.is_socket()
    serve(POLICY, api=f"unix:{socket_path}")
    with Wire(socket_path) as wire:
        assert wire.ask(HEALTH).status == 200


def test_a_live_socket_or_another_file_is_not_replaced(serve, socket_path):
    serve(POLICY, api=f"unix:{socket_path}")
    notes = socket_path.with_name("notes")
    notes.write_text("keep")
    for path in (socket_path, notes):
        result = run("serve", "--limit", "1/s", "--api", f"unix:{path}", "--admin", "off")
        assert result.returncode == 1 and f"cannot listen on unix:{path}" in result.stderr
    assert notes.read_text() == "keep"
    with Wire(socket_path) as wire:
        assert wire.ask(HEALTH).status == 200


REFUSED = {
    "length and chunked": (400, POST + b"Content-Length: 5\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n"),
    "chunked and length": (400, POST + b"Transfer-Encoding: chunked\r\nContent-Length: 5\r\n\r\n0\r\n\r\n"),
    "two lengths": (400, POST + b"Content-Length: 2\r\nContent-Length: 3\r\n\r\n{}"),
    "a list of lengths": (400, POST + b"Content-Length: 2, 2\r\n\r\n{}"),
    "a signed length": (400, POST + b"Content-Length: +2\r\n\r\n{}"),
    "a negative length": (400, POST + b"Content-Length: -1\r\n\r\n"),
    "gzip with a length": (400, POST + b"Transfer-Encoding: gzip\r\nContent-Length: 2\r\n\r\n{}"),
    "chunked, gzip": (400, POST + b"Transfer-Encoding: chunked, gzip\r\n\r\n0\r\n\r\n"),
    "chunked on HTTP/1.0": (400, CHUNKED.replace(b"1.1", b"1.0") + b"0\r\n\r\n"),
    "a bad chunk size": (400, CHUNKED + b"xyz\r\n"),
    "a chunk longer than its size": (400, CHUNKED + b"1\r\n{}\r\n0\r\n\r\n"),
    "a length in the trailers": (400, CHUNKED + b"0\r\nContent-Length: 5\r\n\r\n"),
    "a space before the colon": (400, POST + b"Content-Length : 2\r\n\r\n{}"),
    "a folded line": (400, POST + b"X-Note: a\r\n b\r\n\r\n"),
    "bare line feeds": (400, b"GET /healthz HTTP/1.1\nHost: x\n\n"),
    "two hosts": (400, POST + b"Host: y\r\n\r\n"),
    "a TLS hello": (400, b"\x16\x03\x01\x02\x00\x01"),
    "a long target": (414, b"GET /" + b"a" * MAX_HEAD + b" HTTP/1.1\r\n\r\n"),
    "a long head": (431, POST + b"X-Note: " + b"a" * MAX_HEAD + b"\r\n\r\n"),
    "many headers": (431, POST + b"X-Note: a\r\n" * 256 + b"\r\n"),
    "a long body, unsent": (413, POST + b"Content-Length: %d\r\n\r\n" % (MAX_BODY + 1)),
    "a long body, expected": (413, POST + b"Expect: 100-continue\r\nContent-Length: %d\r\n\r\n" % (MAX_BODY + 1)),
    "a long chunked body": (413, CHUNKED + (b"1000\r\n" + b" " * 4096 + b"\r\n") * 65 + b"0\r\n\r\n"),
    "a long chunk extension": (413, CHUNKED + b"1;" + b"a" * 9000),
    "long trailers": (413, CHUNKED + b"0\r\n" + b"X-Note: a\r\n" * 1000),
}


@pytest.mark.parametrize("name", REFUSED)
def test_bad_framing_or_size_ends_only_its_connection(penstock, wire, name):
    status, request = REFUSED[name]
    response = wire.ask(request + HEALTH)
    assert (response.status, response.headers["Connection"]) == (status, "close")
    assert response.json()["error"] == ("bad_http" if status == 400 else "too_large")
    assert wire.ends()
    assert_carries_on(penstock)


def test_a_request_at_both_size_limits_is_served(wire):
    body = body_for("large").ljust(MAX_BODY)
    room = MAX_HEAD + MAX_BODY - len(post(body, b"X-Note: "))
    assert used(wire.ask(post(body, b"X-Note: " + b"a" * room))) == 1


@pytest.mark.parametrize("body", [b"[" * 100_000, b'{"attributes":' * 10_000, b'{"policies":' + b"[" * 100_000],
                         ids=["lists", "objects", "policies"])
def test_deep_nesting_is_a_400(wire, body):
    assert wire.ask(post(body)).status == 400
    assert wire.ask(post(body_for("next"))).json()["allowed"]


def test_max_connections(serve):
    penstock = serve(POLICY + "server: {max_connections: 2}")

    def ask_on_a_third():
        try:
            with Wire(penstock.port()) as third:
                return third.ask(HEALTH)
        except ConnectionError:  # It is kept for only a second.
            return None

    with Wire(penstock.port()) as first, Wire(penstock.port()) as second:
        assert first.ask(HEALTH).status == second.ask(HEALTH).status == 200
        refusal = penstock.wait_until(ask_on_a_third, "an answer")
        assert (refusal.status, refusal.json()["error"]) == (429, "too_many_connections")
        assert used(first.ask(post(body_for("acme")))) == 1
        with Wire(penstock.port("admin")) as probe:
            assert probe.ask(HEALTH).status == 200
    assert_carries_on(penstock)


def test_idle_timeout(serve):
    penstock = serve(POLICY + "server: {idle_timeout: 200ms}")
    with Wire(penstock.port()) as wire:
        assert wire.ends()
    assert_carries_on(penstock)


@pytest.mark.parametrize("start", [POST, post(body_for("acme"))[:-1]], ids=["head", "body"])
def test_request_timeout(serve, start):
    penstock = serve(POLICY + "server: {request_timeout: 200ms}")
    with Wire(penstock.port()) as wire:
        response = wire.ask(start)
        assert (response.status, response.json()["error"]) == (408, "timeout")
        assert wire.ends()
    assert_carries_on(penstock)


@pytest.mark.parametrize("with_the_body", [True, False], ids=["with the body", "after the answer"])
def test_a_line_break_after_a_body_starts_no_request(serve, with_the_body):
    penstock = serve(POLICY + "server: {request_timeout: 1s, idle_timeout: 3s}")
    with Wire(penstock.port()) as wire:
        for count in (1, 2):
            assert used(wire.ask(post(body_for("acme")) + (b"\r\n" if with_the_body else b""))) == count
            wire.send(b"" if with_the_body else b"\r\n")
        assert wire.ends()  # As an idle connection does, without a 408.


def test_sigterm_drains_a_request_in_progress(serve, store_url):
    penstock = serve(POLICY + "server: {request_timeout: 10min, drain_timeout: 10min}", "--store", store_url)
    body = body_for("acme")
    with Wire(penstock.port()) as idle, Wire(penstock.port()) as busy:
        assert idle.ask(HEALTH).status == 200
        assert busy.ask(post(body, b"Expect: 100-continue").removesuffix(body)).status == 100
        penstock.child.send_signal(signal.SIGTERM)
        assert idle.ends()
        assert used(busy.ask(body)) == 1
        assert busy.ends()
    assert penstock.child.wait(timeout=30) == 0


def test_a_stalled_client_cannot_hold_up_the_exit(serve):
    penstock = serve(POLICY + "server: {request_timeout: 10min, drain_timeout: 100ms}")
    with Wire(penstock.port()) as wire:
        assert wire.ask(POST + b"Expect: 100-continue\r\nContent-Length: 2\r\n\r\n").status == 100
        assert penstock.stop() == 0
