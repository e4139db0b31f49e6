"""CL.THROTTLE and DEL: the replies, their order, and what the stores keep."""
import random
import socket
import struct
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
import redis

from parts.cluster import Cluster
from parts.process import program
from parts.redis_admin import LEAST_GRANTS, PASSWORD, USER, add_user, ask, limit_keys, locate
from parts.redis_server import RedisServer

DAY = 86400
CENTURY = 36525 * DAY
MOST = 2**63 - 1


def launch(serve, url="memory", *flags, timeout="20s", env=None, **sections):
    return serve({"store": {"url": url, "timeout": timeout}} | sections, "--resp", "127.0.0.1:0", *flags, env=env)


def connect(server, **options):
    return redis.Redis("127.0.0.1", server.port("resp"), socket_timeout=30, **options)


def dial(server):
    return socket.create_connection(("127.0.0.1", server.port("resp")), timeout=30)


def frame(*words):
    parts = [word if isinstance(word, bytes) else str(word).encode() for word in words]
    return b"*%d\r\n" % len(parts) + b"".join(b"$%d\r\n%s\r\n" % (len(part), part) for part in parts)


def read_to_end(connection):
    with connection, connection.makefile("rb") as stream:
        return stream.read()


def exchange(server, request):
    """Sends the bytes, half-closes, and returns all that comes back."""
    connection = dial(server)
    connection.sendall(request)
    connection.shutdown(socket.SHUT_WR)
    return read_to_end(connection)


def cli(server, *words, stdin=""):
    return subprocess.run([program("redis-cli"), "-h", "127.0.0.1", "-p", str(server.port("resp")), *map(str, words)],
                          input=stdin, capture_output=True, text=True, timeout=60, check=False).stdout


def throttle(client, *words):
    return client.execute_command("CL.THROTTLE", *words)


def daily(client, key, limit, quantity=1):
    """One unit refills in a day."""
    return throttle(client, key, limit - 1, 1, DAY, quantity)


