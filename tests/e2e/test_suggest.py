"""`penstock suggest`: its file is valid, sensible, and keeps its promise."""
import json
import random
import re

import pytest
import yaml

from parts.penstock import run
from test_replay_report import HOSTILE, assert_plain
from replay_cases import NOON, line, listed, log_of, report_of, text_of, traffic, write


class Suggestion:
    """Runs `suggest`, and requires that its file passes `check` without a warning."""

    def __init__(self, folder, *arguments, **options):
        result = run("suggest", *arguments, **options)
        assert result.returncode == 0, result.stderr
        self.text, self.stderr = result.stdout, result.stderr
        checked = run("check", "-c", write(folder / "suggested.yaml", [self.text]))
        assert (checked.returncode, checked.stderr) == (0, "")
        promise = re.search(r"refuses at most (\d+) of (\d+) subjects", self.text.replace(",", ""))
        self.promised, self.subjects = int(promise[1]), int(promise[2])
        self.named = dict(re.findall(r"^#   (\w+=\S+) +(.*)", self.text, re.MULTILINE))
        self.comments = " ".join(re.findall(r"^ *# (.*)", self.text, re.MULTILINE))
        self.warnings = self.text.count("# Warning: ")
        self.file = yaml.safe_load(self.text)
        self.rates = {f"{policy}/{name}": limit["rate"] for policy, body in self.file["policies"].items()
                      for name, limit in body["limits"].items()}
        self.routes = {route["match"]: route["policies"] for route in self.file["routes"]}


def address(n):
    return f"198.18.{n // 250}.{n % 250 + 1}"


def visits(count, request="GET /", subjects=range(1), second=0):
    """Each subject sends `count` requests at once."""
    return [line(second, address(n), f"{request} HTTP/1.1") for n in subjects for _ in range(count)]


def background(hours=24, minutes=range(60)):
    """One request in each of these minutes of each hour, from 400 subjects in turn."""
    times = [3600 * hour + 60 * minute for hour in range(hours) for minute in minutes]
    return [line(time, address(1000 + n % 400)) for n, time in enumerate(times)]


@pytest.mark.parametrize("seconds", [600, 10_000])
@pytest.mark.parametrize("share", [None, 90, 100])
def test_the_promise_holds_and_the_outliers_are_named(tmp_path, seconds, share):
    events, chance = traffic(seconds, subjects=1000, requests=40_000), random.Random(2)
    requests = ["GET /a HTTP/1.1", "GET /a.png HTTP/1.1", "GET /a.Png HTTP/1.1"]
    log = write(tmp_path / "a.log", [line(*event, chance.choice(requests)) for event in events])
    got = Suggestion(tmp_path, log, *(["--share", str(share)] if share else []))
    assert got.subjects == len({ip for _, ip in events})
    refused = listed(report_of(tmp_path, got.text, log)["subjects"])
    assert len(refused) == got.promised <= got.subjects * (100 - (share or 99.5)) / 100
    assert bool(refused) == (share != 100)
    assert set(got.named) == set(refused)


def test_every_outlier_is_named_however_many(tmp_path):
    log = write(tmp_path / "a.log", visits(1, subjects=range(100, 1000)) + visits(50, subjects=range(60)))
    got = Suggestion(tmp_path, log, "--share", "90")
    assert got.named == {f"ip={address(n)}": "default/peak: 50/min" for n in range(60)}
    assert set(listed(report_of(tmp_path, got.text, log)["subjects"])) == set(got.named)


def test_a_browser_that_loads_images_is_not_taken_for_a_scraper(tmp_path):
    gallery, scraper = visits(120, "GET /photos/a.jpg?v=2"), visits(120, "GET /products", [1])
    log = write(tmp_path / "a.log", gallery + scraper + background())
    got = Suggestion(tmp_path, log)
    assert got.named == {f"ip={address(1)}": "default/peak: 120/min"}
    assert (got.rates["static/peak"], got.rates["default/peak"]) == ("300/min", "30/min")
    assert got.routes["GET /**/*.jpg"] == got.routes["GET /**/*.css"] == ["static"]
    assert list(got.file["policies"]) == ["default", "static"]
    assert listed(report_of(tmp_path, got.text, log)["subjects"]) == {f"ip={address(1)}": 90}


@pytest.mark.parametrize("seconds, causes", [
    ([0] * 3000, "default/peak: 3000/min, default/sustained: 3000/hour"),
    (range(0, 3600, 4), "default/sustained: 900/hour")], ids=["a burst", "slow and steady"])
