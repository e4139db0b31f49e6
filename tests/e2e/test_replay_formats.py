"""`penstock replay` recognises the logs of proxies, load balancers and CDNs, bare or from a collector.

Every file in log_samples holds the same eight requests. Of its six `POST /login`, three come from 203.0.113.7, all
answered with 401; two from 2001:db8::7, of which only the second got a 401; and one from 198.51.100.9.
"""
import fcntl
import json
import subprocess
import termios
from pathlib import Path

import pytest

from parts.penstock import PROGRAM, run
from parts.process import wait_for
from replay_cases import NOON, line, listed, policy, replayed, report_of, write

LOGIN = policy("1/min") + "routes: [{match: POST /login, policies: [p]}]"
REFUSED = {"ip=203.0.113.7": 2, "ip=2001:db8::/64": 1}
SAMPLES = {"combined": "combined", "envoy": "envoy", "istio": "istio", "istio_json": "envoy_json",
           "envoy_gateway": "envoy_json", "haproxy": "haproxy", "alb": "alb", "elb": "elb", "iis": "w3c",
           "cloudfront": "w3c", "cloudflare_unixnano": "cloudflare", "cloudflare_unix": "cloudflare",
           "cloudflare_rfc3339": "cloudflare"}
WITH_HOSTS = sorted(set(SAMPLES) - {"combined", "haproxy", "iis"})

# The collectors' clocks are a day ahead, and some of their hosts are addresses, so a mix-up changes the result.
LATER = "2026-03-02T09:00:00.123456789Z"
PREFIXES = {
    "bare": "",
    "RFC 3164": "<134>Mar  2 09:00:00 10.0.0.5 web[12]: ",
    "RFC 5424": f"<134>1 {LATER} web1 web 12 - - ",
    "RFC 5424, nil fields": f"<134>1 {LATER} 10.0.0.5 - - - - ",
    "RFC 5424, structured data": f'<134>1 {LATER} web1 web - access [origin ip="10.0.0.5" software="a b"] ',
    "journalctl": "Mar 02 09:00:00 web1 web[12]: ",
    "CRI": f"{LATER} stdout F ",
    "kubectl --timestamps": f"{LATER} ",
    "kubectl --prefix --timestamps": f"[pod/web-7d4b9/proxy] {LATER} ",
    "docker compose": "web-1  | ",
    "aws logs tail": "2026-03-02T09:00:00.123000+00:00 i-0abc123 ",
}
WRAPPERS = {
    "Docker": lambda text: {"log": text + "\n", "stream": "stdout", "time": LATER},
    "FireLens": lambda text: {"container_id": "0abc", "source": "stdout", "log": text},
    "journalctl -o json": lambda text: {"__REALTIME_TIMESTAMP": "1772442000000000", "MESSAGE": text},
    "CloudWatch event": lambda text: {"timestamp": 1772442000000, "message": text, "ingestionTime": 1772442000001},
    "Logs Insights": lambda text: {"@timestamp": "2026-03-02 09:00:00.000", "@message": text},
}


def sample(name):
    return (Path(__file__).parent / "log_samples" / f"{name}.log").read_text().splitlines()


@pytest.fixture
def report(tmp_path):
    return lambda text, log, *flags: report_of(tmp_path, text, write(tmp_path / "access.log", log), *flags)


def assert_read(got, name):
    assert (got["logs"][0]["format"], got["faults"], got["input"]["warnings"]) == (SAMPLES[name], [], [])
    assert (got["allowed"], got["refused"], got["without_request"], listed(got["subjects"])) == (5, 3, 0, REFUSED)
    assert (got["from"], got["to"]) == ("2026-03-01T12:00:00Z", "2026-03-01T12:00:07Z")


@pytest.mark.parametrize("prefix", PREFIXES.values(), ids=PREFIXES)
@pytest.mark.parametrize("name", SAMPLES)
def test_a_sample_behind_a_prefix(report, name, prefix):
    assert_read(report(LOGIN, [prefix + text for text in sample(name)]), name)


@pytest.mark.parametrize("wrap", WRAPPERS.values(), ids=WRAPPERS)
@pytest.mark.parametrize("name", SAMPLES)
def test_a_sample_in_a_wrapper(report, name, wrap):
    assert_read(report(LOGIN, [json.dumps(wrap(text)) for text in sample(name)]), name)


@pytest.mark.parametrize("name", SAMPLES)
def test_a_sample_saved_on_windows(report, name):
    assert_read(report(LOGIN, "".join(text + "\r\n" for text in sample(name)).encode("utf-16")), name)


@pytest.mark.parametrize("name", SAMPLES)
def test_the_status_is_read(report, name):
    got = report(policy("1/min") + "routes: [{match: POST /login, policies: [p], count: [401]}]", sample(name))
    assert listed(got["subjects"]) == {"ip=203.0.113.7": 2}


@pytest.mark.parametrize("name", WITH_HOSTS)
def test_the_host_is_read(report, name):
    assert listed(report(policy("1/min", "host"), sample(name))["subjects"]) == {"host=shop.example": 7}


