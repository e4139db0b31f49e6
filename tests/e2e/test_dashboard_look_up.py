"""The dashboard's typed look-ups: their notes, errors, secrets, waiting state and URLs."""
import re

import pytest
from selenium.webdriver.common.keys import Keys

from parts.dashboard import Dashboard, admin, spend

SECRET = "sk-live-0123456789"
POLICY = {"attributes": {"key": {"secret": True}}, "policies": {
    "api": {"per": "tenant", "limits": {"all": "3/366d"}},
    "keys": {"per": "key", "limits": {"all": "3/366d"}},
    "login": {"limits": {"account": {"rate": "9/366d", "per": "email"},
                         "pair": {"rate": "3/366d", "per": ["email", "ip"]}}}}}


@pytest.fixture(scope="module")
def page(tmp_path_factory):
    with Dashboard(tmp_path_factory.mktemp("browser")) as started:
        yield started


def test_a_look_up_says_what_it_could_not_test_and_why_it_failed(page, serve):
    page.visit(serve(POLICY))
    page.look_up("email=ann@example.com")
    assert "login/pair also needs ip" in page.text("#look-up-notes")
    assert "no use is recorded" in page.text("#look-up-notes")
    page.look_up("email=ann@example.com ip=203.0.113.7")
    assert list(page.states()) == ["login / account", "login / pair"]
    assert "also needs" not in page.text("#look-up-notes")
    page.look_up("tenat=a")
    assert "no policy reads attribute 'tenat'" in page.text("#look-up-message")
    assert (page.text("#look-up-result"), page.evaluate("location.hash")) == ("", "")


def test_a_typed_secret_is_nowhere_once_it_is_answered_or_has_failed(page, serve):
    penstock = serve(POLICY)
    spend(penstock, "keys", key=SECRET)
    page.visit(penstock)

    def assert_gone():
        page.driver.find_element("css selector", "#subject").send_keys(Keys.CONTROL, "z")
        stored = page.evaluate("JSON.stringify([sessionStorage, localStorage, history.state, document.cookie])")
        assert SECRET not in str([page.box(), page.driver.page_source, page.history(), page.requests(), stored])

    for typed in f"key={SECRET}", SECRET:
        page.look_up(typed)
        assert re.fullmatch(r"key=#[0-9a-f]{32}", page.box())
        assert "3 of 3 used" in page.text(".limit-card")
        assert_gone()
    for typed in f"kye={SECRET}", f"{SECRET}-unknown":
        page.look_up(typed)
        assert "Cannot look that up" in page.text("#look-up-message")
        assert_gone()
    assert penstock.stop() == 0
    page.look_up(f"key={SECRET}")
    assert "does not answer" in page.text("#look-up-message")
    assert_gone()


def test_a_waiting_state_replaces_the_last_subjects_cards(page, serve):
    penstock = serve(POLICY)
    spend(penstock, tenant="first")
    spend(penstock, tenant="second")
    page.visit(penstock)
    page.choose("tenant=first")
    penstock.pause()
    page.fill("#subject", "tenant=third" + Keys.ENTER)
    assert (page.text("#look-up-message"), page.text("#look-up-result")) == ("", "Looking up…")
    page.click("#most-refused a", "tenant=second")
    assert page.text("#look-up-result") == "Looking up…"
    penstock.resume()
    page.wait_for_answer()
    assert page.text(".limit-card header code") == page.box() == "tenant=second"


def test_a_look_up_has_a_url_that_reload_back_and_forward_follow(page, serve):
    penstock = serve(POLICY)
    spend(penstock, tenant="a&b+c")
    spend(penstock, times=1, tenant="other")
    url = page.visit(penstock)

    def wait_for_view(subject, has_refusal):
        page.wait(lambda: (page.box(), page.text(".limit-card header code"), bool(page.text(".refusal-card"))) == (
            subject, subject, has_refusal), f"the view of {subject!r}")

    page.choose("tenant=a&b+c")
    page.look_up("other")
    assert page.driver.current_url == url + "#context=tenant=other"
    page.driver.back()
    wait_for_view("tenant=a&b+c", True)
    page.driver.refresh()
    wait_for_view("tenant=a&b+c", True)
    page.driver.back()
    wait_for_view("", False)
    page.driver.forward()
    wait_for_view("tenant=a&b+c", True)
    page.driver.forward()
    wait_for_view("tenant=other", False)

    page.driver.get(url + "#context=tenant=other&policy=api&limit=all&subject=tenant=other")
    page.wait_for_text("#look-up-result", "no longer among the recent ones")
    assert "1 of 3 used" in page.text(".limit-card")
    assert page.errors() == []


@pytest.mark.parametrize("busier_tenants", [0, 20], ids=["listed", "not among the most refused"])
def test_a_link_to_a_replaced_refusal_leads_to_the_newer_one(page, serve, busier_tenants):
    penstock = serve({"policies": {"api": {"per": "tenant", "limits": {"all": "3/366d"},
                                           "overrides": [{"when": {"plan": "pro"}, "limits": {"all": "5/366d"}}]}}})
    spend(penstock, tenant="acme", plan="free")
    page.visit(penstock)
    page.choose("tenant=acme")
    assert spend(penstock, times=6, tenant="acme", plan="pro")[-1] is False
    for number in range(busier_tenants):
        spend(penstock, times=15, tenant=f"busy-{number}")
    listed = [refusal["subject"] for refusal in admin(penstock, "refusals")["refusals"]]
    assert ("tenant=acme" in listed) == (busier_tenants == 0)

    page.driver.refresh()
    page.wait_for_text("#look-up-result", "has replaced the one that this link names")
    assert "no longer" not in page.text("#look-up-result")
    page.choose("Show the newer refusal", "#look-up-result")
    assert page.box() == "plan=pro,tenant=acme"
    assert "under a limit of 5/366d" in page.text(".refusal-card .reason")


def test_a_block_on_some_address_leaves_a_tenants_numbers_on_show(page, serve):
    penstock = serve(POLICY)
    spend(penstock, times=1, tenant="acme")
    admin(penstock, "block", subject="ip=203.0.113.7", policy="api")
    page.visit(penstock)
    page.look_up("tenant=acme")
    assert page.states() == {"api / all": "May be blocked by ip"}
    assert "1 of 3 used" in page.text(".limit-card")
    assert (len(page.each(".limit-card .bar", "0")), page.each(".limit-card .good", "0")) == (1, [])
    assert "could not test" not in page.propose("Raise: api / all")
    page.click("#change-cancel")
    page.look_up(page.box() + " ip=192.0.2.1")
    assert page.states() == {"api / all": "Has room"}
