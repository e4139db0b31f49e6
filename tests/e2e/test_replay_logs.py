"""`penstock replay` reads access logs: their forms, their order and their faults."""
import gzip
import itertools
import json
import lzma
import random

import pytest

from replay_cases import (NOON, STAMP, line, listed, log_of, policy, refusals, replayed, report_of, text_of,
                          traffic, write)

REST = f'{STAMP} "GET /a HTTP/1.1" 200 5'
FORMS = {
    "common": (f"192.0.2.1 - - {REST}", "192.0.2.1"),
    "no bytes": (f'192.0.2.1 - frank {STAMP} "GET /a HTTP/1.0" 304 -', "192.0.2.1"),
    "vhost_combined": (f'example.org:443 192.0.2.1 - - {REST} "-" "curl"', "192.0.2.1"),
    "ident": (f"192.0.2.1 ident frank {REST}", "192.0.2.1"),
    "user with spaces": (f"192.0.2.1 - Ann [B] Cole {REST}", "192.0.2.1"),
    "empty user": (f'192.0.2.1 - "" {REST}', "192.0.2.1"),
    "host name": (f"crawler.example.org - - {REST}", "crawler.example.org"),
    "IPv6": (f"2001:db8::1 - - {REST}", "2001:db8::/"),
    "mapped": (f"::ffff:192.0.2.1 - - {REST}", "192.0.2.1"),
    "escapes": (f'192.0.2.1 - - {STAMP} "GET /a?q=\\" \\x22\\\\ HTTP/1.1" 200 5 "-" "a \\"b\\""', "192.0.2.1"),
    "extras": (f'192.0.2.1 - - {REST} "-" "curl" 120 0.004 [up] rt=0.1 ip="192.0.2.9"', "192.0.2.1"),
    "HTTP/0.9": (f'192.0.2.1 - - {STAMP} "GET /a" 200 5', "192.0.2.1"),
    "absolute target": (f'192.0.2.1 - - {STAMP} "GET http://example.org/a HTTP/1.1" 200 5', "192.0.2.1"),
    "zone": ('192.0.2.1 - - [01/Mar/2026:06:30:00 -0530] "GET /a HTTP/2.0" 200 5', "192.0.2.1"),
    "Werkzeug": ('192.0.2.1 - - [01/Mar/2026 12:00:00] "GET /a HTTP/1.1" 200 -', "192.0.2.1"),
    "JSON": (json.dumps({"ts": NOON * 1000, "client_ip": "192.0.2.1", "method": "GET", "uri": "/a"}), "192.0.2.1"),
}


@pytest.fixture
def report(tmp_path):
    return lambda text, log, *flags: report_of(tmp_path, text, write(tmp_path / "access.log", log), *flags)


@pytest.mark.parametrize("text, client", FORMS.values(), ids=FORMS)
def test_forms(report, text, client):
    got = report(policy("1/min") + "routes: [{match: GET /a, policies: [p]}]", [text] * 3)
    assert (got["allowed"], got["refused"], got["unreadable"], got["from"]) == (1, 2, 0, "2026-03-01T12:00:00Z")
    assert got["subjects"]["top"][0]["subject"].startswith(f"ip={client}")


def test_a_host_after_the_client_is_not_taken_for_it(report):
    assert report(policy("1/min"), [line(ip=f"192.0.2.{n} example.org") for n in (1, 2, 3)])["refused"] == 0


def test_a_servers_start_up_lines_do_not_hide_the_format(report):
    got = report(policy("1/min"), ["2026/03/01 11:59:59 [notice] 1#1: start worker process"] * 70 + [line()] * 2)
    assert (got["allowed"], got["refused"], got["unreadable"]) == (1, 1, 70)


def test_an_ipv6_client_with_its_port(report):
    got = report(policy("1/min"), [f"{NOON} 2001:db8:{n}::1:4001 /" for n in (1, 2)],
                 "--format", "$msec $remote_addr:$remote_port $uri")
    assert (got["allowed"], got["refused"]) == (2, 0)


def test_a_duration_called_time_is_not_the_clock(report):
    got = report(policy("1/min"), [json.dumps({"time": 0.004, "timestamp": "2026-03-01T12:00:00Z", "ip": "192.0.2.1"})])
    assert got["from"] == "2026-03-01T12:00:00Z"


def test_a_path_that_was_never_found_is_noted(report):
    log = [json.dumps({"time": NOON, "ip": "192.0.2.1", "target": "/a"})] * 2
    assert "--field path=" in str(report(policy("1/min") + "routes: [{match: /a, policies: [p]}]", log)["notes"])


def test_forwarded_addresses_in_the_clients_place(report):
    """Apache behind a balancer often logs %{X-Forwarded-For}i in place of %h. The last is the balancer's word."""
    chains = ["192.0.2.1", "10.9.9.1, 192.0.2.1", "10.9.9.2, 10.9.9.3, 192.0.2.1"]
    assert listed(report(policy("1/min"), [line(ip=chain) for chain in chains])["subjects"]) == {"ip=192.0.2.1": 2}


def test_a_clients_port_makes_no_new_subject(report):
    got = report(policy("1/min"), [line(ip=f"192.0.2.1:{port}") for port in (4001, 4002)])
    assert listed(got["subjects"]) == {"ip=192.0.2.1": 1}


def test_the_client_behind_a_trusted_proxy(report):
    log = [line(ip=peer) + ' "192.0.2.1"' for peer in ("10.0.0.1", "10.0.0.2", "198.51.100.1")]
    got = report(policy("1/min") + "client_ip: {trusted_proxies: [10.0.0.0/8]}", log)
    assert listed(got["subjects"]) == {"ip=192.0.2.1": 1}


