"""What one gRPC client can cost the server, and that others are served meanwhile."""
import time

import pytest

from parts import http2 as h2
from parts.http2 import Http2, frame, framed, request, serves, start_grpc, used
from parts.process import wait_for
from parts.wire import Wire


@pytest.fixture
def server(running, tmp_path):
    started = running(start_grpc(tmp_path, request_timeout="60s"))
    yield started
    assert serves(started)


@pytest.fixture
def client(running, server):
    return running(Http2(server))


def cancelled_calls(client, count):
    return b"".join(head + h2.reset(call.id) for call, head in (client.head() for _ in range(count)))


def test_a_message_may_have_256_kib(client):
    padding = 2**18 + 5 - (len(request(padding=2**17)) - 2**17)
    assert client.call(request(padding=padding)).codes() == [h2.OK]
    assert client.call(request(padding=padding + 1)).status() == 8


def test_unfinished_requests_may_hold_2_mib_and_give_it_back(client):
    body = request(padding=250_000)
    for _ in range(2):
        calls = [client.begin(body[:-1], end=False) for _ in range(9)]
        assert client.finish(calls[8]).status() == 8
        assert "2 MiB" in calls[8].headers["grpc-message"]
        client.write(calls[0], body[-1:])
        assert client.finish(calls[0]).codes() == [h2.OK]
        client.send(b"".join(h2.reset(call.id) for call in calls[1:8]))


def test_headers_may_have_64_kib(client):
    assert client.settings[h2.MAX_HEADER_LIST_SIZE] == 2**16
    assert client.call(headers={"a": "x" * 32000, "b": "x" * 32000}).codes() == [h2.OK]
    client.begin(headers={"a": "x" * 33000, "b": "x" * 33000})
    assert client.read_to_end()[-1][1] == h2.ENHANCE_YOUR_CALM


def test_headers_count_at_their_size_after_decompression(client):
    call, _ = client.head()
    block = b"\x83\x86\x84\x01\x01a" + b"\x40\x01a\x64" + b"x" * 100 + b"\xbe" * 5000
    client.send(frame(h2.HEADERS, h2.END_HEADERS, call.id, block))
    assert client.read_to_end()[-1][1] == h2.ENHANCE_YOUR_CALM


def test_a_header_block_cannot_go_on_in_empty_frames(client):
    call, _ = client.head()
    client.send(frame(h2.HEADERS, 0, call.id, b"\x83") + frame(h2.CONTINUATION, 0, call.id) * 5000)
    client.read_to_end()
    assert not call.headers


def test_a_stream_past_256_is_refused_while_the_client_cannot_know_the_bound(running, server):
    client = running(Http2(server, acknowledge=False))
    calls = [client.begin(end=False) for _ in range(257)]
    assert client.finish(calls[-1]).reset == h2.REFUSED_STREAM
    client.write(calls[0], b"")
    assert client.finish(calls[0]).codes() == [h2.OK]


def test_a_stream_past_256_ends_the_connection_of_a_client_that_knows_the_bound(client):
    assert client.settings[h2.MAX_CONCURRENT_STREAMS] == 256
    for _ in range(257):
        client.begin(end=False)
    assert client.read_to_end() == [(511, h2.PROTOCOL_ERROR)]


def test_a_flood_of_resets_ends_the_connection(client):
    client.send(cancelled_calls(client, 5000))
    last, error = client.read_to_end()[-1]
    assert last < 2 * 4000 and error != h2.NO_ERROR


def test_a_flood_of_streams_that_the_server_must_reset_ends_the_connection(client):
    while not client.goaways and len(client.calls) < 50_000:
        heads = [client.head(headers={"connection": "close"}) for _ in range(200)]
        client.send(b"".join(head for _, head in heads))
        client.until(lambda: client.goaways or heads[-1][0].done())
    assert client.goaways[-1][1] == h2.ENHANCE_YOUR_CALM


