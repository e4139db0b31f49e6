"""Changes made on the dashboard. Each dialog names the subject that it really changes."""
import pytest

from parts.dashboard import Dashboard, admin, spend

ANN = {"email": "ann@example.com", "ip": "203.0.113.7"}
POLICY = {"policies": {
    "api": {"per": "tenant", "limits": {"all": "3/366d"},
            "overrides": [{"when": {"plan": "pro"}, "limits": {"all": "5/366d"}}]},
    "search": {"per": "tenant", "limits": {"all": "100/366d"}},
    "jobs": {"per": "queue", "limits": {"running": {"algorithm": "concurrency", "max": 2}}},
    "login": {"limits": {"address": {"rate": "9/366d", "per": "ip"},
                         "pair": {"rate": "3/366d", "per": ["email", "ip"], "block": "2h"}}},
    "site": {"per": "global", "limits": {"all": "3/366d"}}}}


@pytest.fixture(scope="module")
def page(tmp_path_factory):
    with Dashboard(tmp_path_factory.mktemp("browser")) as started:
        yield started


@pytest.fixture
def penstock(page, serve):
    started = serve(POLICY)
    page.visit(started)
    return started


def used(page):
    return page.each(".limit-card b", "node.innerText")


def test_a_reset_names_each_limits_own_subject_and_spares_a_global_limit(page, penstock):
    spend(penstock, "login", "site", times=2, **ANN)
    page.look_up("email=ann@example.com ip=203.0.113.7")
    text = page.propose("Reset: login / address")
    assert "ip=203.0.113.7 under login / address" in text and "ann@" not in text
    page.confirm()
    assert "Reset login / address for ip=203.0.113.7." in page.text("#look-up-message")
    assert used(page) == ["0 of 9 used", "2 of 3 used", "2 of 3 used"]

    page.propose("Reset all: 2 limits")
    assert page.each("#change-text li", "node.innerText") == [
        "ip=203.0.113.7 under login / address", "email=ann@example.com,ip=203.0.113.7 under login / pair"]
    page.confirm()
    assert used(page) == ["0 of 9 used", "0 of 3 used", "2 of 3 used"]
    assert page.each("[aria-label$='site / all']", "node.innerText") == []

    page.look_up("global")
    assert "everybody under site / all" in page.propose("Reset: site / all")
    page.confirm()
    assert used(page) == ["0 of 3 used"]
    assert page.errors() == []


def test_a_limit_is_raised_for_a_while_and_the_override_is_listed_and_removed(page, penstock):
    spend(penstock, times=6, tenant="acme", plan="pro")
    page.choose("tenant=acme")
    text = page.propose("Raise: api / all")
    assert "gives tenant=acme other numbers under api / all, in place of 5/366d" in text and "plan" not in text
    page.fill("#change-numbers", "lots")
    page.click("#change-confirm")
    page.wait_for_text("#change-error", "'lots'")
    page.confirm(numbers="7/366d", note="migration", **{"for": "2h"})
    assert "5 of 7 used" in page.text(".limit-card") and "a live override on tenant=acme" in page.text(".limit-card")
    assert spend(penstock, times=3, tenant="acme", plan="pro") == [True, True, False]

    [entry] = admin(penstock, "overrides")["overrides"]
    page.wait_for_text("#overrides", "migration")
    assert page.rows("#overrides") == [
        ["tenant=acme\napi / all (migration)", "7/366d", entry["until"].replace("T", " ").removesuffix("Z"), "Remove"]]
    assert "gives tenant=acme 7/366d under api / all" in page.propose("Remove: tenant=acme under api / all")
    page.confirm()
    page.wait_for_text("#overrides", "There are no live overrides or blocks.")
    assert admin(penstock, "overrides")["overrides"] == []
    assert "the file's override" in page.text(".limit-card")