@pytest.mark.parametrize("form, text", [
    ("$time_local $remote_addr $uri$is_args$args", "01/Mar/2026:12:00:00 +0000 192.0.2.1 /a?b"),
    ("${msec}\\t$remote_addr\\t$request_uri", f"{NOON}.250\t192.0.2.1\t/a"),
    ('$msec $remote_addr "$request_method $scheme://$host$request_uri"', f'{NOON} 192.0.2.1 "GET https://x.org/a"'),
    ("$msec $upstream_response_time $remote_addr $uri", f"{NOON} 0.004, 0.002 192.0.2.1 /a"),
], ids=["touching", "tabs", "whole URL", "two upstreams tried"])
def test_a_given_format(report, form, text):
    got = report(policy("1/min") + "routes: [{match: /a, policies: [p]}]", [text] * 2, "--format", form)
    assert listed(got["subjects"]) == {"ip=192.0.2.1": 1}


@pytest.mark.parametrize("field", ["remote_user", "extra1", "org"])
def test_a_field_supplies_an_attribute(report, field):
    got = report(policy("1/min", "tenant"), [line(user="acme") + ' "acme" org=acme'] * 2, "--field", f"tenant={field}")
    assert listed(got["subjects"]) == {"tenant=acme": 1}


@pytest.mark.parametrize("asked", ["-", "", "\\x16\\x03\\x01", "\\n"])
def test_lines_without_a_request_are_counted_apart(report, asked):
    got = report(policy("1/min"), [line(request=asked, status=400), line()])
    assert (got["allowed"], got["refused"], got["unreadable"], got["without_request"]) == (1, 0, 0, 1)


def test_rotated_logs_in_any_order(tmp_path):
    events = traffic(900)
    log = log_of(events)
    paths = [write(tmp_path / "a.log.2.gz", gzip.compress(text_of(log[:1500]).encode())),
             write(tmp_path / "a.log.1", text_of(log[1500:3000]).replace("\n", "\r\n").encode()), "-"]
    for order in itertools.permutations(paths):
        got = report_of(tmp_path, policy("5/min"), *order, write(tmp_path / "new.log", []), stdin=text_of(log[3000:]))
        assert listed(got["subjects"]) == refusals(events, 5, 60)


def test_logs_of_several_servers_are_merged(tmp_path):
    events = traffic(900)
    paths = [write(tmp_path / f"{n}.log", log_of(events[n::3])) for n in range(3)]
    assert listed(report_of(tmp_path, policy("5/min"), *paths)["subjects"]) == refusals(events, 5, 60)


def test_lines_slightly_out_of_order_are_sorted(report):
    events, chance = traffic(3000, requests=20_000), random.Random(2)
    got = report(policy("5/min"), log_of(sorted(events, key=lambda event: event[0] + chance.uniform(0, 30))))
    assert listed(got["subjects"]) == refusals(events, 5, 60) and "out of order" not in str(got["notes"])


def test_lines_far_out_of_order_are_noted(report):
    got = report(policy("5/min"), log_of(traffic(30_000)) + [line(0)])
    assert got["allowed"] + got["refused"] == 4001 and "out of order" in str(got["notes"])


def test_one_wild_time_changes_no_other_verdict(report):
    events = traffic(900)
    log = log_of(events)
    log.insert(100, line(10 ** 9, "192.0.2.1"))
    assert listed(report(policy("5/min"), log)["subjects"]) == refusals(events, 5, 60)


def test_zeros_between_gzip_members_are_skipped(tmp_path):
    member = gzip.compress(text_of([line()]).encode())
    result = replayed(tmp_path, policy("1/min"), write(tmp_path / "a.gz", member + bytes(512) + member))
    assert result.stdout.startswith("1 allowed, 1 refused, 0 unreadable\n")


def test_the_first_unreadable_lines_are_named(tmp_path):
    log = write(tmp_path / "a.log", ["junk", line(), "", line()[:30], *["junk"] * 6, line()])
    result = replayed(tmp_path, policy("1/min"), log)
    assert result.returncode == 0 and result.stdout.startswith("1 allowed, 1 refused, 8 unreadable\n")
    assert [fault.split(":")[1] for fault in result.stderr.splitlines()] == ["1", "4", "5", "6", "7"]


@pytest.mark.parametrize("log, flags, cause", [
    (["junk"], [], "--format"), (gzip.compress(line().encode())[:-9], [], "cut short"),
    (lzma.compress(line().encode()), [], "xzcat"), ([line()], ["--format", "$remote_addr"], "no time"),
    ([line()], ["--field", "tenant"], "--field"), ([line()], ["--field", "absent=x"], "no policy reads"),
    ([json.dumps({"time": NOON, "remoteIP": "192.0.2.1", "uri": "/"})], [], "--field ip="),
    (gzip.compress(line().encode()) + line().encode(), [], "damaged"),
], ids=["junk", "cut gzip", "xz", "no time", "half a field", "stray field", "client not found",
        "text after gzip"])
def test_errors_name_their_cause(tmp_path, log, flags, cause):
    result = replayed(tmp_path, policy("1/min"), write(tmp_path / "a.log", log), *flags)
    assert (result.returncode, result.stdout) == (1, "") and cause in result.stderr


@pytest.mark.parametrize("again", ["a.log", "./a.log"])
def test_a_log_given_twice_is_an_error(tmp_path, again):
    result = replayed(tmp_path, policy("1/min"), write(tmp_path / "a.log", [line()]), f"{tmp_path}/{again}")
    assert result.returncode == 1 and "twice" in result.stderr
