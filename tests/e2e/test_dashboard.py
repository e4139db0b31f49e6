"""The dashboard in a browser: signing in, its figures, its layout, and its lists' behaviour."""
import re
from datetime import datetime, timezone

import pytest
from selenium.webdriver.common.keys import Keys

from parts.browser import HOSTILE
from parts.dashboard import Dashboard, admin, spend
from parts.process import free_port
from parts.redis_server import RedisServer

POLICY = {"attributes": {"key": {"secret": True}},
          "policies": {"api": {"per": "tenant", "limits": {"all": "3/366d"}},
                       **{name: {"per": name, "limits": {"all": "3/366d"}} for name in ("key", "ip", "path")}}}


@pytest.fixture(scope="module")
def page(tmp_path_factory):
    with Dashboard(tmp_path_factory.mktemp("browser")) as started:
        yield started


def test_token_look_up_and_reset_by_keyboard(page, serve):
    penstock = serve(POLICY | {"listen": {"admin": {"address": "127.0.0.1:0", "token": "the-right-token-0123"}}},
                     admin=None)
    spend(penstock, tenant="acme")
    spend(penstock, tenant="other")
    page.visit(penstock, "Locked")
    page.press("wrong", Keys.ENTER)
    page.wait_for_text("#token-error", "refused that token")
    assert page.text("#board") == ""
    page.press("the-right-token-0123", Keys.ENTER)
    page.wait_for_text("#most-refused", "tenant=acme")
    assert all("401" in error for error in page.errors())

    def reset(button):
        page.tab_to("[aria-label='Reset: api / all']")
        page.press(Keys.ENTER)
        page.tab_to(button)
        page.press(Keys.ENTER)

    page.tab_to("#subject")
    page.press("tenant=acme", Keys.ENTER)
    page.wait_for_text("#look-up-result", "3 of 3 used")
    reset("#change-cancel")
    assert spend(penstock, times=1, tenant="acme") == [False]
    reset("#change-confirm")
    page.wait_for_text("#look-up-message", "Reset api / all for tenant=acme")
    assert spend(penstock, tenant="acme") == [True, True, True, False]
    assert spend(penstock, times=1, tenant="other") == [False]

    page.driver.refresh()
    page.wait_for_text("#look-up-result", "3 of 3 used")
    assert page.evaluate("[localStorage.length, document.cookie, location.search]") == [0, "", ""]
    page.tab_to("#sign-out")
    page.press(Keys.ENTER)
    page.wait_for_text("#connection", "Locked")
    assert page.evaluate("sessionStorage.length") == 0
    assert "tenant=other" not in page.driver.page_source
    assert page.errors() == []


def test_a_read_only_token_is_named_and_is_offered_no_change(page, serve):
    tokens = {"support": {"token_env": "READER", "role": "read"}, "ops": {"token_env": "WRITER", "role": "write"}}
    penstock = serve(POLICY | {"listen": {"admin": {"address": "127.0.0.1:0", "tokens": tokens}}}, admin=None,
                     env={"READER": "the-reader-token-0123", "WRITER": "the-writer-token-0123"})
    admin(penstock, "block", token="the-writer-token-0123", subject="tenant=acme", policy="api")

    def sign_in(token):
        page.press(token, Keys.ENTER)
        page.wait_for_text("#look-up-result", "An operator has blocked tenant=acme")
        page.wait_for_text("#overrides", "tenant=acme")
        return page.each("#board button", "node.innerText")

    page.visit(penstock, "Locked", "#context=tenant=acme")
    assert sign_in("the-reader-token-0123") == ["Look up"]
    assert page.text("#caller").splitlines() == ["Signed in as support", "Read-only"]
    page.click("#sign-out")
    assert sign_in("the-writer-token-0123") == ["Look up", "Unblock", "Raise", "Reset", "Block", "Remove"]
    assert page.text("#caller") == "Signed in as ops"


