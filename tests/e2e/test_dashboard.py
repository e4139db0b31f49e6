"""The dashboard, in a browser."""
import contextlib

import pytest
from selenium.webdriver.common.keys import Keys

from parts.browser import HOSTILE, Browser
from parts.process import free_port
from parts.redis_server import RedisServer

POLICY = {"attributes": {"key": {"secret": True}},
          "policies": {"api": {"per": "tenant", "limits": {"all": "3/366d"}},
                       **{name: {"per": name, "limits": {"all": "3/366d"}} for name in ("key", "ip", "path")},
                       "site": {"per": "global", "limits": {"all": "3/366d"}}}}


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    with Browser(tmp_path_factory.mktemp("browser")) as started:
        yield started


def spend(penstock, policy="api", times=4, **attributes):
    with contextlib.closing(penstock.client()) as client:
        return [client.check(policy, **attributes)["allowed"] for _ in range(times)]


def visit(browser, penstock, state="Live"):
    url = f"http://127.0.0.1:{penstock.port('admin')}/"
    browser.open(url)
    browser.wait_for_text("#connection", state)
    return url


def look_up(browser, subject):
    browser.tab_to("#subject")  # Which selects its text.
    browser.press(subject, Keys.ENTER)


def reset(browser, button="#confirm-reset"):
    browser.tab_to("#look-up-result button")
    browser.press(Keys.ENTER)
    browser.tab_to(button)
    browser.press(Keys.ENTER)


def test_token_look_up_and_reset_by_keyboard(browser, serve):
    penstock = serve(POLICY | {"listen": {"admin": {"address": "127.0.0.1:0", "token": "the-right-token-0123"}}},
                     admin=None)
    spend(penstock, tenant="acme")
    spend(penstock, tenant="other")
    visit(browser, penstock, "Locked")
    browser.press("wrong", Keys.ENTER)
    browser.wait_for_text("#token-error", "refused that token")
    assert browser.text("#board") == ""
    browser.press("the-right-token-0123", Keys.ENTER)
    browser.wait_for_text("#most-refused", "tenant=acme")
    assert all("401" in error for error in browser.errors())

    look_up(browser, "tenant=acme")
    browser.wait_for_text("#look-up-result", "3 of 3 used")
    reset(browser, "#confirm-cancel")
    assert spend(penstock, times=1, tenant="acme") == [False]
    reset(browser)
    browser.wait_for_text("#look-up-message", "Reset 1 limit for tenant=acme")
    assert spend(penstock, tenant="acme") == [True, True, True, False]
    assert spend(penstock, times=1, tenant="other") == [False]

    browser.driver.refresh()
    browser.wait_for_text("#connection", "Live")
    assert browser.evaluate("[localStorage.length, document.cookie, location.search]") == [0, "", ""]
    browser.tab_to("#sign-out")
    browser.press(Keys.ENTER)
    browser.wait_for_text("#connection", "Locked")
    assert browser.evaluate("sessionStorage.length") == 0
    assert browser.errors() == []


def test_hostile_subjects_stay_text_and_can_be_looked_up(browser, serve):
    penstock = serve(POLICY)
    for tenant in HOSTILE:
        spend(penstock, tenant=tenant)
    spend(penstock, "ip", ip="2001:db8::1")
    spend(penstock, "path", path="/a%2541%3Fb")
    spend(penstock, "key", key="hidden")
    url = visit(browser, penstock)
    listed = browser.text("#most-refused")
    assert HOSTILE[0] in listed and HOSTILE[1] in listed and "%E2%80%AEevil" in listed
    assert "key=#" in listed and "hidden" not in listed
    buttons = browser.driver.find_elements("css selector", "#most-refused button")
    assert len(buttons) == len(HOSTILE) + 2
    browser.wait_to_fit_a_phone()
    for button in buttons:
        button.send_keys(Keys.ENTER)
        browser.wait_for_text(".standing:first-child", button.text)
        assert "3 of 3 used" in browser.text(".standing:first-child")
        browser.wait_to_fit_a_phone()
    assert browser.evaluate("document.querySelectorAll('body img, body script').length") == 0
    assert browser.errors() == []
    requests = browser.requests()
    assert url + "v1/explain" in requests and all(request.startswith(url) for request in requests)


def test_bad_subjects_get_their_cause_and_a_global_limit_is_reset_alone(browser, serve):
    penstock = serve(POLICY)
    spend(penstock, "site")
    visit(browser, penstock)
    for subject, cause in {"acme": "NAME=VALUE", "tenant=5%": "percent escape", "tenant=a,tenant=b": "twice",
                           "key=#" + "0" * 32: "a hash", "tenat=a": "no policy reads attribute 'tenat'"}.items():
        look_up(browser, subject)
        browser.wait_for_text("#look-up-message", cause)
        browser.press(Keys.TAB)
    look_up(browser, "tenant=acme")
    browser.wait_for_text("#look-up-result", "site / all")
    assert browser.each("#look-up-result button", "node.ariaLabel") == ["Reset: api / all"]
    browser.press(Keys.TAB)
    look_up(browser, "global")
    browser.wait_for_text("#look-up-message", "1 limit,")
    reset(browser)
    browser.wait_for_text("#look-up-message", "Reset 1 limit for global")
    assert spend(penstock, "site", times=1) == [True]


def test_rates_add_up_to_the_checks_across_an_outage_and_a_restart(browser, serve):
    address = f"127.0.0.1:{free_port()}"
    first = serve(POLICY, admin=address)
    spend(first, times=50, tenant="before")
    visit(browser, first)

    def charted(label):
        points = browser.evaluate("Chart.getChart('traffic').data.datasets.find(set => set.label === arguments[0])"
                                  ".data.map(({x, y}) => [x, y || 0])", label)
        return round(sum(y * (x - before) / 1000 for (before, _), (x, y) in zip(points, points[1:])))

    spend(first, times=10, tenant="acme")
    browser.wait(lambda: (charted("Admitted"), charted("Refused")) == (3, 7), "the first rates")
    assert [row[-2:] for row in browser.rows("#policies") if row[0] == "api"] == [["6", "54"]]
    assert first.stop() == 0
    browser.wait_for_text("#outage", "does not answer")
    second = serve(POLICY, admin=address)
    browser.wait_for_text("#connection", "Live")
    spend(second, times=5, tenant="acme")
    browser.wait(lambda: (charted("Admitted"), charted("Refused")) == (6, 9), "the rates after the restart")
    assert browser.text("#outage") == ""


def test_store_health_scope_policies_and_schemes(browser, serve, running, tmp_path):
    redis = running(RedisServer(tmp_path))
    penstock = serve(POLICY | {"store": {"url": redis.url, "timeout": "5s"}})
    visit(browser, penstock)
    assert browser.text("#look-up-scope") == "All instances"
    assert browser.each("h2 + .badge", "node.innerText").count("This instance") == 4
    assert ["api / all", "tenant", "3/366d", "token bucket", "allow", "0"] in browser.rows("#limits")
    for scheme, is_dark in ("dark", True), ("light", False):
        browser.emulate(scheme=scheme)
        red = browser.evaluate(r"Number(getComputedStyle(document.body).backgroundColor.match(/\d+/)[0])")
        assert (red < 128) == is_dark
    redis.kill()
    browser.wait(lambda: spend(penstock, tenant="acme") and "store is unavailable" in browser.text("#alerts"),
                 "the store's alert")
    assert browser.errors() == []
