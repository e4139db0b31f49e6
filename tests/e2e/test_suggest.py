"""`penstock suggest`: its file is valid, and keeps its promise."""
import random
import re

import pytest

from parts.penstock import run
from test_replay_report import HOSTILE, assert_plain
from replay_cases import line, listed, log_of, report_of, text_of, traffic, write


def suggest(*arguments, **options):
    """The file, the most subjects that it says it refuses, and how many there are."""
    result = run("suggest", *arguments, **options)
    assert result.returncode == 0, result.stderr
    promise = re.search(r"refuses at most (\d+) of (\d+) subjects", result.stdout.replace(",", ""))
    return result.stdout, int(promise[1]), int(promise[2])


@pytest.mark.parametrize("seconds", [600, 100_000])
@pytest.mark.parametrize("share", [None, 90, 100])
def test_the_promise_holds_and_the_outliers_are_named(tmp_path, seconds, share):
    events = traffic(seconds, subjects=1000, requests=12_000)
    log = write(tmp_path / "a.log", log_of(events))
    text, promised, subjects = suggest(log, *(["--share", str(share)] if share else []))
    assert subjects == len({ip for _, ip in events})
    refused = listed(report_of(tmp_path, text, log)["subjects"])
    assert len(refused) == promised <= subjects * (100 - (share or 99.5)) / 100
    assert bool(refused) == (share != 100)
    named = re.findall(r"^#   (ip=\S+)", text, re.MULTILINE)
    assert set(named) <= set(refused) and len(named) == min(promised, 20)
    checked = run("check", "-c", tmp_path / "policy.yaml")
    assert checked.returncode == 0, checked.stderr


@pytest.mark.parametrize("piped", [False, True], ids=["file", "pipe"])
@pytest.mark.parametrize("capacity", [22, 500])
def test_the_promise_holds_with_a_capacity(tmp_path, capacity, piped):
    lines = log_of(traffic(600, subjects=1000, requests=12_000))
    log = write(tmp_path / "a.log", lines)
    text, promised, _ = suggest("-" if piped else log, "--capacity", f"{capacity}/s", stdin=text_of(lines) * piped)
    got = report_of(tmp_path, text, log)
    assert 0 < got["subjects"]["count"] <= promised
    assert got["timeline"]["step_ms"] == 2000 and max(got["timeline"]["allowed"]) <= 2 * capacity
    assert ("above the capacity" in text) == ("misses the 99.5%" in text) == (capacity == 22)
    verdicts = run("replay", "-c", tmp_path / "policy.yaml", "--decisions", log).stdout.splitlines()
    stopped = {one.split()[0] for one, verdict in zip(lines, verdicts, strict=True) if '"allowed":false' in verdict}
    assert len(stopped) <= promised


@pytest.mark.parametrize("piped", [False, True], ids=["file", "pipe"])
def test_the_promise_holds_for_a_log_far_out_of_order(tmp_path, piped):
    lines = log_of(traffic(30_000, subjects=300, requests=6000))
    random.Random(3).shuffle(lines)
    log = write(tmp_path / "a.log", lines)
    text, promised, _ = suggest("-" if piped else log, "--share", "95", stdin=text_of(lines) * piped)
    assert report_of(tmp_path, text, log)["subjects"]["count"] <= promised


def test_hostile_names_stay_in_their_comments(tmp_path):
    lines = [line(user=f"u{n}") for n in range(200)] + [line(user=name) for name in HOSTILE * 9]
    log, field = write(tmp_path / "a.log", lines), ["--field", "user=remote_user"]
    text, promised, _ = suggest(log, "--per", "user", "--share", "90", *field)
    assert_plain(text)
    assert [row[0] for row in text.splitlines() if "owned" in row or "0Apolicies" in row] == ["#", "#"]
    assert report_of(tmp_path, text, log, *field)["subjects"]["count"] == promised == len(HOSTILE)


def test_a_header_becomes_the_attributes_source(tmp_path):
    log = write(tmp_path / "a.log", [line() + f" http_x_org=t{n}" for n in [*range(20), *[0] * 9]])
    text, _, _ = suggest(log, "--per", "tenant", "--field", "tenant=http_x_org", "--share", "90")
    assert listed(report_of(tmp_path, text, log)["subjects"]) == {"tenant=t0": 9}


@pytest.mark.parametrize("flags, cause", [
    (["--share", "0.995"], "percentage"), (["--share", "101"], "--share"), (["--capacity", "fast"], "--capacity"),
    (["--capacity", "0/s"], "--capacity"), (["--per", "tenant"], "--field tenant="), (["--per", "a b"], "--per")])
def test_errors_name_their_cause(flags, cause):
    result = run("suggest", "-", *flags, stdin=line())
    assert (result.returncode, result.stdout) == (1, "") and cause in result.stderr
