"""The dashboard says why a subject was refused. One instance refuses, and the page is another's, on the same Redis."""
import contextlib
import re

import pytest

from parts.dashboard import Dashboard, admin, spend
from parts.penstock import Penstock
from parts.process import wait_for
from parts.redis_server import RedisServer

SECRET = "sk-live-0123456789"
POLICY = {"attributes": {"key": {"secret": True}}, "policies": {
    "api": {"per": "tenant",
            "limits": {"hour": {"rate": "5/h", "algorithm": "sliding_log"}, "year": "1000/366d"},
            "overrides": [{"when": {"plan": "pro"}, "limits": {"hour": "100/h"}}]},
    "export": {"per": "account", "limits": {"rows": "100/366d"}},
    "search": {"per": "user", "limits": {"all": "3/366d"}},
    "keys": {"per": "key", "limits": {"all": "3/366d"}},
    "login": {"per": "email", "limits": {"tries": {"rate": "3/h", "algorithm": "sliding_log", "block": "2h"}}},
    "trial": {"per": "team", "mode": "shadow", "limits": {"all": "3/366d"}}}}


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    """Two instances. The tests share them, so each has subjects of its own."""
    folder = tmp_path_factory.mktemp("fleet")
    with contextlib.ExitStack() as stack:
        redis = stack.enter_context(RedisServer(folder))
        policy = POLICY | {"store": {"url": redis.url, "timeout": "5s"}}
        yield [stack.enter_context(Penstock(folder, policy)) for _ in range(2)]


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    with Dashboard(tmp_path_factory.mktemp("browser")) as started:
        yield started


@pytest.fixture
def refuser(fleet):
    return fleet[0]


@pytest.fixture
def page(browser, fleet):
    browser.visit(fleet[1])
    yield browser
    assert browser.errors() == []


def test_a_refusal_under_an_override_shows_that_overrides_numbers(page, refuser):
    assert spend(refuser, times=130, tenant="acme", plan="pro").count(False) == 30
    listed = ["tenant=acme\napi / hour · over the limit", "30"]
    page.wait(lambda: listed in [row[:2] for row in page.rows("#most-refused")], "all 30 refusals")
    assert page.text("#most-refused-scope") == "All instances, 1 with refusals"
    page.choose("tenant=acme")
    assert page.text(".refusal-card .reason") == "It had used 100 of 100, under a limit of 100/h."
    assert "the file's override where plan is 'pro'" in page.text(".refusal-card")
    assert page.states() == {"api / hour": "Used up", "api / year": "Room left, but refused elsewhere"}
    assert "100 of 100 used" in page.text(".limit-card")

    page.look_up("acme")
    assert page.states()["api / hour"] == "Depends on plan"
    assert "api/hour has overrides on plan" in page.text("#look-up-notes")
    assert "100 of 5" not in page.text("#look-up-result") and "Has room" not in page.text("#look-up-result")
    assert "could not test plan" in page.propose("Raise: api / hour")
    page.click("#change-cancel")
    page.choose("tenant=acme", "#look-up-refusals")
    assert page.box() == "plan=pro,tenant=acme"
    assert "100 of 100 used" in page.text(".limit-card")


def test_a_tenant_whose_address_is_blocked_never_has_room(page, refuser):
    admin(refuser, "block", subject="ip=203.0.113.7", policy="search", note="scraping")
    assert spend(refuser, "search", times=1, user="globex", ip="203.0.113.7") == [False]
    page.wait_for_text("#overrides", "ip=203.0.113.7")
    page.choose("user=globex")
    assert page.text(".refusal-card .reason") == "An operator had blocked ip=203.0.113.7."
    assert page.states() == {"search / all": "Blocked"}
    assert re.search(r"ip=203.0.113.7 under search, until .* UTC \(scraping\)", page.text(".block"))

    page.look_up("user=globex")
    assert page.states() == {"search / all": "Refused lately"}
    assert "An operator has blocks on ip" in page.text(".limit-card")
    assert "blocked by an operator" in page.text("#look-up-refusals")
    page.choose("user=globex", "#look-up-refusals")
    assert "blocks on ip=203.0.113.7" in page.propose("Unblock: ip=203.0.113.7")
    page.confirm()
    assert page.states() == {"search / all": "Room left, but refused lately"}
    wait_for(lambda: spend(refuser, "search", times=1, user="globex", ip="203.0.113.7") == [True], "the block to end")


