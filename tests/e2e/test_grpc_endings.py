"""gRPC calls that are with the store when their client, their connection or the server ends."""
import socket
import struct
import time

import pytest

from parts import http2 as h2
from parts.http2 import Http2, frame, framed, serves, start_grpc, used
from parts.process import wait_for
from parts.redis_server import RedisServer


@pytest.fixture
def redis(running, tmp_path):
    return running(RedisServer(tmp_path))


@pytest.fixture
def server(running, tmp_path, redis):
    started = running(start_grpc(tmp_path, redis.url, threads=1, drain_timeout="60s"))
    assert serves(started)
    return started


@pytest.fixture
def client(running, server):
    return running(Http2(server))


@pytest.fixture
def waiting(redis, client):
    """200 calls that a paused Redis has yet to answer."""
    redis.pause()
    calls = [client.begin() for _ in range(200)]
    client.sync()
    assert not any(call.done() for call in calls)
    return calls


def test_cancelled_calls_get_no_answer_and_take_none_from_later_ones(redis, server, client, waiting):
    client.send(b"".join(h2.reset(call.id) for call in waiting[::2]))
    later = [client.begin() for _ in range(100)]
    assert client.call(framed(b""), h2.CHECK).codes() == [h2.SERVING]
    redis.resume()
    assert all(client.finish(call).codes() == [h2.OK] for call in waiting[1::2] + later)
    assert not any(call.headers for call in waiting[::2])
    assert used(server) == 300


def test_cancelling_puts_no_more_than_512_calls_with_the_store(redis, server, client, waiting):
    client.send(b"".join(h2.reset(call.id) for call in waiting))
    for _ in range(312):
        client.send(h2.reset(client.begin().id))
    assert client.call().reset == h2.REFUSED_STREAM
    redis.resume()
    assert used(server) == 512
    assert client.call().codes() == [h2.OK]


@pytest.mark.parametrize("how", ["close", "reset", "protocol error"])
def test_a_connection_may_end_while_the_store_has_its_calls(running, redis, server, client, waiting, how):
    if how == "reset":
        client.socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    elif how == "protocol error":
        client.send(frame(h2.DATA, 0, 0, b"x"))
        client.until(lambda: client.goaways)
    client.close()
    with (other := Http2(server)):
        other.sync()
    redis.resume()
    assert used(server) == 200
    assert server.stop() == 0  # A connection that stayed would outlast this wait.


def test_a_client_that_has_stopped_sending_gets_its_answers(redis, client, waiting):
    client.socket.shutdown(socket.SHUT_WR)
    redis.resume()
    client.read_to_end()
    assert all(call.codes() == [h2.OK] for call in waiting)


def test_calls_are_answered_when_redis_dies(redis, client, waiting):
    redis.kill()
    assert all(client.finish(call).codes() == [h2.OK] for call in waiting)


def test_a_deadline_shorter_than_the_store_timeout_gets_the_failure_mode(redis, client):
    redis.pause()
    began = time.monotonic()
    assert client.call(headers={"grpc-timeout": "1S"}).codes() == [h2.OK]
    assert time.monotonic() - began < 10


def test_sigterm_sends_goaway_twice_and_answers_the_calls_in_flight(redis, server, client, waiting):
    watch, arriving = client.begin(framed(b""), h2.WATCH), client.begin(end=False)
    client.sync()
    server.child.terminate()
    client.until(lambda: len(client.goaways) == 2)
    assert client.goaways == [(h2.GREATEST, h2.NO_ERROR), (arriving.id, h2.NO_ERROR)]
    assert (client.finish(watch).status(), watch.codes()) == (0, [h2.SERVING, h2.NOT_SERVING])
    client.write(arriving, b"")
    too_late = client.begin()
    redis.resume()
    client.read_to_end()
    assert all((call.status(), call.codes()) == (0, [h2.OK]) for call in [*waiting, arriving])
    assert not too_late.headers
    assert server.child.wait(20) == 0


def test_sigterm_sends_goaway_to_an_idle_connection(server, client):
    call = client.call()
    server.child.terminate()
    assert client.read_to_end()[-1] == (call.id, h2.NO_ERROR)
    assert server.child.wait(20) == 0


def test_the_drain_timeout_ends_the_server_while_the_store_has_calls(running, tmp_path, redis):
    server = running(start_grpc(tmp_path, redis.url, drain_timeout="300ms"))
    client = running(Http2(server))
    redis.pause()
    client.begin()
    client.sync()
    server.child.terminate()
    assert server.child.wait(10) == 0


def test_a_call_that_the_last_goaway_disowns_is_not_counted(running, tmp_path, redis, server, client):
    """Its client may send it again, to another instance."""
    client.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    observer = running(start_grpc(tmp_path, redis.url))
    client.begin(end=False)  # Keeps the connection open.
    client.sync()
    server.child.terminate()
    client.until(lambda: client.goaways)
    server.pause()
    client.begin()
    time.sleep(0.3)  # The call is read only when the 200 ms for calls on their way have passed.
    server.resume()
    client.until(lambda: len(client.goaways) == 2)
    client.send(h2.reset(1))
    client.read_to_end()
    wait_for(lambda: server.child.poll() == 0, "the server to end")
    assert used(observer) == sum(call.ended for call in client.calls.values())
