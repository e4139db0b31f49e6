"""The page that `replay --html` writes, in a browser."""
import json

import pytest

from parts.browser import HOSTILE, Browser
from parts.penstock import run
from replay_cases import line, policy, replayed, report_of, write


@pytest.fixture
def browser(running, tmp_path):
    return running(Browser(tmp_path / "browser"))


def write_policy(path, rate):
    path.write_text(json.dumps({"policies": {
        "api": {"per": "tenant", "limits": {"all": rate}},
        "trial": {"per": "tenant", "mode": "shadow", "limits": {"all": "1/day"}}}}))
    return path


def open_report(browser, folder, tenants, *flags, junk=""):
    log, page = folder / "<b>log.jsonl", folder / "report.html"
    log.write_text("".join(json.dumps({"time": f"2020-01-01T00:{i:02}:00Z", "policies": ["api", "trial"],
                                       "attributes": {"tenant": tenant}}) + "\n"
                           for i, tenant in enumerate(tenants)) + junk)
    result = run("replay", "-c", write_policy(folder / "new.yaml", "2/day"), "--json", "--html", page, *flags, log)
    assert page.read_text().startswith("<!doctype html"), result.stderr
    browser.open(page.as_uri())
    assert browser.requests() == {page.as_uri()}
    return json.loads(result.stdout)


def subject_rows(subjects, limit):
    return [[top["subject"].replace("\u202e", "%E2%80%AE"), limit, str(top["requests"]),
             *(top[end].replace("T", " ").rstrip("Z") for end in ("first", "last"))] for top in subjects["top"]]


@pytest.mark.parametrize("old_rate, changed", [("3/day", "newly_refused"), ("1/day", "freed")])
def test_the_page_shows_the_json_and_hostile_text_stays_text(browser, tmp_path, old_rate, changed):
    report = open_report(browser, tmp_path, HOSTILE * 5, "--compare-algorithms", "--against",
                         write_policy(tmp_path / "old.yaml", old_rate), junk='{"<img src=x>": 1}\n')
    assert browser.each("#summary b", "node.innerText") == ["25", "10", "15", "5"]
    for name in "policies", "limits", "routes":
        assert [row[1:3] for row in browser.rows(f"#{name}")] == [
            [str(entry["checks"]), str(entry["refused"])] for entry in report[name]]
    for name, subjects in {"subjects": report["subjects"], "shadow_subjects": report["shadow_subjects"],
                           changed: report["against"][changed]}.items():
        assert len(subjects["top"]) == len(HOSTILE)
        limit = "trial / all" if name == "shadow_subjects" else "api / all"
        assert browser.rows("#" + name.replace("_", "-")) == subject_rows(subjects, limit)
    charts = browser.each("canvas", "Chart.getChart(node).data.datasets.map(set => set.data.map(at => at.y ?? at))")
    assert charts[0] == [report["timeline"]["refused"], report["timeline"]["allowed"]]
    assert len(charts) == 3
    for i, limit in enumerate(report["algorithms"]):
        assert charts[i + 1] == [[result["peak"] for result in limit["results"]]]
        assert [row[1:] for row in browser.rows(f"#algorithms-{i}")] == [
            [str(result[key]) for key in ("allowed", "refused", "peak")] for result in limit["results"]]
    assert "1 unreadable line" in browser.text("#notes")
    assert report["faults"][0] in browser.text("#logs")
    assert browser.evaluate("document.querySelectorAll('main img, main script, #logs b').length") == 0
    browser.emulate(scheme="dark")
    browser.wait_to_fit_a_phone()
    assert browser.errors() == []


def test_each_limit_that_refused_a_subject_is_named_with_its_count(browser, tmp_path):
    text = """
policies: {site: {limits: {day: 2/day}}, login: {limits: {tries: 1/day}}}
routes: [{match: POST /login, policies: [login]}, {match: /**, policies: [site]}]"""
    log = write(tmp_path / "a.log", [line()] * 3 + [line(request="POST /login HTTP/1.1")] * 4)
    assert replayed(tmp_path, text, "--html", tmp_path / "report.html", log).returncode == 0
    browser.open((tmp_path / "report.html").as_uri())
    assert browser.each("#subjects [data-label=Limit] div", "node.innerText") == ["login / tries (3)", "site / day (1)"]
    browser.wait_to_fit_a_phone()


def test_a_warning_about_the_clients_is_shown(browser, tmp_path):
    log = write(tmp_path / "a.log", [line(n, "10.0.0.1") for n in range(100)])
    [warning] = report_of(tmp_path, policy("1/min"), "--html", tmp_path / "report.html", log)["input"]["warnings"]
    browser.open((tmp_path / "report.html").as_uri())
    assert browser.each("#notes li", "node.innerText")[0] == warning


def test_a_log_of_one_line(browser, tmp_path):
    open_report(browser, tmp_path, ["acme"])
    assert browser.each("#summary b", "node.innerText") == ["1", "1", "0", "0"]
    assert "Nobody" in browser.text("#subjects")
    assert browser.text("#against, #shadow-subjects, #algorithms-0") == ""
    assert "NaN" not in browser.text("body")
    assert browser.errors() == []