def test_hostile_subjects_stay_text_and_can_be_looked_up(page, serve):
    penstock = serve(POLICY)
    for tenant in [*HOSTILE, "a&b+c d"]:
        spend(penstock, tenant=tenant)
    spend(penstock, "ip", ip="2001:db8::1")
    spend(penstock, "path", path="/a%2541%3Fb")
    admin(penstock, "block", attributes={"tenant": HOSTILE[1]}, note=HOSTILE[0])
    url = page.visit(penstock)
    page.wait_for_text("#most-refused", HOSTILE[0])
    page.wait_for_text("#overrides", HOSTILE[0])
    listed = page.text("#most-refused")
    assert HOSTILE[1] in listed and "%E2%80%AEevil" in listed
    links = page.driver.find_elements("css selector", "#most-refused a")
    assert len(links) == len(HOSTILE) + 3
    page.wait_to_fit_a_phone()
    for link in links:
        link.send_keys(Keys.ENTER)
        page.wait_for_answer()
        assert page.text(".refusal-card header code") == page.text(".limit-card header code") == link.text
        assert "3 of 3 used" in page.text(".limit-card")
        page.wait_to_fit_a_phone()
    assert page.evaluate("document.querySelectorAll('body img, body script').length") == 0
    assert page.errors() == []
    requests = page.requests()
    assert url + "v1/explain" in requests and all(request.startswith(url) for request in requests)


@pytest.mark.parametrize("held_by", ["pointer", "focus"])
def test_the_list_holds_still_while_the_operator_is_in_it(page, serve, held_by):
    penstock = serve(POLICY)
    spend(penstock, tenant="first")
    page.visit(penstock)
    page.wait_for_text("#most-refused", "tenant=first")
    assert page.text("#most-refused-scope") == "This instance"
    if held_by == "pointer":
        [link] = page.each("#most-refused a", "node.getBoundingClientRect().toJSON()")
        page.move_pointer(link["x"] + 5, link["y"] + 5)
    else:
        page.tab_to("#most-refused a")
    page.wait_for_text(".paused", "Paused")

    spend(penstock, times=20, tenant="second")
    page.evaluate("performance.clearResourceTimings()")
    # The page asks for the list again only when it has dealt with the last answer.
    page.wait(lambda: page.evaluate("performance.getEntriesByName(new URL('v1/refusals', location).href).length") >= 2,
              "two more readings of the list")
    assert page.each("#most-refused a", "node.innerText") == ["tenant=first"]
    page.move_pointer(0, 0)
    page.evaluate("document.getElementById('subject').focus()")
    page.wait(lambda: page.each("#most-refused a", "node.innerText") == ["tenant=second", "tenant=first"],
              "the new list")
    assert page.text(".paused").strip() == ""


def test_the_search_comes_first_on_a_phone_and_a_tap_shows_its_answer(page, serve):
    penstock = serve(POLICY)
    for number in range(10):
        spend(penstock, tenant=f"tenant-{number}")
    page.visit(penstock)
    page.wait_for_text("#most-refused", "tenant-9")
    page.wait_to_fit_a_phone()
    tops = page.each("#board :is(.card, .tile)", "[node.getBoundingClientRect().top, node.id]")
    assert min(tops)[1] == "look-up-card"
    page.evaluate("document.getElementById('most-refused').scrollIntoView()")
    page.choose("tenant=tenant-9")
    assert 0 <= page.each(".refusal-card", "node.getBoundingClientRect().top")[0] < 400
    page.propose("Block: api / all")
    page.wait_to_fit_a_phone()


