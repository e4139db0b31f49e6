"""What `penstock replay` reports, against independent computations."""
import contextlib
import json
import os
import pty
import subprocess
from bisect import bisect_left
from collections import Counter, defaultdict
from fractions import Fraction

import pytest

from parts.penstock import PROGRAM, run
from replay_cases import (NOON, line, listed, log_of, policy, refusals, replayed, report_of, sliding_log,
                          traffic, write)

HOSTILE = ["\\x1B[2J\\x1B]0;owned\\x07", "a\\x0Apolicies: {}", "a\\x0Db", "\\xC2\\x9B31m", "\\xE2\\x80\\xAEcba",
           "a\\xE2\\x80\\xA8b: 1", "a\\xC2\\x85b", "\\xFF\\xFE", "a\\x00b", "{}%s</script>", "\\xEF\\xBF\\xBE"]


def assert_plain(text):
    assert [c for c in text if not c.isprintable() and c != "\n"] == []


def test_refusals_by_policy_limit_route_subject_and_time(tmp_path):
    text = """
policies:
  login: {per: ip, limits: {tight: {rate: 2/min, algorithm: sliding_log}, loose: 100/min}}
  trial: {per: ip, mode: shadow, limits: {a: {rate: 1/min, algorithm: sliding_log}}}
routes: [{match: POST /login, policies: [login]}, {match: /api/**, policies: [trial]}]"""
    log = write(tmp_path / "a.log", [line(n, request="POST /login HTTP/1.1") for n in range(5)]
                + [line(5, request="GET /api/a HTTP/1.1")] * 3 + [line(6)])
    got = report_of(tmp_path, text, log)

    def counts(key):
        return {entry[key]: (entry["checks"], entry["refused"]) for entry in got[
            "policies" if key == "policy" else key + "s"]}
    assert counts("policy") == {"login": (5, 3), "trial": (3, 2)}
    assert counts("limit") == {"tight": (5, 3), "loose": (5, 0), "a": (3, 2)}
    assert counts("route") == {"POST /login": (5, 3), "/api/**": (3, 0), None: (1, 0)}
    assert got["subjects"]["top"] == [{"subject": "ip=203.0.113.7", "requests": 3, "first": "2026-03-01T12:00:02Z",
                                       "last": "2026-03-01T12:00:04Z",
                                       "limits": [{"policy": "login", "limit": "tight", "refused": 3}]}]
    assert got["shadow_subjects"]["top"][0]["limits"] == [{"policy": "trial", "limit": "a", "refused": 2}]
    assert listed(got["shadow_subjects"]) == {"ip=203.0.113.7": 2}
    assert got["timeline"] == {"start_ms": NOON * 1000, "step_ms": 1000, "allowed": [1, 1, 0, 0, 0, 3, 1],
                               "refused": [0, 0, 1, 1, 1, 0, 0]}
    rows = [" ".join(row.split()) for row in replayed(tmp_path, text, log).stdout.splitlines()]
    assert {"6 allowed, 3 refused, 0 unreadable", "tight 5 3 60.00%", "POST /login 5 3 60.00%",
            "trial (shadow) 3 2 66.67%", "SUBJECT REQUESTS FIRST LAST REFUSED BY",
            "ip=203.0.113.7 3 2026-03-01T12:00:02Z 2026-03-01T12:00:04Z login/tight"} <= set(rows)


def test_a_subjects_refusals_are_split_by_the_limit_that_binds(tmp_path):
    text = """
policies:
  api: {limits: {minute: {rate: 2/min, algorithm: sliding_log}, hour: {rate: 4/hour, algorithm: sliding_log}}}"""
    # In the second minute both limits refuse, and the hour's wait is the longer.
    log = write(tmp_path / "a.log", [line(0)] * 3 + [line(100)] * 5)
    old = write(tmp_path / "old.yaml", [policy("100/min")])
    expected = [{"policy": "api", "limit": "hour", "refused": 3}, {"policy": "api", "limit": "minute", "refused": 1}]
    got = report_of(tmp_path, text, log, "--against", old)
    assert got["subjects"]["top"][0]["limits"] == got["against"]["newly_refused"]["top"][0]["limits"] == expected
    rows = replayed(tmp_path, text, log, "--against", old).stdout.splitlines()
    assert [row.split("Z  ")[-1] for row in rows if row.startswith("ip=")] == ["api/hour (3), api/minute (1)",
                                                                               "api/hour, api/minute"]
    got = report_of(tmp_path, policy("100/min"), log, "--against", write(old, [text]))
    assert got["against"]["freed"]["top"][0]["limits"] == expected


