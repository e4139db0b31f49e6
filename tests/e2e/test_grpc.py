"""gRPC's framing, errors, health service and flow control."""
import socket
from collections import Counter

import pytest

from parts import http2 as h2
from parts.http2 import Http2, frame, framed, nested, request, start_grpc, used


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with start_grpc(tmp_path_factory.mktemp("grpc")) as started:
        yield started


@pytest.fixture
def client(running, server):
    return running(Http2(server))


def test_a_message_may_be_split_at_any_byte_and_end_on_an_empty_frame(server, client):
    body = request(b"split")
    for at in range(len(body) + 1):
        call = client.begin(body[:at], end=False)
        client.write(call, body[at:])
        assert (client.finish(call).status(), call.codes()) == (0, [h2.OK])
    assert used(server, "split") == len(body) + 1


def test_frames_may_arrive_byte_by_byte(client):
    client.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    call, head = client.head()
    data = b"".join(frame(h2.DATA, 0, call.id, bytes([byte])) for byte in request())
    for byte in head + data + frame(h2.DATA, h2.END_STREAM, call.id):
        client.send(bytes([byte]))
    assert client.finish(call).codes() == [h2.OK]
    assert call.headers == {":status": "200", "content-type": "application/grpc", "grpc-status": "0"}


@pytest.mark.parametrize("sent, http, status, cause", [
    ({"headers": {":method": "GET"}}, 405, 13, "use POST"),
    ({"headers": {"content-type": "application/json"}}, 415, 13, "content-type"),
    ({"headers": {"content-type": "application/grpc+json"}}, 415, 13, "content-type"),
    ({"path": h2.SHOULD_RATE_LIMIT.replace("v3", "v2")}, 200, 12, "no such method"),
    *[({"headers": {"grpc-timeout": text}}, 200, 13, "grpc-timeout") for text in ["5", "5s", "-1S", "123456789S"]],
    ({"headers": {"grpc-timeout": "1n"}}, 200, 4, "deadline"),
    ({"body": b""}, 200, 13, "without a message"),
    ({"body": request()[:-1]}, 200, 13, "middle of its message"),
    ({"body": request() * 2}, 200, 13, "takes one"),
    ({"body": framed(b"x", 1), "headers": {"grpc-encoding": "gzip"}}, 200, 12, "compressed"),
    ({"body": framed(b"x", 2)}, 200, 13, "first byte"),
    ({"body": b"\0\xff\xff\xff\xff"}, 200, 8, "256 KiB"),
    ({"body": framed(b"\xff")}, 200, 3, "not a RateLimitRequest"),
    ({"body": framed(b"")}, 200, 3, "domain"),
    ({"body": framed(nested(1, b"api"))}, 200, 3, "descriptor"),
    ({"body": framed(b"\xff"), "path": h2.CHECK}, 200, 3, "not a HealthCheckRequest"),
    ({"body": framed(nested(1, b"other")), "path": h2.CHECK}, 200, 5, "no such service"),
])
def test_an_error_names_its_cause_and_spares_the_connection(client, sent, http, status, cause):
    call = client.call(**sent)
    assert (int(call.headers[":status"]), call.status(), call.body) == (http, status, b"")
    assert cause in call.headers["grpc-message"]
    assert client.call().codes() == [h2.OK]


@pytest.mark.parametrize("headers", [{"content-type": "application/grpc+proto"}, {"grpc-timeout": "99999999H"},
                                     {"grpc-encoding": "gzip"}])
def test_headers_that_do_no_harm_are_accepted(client, headers):
    assert client.call(headers=headers).codes() == [h2.OK]


def test_an_early_error_tells_the_client_to_stop_sending(client):
    call = client.begin(path="/none", end=False)
    client.until(lambda: call.reset is not None)
    assert (call.status(), call.reset) == (12, h2.NO_ERROR)


def test_the_token_guards_decisions_but_not_health(running, tmp_path):
    token = "correct-horse-battery-staple"
    client = running(Http2(running(start_grpc(tmp_path, token=token))))
    sent = [{"x-penstock-token": token}, {}, {"x-penstock-token": token[:-1]}]
    assert [client.call(headers=headers).status() for headers in sent] == [0, 16, 16]
    assert client.call(framed(b""), h2.CHECK).codes() == [h2.SERVING]


def test_a_value_that_is_not_utf8_is_limited(running, serve, tmp_path, store_url):
    (tmp_path / "envoy.yaml").write_text("{domain: api, descriptors: [{key: user, rate_limit: "
                                         "{unit: year, requests_per_unit: 2, algorithm: sliding_log}}]}")
    server = serve({"store": {"url": store_url, "timeout": "20s"}},
                   "--grpc", "127.0.0.1:0", "--envoy-config", str(tmp_path / "envoy.yaml"))
    client = running(Http2(server))
    for user in [b"\xff\0a", b"\xfe\0a", b"\xff\0b"]:
        assert [client.call(request(user)).codes() for _ in range(3)] == [[h2.OK], [h2.OK], [h2.OVER_LIMIT]]
    assert "UTF-8" not in server.log()


@pytest.mark.parametrize("service", [b"", b"ratelimit", b"envoy.service.ratelimit.v3.RateLimitService"])
def test_health_check(client, service):
    call = client.call(framed(nested(1, service)), h2.CHECK)
    assert (call.status(), call.codes()) == (0, [h2.SERVING])


@pytest.mark.parametrize("service, health", [(b"", h2.SERVING), (b"other\xff", h2.SERVICE_UNKNOWN)])
def test_a_watch_reports_and_stays_open(server, client, service, health):
    watch = client.begin(framed(nested(1, service)), h2.WATCH)
    client.sync()
    assert (watch.codes(), watch.done()) == ([health], False)
    client.send(h2.reset(watch.id))
    assert client.call().codes() == [h2.OK]
    assert "UTF-8" not in server.log()


def test_an_answer_keeps_to_a_window_of_zero_and_then_of_single_bytes(running, server):
    client = running(Http2(server, window=0))
    held, other = client.begin(), client.begin()
    client.send(h2.credit(other.id, 10000))
    assert client.finish(other).codes() == [h2.OK]
    for size in range(8):
        client.sync()
        assert (len(held.body), held.done()) == (size, False)
        client.send(h2.credit(held.id, 1))
    client.send(h2.credit(held.id, 10000))
    assert (client.finish(held).status(), held.codes()) == (0, [h2.OK])


def test_concurrent_streams_are_counted_exactly(running, tmp_path, store_url):
    server = running(start_grpc(tmp_path, store_url))
    clients = [running(Http2(server)) for _ in range(6)]
    for client in clients:
        heads = [client.head() for _ in range(256)]
        client.send(b"".join(head + frame(h2.DATA, 0, call.id, request()[:9]) for call, head in heads))
    for client in clients:
        client.send(b"".join(frame(h2.DATA, h2.END_STREAM, id, request()[9:]) for id in reversed(client.calls)))
    codes = Counter(code for client in clients for call in client.calls.values()
                    for code in client.finish(call).codes())
    assert codes == {h2.OK: h2.QUOTA, h2.OVER_LIMIT: 6 * 256 - h2.QUOTA}
