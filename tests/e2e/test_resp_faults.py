"""The RESP listener under bad frames, awkward clients, a failing store and a drain."""
import socket
import struct

import pytest
import redis

from parts.process import wait_for
from parts.redis_server import RedisServer
from test_resp import DAY, connect, daily, dial, exchange, frame, in_days, launch, read_to_end

CHARGE = frame("CL.THROTTLE", "k", 9999, 1, DAY)


@pytest.fixture
def store(running, tmp_path):
    return running(RedisServer(tmp_path))


def barrier(server):
    """On one thread, what was sent to the server earlier has been read once this returns."""
    assert exchange(server, b"PING\n") == b"+PONG\r\n"


def test_a_frame_may_be_split_at_any_byte(serve, store_url):
    server = launch(serve, store_url, "--threads", "1")
    request = frame("CL.THROTTLE", "a\r\nb", 15, 30, 6000) + frame("DEL", "a\r\nb") + b"*0\r\n\r\n PING \r\nQUIT\n"
    for cut in range(1, len(request)):
        connection = dial(server)
        connection.sendall(request[:cut])
        barrier(server)
        connection.sendall(request[cut:])
        assert read_to_end(connection) == b"*5\r\n:0\r\n:16\r\n:15\r\n:-1\r\n:200\r\n:1\r\n+PONG\r\n+OK\r\n", cut


def test_a_bad_frame_ends_the_connection_after_the_earlier_replies(serve, store_url):
    server = launch(serve, store_url)
    cases = {b"*-1\r\n": b"multibulk", b"*" + b"9" * 30: b"multibulk", b"*1\r\n$-1\r\n": b"bulk length",
             b"*1\r\n:1\r\n": b"expected", b"*1\r\n$1\r\nab\r\n": b"longer", b"*1025\r\n": b"1,024",
             b"*1\r\n$65536\r\n": b"64 KiB", b"x" * 65536: b"64 KiB", b"a " * 1025 + b"\n": b"1,024",
             b'ECHO "a"\n': b"quotes", b"POST / HTTP/1.1\r\n": b"not HTTP", b"Host: a\r\n": b"not HTTP"}
    for request, cause in cases.items():
        lines = exchange(server, CHARGE + request + b"PING\r\n").splitlines()
        assert len(lines) == 7 and lines[0] == b"*5" and cause in lines[6], request[:30]


def test_the_largest_commands_are_served(serve, store_url):
    server, largest = launch(serve, store_url), frame("ECHO", "x" * 65512)
    assert len(largest) == 65536
    assert exchange(server, largest + frame("DEL", *range(1023))) == b"$65512\r\n" + b"x" * 65512 + b"\r\n:0\r\n"


def test_an_unfinished_command_and_an_idle_client_time_out(serve):
    connection = dial(launch(serve, server={"request_timeout": "200ms"}))
    connection.sendall(CHARGE[:-1])
    assert b"server.request_timeout" in read_to_end(connection)
    assert read_to_end(dial(launch(serve, server={"idle_timeout": "200ms"}))) == b""


@pytest.mark.parametrize("lead", [b"", CHARGE], ids=["alone", "behind a throttle"])
def test_a_client_that_never_reads_is_dropped(serve, store_url, lead):
    server = launch(serve, store_url, server={"request_timeout": "500ms"})
    with dial(server) as connection, pytest.raises(ConnectionError):
        for _ in range(2000):
            connection.sendall(lead + frame("ECHO", "x" * 60000))
    barrier(server)


def test_a_client_that_reads_late_gets_every_reply(serve, store_url):
    server = launch(serve, store_url)
    replies = exchange(server, (b"INFO\n" * 100 + CHARGE) * 300)
    assert (replies.count(b"loading:0"), replies.count(b"*5\r\n:0\r\n")) == (30000, 300)


def test_clients_half_close_or_leave_while_redis_is_paused(serve, store):
    server = launch(serve, store.url, "--threads", "1")
    daily(connect(server), "warm", 1)
    store.pause()
    patient = dial(server)
    patient.sendall(frame("CL.THROTTLE", "own", 999, 1, DAY) * 300 + b"DEL own\n")
    patient.shutdown(socket.SHUT_WR)
    for request in CHARGE * 300, CHARGE + b"PING\n", b"DEL a b c\n", b"MULTI\n" + CHARGE * 200 + b"EXEC\n":
        with dial(server) as leaving:
            leaving.sendall(request)
            barrier(server)
            leaving.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    barrier(server)
    store.resume()
    replies = read_to_end(patient)
    assert replies.count(b"*5\r\n:0\r\n") == 300 and replies.endswith(b"\r\n:1\r\n")
    assert daily(connect(server), "k", 10000)[0] == 0


@pytest.mark.parametrize("mode, expected", [
    (None, [[0, 4, 3, -1, 1]] * 3),
    ("deny", [[1, 4, 0, 1, 1]] * 3),
    ("local", [[0, 2, 1, -1, 2], [0, 2, 0, -1, 4], [1, 2, 0, 2, 4]])])
def test_on_store_error(serve, store, mode, expected):
    store.kill()
    client = connect(launch(serve, store={"url": store.url, "instances": 2},
                            resp={"on_store_error": mode} if mode else {}))
    assert [in_days(daily(client, "k", 4)) for _ in expected] == expected
    for amend in lambda: client.delete("k"), lambda: daily(client, "k", 4, -1):
        with pytest.raises(redis.ResponseError, match="did not confirm"):
            amend()
    assert client.ping()


@pytest.mark.parametrize("mode, limited", [("allow", 0), ("deny", 1)])
def test_a_paused_redis_costs_no_reply(serve, store, mode, limited):
    server = launch(serve, store.url, timeout="100ms", resp={"on_store_error": mode})
    store.pause()
    replies = exchange(server, CHARGE * 500 + b"DEL k j\nPING\n")
    assert replies.count(b"*5\r\n:%d\r\n" % limited) == 500 and replies.endswith(b"done it\r\n+PONG\r\n")


def test_a_drain_answers_what_has_arrived_and_closes_idle_clients(serve, store):
    server = launch(serve, store.url, "--threads", "1", server={"drain_timeout": "60s"})
    daily(connect(server), "warm", 1)
    idle, busy = dial(server), dial(server)
    store.pause()
    busy.sendall(CHARGE * 300)
    barrier(server)
    server.child.terminate()
    assert read_to_end(idle) == b""
    store.resume()
    assert read_to_end(busy).count(b"*5\r\n:0\r\n") == 300
    wait_for(lambda: server.child.poll() is not None, "the drain to end")
    assert server.child.returncode == 0
