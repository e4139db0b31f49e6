"""The archive and the image that scripts/package makes, run in roots that hold nothing else."""
import datetime
import json
import os
import platform
import re
import shutil
import subprocess
import zoneinfo
from contextlib import closing

import pytest

from parts.isolation import IS_ROOT, Network, in_root
from parts.penstock import PROGRAM, Client, run
from parts.process import ROOT, Process, free_port, program
from parts.store_certificates import Authority
from parts.wire import Wire

VERSION = run("--version").stdout.split()[1]
NAME = f"penstock-{VERSION}-linux-{platform.machine()}"
FORWARDED = {"X-Forwarded-Method": "GET", "X-Forwarded-Uri": "/", "X-Forwarded-For": "192.0.2.1"}


def call(*command, **options):
    return subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=600, check=False, **options)


def output(*command, **options):
    result = call(*command, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture(scope="module")
def packed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("packed")
    output(ROOT / "scripts/package", folder, env=os.environ | {"PENSTOCK_PROGRAM": PROGRAM})
    output("tar", "--extract", "--file", f"{NAME}.tar.gz", cwd=folder)
    return folder


@pytest.fixture
def root(packed, tmp_path_factory):
    """A folder that holds only the archive's program."""
    folder = tmp_path_factory.mktemp("root")
    folder.chmod(0o755)
    shutil.copy(packed / NAME / "penstock", folder)
    return folder


def put(root, path, content):
    file = root / path.lstrip("/")
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_bytes(content.encode() if isinstance(content, str) else content)


def await_ready(server):
    server.wait_until(lambda: " ready, with " in server.log(), "Penstock to be ready")
    return server


@pytest.fixture
def serve_in(running, tmp_path):
    """Starts the root's program with a limit of one request, and returns the process and its port."""
    def start(root):
        port = free_port()
        return await_ready(running(Process([*in_root(root), "/penstock", "serve", "--limit", "1/366d", "--api",
                                            f"127.0.0.1:{port}", "--admin", "off"], tmp_path / "log"))), port
    return start


def statuses(port, count, headers=None):
    with closing(Client(port)) as client:
        return [client.request("GET", "/v1/auth", headers=FORWARDED | (headers or {}))[0] for _ in range(count)]


def test_the_program_limits_in_an_empty_root(root, serve_in):
    server, port = serve_in(root)
    assert statuses(port, 2) == [200, 429]
    assert server.stop() == 0


def test_the_program_needs_no_library_and_is_position_independent(packed):
    headers = output("readelf", "--file-header", "--dynamic", "--segments", packed / NAME / "penstock")
    assert "Position-Independent" in headers
    assert "NEEDED" not in headers and "INTERP" not in headers


def test_the_archive_has_the_notice_of_all_that_the_program_holds(packed):
    assert {path.name for path in (packed / NAME).iterdir()} == {"penstock", "LICENSE", "NOTICE", "licenses"}
    licenses = packed / NAME / "licenses"
    packages = dict(line.split() for line in (licenses / "VERSIONS").read_text().splitlines())
    assert all((licenses / f"{package}.txt").stat().st_size > 100 for package in packages)
    for stem in ("absl", "boost-json", "libc6", "chart.js", "cli11", "fmt", "hiredis", "nghttp2", "protobuf", "sodium",
                 "spdlog", "ssl", "stdc++", "tzdata", "utf8proc", "yaml-cpp", "zlib"):
        assert any(stem in package for package in packages), stem
    assert (licenses / "common-licenses/LGPL-2.1").is_file()


def replay_days(root, zone, times, encoding="utf-8"):
    """Replays checks at these times against one a day in the zone."""
    limit = {"rate": "1/day", "algorithm": "fixed_window", "timezone": zone}
    put(root, "policy.yaml", json.dumps({"policies": {"p": {"per": "global", "limits": {"day": limit}}}})
        .encode(encoding))
    put(root, "log", "".join(json.dumps({"time": time, "policies": ["p"]}) + "\n" for time in times).encode(encoding))
    return call(*in_root(root), "/penstock", "replay", "-c", "/policy.yaml", "--decisions", "/log")


def allowed(result):
    assert result.returncode == 0, result.stderr
    return [json.loads(line)["allowed"] for line in result.stdout.splitlines()]


@pytest.mark.parametrize("zone, midnight", [
    ("Europe/Berlin", "2026-03-29T22:00:00"),  # This day has 23 hours.
    ("Europe/Berlin", "2060-06-30T22:00:00"),
    ("America/Argentina/Buenos_Aires", "2026-07-01T03:00:00"),
    ("Asia/Calcutta", "2026-07-01T18:30:00")])  # This is an old name, which Debian 13 does not install.
def test_a_day_ends_at_local_midnight_without_the_system_s_time_zones(root, zone, midnight):
    times = [f"{(datetime.datetime.fromisoformat(midnight) + datetime.timedelta(seconds=seconds)).isoformat()}Z"
             for seconds in (-22 * 3600, -1, 0)]
    result = replay_days(root, zone, times)
    assert allowed(result) == [True, False, True]
    assert re.search(rf"no time zone {zone}, so the built-in rules of tzdata 20\d\d", result.stderr)


def test_the_system_s_time_zone_beats_the_built_in_one(root):
    with open(f"{zoneinfo.TZPATH[0]}/Asia/Tokyo", "rb") as tokyo:
        put(root, "/usr/share/zoneinfo/Europe/Berlin", tokyo.read())
    result = replay_days(root, "Europe/Berlin", ["2026-07-01T14:59:59Z", "2026-07-01T15:00:00Z"])
    assert allowed(result) == [True, True]
    assert "built-in" not in result.stderr


def test_an_unknown_time_zone_is_refused(root):
    result = replay_days(root, "Europe/Atlantis", [])
    assert (result.returncode, "unknown time zone 'Europe/Atlantis'" in result.stderr) == (1, True)


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-be", "utf-32"])
def test_wide_files_are_read_without_the_system_s_converters(root, encoding):
    assert allowed(replay_days(root, "UTC", ["2026-07-01T10:00:00Z"] * 2, encoding)) == [True, False]


def test_the_default_thread_count_follows_the_cpu_quota(root, serve_in):
    put(root, "/proc/self/cgroup", "0::/\n")
    put(root, "/sys/fs/cgroup/cpu.max", "50000 100000\n")
    assert " ready, with 1 thread\n" in serve_in(root)[0].log()


@pytest.fixture
def ask_redis_by_name(root, running, tmp_path):
    """Checks once on a Redis that only DNS knows, whose authority's certificate lies at the given path."""
    authority, network = Authority(tmp_path), running(Network(tmp_path))
    dns = running(Process([*network.enter, program("dnsmasq"), "--no-daemon", "--conf-file=", "--no-resolv",
                           "--no-hosts", "--address=/redis.test/127.0.0.1"], tmp_path / "dns.log"))
    dns.wait_until(lambda: "started" in dns.log(), "dnsmasq to be ready")
    redis = running(Process([*network.enter, program("redis-server"), "--bind", "127.0.0.1", "--port", "0",
                             "--save", "", "--tls-port", "6379", *authority.server_options("redis.test")],
                            tmp_path / "redis.log"))
    redis.wait_until(lambda: "eady to accept connections" in redis.log(), "Redis to be ready")
    put(root, "/etc/resolv.conf", "nameserver 127.0.0.1\n")
    # A static program could load this source only from a system with the same glibc.
    put(root, "/etc/nsswitch.conf", "hosts: myhostname\n")
    put(root, "policy.yaml", json.dumps({"store": {"url": "rediss://redis.test", "timeout": "20s"},
                                         "policies": {"p": {"per": "global", "limits": {"all": "5/366d"}}}}))

    def ask(bundle, **variables):
        with open(authority.certificate, "rb") as certificate:
            put(root, bundle, certificate.read())
        server = await_ready(running(Process(
            [*network.enter, "env", "-i", *(f"{name}={value}" for name, value in variables.items()), program("chroot"),
             root, "/penstock", "serve", "-c", "/policy.yaml", "--api", "unix:/api", "--admin", "off"],
            tmp_path / "log")))
        with Wire(root / "api") as wire:
            answer = wire.ask(b'POST /v1/check HTTP/1.0\r\nContent-Length: 19\r\n\r\n{"policies": ["p"]}')
        return answer.json(), server.log()
    return ask


@pytest.mark.parametrize("bundle, variables", [
    ("/etc/ssl/certs/ca-certificates.crt", {}), ("/etc/pki/tls/certs/ca-bundle.crt", {}), ("/etc/ssl/cert.pem", {}),
    ("/own.pem", {"SSL_CERT_FILE": "/own.pem"})], ids=["debian-and-alpine", "rhel", "openssl", "variable"])
def test_host_names_and_tls_use_the_system_s_files(ask_redis_by_name, bundle, variables):
    decision, log = ask_redis_by_name(bundle, **variables)
    assert (decision["degraded"], [line["remaining"] for line in decision["limits"]]) == (False, [4]), log


def test_a_certificate_that_the_system_does_not_trust_is_refused(ask_redis_by_name):
    decision, log = ask_redis_by_name("/elsewhere.pem")
    assert decision["degraded"]
    assert "its TLS certificate was refused" in log


def test_a_missing_ssl_cert_file_is_logged(ask_redis_by_name):
    decision, log = ask_redis_by_name("/etc/ssl/cert.pem", SSL_CERT_FILE="/absent.pem")
    assert decision["degraded"]
    assert "cannot read /absent.pem, which SSL_CERT_FILE names: No such file" in log


@pytest.fixture(scope="module")
def image(packed):
    return packed / f"{NAME}-image.tar"


@pytest.fixture(scope="module")
def image_config(image):
    return json.loads(output(program("skopeo"), "inspect", "--config", f"oci-archive:{image}"))["config"]


def test_the_image_answers_200_and_then_429_and_keeps_its_counts(image, image_config, running, tmp_path):
    output(program("skopeo"), "copy", f"oci-archive:{image}", f"oci:{tmp_path}/layout:test")
    root = tmp_path / "root"
    output(program("umoci"), "raw", "unpack", *([] if IS_ROOT else ["--rootless"]), "--image",
           f"{tmp_path}/layout:test", root)
    policy = root / "etc/penstock/policy.yaml"
    policy.write_text(policy.read_text().replace("600/min", "1/366d"))
    user, group = map(int, image_config["User"].split(":"))
    assert user != 0
    port, token = free_port(), {"X-Penstock-Token": "a-token"}
    arguments = [word.replace("0.0.0.0:8080", f"127.0.0.1:{port}") for word in image_config["Cmd"]]
    variables = dict(pair.split("=") for pair in image_config["Env"]) | {
        "PENSTOCK_API_TOKEN": "a-token", "PENSTOCK_ADMIN": "unix:/run/penstock/admin.sock"}

    server = running(Process([*in_root(root, user, group), *image_config["Entrypoint"], *arguments],
                             tmp_path / "log", variables))
    await_ready(server)
    assert statuses(port, 1) + statuses(port, 2, token) == [401, 200, 429]
    assert server.stop() == 0
    server.spawn()
    await_ready(server)
    assert statuses(port, 1, token) == [429]
    assert (root / "etc/ssl/certs/ca-certificates.crt").read_text().count("-----BEGIN CERTIFICATE-----\n") > 100


def test_the_image_is_also_in_docker_s_format(image, image_config):
    tagged = f"docker-archive:{image}:penstock:{VERSION}"
    assert json.loads(output(program("skopeo"), "inspect", "--config", tagged))["config"] == image_config


def test_the_containerfile_configures_the_same_image(image_config):
    last_stage = (ROOT / "Containerfile").read_text().split("FROM scratch\n")[1]
    lines = dict(re.findall(r"^([A-Z]+) (.*)", last_stage, re.MULTILINE))
    assert image_config == {"User": lines["USER"], "Env": [lines["ENV"]], "Volumes": {lines["VOLUME"]: {}},
                            "ExposedPorts": {lines["EXPOSE"]: {}}, "Entrypoint": json.loads(lines["ENTRYPOINT"]),
                            "Cmd": json.loads(lines["CMD"])}
