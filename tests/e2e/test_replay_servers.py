"""Logs that real nginx, Caddy, HAProxy and Traefik wrote replay to the counts of an independent computation."""
import json
import os
import random
import socket
from collections import Counter
from contextlib import closing

import pytest

from parts.nginx import Nginx
from parts.penstock import Client
from parts.process import Process, accepts, free_port, program, wait_for
from replay_cases import listed, policy, refusals, report_of, write

POLICY = """
attributes: {tenant: {header: X-Tenant, trusted: true}}
policies:
  login: {per: ip, limits: {a: {rate: 3/366d, algorithm: sliding_log}}}
  api: {per: tenant, limits: {a: {rate: 7/366d, algorithm: sliding_log}}}
routes:
  - {match: POST /login, policies: [login]}
  - {match: /api/**, policies: [api]}
"""
CUSTOM = """log_format custom '$msec|$remote_addr|$host|"$request"|'\n  '$status|"$http_x_tenant"|$request_time';"""
NGINX = """pid /tmp/nginx.pid;
events {}
http {
  client_body_temp_path /tmp/a; proxy_temp_path /tmp/b; fastcgi_temp_path /tmp/c;
  uwsgi_temp_path /tmp/d; scgi_temp_path /tmp/e;
  %s
  log_format json escape=json '{"time":"$time_iso8601","remote_addr":"$remote_addr","request":"$request",'
                              '"status":$status,"http_x_tenant":"$http_x_tenant"}';
  access_log /tmp/combined.log combined;
  access_log /tmp/custom.log custom;
  access_log /tmp/json.log json;
  server { listen 127.0.0.1:8000; return 204; }
}""" % CUSTOM


def send_traffic(port):
    """Returns the refusals that POLICY owes each subject."""
    chance, logins, calls = random.Random(8), [], []
    for _ in range(120):
        address, tenant = f"127.0.0.{chance.randint(1, 5)}", chance.choice(["acme", 'say "hi"', "a\\b", "x y"])
        method, path = chance.choice([("POST", "/login"), ("GET", "/login"), ("GET", '/api/v1?q="x"'), ("GET", "/")])
        with closing(Client(port)) as client:
            client.connection.source_address = (address, 0)
            client.request(method, path, headers={"X-Tenant": tenant, "User-Agent": tenant})
        logins += [(0, address)] * (method == "POST")
        calls += [(0, tenant)] * path.startswith("/api")
    return refusals(logins, 3, 1) + refusals(calls, 7, 1, "tenant")


def written(log, lines):
    wait_for(lambda: log.exists() and log.read_bytes().count(b"\n") >= lines, f"{lines} lines in {log.name}")
    return log


def assert_counts(report, owed, name):
    assert listed(report["subjects"]) == owed and len(owed) > 5
    assert (report["allowed"], report["refused"], report["unreadable"]) == (120 - owed.total(), owed.total(), 0)
    assert report["logs"][0]["format"] == name


@pytest.mark.parametrize("log, name, flags", [("combined", "combined", ["--field", "tenant=http_user_agent"]),
                                              ("custom", "given", ["--format", CUSTOM]), ("json", "json", [])])
def test_nginx(running, tmp_path, log, name, flags):
    (tmp_path / "example").mkdir()
    write(tmp_path / "example/nginx.conf", [NGINX])
    nginx = running(Nginx(tmp_path, tmp_path / "example", {}))
    owed = send_traffic(nginx.port)
    with socket.create_connection(("127.0.0.1", nginx.port), timeout=30) as stranger:
        stranger.sendall(b"\x16\x03\x01\x02\xfc\xff\r\n\r\n")  # TLS to a plain port.
        assert stranger.recv(1)
    report = report_of(tmp_path, POLICY, written(nginx.folder / f"{log}.log", 121), *flags)
    assert_counts(report, owed, name)
    assert report["without_request"] == 1


@pytest.fixture
def launch(running, tmp_path):
    def start(port, *command):
        homes = dict.fromkeys(["HOME", "XDG_CONFIG_HOME", "XDG_DATA_HOME"], str(tmp_path))
        server = running(Process(command, tmp_path / "output", homes))
        server.wait_until(lambda: accepts(port), "the server to listen")
        return server
    return start


