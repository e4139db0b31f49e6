"""Real Express and ASGI apps, and the installed packages that they use."""
import collections
import contextlib
import http.client
import json
import re
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

from clients.mock_server import MockServer
from clients.packages import node_project, python_project, run
from parts.penstock import Client
from parts.process import ROOT, Process, accepts, free_port, program, wait_for

POLICY = {"policies": {
    "api": {"per": "tenant", "fallback": "ip", "limits": {"day": "100/day"}},
    "one": {"per": "ip", "limits": {"day": "1/day"}},
}}
WORKERS = 8

every_framework = pytest.mark.parametrize("framework", ["express", "express4", "starlette"])


@pytest.fixture
def node(tmp_path_factory):
    return node_project(tmp_path_factory.getbasetemp())


@pytest.fixture
def python(tmp_path_factory):
    return python_project(tmp_path_factory.getbasetemp())


@pytest.fixture
def address(serve):
    return f"tcp://127.0.0.1:{serve(POLICY).port()}"


@pytest.fixture
def start_app(framework, request, running, tmp_path):
    def start(address, workers=1):
        port = free_port()
        if framework == "starlette":
            project = request.getfixturevalue("python")
            command = [project / "venv/bin/python", "-m", "uvicorn", "app:app", "--app-dir", project,
                       "--host", "127.0.0.1", "--port", port, "--workers", workers,
                       "--lifespan", "on", "--timeout-keep-alive", 600]
        else:
            command = [program("node"), request.getfixturevalue("node") / "app.mjs", framework, port, workers, address]
        app = running(Process(command, tmp_path / "app.log", {"PENSTOCK_ADDRESS": address}))
        for ready in range(1, workers + 1):
            app.wait_until(lambda: app.log().count("Application startup complete.") >= ready, "a worker")
        app.wait_until(lambda: accepts(port), "the app to listen")
        return port
    return start


def fetch(port, path, method="GET", **headers):
    with contextlib.closing(Client(port)) as client:
        return client.request(method, path, headers={f"X-{name}": value for name, value in headers.items()})


@pytest.mark.parametrize("framework", ["express", "starlette"])
def test_eight_workers_admit_exactly_100(start_app, address, running):
    port = start_app(address, WORKERS)
    # One kept connection to each worker makes sure that all of them take part.
    clients = {}

    def reach_every_worker():
        client = Client(port)
        worker = client.request("GET", "/free")[1]["X-Worker"]
        if worker in clients:
            client.close()
        else:
            clients[worker] = running(contextlib.closing(client))
        return len(clients) == WORKERS

    with ThreadPoolExecutor(WORKERS) as threads:
        wait_for(lambda: any([*threads.map(lambda _: reach_every_worker(), range(32))]), "every worker", 120)
        for path in ["/policy/api", "/inline"]:
            batches = threads.map(lambda client: [client.request("GET", path) for _ in range(40)], clients.values())
            responses = [response for batch in batches for response in batch]

            assert collections.Counter(status for status, _, _ in responses) == {200: 100, 429: 220}
            assert len({headers["X-Worker"] for _, headers, _ in responses}) == WORKERS
            remaining = [int(headers["X-RateLimit-Remaining"]) for status, headers, _ in responses if status == 200]
            assert sorted(remaining) == list(range(100))


@every_framework
def test_the_middleware_relays_decisions(start_app, address):
    port = start_app(address)
    status, headers, body = fetch(port, "/policy/api", tenant="acme", cost="100")
    assert (status, headers["X-RateLimit-Remaining"], body) == (200, "0", b"ok")

    status, headers, body = fetch(port, "/policy/api", tenant="acme")
    assert (status, headers["Content-Type"], headers["Cache-Control"]) == (429, "application/json", "no-store")
    assert json.loads(body)["retry_after_seconds"] == int(headers["Retry-After"])

    assert fetch(port, "/policy/api")[1]["X-RateLimit-Remaining"] == "99"
    assert "X-RateLimit-Remaining" not in fetch(port, "/free")[1]
    assert fetch(port, "/policy/nope")[::2] == (500, b"unknown_policy")

    assert fetch(port, "/shaped")[0] == 200
    status, headers, body = fetch(port, "/shaped")
    assert (status, headers["X-RateLimit-Remaining"], body) == (429, "0", b"slow down: limited")


@every_framework
def test_the_middleware_answers_with_the_policys_refusal(start_app, serve, tmp_path):
    refusals = {
        "paid": {"status": 402, "content_type": "text/html; charset=utf-8", "body": "<p>Zoë: {policy}</p>"},
        "busy": {"status": 503, "rate_headers": False},
        "problem": {"status": 499, "format": "problem"},
        "one": {"status": 402, "format": "openai"},
    }
    server = serve({"policies": {name: POLICY["policies"]["one"] | {"refusal": refusal}
                                 for name, refusal in refusals.items()}})
    port = start_app(f"tcp://127.0.0.1:{server.port()}")

    def refusal_of(path):
        assert fetch(port, path)[0] == 200
        status, headers, body = fetch(port, path)
        assert (int(headers["Retry-After"]) > 0, headers["Cache-Control"]) == (True, "no-store")
        return (status, headers["Content-Type"], headers.get("X-RateLimit-Remaining")), body.decode()

    assert refusal_of("/policy/paid") == ((402, "text/html; charset=utf-8", "0"), "<p>Zoë: paid</p>")
    head, body = refusal_of("/policy/busy")
    assert (head, json.loads(body)["error"]) == ((503, "application/json", None), "rate_limited")
    head, body = refusal_of("/policy/problem")
    assert (head, json.loads(body)["status"]) == ((499, "application/problem+json", "0"), 499)
    (status, _, _), body = refusal_of("/shaped")
    assert (status, body) == (402, "slow down: limited")
    assert "failing" not in (tmp_path / "app.log").read_text()