def test_a_client_that_cancels_a_few_hundred_calls_a_second_keeps_its_connection(client):
    for _ in range(5):
        client.send(cancelled_calls(client, 300))
        client.sync()
        assert client.goaways == []
        time.sleep(0.8)  # Sets the rate, which a slow machine only lowers.
    assert client.call().codes() == [h2.OK]


def test_a_flood_of_pings_ends_the_connection(client):
    client.send(frame(h2.PING, 0, 0, bytes(8)) * 100_000)
    client.read_to_end()
    assert client.pongs < 100_000


def test_a_client_that_never_reads_is_dropped(running, tmp_path):
    server = running(start_grpc(tmp_path, request_timeout="1s"))
    client = running(Http2(server))
    client.send(client.whole()[1])
    head = client.head()[1][9:]  # From the second call on, it is always the same.
    body = request(padding=1000)  # So that one read by the server holds fewer than 256 calls.
    with pytest.raises(ConnectionError):
        for id in range(3, 1_000_000, 2):
            client.socket.sendall(frame(h2.HEADERS, h2.END_HEADERS, id, head) + frame(h2.DATA, h2.END_STREAM, id, body))
    assert serves(server)


def test_late_requests_and_unread_answers_time_out_but_a_watch_does_not(running, tmp_path):
    server = running(start_grpc(tmp_path, request_timeout="1s"))
    client = running(Http2(server, window=0))
    watch = client.begin(framed(b""), h2.WATCH)
    unread, frames = client.whole(request(b"bob"))
    client.send(frames + h2.credit(watch.id, 100))
    late = client.begin(end=False)
    assert client.finish(unread).reset == h2.CANCEL
    assert client.finish(late).status() == 4
    assert "server.request_timeout" in late.headers["grpc-message"]
    assert (watch.codes(), watch.done(), used(server)) == ([h2.SERVING], False, 0)


def test_an_unfinished_header_block_times_out(running, tmp_path):
    client = running(Http2(running(start_grpc(tmp_path, request_timeout="200ms", idle_timeout="2s"))))
    call, _ = client.head()
    client.send(frame(h2.HEADERS, 0, call.id, b"\x83"))
    assert client.read_to_end() == [(call.id, h2.NO_ERROR)]
    assert call.status() == 4


def test_an_idle_connection_gets_goaway_whether_or_not_it_pings(running, tmp_path):
    server = running(start_grpc(tmp_path, idle_timeout="2s"))
    quiet, pinging = running(Http2(server)), running(Http2(server))
    assert quiet.call().codes() == [h2.OK]
    wait_for(lambda: pinging.send(frame(h2.PING, 0, 0, bytes(8))) or not pinging.take(), "the connection to end")
    assert (quiet.read_to_end(), pinging.goaways) == ([(1, h2.NO_ERROR)], [(0, h2.NO_ERROR)])


@pytest.fixture
def full(running, tmp_path):
    """A server at max_connections, and its one client."""
    server = running(start_grpc(tmp_path, max_connections=1))
    return server, running(Http2(server))


def test_a_connection_past_max_connections_is_told_so(running, full):
    server, first = full
    extra = running(Http2(server))
    call = extra.call()
    assert call.status() == 14 and "server.max_connections" in call.headers["grpc-message"]
    assert extra.read_to_end() == [(call.id, h2.NO_ERROR)]
    assert first.call().codes() == [h2.OK]
    first.close()
    extra.close()
    wait_for(lambda: serves(server), "room for a connection")


def test_a_connection_past_max_connections_that_makes_no_call_gets_goaway(running, full):
    assert running(Http2(full[0])).read_to_end() == [(0, h2.NO_ERROR)]


@pytest.mark.parametrize("sent", [b"GET / HTTP/1.1\r\nHost: a\r\n\r\n", b"\x16\x03\x01" + bytes(range(256)) * 400,
                                  h2.PREFACE + b"\xff" * 100], ids=["http1", "garbage", "garbage after the preface"])
def test_another_protocol_is_dropped(running, server, sent):
    wire = running(Wire(server.port("grpc")))
    wire.send(sent)
    assert len(wire.input.read()) < 1000