@pytest.fixture
def caddy(launch, tmp_path):
    def start(port, site):
        write(tmp_path / "Caddyfile", ["{", "admin off", "}", f"http://:{port} {{", "bind 127.0.0.1", *site, "}"])
        return launch(port, program("caddy"), "run", "--config", "Caddyfile")
    return start


def test_caddy(caddy, tmp_path):
    caddy(port := free_port(), ["log {", "output file access.log", "}", "respond 204"])
    owed = send_traffic(port)
    assert_counts(report_of(tmp_path, POLICY, written(tmp_path / "access.log", 120)), owed, "caddy")


def test_caddys_error_entries_are_not_requests(caddy, tmp_path):
    """A bare `log` writes to standard error, where a 502 gets an error entry beside its access entry."""
    server = caddy(port := free_port(), ["log", f"reverse_proxy 127.0.0.1:{free_port()}"])
    with closing(Client(port)) as client:
        assert [client.request("GET", "/")[0] for _ in range(3)] == [502] * 3
    server.wait_until(lambda: server.log().count("handled request") == 3, "three access entries")
    report = report_of(tmp_path, policy("3/366d"), server.log_path)
    assert (report["allowed"], report["refused"]) == (3, 0)


@pytest.mark.parametrize("form", ["raw", "rfc3164", "rfc5424", "iso"])
def test_haproxy(launch, tmp_path, form):
    port = free_port()
    write(tmp_path / "haproxy.cfg", [
        "global", "maxconn 200", f"log stdout format {form} local0",
        "frontend web", "mode http", "timeout client 30s", "log global", "option httplog", "option dontlognull",
        f"bind 127.0.0.1:{port}", "capture request header X-Tenant len 20", "http-request return status 204"])
    server = launch(port, program("haproxy"), "-db", "-f", "haproxy.cfg")
    owed = send_traffic(port)
    server.wait_until(lambda: server.log().count(' HTTP/1.1"\n') == 120, "120 lines")
    log = write(tmp_path / "access.log", [text for text in server.log().splitlines() if " HTTP/1.1" in text])
    # HAProxy writes a quote in a captured header as #22.
    owed = Counter({subject.replace('"', "#22"): count for subject, count in owed.items()})
    assert_counts(report_of(tmp_path, POLICY, log, "--field", "tenant=captured_headers"), owed, "haproxy")


class TestTraefik:
    """Collected as test_traefik.py is."""
    __test__ = bool(os.environ.get("PENSTOCK_TEST_TRAEFIK")) or os.environ.get("CI") == "true"

    @pytest.mark.parametrize("form, name, flags", [("json", "traefik", []),
                                                   ("common", "combined", ["--field", "tenant=http_user_agent"])])
    def test_its_log(self, launch, tmp_path, form, name, flags):
        port, log = free_port(), tmp_path / "access.log"
        settings = {"global": {"checkNewVersion": False, "sendAnonymousUsage": False},
                    "entryPoints": {"web": {"address": f"127.0.0.1:{port}"}},
                    "accessLog": {"filePath": str(log), "format": form, "addInternals": True,
                                  "fields": {"headers": {"defaultMode": "keep"}}}}
        write(tmp_path / "traefik.yaml", [json.dumps(settings)])
        server = launch(port, os.path.abspath(os.environ["PENSTOCK_TEST_TRAEFIK"]), "--configFile", "traefik.yaml")
        with closing(Client(port)) as client:  # It listens before it logs.
            server.wait_until(lambda: client.request("GET", "/ready") and log.exists() and log.stat().st_size, "a log")
        owed = send_traffic(port)

        def later_lines():
            return [one for one in log.read_text().split("\n")[:-1] if "/ready" not in one]
        wait_for(lambda: len(later_lines()) == 120, "120 lines")
        server.kill()
        if form == "common":  # Traefik escapes nothing there, so only the addresses can be read back.
            report = report_of(tmp_path, POLICY.replace("[api]", "[]"), write(log, later_lines()), *flags)
            assert listed(report["subjects"]) == {key: n for key, n in owed.items() if key.startswith("ip=")}
        else:
            assert_counts(report_of(tmp_path, POLICY, write(log, later_lines()), *flags), owed, name)