@every_framework
def test_an_inner_refusal_has_none_of_an_outer_limiters_headers(start_app, serve):
    server = serve({"policies": {"one": POLICY["policies"]["one"] | {"refusal": {"rate_headers": False}}}})
    port = start_app(f"tcp://127.0.0.1:{server.port()}")
    status, headers, _ = fetch(port, "/stacked")
    assert (status, headers["X-RateLimit-Limit"]) == (200, "1")
    status, headers, _ = fetch(port, "/stacked")
    assert (status, [name for name in headers if "ratelimit" in name.lower()]) == (429, [])
    assert int(headers["Retry-After"]) > 0


@every_framework
def test_the_middleware_charges_a_cost_by_unit(start_app, address):
    port = start_app(address)
    answers = [fetch(port, "/tokens") for _ in range(2)]
    assert [(status, headers["X-RateLimit-Remaining"]) for status, headers, _ in answers] == [(200, "40"), (429, "40")]


@every_framework
def test_the_middleware_sends_ip_route_method_and_path(start_app, running, framework):
    mock = running(MockServer())
    port = start_app(mock.address)
    fetch(port, "/shop/items/a%2541?page=2", "POST")
    fetch(port, "/unrouted/7")
    item, rest = ("/shop/items/{id}", "/*") if framework == "starlette" else ("/shop/items/:id", "/unrouted/*")
    assert [request["attributes"] for request in mock.requests] == [
        {"ip": "127.0.0.1", "route": item, "method": "POST", "path": "/shop/items/a%2541"},
        {"ip": "127.0.0.1", "route": rest, "method": "GET", "path": "/unrouted/7"}]


@every_framework
def test_the_middleware_follows_the_failure_modes_and_logs(start_app, running, tmp_path):
    dead = running(socket.socket())
    dead.bind(("127.0.0.1", 0))
    port = start_app(f"tcp://127.0.0.1:{dead.getsockname()[1]}")
    assert fetch(port, "/policy/api")[0] == 200
    status, headers, body = fetch(port, "/policy/strict")
    assert (status, headers["Retry-After"], json.loads(body)["error"]) == (503, "1", "store_unavailable")
    log = (tmp_path / "app.log").read_text()
    assert "failing open for api" in log and "failing closed for strict" in log


def test_the_documented_asgi_app_runs_on_a_unix_socket(python, address, running, tmp_path_factory):
    folder = tmp_path_factory.mktemp("uds")
    example = re.findall(r"```python\n(.*?)```", (ROOT / "docs/reference/python.md").read_text(), re.DOTALL)[0]
    before, after = example.split('"tcp://127.0.0.1:8080"')
    (folder / "app.py").write_text(f'{before}"{address}", timeout=30{after}')
    app = running(Process([python / "venv/bin/python", "-m", "uvicorn", "app:app", "--app-dir", folder,
                           "--uds", folder / "socket", "--forwarded-allow-ips", "*"], folder / "app.log"))
    app.wait_until(lambda: "Uvicorn running on" in app.log(), "the app to listen")

    for headers in [{}, {"X-Forwarded-For": "192.0.2.1"}]:
        connection = running(contextlib.closing(http.client.HTTPConnection("localhost")))
        connection.sock = socket.socket(socket.AF_UNIX)
        connection.sock.settimeout(60)
        connection.sock.connect(str(folder / "socket"))
        connection.request("GET", "/", headers=headers)
        response = connection.getresponse()
        assert (response.status, response.headers["X-RateLimit-Remaining"], response.read()) == (200, "99", b"Hello")


def test_the_packages_have_the_servers_version_and_no_dependencies(node, python):
    [version] = re.findall(r' version = "(.*)"', (ROOT / "src/base/version.hpp").read_text())
    manifest = json.loads((node / "node_modules/penstock/package.json").read_text())
    assert (manifest["version"], manifest.get("dependencies")) == (version, None)
    [metadata] = python.glob(f"venv/lib/*/site-packages/penstock-{version}.dist-info/METADATA")
    assert "Requires-Dist" not in metadata.read_text()


def test_the_wheel_carries_its_types(python):
    assert "Success" in run(python, python / "venv/bin/python", "-m", "mypy", "--strict", "driver.py", "app.py")


def test_the_node_client_by_itself(node, address):
    assert "# fail 0" in run(node, program("node"), "--test-reporter=tap", "client.test.mjs", PENSTOCK_ADDRESS=address)


def test_the_python_clients_by_themselves(python, address):
    run(python, python / "venv/bin/python", "-m", "unittest", "client_test", PENSTOCK_ADDRESS=address)