def test_a_lowered_concurrency_limit_is_put_in_true_and_plain_words(page, penstock):
    page.look_up("queue=mail")
    assert "whether it is higher or lower" in page.propose("Raise: jobs / running")
    assert (page.text("#change-title"), page.text("#change-confirm")) == (
        "Raise or lower this limit for a while", "Set limit")
    page.confirm(numbers="1")
    assert used(page)[0] == "0 of 1 used"
    outcome = page.text("#look-up-message")
    assert "Set jobs / running to 1 at once for queue=mail" in outcome and "It was 2 at once." in outcome
    page.wait_for_text("#overrides", "1 at once")
    assert "gives queue=mail 1 at once" in page.propose("Remove: queue=mail under jobs / running")


def test_a_blocks_entry_for_later_policies_is_named_so_and_is_removed_alone(page, penstock):
    admin(penstock, "block", subject="tenant=acme")
    page.look_up("queue=mail")
    assert "only the enforced policies that read these attributes" in page.propose("Block: jobs / running")
    page.confirm()
    page.wait_for_text("#overrides", "queue=mail")
    assert [row[0].splitlines() for row in page.rows("#overrides")] == [
        ["queue=mail", "jobs"], ["queue=mail", "policies added later"],
        ["tenant=acme", "api"], ["tenant=acme", "search"], ["tenant=acme", "policies added later"]]

    assert "one entry of the operator's block" in page.propose("Remove: queue=mail under policies added later")
    page.confirm()
    assert page.text("#overrides-message") == (
        "Removed the block of queue=mail under policies added later. Any block that it has under another policy stays.")
    assert page.states()["jobs / running"] == "Blocked"


def test_a_block_names_the_address_and_is_lifted_by_policy_or_everywhere(page, penstock):
    def allowed():
        return [spend(penstock, policy, times=1, tenant="acme", ip=ANN["ip"])[0] for policy in ("api", "search")]

    page.look_up("email=ann@example.com ip=203.0.113.7")
    text = page.propose("Block: login / address")
    assert "requests with ip=203.0.113.7," in text and "ann@" not in text
    page.confirm(note="guessing")
    assert page.states()["login / address"] == "Blocked"
    assert allowed() == [False, False]

    assert "block on ip=203.0.113.7" in page.propose("Remove: ip=203.0.113.7 under api")
    page.confirm()
    assert allowed() == [True, False]
    page.propose("Remove: ip=203.0.113.7 under login")
    page.confirm(scope="all")
    assert allowed() == [True, True]
    assert admin(penstock, "overrides")["overrides"] == []

    page.look_up("tenant=acme")
    page.propose("Block: search / all")
    page.confirm(policy="search")
    assert allowed() == [True, False]
    assert page.errors() == []


def test_lifting_a_limits_block_leaves_its_use_and_an_operators_block(page, penstock):
    spend(penstock, "login", **ANN)
    admin(penstock, "block", attributes=ANN, policy="login", **{"for": "1h"})
    page.look_up("email=ann@example.com ip=203.0.113.7")
    assert "login / pair put on email=ann@example.com,ip=203.0.113.7" in page.propose("Unblock: login / pair")
    page.confirm()
    cards = page.text(".limit-card")
    assert "Blocked by the limit" not in cards and "Blocked by an operator" in cards and "3 of 3 used" in cards
    page.propose("Unblock: email=ann@example.com,ip=203.0.113.7")
    page.confirm()
    assert page.states()["login / pair"] == "Used up"
    assert page.errors() == []


def test_the_list_of_overrides_has_pages(page, penstock):
    for number in range(1001):
        admin(penstock, "block", subject=f"tenant=t&{number:04}", policy="api")
    page.wait_for_text("#overrides-page", "Page 1")
    page.click("#overrides-next")
    page.wait_for_text("#overrides-page", "Page 2")
    assert page.each("#overrides a", "node.innerText") == ["tenant=t&1000"]
    page.choose("tenant=t&1000", "#overrides")
    assert page.states()["api / all"] == "Blocked"
    page.click("#overrides-previous")
    page.wait_for_text("#overrides-page", "Page 1")
    assert len(page.each("#overrides a", "0")) == 1000