def test_a_policy_with_few_of_the_subjects_is_not_fitted_to_a_scraper(tmp_path, seconds, causes):
    files = [line(60 * n, address(n % 600), "GET /a.css HTTP/1.1") for n in range(1500)]
    logs = [write(tmp_path / "a.log", files), write(tmp_path / "b.log", visits(2, subjects=range(150))),
            write(tmp_path / "c.log", [line(second, address(999)) for second in seconds])]
    got = Suggestion(tmp_path, *logs)
    assert (got.rates["default/peak"], got.rates["default/sustained"], got.warnings) == ("30/min", "150/hour", 0)
    assert got.named == {f"ip={address(999)}": causes}
    assert set(listed(report_of(tmp_path, got.text, *logs)["subjects"])) == set(got.named)


def test_each_policy_that_rests_on_a_subject_far_above_the_rest_gets_a_warning(tmp_path):
    lines = visits(3000) + visits(1000, "GET /a.css", [1]) + visits(2, "GET /a.css", range(2, 50)) + background()
    got = Suggestion(tmp_path, write(tmp_path / "a.log", lines), "--share", "100")
    assert got.warnings == 2
    for warning in (f"'default' makes room for the 3000/min of ip={address(0)}, though all but 1 of its 401 subjects",
                    f"'static' makes room for the 1000/min of ip={address(1)}, though all but 1 of its 49 subjects "
                    "stayed within 2/min."):
        assert warning in got.comments and warning in got.stderr


@pytest.mark.parametrize("request_line, policies", [
    ("GET /a.js", {"static"}), ("HEAD /x/y/z.woff2?v=1", {"static"}), ("GET /DSC1.JPG", {"static"}),
    ("GET /_next/image?url=a", {"static"}), ("POST /a.png", {"default"}), ("GET /a.json", {"default"}),
    ("GET /search?q=a.png", {"default"}), ("GET /a.png/b", {"default"}),
    ("GET /a.png/../admin", {"default"}), ("GET /a.%70ng", {"static", "default"}),
    ("POST /login", {"login"}), ("POST /wp-login.php", {"login"}), ("POST //xmlrpc.php", {"login"}),
    ("POST /users/sign_in", {"login"}), ("POST /api/v1/sessions", {"login"}), ("POST /oauth/token", {"login"}),
    ("POST /password/reset", {"login"}), ("POST /forgot-password", {"login"}),
    ("POST /accounts/login/", {"login", "default"}), ("POST /Account/Login", {"login", "default"}),
    ("GET /login", {"default"}), ("POST /bloginfo", {"default"}), ("POST /assigning", {"default"}),
    ("POST /sessions/7/messages", {"default"})])
def test_requests_are_classified_as_the_files_routes_match_them(tmp_path, request_line, policies):
    log = write(tmp_path / "a.log", visits(25, request_line))
    got = Suggestion(tmp_path, log)
    measured = set(re.findall(r"^  (\w+):\n(?:    .*\n)*? +# Seen: at most 25/", got.text, re.MULTILINE))
    checked = {entry["policy"] for entry in report_of(tmp_path, got.text, log)["policies"] if entry["checks"]}
    assert measured == checked == policies


@pytest.mark.parametrize("people", [0, 5, 50])
def test_the_login_limit_is_not_fitted_to_a_password_guesser(tmp_path, people):
    log = write(tmp_path / "a.log", visits(3, "POST /login", range(1, people + 1)) + visits(200, "POST /login"))
    got = Suggestion(tmp_path, log)
    assert got.rates["login/peak"] == "10/15min" and got.routes["POST /**/login"] == ["login"]
    assert got.named == {f"ip={address(0)}": "login/peak: 200/15min"}
    assert "misses the 99.5% that was asked for, since the login limit" in got.comments
    assert listed(report_of(tmp_path, got.text, log)["subjects"]) == {f"ip={address(0)}": 190}


def test_the_login_limit_is_not_fitted_to_guessers_who_outnumber_the_people(tmp_path):
    lines = visits(186, "POST /wp-login.php", range(25)) + visits(2, "POST /wp-login.php", range(25, 43))
    got = Suggestion(tmp_path, write(tmp_path / "a.log", lines))
    assert got.rates["login/peak"] == "10/15min"
    assert got.named == {f"ip={address(n)}": "login/peak: 186/15min" for n in range(25)}
    assert "takes 25 of the 43 addresses that log in for password guessers" in got.stderr


@pytest.mark.parametrize("subjects, flags", [(30, []), (1, ["--share", "100"])], ids=["usual", "asked for"])
def test_a_high_login_limit_gets_a_warning(tmp_path, subjects, flags):
    got = Suggestion(tmp_path, write(tmp_path / "a.log", visits(60, "POST /oauth/token", range(subjects))), *flags)
    assert (got.rates["login/peak"], got.promised) == ("90/15min", 0)
    assert "Warning: The login limit makes room for 60/15min" in got.comments