def test_every_time_is_in_utc_and_says_so(page, serve, request):
    penstock = serve(POLICY)
    spend(penstock, tenant="acme")
    [block] = admin(penstock, "block", subject="tenant=acme", policy="api")["overrides"]
    [refusal] = admin(penstock, "refusals")["refusals"]
    page.set_time_zone("Asia/Kolkata")
    request.addfinalizer(lambda: page.set_time_zone(""))
    page.visit(penstock)
    assert page.evaluate("new Date().getTimezoneOffset()") == -330

    def clock(millis):
        return datetime.fromtimestamp(millis // 1000, timezone.utc).strftime("%H:%M:%S")

    before = page.evaluate("Date.now()")
    page.choose("tenant=acme")
    moments = {clock(millis) for millis in range(before, page.evaluate("Date.now()") + 1000, 1000)}
    assert re.search(r"as of (\S+) UTC", page.text("#look-up-message"))[1] in moments
    assert f"{clock(refusal['last_ms'])} UTC" in page.text(".refusal-card")
    assert (page.each("#most-refused th", "node.innerText")[2], page.rows("#most-refused")[0][2]) == (
        "Last (UTC)", clock(refusal["last_ms"]))
    until = block["until"].replace("T", " ").removesuffix("Z")
    assert f"until {until} UTC" in page.text(".limit-card")
    page.wait_for_text("#overrides", until)
    assert "Until (UTC)" in page.text("#overrides")
    ticks = page.evaluate("Chart.getChart('traffic').scales.x.ticks.map(({value, label}) => [value, label])")
    assert ticks and all(label == f"{clock(value)} UTC" for value, label in ticks)


def test_rates_add_up_to_the_checks_across_an_outage_and_a_restart(page, serve):
    address = f"127.0.0.1:{free_port()}"
    first = serve(POLICY, admin=address)
    spend(first, times=50, tenant="before")
    page.visit(first)

    def charted(label):
        points = page.evaluate("Chart.getChart('traffic').data.datasets.find(set => set.label === arguments[0])"
                               ".data.map(({x, y}) => [x, y || 0])", label)
        return round(sum(y * (x - before) / 1000 for (before, _), (x, y) in zip(points, points[1:])))

    spend(first, times=10, tenant="acme")
    page.wait(lambda: (charted("Admitted"), charted("Refused")) == (3, 7), "the first rates")
    assert [row[-2:] for row in page.rows("#policies") if row[0] == "api"] == [["6", "54"]]
    assert first.stop() == 0
    page.wait_for_text("#outage", "does not answer")
    second = serve(POLICY, admin=address)
    page.wait_for_text("#connection", "Live")
    spend(second, times=5, tenant="acme")
    page.wait(lambda: (charted("Admitted"), charted("Refused")) == (6, 9), "the rates after the restart")
    assert page.text("#outage") == ""


def test_store_health_scope_policies_and_schemes(page, serve, running, tmp_path):
    redis = running(RedisServer(tmp_path))
    trial = {"per": "team", "mode": "shadow", "limits": {"all": "3/366d"}}
    penstock = serve(POLICY | {"store": {"url": redis.url, "timeout": "5s"},
                               "policies": POLICY["policies"] | {"trial": trial}})
    page.visit(penstock)
    page.wait_for_text("#most-refused-scope", "All instances")
    assert page.text("#look-up-scope") == page.text("#overrides-scope") == "All instances"
    assert page.each("h2 + .badge", "node.innerText").count("This instance") == 3
    assert ["api / all", "tenant", "3/366d", "token bucket", "allow", "0"] in page.rows("#limits")
    for scheme, is_dark in ("dark", True), ("light", False):
        page.emulate(scheme=scheme)
        red = page.evaluate(r"Number(getComputedStyle(document.body).backgroundColor.match(/\d+/)[0])")
        assert (red < 128) == is_dark
    redis.kill()
    page.wait(lambda: spend(penstock, tenant="acme") and "store is unavailable" in page.text("#alerts"),
              "the store's alert")
    page.wait_for_text("#most-refused-problem", "Other instances' refusals are missing")
    assert page.text("#most-refused-scope") == "This instance"
    assert "Other instances' refusals are missing" in page.text("#shadow-refused-problem")
    assert page.text("#most-refused") == "Nobody has been refused lately on this instance."
    assert page.text("#shadow-refused") == "No shadow policy would have refused anybody lately on this instance."
    page.wait_for_text("#overrides-problem", "changes made through other instances may be missing")
    assert page.text("#overrides") == "This instance knows of no live overrides or blocks."
    assert page.errors() == []
