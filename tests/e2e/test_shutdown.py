"""server.drain_delay, the admin port during a drain, systemd's notifications, and a rolling restart."""
import collections
import http.client
import json
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from parts import http2 as h2
from parts.haproxy import HAProxy
from parts.penstock import Client
from parts.process import accepts, free_port, wait_for
from parts.redis_server import RedisServer
from parts.store_load import check
from parts.upstream import request
from parts.wire import Wire

QUOTA = 10_000_000
POLICIES = {"api": {"per": "global", "limits": {"all": {"rate": f"{QUOTA}/366d", "algorithm": "sliding_log"}}}}
CHECK = json.dumps({"policies": ["api"]})


def get(penstock, listener, path):
    with closing(penstock.client(listener)) as client:
        status, _, body = client.request("GET", path)
    return status, body.decode().strip()


def terminate(penstock):
    penstock.child.terminate()
    penstock.wait_until(lambda: get(penstock, "admin", "/readyz")[0] == 503, "/readyz to fail")


def test_during_the_delay_readiness_fails_and_checks_are_served(serve):
    penstock = serve({"policies": POLICIES, "server": {"drain_delay": "10min", "threads": 1}})
    with closing(penstock.client()) as kept:
        assert "Connection" not in kept.request("POST", "/v1/check", CHECK)[1]
        terminate(penstock)
        status, headers, _ = kept.request("POST", "/v1/check", CHECK)
    assert (status, headers["Connection"]) == (200, "close")
    assert check(penstock, "api")["limits"][0]["remaining"] == QUOTA - 3
    assert get(penstock, "admin", "/readyz") == (503, '{"status":"draining","store":"available"}')
    assert get(penstock, "api", "/healthcheck") == (500, "draining")
    assert get(penstock, "admin", "/healthz")[0] == 200
    assert "no longer ready; serving for another 10min" in penstock.log()
    assert penstock.stop() == 0  # The second signal does not wait for the delay.


def test_during_the_delay_grpc_is_unhealthy_and_still_decides(running, tmp_path):
    penstock = running(h2.start_grpc(tmp_path, drain_delay="10min", threads=1))
    client = running(h2.Http2(penstock))
    watch = client.begin(h2.framed(b""), h2.WATCH)
    client.sync()
    terminate(penstock)
    assert client.finish(watch).codes() == [h2.SERVING, h2.NOT_SERVING]
    assert client.call(h2.framed(b""), h2.CHECK).codes() == [h2.NOT_SERVING]
    assert client.call().codes() == [h2.OK]
    assert h2.serves(penstock)
    assert client.goaways == []


@pytest.mark.parametrize("threads", [1, 3])
def test_the_admin_port_answers_until_the_last_request_has_ended(start, app, threads):
    proxy = start(app, server={"threads": threads, "drain_delay": "50ms", "drain_timeout": "10min"})
    scraper, idle = proxy.connect("admin"), proxy.connect()
    assert idle.ask(request("GET /")).status == 200
    caller, call = proxy.begin(request("GET /manual"))
    terminate(proxy)
    assert idle.ends()
    assert not accepts(proxy.port("proxy"))
    assert scraper.ask(b"GET /metrics HTTP/1.0\r\n\r\n").status == 200
    assert get(proxy, "admin", "/readyz")[0] == 503
    with Wire(proxy.port("admin")):  # An idle admin connection does not hold up the exit.
        call.send(b"HTTP/1.1 204 No Content\r\n\r\n")
        assert caller.read().status == 204
        assert proxy.child.wait(30) == 0


def test_an_admin_request_that_has_begun_is_answered_before_the_exit(serve):
    penstock = serve({"policies": POLICIES, "server": {"drain_timeout": "10min", "request_timeout": "10min"}})
    body = b'{"policy": "api", "attributes": {}}'
    with Wire(penstock.port("admin")) as wire:
        head = b"POST /v1/explain HTTP/1.1\r\nHost: localhost\r\nExpect: 100-continue\r\nContent-Length: %d\r\n\r\n"
        assert wire.ask(head % len(body)).status == 100
        terminate(penstock)
        assert wire.ask(body).status == 200
    assert penstock.child.wait(30) == 0


@pytest.mark.parametrize("abstract", [False, True])
def test_systemd_is_told_of_readiness_and_of_the_stop(serve, tmp_path_factory, abstract):
    path = str(tmp_path_factory.mktemp("systemd") / "notify")
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind("\0" + path if abstract else path)
        manager.settimeout(30)
        penstock = serve({"policies": POLICIES}, env={"NOTIFY_SOCKET": "@" + path if abstract else path})
        assert manager.recv(100) == b"READY=1"
        assert check(penstock, "api")["allowed"]
        assert penstock.stop() == 0
        assert manager.recv(100) == b"STOPPING=1"


@pytest.mark.parametrize("path, cause", [("/nowhere", "No such file"), ("/" + "x" * 200, "File name too long")])
def test_a_notification_that_fails_is_logged(serve, path, cause):
    penstock = serve({"policies": POLICIES}, env={"NOTIFY_SOCKET": path})
    assert check(penstock, "api")["allowed"]
    [line] = [line for line in penstock.log().splitlines() if "cannot send READY=1" in line]
    assert cause in line


@pytest.mark.parametrize("mode", ["http", "tcp"])
def test_a_rolling_restart_behind_haproxy_loses_no_request(serve, running, tmp_path, mode):
    policy = {"store": {"url": running(RedisServer(tmp_path)).url, "timeout": "20s"}, "policies": POLICIES,
              "server": {"drain_delay": "3s"}}
    ports = {example: free_port() for example in (8081, 8082, 9081, 9082)}
    addresses = [{"api": f"127.0.0.1:{ports[8080 + n]}", "admin": f"127.0.0.1:{ports[9080 + n]}"} for n in (1, 2)]
    instances = [serve(policy, **address) for address in addresses]
    # Without retries, HAProxy cannot hide a refused connection. The frequent probes leave a busy machine slack.
    haproxy = running(HAProxy(tmp_path, {
        "mode http": f"mode {mode}\n  retries 0", "inter 1s": "inter 200ms", "connect 1s": "connect 20s",
        "option httpchk": "timeout check 20s\n  option httpchk",
        **{f":{8080 + n} port {9080 + n}": f":{ports[8080 + n]} port {ports[9080 + n]}" for n in (1, 2)}}))
    stopping = threading.Event()

    def call_until_stopped(keep_alive):
        outcomes, client = collections.Counter(), Client(haproxy.port)
        while not stopping.wait(0.005):
            try:
                outcomes[client.request("POST", "/v1/check", CHECK)[0]] += 1
            except (OSError, http.client.HTTPException) as error:
                outcomes[repr(error)] += 1
                client.close()
            if not keep_alive:
                client.close()
        client.close()
        return outcomes

    def await_traffic(penstock):
        wait_for(lambda: json.loads(get(penstock, "admin", "/v1/status")[1])["checks"]["allowed"] >= 20, "traffic")

    with ThreadPoolExecutor(4) as pool:
        callers = [pool.submit(call_until_stopped, keep_alive) for keep_alive in (True, True, False, False)]
        try:
            for old, address in zip(instances, addresses):
                await_traffic(old)
                assert old.stop() == 0
                renewed = serve(policy, **address)
                await_traffic(renewed)
        finally:
            stopping.set()
    outcomes = sum((caller.result() for caller in callers), collections.Counter())
    assert list(outcomes) == [200], haproxy.log()
    assert check(renewed, "api", dry_run=True)["limits"][0]["remaining"] == QUOTA - outcomes[200] - 1
