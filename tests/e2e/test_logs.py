"""The log: its two formats, sampled refusals, and what must stay out of it."""
import json
import re
import signal
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from parts.penstock import PROGRAM, Client, run
from parts.process import Process, free_port
from parts.store_load import check

POLICIES = {"api": {"per": "tenant", "limits": {"all": "1/366d"}}}
LOOPBACK = ("--api", "127.0.0.1:0", "--admin", "127.0.0.1:0")
formats = pytest.mark.parametrize("form", ["text", "json"])


class Logger(Process):
    """Penstock, whose ports are found in a log of either format."""

    def __init__(self, folder, log, *flags, env=None, **sections):
        self.file = folder / "policy.yaml"
        self.file.write_text(json.dumps({"policies": POLICIES, "log": log, **sections}))
        super().__init__([PROGRAM, "serve", "-c", self.file, *LOOPBACK, *flags], folder / "log", env)
        self.await_line("ready, with")

    def await_line(self, text):
        self.wait_until(lambda: text in self.log(), text)

    def client(self, listener="api"):
        return Client(int(re.search(rf"{listener} listening on [\d.]+:(\d+)", self.log())[1]))

    def admin(self, method, path, body=None, headers=None):
        with closing(self.client("admin")) as client:
            status, _, answer = client.request(method, path, body and json.dumps(body), headers)
        assert status == 200, answer
        return answer.decode()

    def reload(self, text, outcome):
        self.file.with_name("next").write_text(text)
        self.file.with_name("next").replace(self.file)
        self.child.send_signal(signal.SIGHUP)
        self.await_line(outcome)

    def lines(self):
        """All of them, once it has ended."""
        assert self.stop() == 0
        return self.log_path.read_bytes().decode().removesuffix("\n").split("\n")

    def refusals(self):
        return [entry for entry in map(json.loads, self.lines()) if entry["message"] == "refused"]


@pytest.fixture
def launch(running, tmp_path):
    return lambda log, *flags, **options: running(Logger(tmp_path, log, *flags, **options))


def refuse(server, times, tenant="acme"):
    with closing(server.client()) as client:
        for _ in range(times):
            assert not client.check("api", tenant=tenant, cost=2)["allowed"]


def test_a_refusal_as_text(launch):
    server = launch({})
    for dry_run in (False, True, False):
        check(server, "api", tenant="acme", dry_run=dry_run)
    [line] = [line for line in server.lines() if " refused " in line]
    assert re.fullmatch(r'\d{4}-\d\d-\d\dT[\d:]{8}\.\d{3}Z info refused '
                        r'reason="limited" policy="api" limit="all" subject="tenant=acme" unlogged=0', line)


def test_every_line_of_a_life_is_json(launch):
    server = launch({"format": "json"}, store=f"redis://127.0.0.1:{free_port()}")
    server.await_line("store unavailable")
    server.reload('policies: {"a\\"\\n": 1}', "reload failed")
    server.reload(json.dumps({"policies": POLICIES}), "reloaded the policies")
    entries = [json.loads(line) for line in server.lines()]
    assert {tuple(entry) for entry in entries} == {("time", "level", "message")}
    assert {entry["level"] for entry in entries} == {"info", "warning", "error"}
    assert entries[-1]["message"] == "stopped"


@pytest.mark.parametrize("in_file, variable, flag, is_json", [
    ("json", None, None, True), ("text", "json", None, True), ("json", "json", "text", False),
    ("text", None, "JSON", True)])
def test_the_flag_beats_the_variable_and_the_file(launch, in_file, variable, flag, is_json):
    server = launch({"format": in_file}, *(["--log-format", flag] if flag else []),
                    env={"PENSTOCK_LOG_FORMAT": variable} if variable else {})
    assert {line.startswith("{") for line in server.lines()} == {is_json}


@pytest.mark.parametrize("log, flags, cause", [
    ({"format": "xml"}, [], "json"), ({"refusals_per_minute": -1}, [], "refusals_per_minute"),
    ({"refusals_per_minute": 60001}, [], "refusals_per_minute"), ({"level": "info"}, [], "level"),
    ({}, ["--log-format", "xml"], "use text or json")])