@pytest.mark.parametrize("name", SAMPLES)
def test_the_query_is_read(report, name):
    got = report("attributes: {try: {query: try}}\n" + policy("1/min", "try"), sample(name) * 2)
    assert listed(got["subjects"]) == {"try=3": 1}


@pytest.mark.parametrize("name", SAMPLES)
def test_suggest_reads_a_sample(tmp_path, name):
    result = run("suggest", write(tmp_path / "a.log", sample(name)))
    assert result.returncode == 0 and "8 requests" in result.stdout


@pytest.mark.parametrize("name, text", [
    ("envoy", '[2026-03-01T12:00:08.000Z] "- - -" 0 UF 0 0 1 - "-" "-" "-" "-" "10.0.2.1:5432"'),
    ("haproxy", '192.0.2.1:4 [01/Mar/2026:12:00:08.000] web web/<NOSRV> -1/-1/-1/-1/0 400 0 - - PR-- 1/1/0/0/0 0/0 '
                '"<BADREQ>"'),
    ("elb", '2026-03-01T12:00:08.000000Z shop 192.0.2.1:4 10.0.2.1:80 0.001 0.001 0.001 - - 82 305 "- - - " "-" - -'),
])
def test_a_connection_without_a_request_is_counted_apart(report, name, text):
    got = report(LOGIN, [*sample(name), text])
    assert (got["allowed"], got["refused"], got["unreadable"], got["without_request"]) == (5, 3, 0, 1)


def test_a_request_that_haproxy_cut_short_counts(report):
    cut = sample("haproxy")[0].replace(' HTTP/1.1"', "?q=aaaa")
    assert listed(report(LOGIN, [cut, cut])["subjects"]) == {"ip=203.0.113.7": 1}


def test_a_combined_line_with_many_quoted_extras_is_not_envoys(report):
    extras = line().replace("curl/8", "a b c d e") + ' "192.0.2.9" "b" "c" "d" "e" "f"'
    assert listed(report(policy("1/min"), [extras] * 2)["subjects"]) == {"ip=203.0.113.7": 1}


def test_a_w3c_line_must_fit_the_directive_before_it(report):
    entry = "2026-03-01 12:00:00 192.0.2.1 /"
    got = report(policy("1/min"), [entry, "#Fields: date time c-ip cs-uri-stem", entry, entry + " 200", entry[:-2]])
    assert (got["allowed"], got["refused"], got["unreadable"]) == (1, 0, 3)


def test_a_user_agent_is_no_w3c_directive(report):
    log = ["#Fields: date time cs(User-Agent) c-ip", "2026-03-01 12:00:00 #Fields: 192.0.2.1",
           "2026-03-01 12:00:00 curl/8 192.0.2.1"]
    assert listed(report(policy("1/min"), log)["subjects"]) == {"ip=192.0.2.1": 1}


@pytest.mark.parametrize("field, space", [("X-Forwarded-For", "+"), ("cs(X-Forwarded-For)", "%20")])
def test_a_w3c_forwarding_header_is_walked(report, field, space):
    log = [f"#Fields: date time c-ip {field}", *[f"2026-03-01 12:00:00 10.0.0.1 6.6.6.6,{space}192.0.2.1"] * 2]
    got = report(policy("1/min") + "client_ip: {trusted_proxies: [private]}", log)
    assert listed(got["subjects"]) == {"ip=192.0.2.1": 1}


def test_cloudflares_custom_header_supplies_an_attribute(report):
    entry = json.dumps({"EdgeStartTimestamp": NOON, "ClientIP": "192.0.2.1", "RequestHeaders": {"x-tenant": "acme"}})
    got = report("attributes: {tenant: {header: X-Tenant}}\n" + policy("1/min", "tenant"), [entry] * 2)
    assert listed(got["subjects"]) == {"tenant=acme": 1}


UNKNOWN = {"when": "2026-03-01T12:00:00Z", "peer": "192.0.2.1"}


@pytest.mark.parametrize("more", [{}, {"attributes": {"a": "b"}}, {"ticket": "T-1"}, {"request": {"path": "/"}},
                                  {"policies": ["x"]}], ids=str)
@pytest.mark.parametrize("collect", [str, lambda text: f"{LATER} {text}",
                                     lambda text: json.dumps(WRAPPERS["Docker"](text))],
                         ids=["bare", "prefix", "wrapper"])
def test_an_unknown_json_log_gets_advice_that_works(tmp_path, more, collect):
    log = write(tmp_path / "a.log", [collect(json.dumps(more | UNKNOWN))] * 2)
    for result in replayed(tmp_path, policy("1/min"), log), run("suggest", log):
        assert result.returncode == 1 and "unknown field" not in result.stderr
        assert "--field time=NAME" in result.stderr and "when, peer" in result.stderr
    got = report_of(tmp_path, policy("1/min"), log, "--field", "time=when", "--field", "ip=peer")
    assert listed(got["subjects"]) == {"ip=192.0.2.1": 1}


def test_a_misspelt_field_of_a_recorded_check_is_still_named(tmp_path):
    check = json.dumps({"time": "2026-03-01T12:00:00Z", "policies": ["p"], "atributes": {}})
    assert "unknown field 'atributes'" in replayed(tmp_path, policy("1/min"), write(tmp_path / "a.log", [check])).stderr


