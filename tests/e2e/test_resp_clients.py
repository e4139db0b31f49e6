"""What Redis's clients send beside CL.THROTTLE, and the password."""
import json
import subprocess

import pytest
import redis

from parts.penstock import run
from parts.process import program
from parts.store_certificates import Authority
from test_resp import DAY, cli, connect, daily, exchange, frame, launch

TOKEN = {"PENSTOCK_API_TOKEN": "sesame"}
PHP = """
$redis = new Redis();
$redis->connect('127.0.0.1', (int) $argv[1], 30);
$call = fn ($to) => $to->rawCommand('CL.THROTTLE', "k\\0\\xff", 1, 1, 86400);
echo json_encode([$redis->auth(['default', 'sesame']), $redis->select(3), $redis->ping(), $redis->info()['role'],
    $call($redis), array_column($call($call($redis->pipeline()))->exec(), 0),
    $call($redis->multi()->del("k\\0\\xff"))->exec()]);
"""


@pytest.mark.parametrize("protocol", ["-2", "-3"])
def test_redis_cli(serve, store_url, protocol):
    server = launch(serve, store_url, env=TOKEN)
    output = cli(server, protocol, "-a", "sesame", "-n", 4, stdin="cl.throttle k 15 30 6000\nDEL k\n")
    assert output.split() == ["0", "16", "15", "-1", "200", "1"]


def test_redis_cli_pipes(serve):
    assert "errors: 0, replies: 3000" in cli(launch(serve), "--pipe", stdin="CL.THROTTLE k 1 1 60\r\n" * 3000)


def test_phpredis(serve, store_url):
    port = launch(serve, store_url, env=TOKEN).port("resp")
    output = subprocess.check_output([program("php"), "-r", PHP, str(port)], timeout=60)
    fresh = [0, 2, 1, -1, DAY]
    assert json.loads(output) == [True, True, True, "master", fresh, [0, 1], [1, fresh]]


def test_the_flag_needs_no_file(serve):
    client = connect(serve(None, env={"PENSTOCK_RESP": "127.0.0.1:0"}), client_name="app", password="any")
    assert (client.client_getname(), client.info()["loading"], daily(client, "k", 1)[0]) == ("app", 0, 0)


def test_commands_of_a_connection(serve):
    server = launch(serve)
    cases = {"PING": "+PONG", "ping a": "$1\r\na", "ECHO a": "$1\r\na", "SELECT 15": "+OK", "COMMAND": "*0",
             "COMMAND COUNT": ":0", "COMMAND DOCS": "*0", "CLIENT GETNAME": "$-1", "CLIENT ID": ":",
             "CLIENT SETINFO lib-name x": "+OK", "CLIENT NO-EVICT on": "+OK", "INFO server": "$",
             "HELLO": "*14", "HELLO 2": "*14", "HELLO 3 AUTH a b SETNAME c": "%7", "HELLO 4": "-NOPROTO",
             "HELLO 3 AUTH a": "-ERR Syntax", "SELECT -1": "-ERR DB", "SELECT 2147483648": "-ERR DB",
             "CLIENT KILL": "-ERR unknown subcommand", "GET k": "-ERR unknown command", "DEL": "-ERR wrong number",
             "AUTH": "-ERR wrong number", "EXEC": "-ERR", "DISCARD": "-ERR"}
    for command, start in cases.items():
        assert exchange(server, frame(*command.split())).decode().startswith(start), command
    assert exchange(server, b"HELLO 3\nCLIENT GETNAME\nCOMMAND DOCS\nQUIT\nPING\n").endswith(b"_\r\n%0\r\n+OK\r\n")
    for words in ["a\r\n+OK"], ["CLIENT", "a\r\n+OK"], ["HELLO", 3, "a\r\n+OK"]:
        assert exchange(server, frame(*words)).count(b"\n") == 1


def test_transactions(serve, store_url):
    server, charge = launch(serve, store_url), b"CL.THROTTLE k 0 1 86400\n"
    assert exchange(server, b"MULTI\n" + charge + b"DISCARD\nMULTI\nEXEC\nMULTI\n" + charge) == (
        b"+OK\r\n+QUEUED\r\n+OK\r\n+OK\r\n*0\r\n+OK\r\n+QUEUED\r\n")
    large = exchange(server, b"MULTI\n" + charge + frame("ECHO", "x" * 60000) * 18 + b"EXEC\nPING\n")
    assert b"over 1 MiB\r\n-EXECABORT" in large and large.endswith(b"+PONG\r\n")
    assert exchange(server, b"MULTI\nMULTI\n" + charge + b"DEL k\nEXEC\nPING\n").endswith(
        b"nested\r\n+QUEUED\r\n+QUEUED\r\n*2\r\n*5\r\n:0\r\n:1\r\n:0\r\n:-1\r\n:86400\r\n:1\r\n+PONG\r\n")


def test_nothing_is_served_before_the_password(serve):
    server = launch(serve, env=TOKEN)
    replies = exchange(server, b"AUTH sesam\nHELLO 3 AUTH default no\nHELLO 3\nCL.THROTTLE k 0 1 86400\nDEL k\nMULTI\n"
                               b"PING\nINFO\nAUTH sesame\nDEL k\n").splitlines()
    assert [reply.split()[0] for reply in replies] == [b"-WRONGPASS"] * 2 + [b"-NOAUTH"] * 6 + [b"+OK", b":0"]
    assert connect(server, username="anyone", password="sesame").ping()


def test_a_listener_with_its_own_guard_does_not_take_the_api_token(serve, tmp_path):
    own = launch(serve, env=TOKEN, listen={"resp": {"token": "own"}})
    assert [line[:4] for line in exchange(own, b"AUTH sesame\nAUTH own\n").splitlines()] == [b"-WRO", b"+OK"]
    assert connect(launch(serve, env=TOKEN, listen={"resp": {"insecure": True}})).ping()

    authority = Authority(tmp_path)
    certificate, key = authority.issue("localhost")
    tls = {"cert_file": certificate, "key_file": key, "ca_file": authority.certificate}
    server = launch(serve, env=TOKEN, listen={"resp": {"tls": tls}})
    trusting = {"ssl": True, "ssl_ca_certs": authority.certificate}
    assert connect(server, **trusting, ssl_certfile=certificate, ssl_keyfile=key).ping()
    with pytest.raises(redis.ConnectionError):
        connect(server, **trusting).ping()


def test_an_unguarded_listener_beyond_loopback_is_refused():
    result = run("check", "--resp", "0.0.0.0:6379")
    assert result.returncode == 1 and "listen.resp" in result.stderr