def test_bad_settings_are_named(tmp_path, log, flags, cause):
    (tmp_path / "policy.yaml").write_text(json.dumps({"policies": POLICIES, "log": log}))
    done = run("serve", "-c", tmp_path / "policy.yaml", *LOOPBACK, *flags)
    assert done.returncode == (2 if flags else 1) and cause in done.stderr


@pytest.mark.parametrize("rate, cause", [("often", "often"), ("1/s", "in use")])
def test_a_failed_start_is_json_too(running, tmp_path, rate, cause):
    port = running(socket.create_server(("127.0.0.1", 0))).getsockname()[1]
    (tmp_path / "policy.yaml").write_text(json.dumps({"policies": {"api": {"limits": {"all": rate}}}}))
    done = run("serve", "-c", tmp_path / "policy.yaml", "--api", f"127.0.0.1:{port}", "--admin", "off",
               "--log-format", "json")
    assert done.returncode == 1 and cause in done.stderr
    assert [json.loads(line) for line in done.stderr.splitlines()][-1]["level"] == "error"


@pytest.mark.parametrize("log, rate", [({}, 10), ({"refusals_per_minute": 0}, 0), ({"refusals_per_minute": 3}, 3)])
def test_a_flood_writes_few_lines(launch, log, rate):
    server = launch({"format": "json", **log}, "--threads", "3")
    began = time.monotonic()
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(lambda number: refuse(server, 200, str(number)), range(6)))
    assert rate <= len(server.refusals()) <= rate * (1 + (time.monotonic() - began) / 60)


def test_a_line_counts_those_left_out(launch):
    server = launch({"format": "json", "refusals_per_minute": 120}, "--threads", "1")
    sent = 0

    def logs_after_a_gap():
        nonlocal sent
        refuse(server, 20, f"batch{sent}")
        sent += 20
        return re.search(r'"unlogged":[1-9]', server.log())

    server.wait_until(logs_after_a_gap, "a line after some were left out")
    assert sent - 20 < sum(1 + entry["unlogged"] for entry in server.refusals()) <= sent


@formats
@pytest.mark.parametrize("text", ['a\r\n\x1b[2J\x00\x7f"\\{}%v', "a\x85\u2028\u2029", "a\x9b2J\u202e"],
                         ids=["ascii", "line-ends", "c1-and-bidi"])
def test_strangers_text_stays_text(launch, form, text):
    server = launch({"format": form})
    refuse(server, 1, text)
    server.admin("POST", "/v1/block", {"attributes": {"tenant": text}})
    server.reload(json.dumps({"policies": POLICIES, text: 1}), "reload failed")
    lines = server.lines()
    assert sum("tenant=a" in line for line in lines) == 2
    for line in lines:
        assert line.isprintable(), ascii(line)
        assert json.loads(line)["time"] if form == "json" else re.match(r"\S+Z (info|warning|error) ", line)


def test_a_long_subject_makes_a_short_line(launch):
    server = launch({"format": "json"})
    refuse(server, 1, "x" * 100_000)
    [entry] = server.refusals()
    assert len(entry["subject"]) < 300


@formats
def test_no_secret_is_shown(launch, form):
    token = "hush-token-" * 3
    server = launch({"format": form}, env={"PENSTOCK_ADMIN_TOKEN": token}, attributes={"tenant": {"secret": True}},
                    store={"url": f"redis://ann:hush-password@127.0.0.1:{free_port()}", "secret": "hush-key" * 4},
                    policies={"api": POLICIES["api"] | {"on_store_error": "local"}})
    server.await_line("store unavailable")
    refuse(server, 1, "hush-tenant")
    shown = [server.admin("GET", path, headers={"X-Penstock-Token": token}) for path in ("/metrics", "/v1/status")]
    log = "\n".join(server.lines())
    assert "tenant=#" in log and "tenant=#" in shown[1]
    assert "hush" not in log + "".join(shown)