def in_days(reply):
    """The reply with its two waits rounded up to days, so that the test's own time does not show."""
    return [*reply[:3], *(wait if wait < 0 else -(-wait // DAY) for wait in reply[3:])]


@pytest.fixture
def client(serve, store_url):
    with connect(launch(serve, store_url)) as connected:
        yield connected


def test_a_fresh_key_gets_exact_replies(client):
    cases = [((15, 30, 60), [0, 16, 15, -1, 2]),
             ((15, 30, 60, 16), [0, 16, 0, -1, 32]),
             ((15, 30, 60, 17), [1, 16, 16, -1, 0]),
             ((15, 30, 60, 0), [0, 16, 16, -1, 0]),
             ((15, 30, 60, -3), [0, 16, 16, -1, 0]),
             (("+15", "030", 60), [0, 16, 15, -1, 2]),
             ((0, 1001, 1), [0, 1, 0, -1, 0]),
             ((0, 1000, 1), [0, 1, 0, -1, 1]),
             ((0, 10000, 10009), [0, 1, 0, -1, 1]),
             ((0, 1000, 1001), [0, 1, 0, -1, 2]),
             ((2, 3, 1, 3), [0, 3, 0, -1, 1]),
             ((0, 10**9, 1), [0, 1, 0, -1, 0]),
             ((0, 10**9, 2**40), [0, 1, 0, -1, 1100]),
             ((0, MOST, MOST), [0, 1, 0, -1, 1]),
             ((0, 1, CENTURY), [0, 1, 0, -1, CENTURY]),
             ((0, 1, CENTURY, MOST), [1, 1, 1, -1, 0]),
             ((0, 1, CENTURY, -MOST - 1), [0, 1, 1, -1, 0]),
             ((10**12 - 1, 1000, 1, 10**12), [0, 10**12, 0, -1, 10**9]),
             ((10**12 - 1, 1000, 1, MOST), [1, 10**12, 10**12, -1, 0])]
    assert [(words, throttle(client, key, *words)) for key, (words, _) in enumerate(cases)] == cases


def test_quantities_charge_look_and_refund(client):
    steps = [(3, [0, 5, 2, -1, 3]), (4, [1, 5, 2, 2, 3]), (6, [1, 5, 2, -1, 3]), (2, [0, 5, 0, -1, 5]),
             (0, [0, 5, 0, -1, 5]), (1, [1, 5, 0, 1, 5]), (-2, [0, 5, 2, -1, 3]), (1, [0, 5, 1, -1, 4]),
             (-99, [0, 5, 5, -1, 0]), (5, [0, 5, 0, -1, 5])]
    assert [(quantity, in_days(daily(client, "k", 5, quantity))) for quantity, _ in steps] == steps


def test_a_refusal_shows_what_was_charged_since_the_last_one(client):
    daily(client, "k", 5, 2)
    assert in_days(daily(client, "k", 5, 4)) == [1, 5, 3, 1, 2]
    assert in_days(daily(client, "k", 5, 3)) == [0, 5, 0, -1, 5]
    assert in_days(daily(client, "k", 5, 4)) == [1, 5, 0, 4, 5]


def test_a_key_keeps_its_time_when_its_numbers_change(client):
    daily(client, "k", 4, 4)
    assert in_days(daily(client, "k", 10)) == [0, 10, 5, -1, 5]
    assert in_days(daily(client, "k", 2)) == [1, 2, 0, 4, 5]
    assert in_days(daily(client, "k", 2, 0)) == [1, 2, 0, 3, 5]
    assert in_days(throttle(client, "k", 2, 1, 5 * DAY)) == [0, 3, 1, -1, 10]
    assert client.delete("k", "absent", "k") == 1
    assert in_days(daily(client, "k", 2)) == [0, 2, 1, -1, 1]
    assert client.unlink("k") == 1


def test_senseless_arguments_get_an_error_and_charge_nothing(client):
    cases = {(): "Usage", (1, 1): "Usage", (1, 1, 1, 1, 1): "Usage", (1, 0, 1): "Zero rates", (1, 1, 0): "Zero rates",
             (1, MOST, 1): "Zero rates", (-1, 1, 1): "max_burst", (10**12, 1, 1): "max_burst",
             (MOST, 1, 1): "max_burst", (1, -1, 1): "negative", (1, -1, -MOST - 1): "negative",
             (1, 1, MOST): "100 years", (1, 1, CENTURY): "100 years"}
    cases |= {(1, 1, 1, word): "Couldn't parse" for word in ["", "+", "+-1", "1.5", " 1", "1\r\n:2", MOST + 1, b"\xff"]}
    for words, cause in cases.items():
        with pytest.raises(redis.ResponseError, match=f"^Cell error: Store error: .*{cause}"):
            throttle(client, "k", *words)
    assert client.delete("k") == 0


def test_keys_of_any_bytes_and_databases_stay_apart(serve, store_url):
    server = launch(serve, store_url)
    keys = [b"", b"\0", b"\xff", b"\xfe", b"a\r\nb", b"{", b"%7B", b"a", b"A", b"a}:1", b"#", "é", b"x" * 60000,
            b"x" * 60001]
    for database in 0, 1, 2**31 - 1:
        client = connect(server, db=database)
        assert [daily(client, key, 1)[0] for key in keys * 2] == [0] * len(keys) + [1] * len(keys)
    assert client.delete(*keys[:-1]) == len(keys) - 1
    assert daily(connect(server), "a", 1)[0] == 1


def check_mixed_pipeline(client, length, transaction=False):
    """Compares the verdicts of random commands with those of a count a key."""
    chance, used, expected = random.Random(7), {}, []
    pipeline = client.pipeline(transaction=transaction)
    for number in range(length):
        key, roll, quantity = f"k{chance.randrange(5)}", chance.random(), chance.choice([1, 1, 1, 1, 2, 3, 0, 21])
        if roll < 0.02:
            daily(pipeline, key, 20)
            pipeline.delete(key)
            expected += [int(used.pop(key, 0) == 20), 1]
        elif roll < 0.04:
            pipeline.echo(number)
            expected.append(b"%d" % number)
        elif roll < 0.06:
            throttle(pipeline, key, "many", 1, 1)
            expected.append("error")
        else:
            quantity = -2 if roll < 0.09 else quantity
            daily(pipeline, key, 20, quantity)
            limited = used.get(key, 0) + quantity > 20
            used[key] = max(used.get(key, 0) + (0 if limited else quantity), 0)
            expected.append(1 if limited else (0, 20 - used[key]))
    replies = pipeline.execute(raise_on_error=False)
    for number, (reply, wanted) in enumerate(zip(replies, expected, strict=True)):
        if isinstance(reply, list):
            reply = (reply[0], reply[2]) if isinstance(wanted, tuple) else reply[0]
        assert ("error" if isinstance(reply, Exception) else reply) == wanted, f"reply {number}"


@pytest.mark.parametrize("transaction", [False, True])
def test_a_long_pipeline_runs_in_order(client, transaction):
    check_mixed_pipeline(client, 5000, transaction)


def test_a_pipeline_runs_in_order_on_a_cluster(serve, running, tmp_path):
    cluster = running(Cluster(tmp_path, locate("redis-server")))
    for node in cluster.nodes:
        ask(node.port, "ACL", "SETUSER", USER, "+del")
    client = connect(launch(serve, cluster.url))
    keys = [f"{{tag}}{number}" for number in range(60)]
    assert [daily(client, key, 1)[0] for key in keys] == [0] * 60
    assert all(ask(node.port, "DBSIZE") > 0 for node in cluster.nodes)
    assert client.delete(*keys) == 60
    check_mixed_pipeline(client, 3000)


def test_connections_share_one_exact_count(serve, store_url):
    server = launch(serve, store_url, "--threads", "2")

    def admitted(_):
        pipeline = connect(server).pipeline(transaction=False)
        for _ in range(1000):
            daily(pipeline, "k", 2500)
        return [reply[2] for reply in pipeline.execute() if reply[0] == 0]

    with ThreadPoolExecutor(4) as pool:
        assert sorted(sum(pool.map(admitted, range(4)), [])) == list(range(2500))


def test_the_least_acl_serves_throttles_and_del_needs_its_grant(serve, running, tmp_path):
    store = running(RedisServer(tmp_path))
    add_user(store, *LEAST_GRANTS)
    client = connect(launch(serve, store.url.replace("//", f"//{USER}:{PASSWORD}@")))
    assert [daily(client, "k", 3, quantity)[2] for quantity in (3, -1, 0, -9, 1)] == [0, 1, 1, 3, 2]
    ask(store.port, "ACL", "SETUSER", USER, "+del")
    assert client.delete("k") == 1
    ask(store.port, "ACL", "SETUSER", USER, "-del")
    with pytest.raises(redis.ResponseError, match="did not confirm"):
        client.delete("k")


def test_redis_holds_the_documented_key_and_value(serve, running, tmp_path):
    store = running(RedisServer(tmp_path))
    throttle(connect(launch(serve, store.url), db=2), "user:{1}", 5, 3, 10000)
    key = b"rl:@throttle:{key=user:%7B1%7D}:2:v1"
    assert limit_keys(store.port) == [key]
    letter, _, *level = struct.unpack("c7s7s7s", ask(store.port, "GET", key))
    assert (letter, [int.from_bytes(part, "big") for part in level]) == (b"t", [3333333333, 333])
    assert 3000 < ask(store.port, "TTL", key) <= 3361  # 3,334 s, up to a minute, and one more.


def test_a_snapshot_keeps_throttles(serve, tmp_path):
    store = {"snapshot": str(tmp_path / "snapshot")}
    first = launch(serve, store=store)
    daily(connect(first), "k", 5, 3)
    daily(connect(first), "refunded", 5, 3)
    daily(connect(first), "refunded", 5, -3)
    assert first.stop() == 0
    client = connect(launch(serve, store=store))
    assert [in_days(daily(client, key, 5)) for key in ("k", "refunded")] == [[0, 5, 1, -1, 4], [0, 5, 4, -1, 1]]


def test_a_pipelined_refusal_shows_the_charge_before_it(serve, store_url):
    client = connect(launch(serve, store_url))
    daily(client, "k", 5, 2)
    assert in_days(daily(client, "k", 5, 4)) == [1, 5, 3, 1, 2]
    pipeline = client.pipeline(transaction=False)
    daily(pipeline, "k", 5, 3)
    daily(pipeline, "k", 5, 4)
    assert [in_days(reply) for reply in pipeline.execute()] == [[0, 5, 0, -1, 5], [1, 5, 0, 4, 5]]