def test_against(tmp_path):
    events = traffic(900)
    old = write(tmp_path / "old.yaml", [policy("2/10s")])
    got = report_of(tmp_path, policy("8/min"), write(tmp_path / "a.log", log_of(events)), "--against", old)["against"]
    before, after = refusals(events, 2, 10), refusals(events, 8, 60)
    changes = Counter(zip(sliding_log(events, 2, 10), sliding_log(events, 8, 60)))
    assert after - before and before - after and got["refused"] == before.total()
    assert (listed(got["newly_refused"]), listed(got["freed"])) == (after - before, before - after)
    assert (got["newly_refused"]["requests"], got["freed"]["requests"]) == (changes[True, False], changes[False, True])


def passes_at(algorithm, passed, now, count, window):
    """When a request goes on, or None. `passed` holds the subject's (arrival, departure, backlog's end) so far."""
    start = max([now] + [end for _, _, end in passed[-1:]])
    periods = Counter(then // window for then, _, _ in passed[-2 * count:])
    current, previous = periods[now // window], periods[now // window - 1]
    used = {"fixed_window": current, "sliding_log": sum(now - then < window for then, _, _ in passed[-count:]),
            "sliding_counter": current + previous * (1 - Fraction(now % window, window))
            }.get(algorithm, Fraction((start - now) * count, window))
    if used + 1 > count:
        return None
    passed.append((now, start if algorithm == "leaky_bucket" else now, start + window // count))
    return passed[-1][1]


def test_compare_algorithms(tmp_path):
    events, verdicts, expected = traffic(900), defaultdict(list), []
    for algorithm in ["token_bucket", "fixed_window", "sliding_log", "sliding_counter", "leaky_bucket"]:
        passed = defaultdict(list)
        verdicts[algorithm] = [passes_at(algorithm, passed[ip], time, 6, 60) is not None for time, ip in events]
        departures = [[at for _, at, _ in own] for own in passed.values()]
        peak = max(bisect_left(times, at + 60) - n for times in departures for n, at in enumerate(times))
        allowed = sum(verdicts[algorithm])
        expected.append({"algorithm": algorithm, "allowed": allowed, "refused": len(events) - allowed, "peak": peak})
    log = write(tmp_path / "a.log", log_of(events))
    [got] = report_of(tmp_path, policy("6/min"), log, "--compare-algorithms")["algorithms"]
    assert got["results"] == expected
    errors = Counter(zip(verdicts["sliding_counter"], verdicts["sliding_log"]))
    assert got["counter_error"] == {"wrongly_allowed": errors[True, False], "wrongly_refused": errors[False, True]}


@pytest.mark.parametrize("rate, log, doubted", [
    ("5/s", [line()], True), ("1/min", [line(0), line(59)], True), ("1/min", [line(0), line(30)], False),
    ("5/s", [json.dumps({"msec": NOON + 0.25, "ip": "192.0.2.1"})], False)])
def test_whole_seconds_are_doubted_where_they_matter(tmp_path, rate, log, doubted):
    assert ("whole seconds" in replayed(tmp_path, policy(rate), write(tmp_path / "a.log", log)).stdout) == doubted


@pytest.mark.parametrize("flags", [[], ["--json"]], ids=["table", "JSON"])
def test_hostile_text_stays_text(tmp_path, flags):
    log = write(tmp_path / "\x1b[2J.log", [line(user=name) for name in HOSTILE * 2] + ["\x1b[2J"])
    result = replayed(tmp_path, policy("1/min", "user"), log, "--field", "user=remote_user", *flags)
    assert result.returncode == 0 and "owned" in result.stdout
    assert_plain(result.stdout + result.stderr)


def test_a_hostile_file_name_stays_text_in_an_error(tmp_path):
    result = run("replay", "--limit", "1/min", tmp_path / "\x1b[2J.log")
    assert result.returncode == 1
    assert_plain(result.stderr)


@pytest.mark.parametrize("command", [["replay", "--limit", "5/min"], ["suggest"]], ids=["replay", "suggest"])
def test_the_progress_bar_is_for_terminals_and_is_erased(tmp_path, command):
    log = write(tmp_path / "a.log", log_of(traffic(900)))
    screen, terminal = pty.openpty()
    result = subprocess.run([PROGRAM, *command, log], stdout=subprocess.PIPE, stderr=terminal, text=True, timeout=120)
    os.close(terminal)
    shown = b""
    with open(screen, "rb", buffering=0) as reader, contextlib.suppress(OSError):  # EIO marks the end.
        while part := reader.read(4096):
            shown += part
    bar, erased, after = shown.rpartition(b"\r\x1b[K")
    assert bar.startswith(b"\r[") and b"%" in bar and erased
    piped = run(*command, log)
    assert (piped.stdout, piped.stderr) == (result.stdout, after.decode().replace("\r\n", "\n"))
    assert_plain(piped.stderr)


def test_html_does_not_overwrite_a_log(tmp_path):
    log = write(tmp_path / "a.log", [line()])
    result = replayed(tmp_path, policy("1/min"), "--html", log, write(tmp_path / "b.log", [line()]))
    assert result.returncode == 1 and "overwrite" in result.stderr and log.read_text() == line() + "\n"