@pytest.mark.parametrize("flags, rate, stated", [
    ([], "60/min", "50%"), (["--headroom", "0"], "40/min", "0%"), (["--headroom", "12.6%"], "46/min", "12.6%"),
    (["--headroom", "260"], "150/min", "260%")])
def test_headroom_is_added_and_stated(tmp_path, flags, rate, stated):
    got = Suggestion(tmp_path, write(tmp_path / "a.log", visits(40, subjects=range(3))), *flags)
    assert got.rates == {"default/peak": rate}
    assert f"at least {stated} of headroom" in got.comments
    assert f"Seen: at most 40/min, among 3 subjects. Headroom: {stated}." in got.comments


@pytest.mark.parametrize("seconds, rates", [
    ([0] * 40, {"default/peak": "60/min", "default/sustained": "300/hour"}),
    ([*range(0, 3600, 180)] * 40, {"default/peak": "60/min", "default/sustained": "1200/hour"}),
    (range(3600), {"default/peak": "92/min", "default/sustained": "5400/hour"}),
    ([*range(3600)] * 2, {"default/peak": "190/min", "default/sustained": "11000/hour"}),
], ids=["one burst", "many bursts", "steady", "steady and fast"])
def test_an_hourly_limit_is_well_above_the_minutes(tmp_path, seconds, rates):
    heavy = write(tmp_path / "a.log", [line(second, address(0)) for second in sorted(seconds)])
    got = Suggestion(tmp_path, heavy, write(tmp_path / "b.log", background()), "--share", "100")
    assert got.rates == rates
    assert (got.warnings, got.stderr.count("\n"), got.promised) == (1, 1, 0)
    assert f"of ip={address(0)}, though all but 1 of its 401 subjects" in got.stderr


@pytest.mark.parametrize("lines, warnings, hourly", [
    (background()[:7], ["only 7 requests", "less than an hour"], False),
    (visits(1, subjects=range(1000)), ["less than a minute"], False),
    (background(96, [5] * 20), ["no hour has requests in more than 1 of its 60 minutes"], False),
    (background(3, sorted([*range(60)] * 6)), ["less than a day"], True),
    ([line(-2 * 86400)] + background(1, sorted([*range(45)] * 30)), ["less than an hour"], False),
    (visits(1, "GET /a.css") + background(), ["Policy 'static' met only 1 subject"], True),
    ([line(60 * n, address(n % 50)) for n in range(1440)], ["too few subjects for a share of 99.5%"], True),
    (background() + ["junk"], ["1 of the log's lines could not be read"], True),
    ([json.dumps({"msec": NOON + 60 * n, "ip": address(n)}) for n in range(1440)], ["No request had a path"], True),
    (background(), [], True),
], ids=["7 lines", "an instant", "a minute of each hour", "hours", "a stray line", "one subject", "few subjects",
        "junk", "no paths", "a whole day"])
def test_a_log_that_cannot_support_a_number_gets_a_warning(tmp_path, lines, warnings, hourly):
    got = Suggestion(tmp_path, write(tmp_path / "a.log", lines))
    assert got.warnings == len(warnings) and all(warning in got.comments for warning in warnings)
    assert got.stderr.count("warning: ") == len(warnings) and all(warning in got.stderr for warning in warnings)
    assert ("default/sustained" in got.rates) == hourly
    assert got.rates["default/peak"] == "30/min"


def test_a_warning_about_the_clients_is_passed_on(tmp_path):
    got = Suggestion(tmp_path, write(tmp_path / "a.log", [line(n, "10.0.0.1") for n in range(100)]))
    warning = "100% of the requests come from the private address 10.0.0.1."
    assert f"Warning: {warning}" in got.comments and got.stderr.count(warning) == 1


@pytest.mark.parametrize("piped", [False, True], ids=["file", "pipe"])
@pytest.mark.parametrize("capacity", [22, 500])
def test_the_promise_holds_with_a_capacity(tmp_path, capacity, piped):
    lines = log_of(traffic(600, subjects=1000, requests=12_000))
    log = write(tmp_path / "a.log", lines)
    got = Suggestion(tmp_path, "-" if piped else log, "--capacity", f"{capacity}/s", stdin=text_of(lines) * piped)
    report = report_of(tmp_path, got.text, log)
    assert 0 < report["subjects"]["count"] <= got.promised
    assert report["timeline"]["step_ms"] == 2000 and max(report["timeline"]["allowed"]) <= 2 * capacity
    assert ("above the capacity" in got.text) == ("misses the 99.5%" in got.text) == (capacity == 22)
    verdicts = run("replay", "-c", tmp_path / "policy.yaml", "--decisions", log).stdout.splitlines()
    stopped = {"ip=" + one.split()[0] for one, verdict in zip(lines, verdicts, strict=True)
               if '"allowed":false' in verdict}
    assert len(got.named) == got.promised
    assert stopped <= set(got.named) if piped else stopped == set(got.named)