def test_a_refused_cost_never_has_room(page, refuser):
    assert spend(refuser, "export", times=1, cost=500, account="huge") == [False]
    assert spend(refuser, "export", times=2, cost=70, account="large") == [True, False]
    page.choose("account=huge")
    assert page.text(".refusal-card .reason") == (
        "The request cost 500, but at most 100 can fit at once. Waiting does not help.")
    assert page.states() == {"export / rows": "No room for a cost of 500"}
    page.choose("account=large")
    assert page.text(".refusal-card .reason") == (
        "It had used 70 of 100, under a limit of 100/366d, and the request cost 70.")
    assert page.states() == {"export / rows": "No room for a cost of 70"}
    page.look_up("huge")
    assert page.states() == {"export / rows": "No room for a cost of 500"}
    page.look_up("account=idle")
    assert page.states() == {"export / rows": "Has room"}


def test_a_hashed_subject_opens_and_resets_without_its_secret(page, refuser):
    spend(refuser, "keys", key=SECRET)
    page.wait_for_text("#most-refused", "key=#")
    subject = re.search(r"key=#[0-9a-f]{32}", page.text("#most-refused"))[0]
    page.choose(subject)
    assert "3 of 3 used" in page.text(".limit-card")
    assert f"{subject} under keys / all" in page.propose("Reset: keys / all")
    page.confirm()
    assert "0 of 3 used" in page.text(".limit-card")
    assert SECRET not in page.driver.page_source
    wait_for(lambda: spend(refuser, "keys", times=1, key=SECRET) == [True], "the other instance to admit the key")


def test_a_percent_sign_in_a_value_is_literal(page, refuser):
    spend(refuser, "search", user="ab%41")
    spend(refuser, "search", times=1, user="abA")
    page.choose("user=ab%2541")
    assert "3 of 3 used" in page.text(".limit-card")
    for typed, subject, used in [("user=abA", "user=abA", 1), ("ab%41", "user=ab%2541", 3),
                                 ("user=ab%41", "user=ab%2541", 3)]:
        page.look_up(typed)
        assert (page.box(), page.text(".limit-card b")) == (subject, f"{used} of 3 used")
    page.click("#look-up button")
    page.wait_for_answer()
    assert (page.box(), page.text(".limit-card b")) == ("user=ab%2541", "3 of 3 used")


def test_a_limits_own_block_is_told_from_an_operators(page, refuser):
    spend(refuser, "login", email="ann@example.com")
    page.choose("email=ann@example.com")
    assert page.text(".refusal-card .reason") == "The limit had blocked this subject for going over 3/h."
    assert "Blocked by the limit after 1 offence, until" in page.text(".limit-card")


def test_shadow_refusals_have_a_list_of_their_own(page, refuser):
    assert spend(refuser, "trial", team="red") == [True] * 4
    page.choose("team=red", "#shadow-refused")
    assert "team=red" not in page.text("#most-refused")
    assert page.text(".refusal-card h3") == "Would be refused: over the limit"
    assert "let the request pass" in page.text(".refusal-card")


def test_a_refusal_under_an_inline_limit_opens_without_a_look_up(page, refuser):
    with contextlib.closing(refuser.client()) as client:
        for _ in range(2):
            assert client.request("POST", "/v1/check", '{"limits": [{"key": "job:7", "rate": "1/366d"}]}')[0] == 200
    page.choose("key=job:7")
    for _ in "clicked", "reloaded":
        page.wait_for_text(".refusal-card .reason", "It had used 1 of 1")
        assert "cannot be looked up" in page.text("#look-up-result") and page.states() == {}
        page.driver.refresh()


def test_a_refusal_by_a_failed_store_opens_although_its_use_cannot_be_read(browser, serve, running, tmp_path):
    redis = running(RedisServer(tmp_path))
    penstock = serve({"store": {"url": redis.url, "timeout": "5s"},
                      "policies": {"api": {"per": "tenant", "on_store_error": "deny", "limits": {"all": "3/366d"}}}})
    redis.kill()
    assert spend(penstock, times=1, tenant="acme") == [False]
    browser.visit(penstock)
    browser.choose("tenant=acme")
    assert browser.text(".refusal-card h3") == "Refused: store unavailable"
    assert "Cannot look that up: the store failed" in browser.text("#look-up-message")
    assert browser.states() == {}