def test_an_access_log_that_resembles_checks_gets_advice_that_works(tmp_path):
    log = write(tmp_path / "a.log", [json.dumps({"time": NOON, "peer": "192.0.2.1", "policies": ["x"]})] * 2)
    assert "--field ip=NAME" in replayed(tmp_path, policy("1/min"), log).stderr
    assert listed(report_of(tmp_path, policy("1/min"), log, "--field", "ip=peer")["subjects"]) == {"ip=192.0.2.1": 1}


CHECK = {"time": "2026-03-01T12:00:00Z", "request": {"method": "GET", "path": "/"},
         "attributes": {"ip": "192.0.2.1"}, "cost": 10}
GLOBAL = policy("10/min", "global") + "always: [p]"


@pytest.mark.parametrize("bad, good", [(1, 4), (3, 2)])
def test_bad_first_checks_do_not_make_an_access_log(report, bad, good):
    got = report(GLOBAL, [json.dumps(CHECK | {"note": "x"})] * bad + [json.dumps(CHECK)] * good)
    assert (got["logs"][0]["format"], got["allowed"], got["refused"], got["unreadable"]) == ("checks", 1, good - 1, bad)


MESSAGE = json.dumps({"time": "2026-03-01T11:59:00Z", "msg": "listening", "url": "http://0.0.0.0:3000"})


@pytest.mark.parametrize("strays", [[MESSAGE], [f"app-1  | {MESSAGE}"], [f"app-1  | {MESSAGE}"] * 5,
                                    [f"2026/03/01 11:59:00 [notice] 1#1: {MESSAGE}"], [json.dumps(CHECK | {"a": 1})],
                                    sample("haproxy")[:1]],
                         ids=["bare", "compose", "five", "notice", "check", "haproxy"])
def test_stray_lines_do_not_decide_the_format(report, strays):
    got = report(policy("1/min"), strays + [f"web-1  | {line()}"] * 3)
    assert (got["logs"][0]["format"], got["allowed"], got["refused"], got["unreadable"]) == (
        "combined", 1, 2, len(strays))


@pytest.mark.parametrize("name", ["iis", "istio_json"])
def test_a_stray_combined_line_does_not_decide_the_format(report, name):
    got = report(LOGIN, [line(), *sample(name)])
    assert (got["logs"][0]["format"], got["unreadable"], listed(got["subjects"])) == (SAMPLES[name], 1, REFUSED)


def test_a_stray_line_that_a_pipe_brings_alone_does_not_decide_the_format():
    with subprocess.Popen([PROGRAM, "replay", "--limit", "1/min", "-"], stdin=subprocess.PIPE, stdout=subprocess.PIPE,
                          text=True) as child:
        print(MESSAGE, file=child.stdin, flush=True)
        wait_for(lambda: fcntl.ioctl(child.stdin, termios.FIONREAD, bytes(4)) == bytes(4), "the line to be read")
        assert child.communicate(f"{line()}\n" * 3, timeout=60)[0].startswith("1 allowed, 2 refused, 1 unreadable\n")


@pytest.mark.parametrize("time, size", [("01/Mar/2026:12:00:00 +0000", "5"), ("01/Mar/2026:12:00:00 +0000", "-"),
                                        ("2026-03-01T12:00:00+00:00", "5")])
def test_a_combined_line_in_the_shape_of_envoys_is_not_envoys(report, time, size):
    text = f'203.0.113.1 - - [{time}] "GET / HTTP/1.1" 200 {size} 100 200 0.1 0.1 "10.0.0.2:80" "-" "ua" "-" "a.org"'
    got = report(policy("1/min"), [text] * 2)
    assert (got["logs"][0]["format"], listed(got["subjects"])) == ("combined", {"ip=203.0.113.1": 1})


@pytest.mark.parametrize("name", ["istio_json", "envoy_gateway", "cloudflare_rfc3339"])
def test_fields_that_a_collector_merged_in_are_passed_over(report, name):
    added = {"time": LATER, "@timestamp": LATER, "ip": "10.0.0.5", "host": "node1", "path": "/var/log/a.log"}
    log = [json.dumps(added | json.loads(text)) for text in sample(name)]
    assert_read(report(LOGIN, log), name)
    assert listed(report(policy("1/min", "host"), log)["subjects"]) == {"host=shop.example": 7}


def test_a_wrappers_own_fields_are_a_last_resort_with_a_warning(report):
    def wrapped(text):
        return json.dumps(WRAPPERS["Docker"](text) | {"ip": "10.0.0.5", "path": "/a"})
    got = report(policy("1/min"), [wrapped("hello")] * 3 + [wrapped(line())] * 2)
    assert (listed(got["subjects"]), got["unreadable"], got["input"]["warnings"]) == ({"ip=203.0.113.7": 1}, 3, [])
    got = report(policy("1/min"), [wrapped("hello")] * 3)
    [warning] = got["input"]["warnings"]
    assert listed(got["subjects"]) == {"ip=10.0.0.5": 2} and "may be the collector's" in warning