def test_numbers_above_what_a_sliding_log_should_hold_pass_check(tmp_path):
    got = Suggestion(tmp_path, write(tmp_path / "a.log", visits(12_000)), "--capacity", "11000/s")
    assert got.rates == {"default/peak": "18000/min", "capacity/total": "11000/1s"}
    assert "up to 12000/1s, which is above the capacity" in got.comments and list(got.named) == [f"ip={address(0)}"]


@pytest.mark.parametrize("piped", [False, True], ids=["file", "pipe"])
def test_the_promise_holds_for_a_log_far_out_of_order(tmp_path, piped):
    lines = log_of(traffic(3000, subjects=300, requests=6000))
    random.Random(3).shuffle(lines)
    log = write(tmp_path / "a.log", lines)
    got = Suggestion(tmp_path, "-" if piped else log, "--share", "95", stdin=text_of(lines) * piped)
    assert set(listed(report_of(tmp_path, got.text, log)["subjects"])) == set(got.named) != set()
    assert "too far out of order" in got.comments


def test_hostile_names_stay_in_their_comments(tmp_path):
    lines = [line(user=f"u{n}") for n in range(200)] + [line(user=name) for name in HOSTILE * 40]
    log, field = write(tmp_path / "a.log", lines), ["--field", "user=remote_user"]
    got = Suggestion(tmp_path, log, "--per", "user", "--share", "90", *field)
    assert_plain(got.text)
    assert [row[0] for row in got.text.splitlines() if "owned" in row or "0Apolicies" in row] == ["#", "#"]
    assert report_of(tmp_path, got.text, log, *field)["subjects"]["count"] == got.promised == len(HOSTILE)


def test_no_text_of_a_path_reaches_the_file(tmp_path):
    starts = ["/owned{a}/**", "/owned:x|y", "/owned\\x22,#", "/owned%0Apolicies:", "/owned\\xFF"]
    log = write(tmp_path / "a.log", [one for start in starts
                                     for one in visits(2, f"POST {start}/login") + visits(2, f"GET {start}.png")])
    got = Suggestion(tmp_path, log)
    assert "owned" not in got.text and {"login", "static"} <= set(got.file["policies"])


def test_a_header_becomes_the_attributes_source_behind_a_limit_per_address(tmp_path):
    log = write(tmp_path / "a.log", [line() + f" http_x_org=t{n}" for n in [*range(20), *[0] * 39]])
    got = Suggestion(tmp_path, log, "--per", "tenant", "--field", "tenant=http_x_org", "--share", "90")
    assert got.file["always"] == ["perimeter"] and got.file["policies"]["perimeter"]["per"] == "ip"
    assert listed(report_of(tmp_path, got.text, log)["subjects"]) == {"tenant=t0": 10}


def test_a_log_without_addresses_can_be_counted_by_an_attribute(tmp_path):
    log = write(tmp_path / "a.log", [json.dumps({"msec": NOON, "http_x_org": "acme", "request": request})
                                     for request in ["GET / HTTP/1.1", "POST /login HTTP/1.1"]]
                + [json.dumps({"msec": NOON, "ip": address(0), "request": "POST /login HTTP/1.1"})])
    got = Suggestion(tmp_path, log, "--per", "tenant", "--field", "tenant=http_x_org")
    report = report_of(tmp_path, got.text, log)
    assert (report["allowed"], report["unreadable"]) == (3, 0)


@pytest.mark.parametrize("per", ["path", "method", "route"])
def test_a_built_in_attribute_can_be_counted_by(tmp_path, per):
    log = write(tmp_path / "a.log", visits(3) + visits(3, "GET /a.css") + visits(3, "POST /login"))
    got = Suggestion(tmp_path, log, "--per", per)
    assert got.file["policies"]["default"]["per"] == per and report_of(tmp_path, got.text, log)["allowed"] == 9


@pytest.mark.parametrize("flags, cause", [
    (["--share", "0.995"], "percentage"), (["--share", "101"], "--share"), (["--capacity", "fast"], "--capacity"),
    (["--capacity", "0/s"], "--capacity"), (["--per", "tenant"], "--field tenant="), (["--per", "a b"], "--per"),
    *(([f"--headroom={value}"], f"--headroom is '{value}'") for value in ["-5", "0.5", "1001", "2x", "nan", "1e2"])])
def test_errors_name_their_cause(flags, cause):
    result = run("suggest", "-", *flags, stdin=line())
    assert (result.returncode, result.stdout) == (1, "") and cause in result.stderr
