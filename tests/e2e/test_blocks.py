"""`block` on a limit: timed bans, their escalation, and the refusals that start none."""
import pytest

from hold_cases import STORES, TICK, api, at, check_at, decide, gist, shared_stores
from parts.store_load import ALGORITHMS


@pytest.fixture(scope="module")
def stores(pytestconfig, tmp_path_factory):
    return shared_stores(pytestconfig, tmp_path_factory)


def limit(count=1, **more):
    return {"rate": f"{count}/10s", "algorithm": "sliding_log", **more}


def offence(seconds, block_seconds):
    """Uses up a limit of 1, is refused, and finds the block in place."""
    return [(check_at(seconds), ("ok", 0)),
            (check_at(seconds), ("blocked", block_seconds * 1000)),
            (check_at(seconds + block_seconds - TICK), ("blocked", 1))]


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_a_block_lasts_its_length_however_often_it_is_tried(stores, algorithm):
    stores.expect(api(a=limit(algorithm=algorithm, block="10min")),
                  (check_at(0), ("ok", 0)),
                  (check_at(1), ("blocked", 600_000)),
                  (check_at(2), ("blocked", 599_000)),
                  (check_at(300, dry_run=True), ("blocked", 301_000)),
                  (check_at(300, tenant="globex"), ("ok", 0)),
                  (check_at(601 - TICK), ("blocked", 1)),
                  (check_at(601), ("ok", 0)))


def test_a_block_shorter_than_the_limits_wait_advises_the_longer(stores):
    stores.expect(api(a=limit(block="2s")), (check_at(0), ("ok", 0)), (check_at(1), ("blocked", 9000)))


def test_blocks_escalate_and_stay_at_the_last_step(stores):
    stores.expect(api(a=limit(block=["1min", "10min", "1h"])),
                  *offence(0, 60), *offence(60, 600), *offence(660, 3600), *offence(4260, 3600))


@pytest.mark.parametrize("forget, spell", [({}, 86400), ({"forget": "1h"}, 3600)])
def test_offences_are_forgotten_after_a_quiet_spell(stores, forget, spell):
    second = 60 + spell - 1
    stores.expect(api(a=limit(block=["1min", "10min", "1h"], **forget)),
                  *offence(0, 60), *offence(second, 600), *offence(second + 600 + spell, 60))


def test_a_dry_run_foretells_the_block_and_starts_none(stores):
    stores.expect(api(a=limit(block=["1min", "1h"])),
                  (check_at(0), ("ok", 0)),
                  (check_at(1, dry_run=True), ("blocked", 60_000)),
                  *offence(10, 60))


def test_a_shadow_policy_starts_no_block(stores):
    policies = {"api": {"per": "tenant", "mode": "shadow", "limits": {"a": limit(block="1h")}}}
    answers = stores.replay(policies, check_at(0), check_at(1), check_at(10))
    assert all(answer["allowed"] for answer in answers)
    assert [answer["limits"][0]["allowed"] for answer in answers] == [True, False, True]


def test_a_cost_that_can_never_fit_starts_no_block(stores):
    stores.expect(api(a=limit(block="1h")), (check_at(0, cost=2), ("cost_too_high", None)), (check_at(0), ("ok", 0)))


@pytest.mark.parametrize("per", ["tenant", "ip", "global"])
def test_a_cost_too_high_for_a_neighbour_starts_no_block(stores, per):
    stores.expect(api(a=limit(5, block="1h"), b=limit(3, per=per)),
                  (check_at(0, cost=3), ("ok", 2, 0)),
                  (check_at(0, cost=4), ("cost_too_high", None)),
                  (check_at(10), ("ok", 4, 2)))


@pytest.mark.parametrize("per", ["tenant", "ip", "global"])
def test_a_neighbours_refusal_starts_no_block(stores, per):
    stores.expect(api(a=limit(5, block="1h"), b=limit(per=per)),
                  (check_at(0), ("ok", 4, 0)), (check_at(1), ("limited", 9000)), (check_at(10), ("ok", 4, 0)))


@pytest.mark.parametrize("order", ["ab", "ba"])
def test_a_block_starts_when_another_subject_refuses_too(stores, order):
    limits = {"a": limit(block="1h"), "b": limit(per="ip")}
    stores.expect(api(**{name: limits[name] for name in order}),
                  (check_at(0), ("ok", 0, 0)),
                  (check_at(0), ("blocked", 3_600_000)),
                  (check_at(10), ("blocked", 3_590_000)),
                  (check_at(10, tenant="globex"), ("ok", 0, 0)))


def test_a_refusal_owed_to_open_holds_starts_no_block(stores):
    stores.expect(api(a=limit(2, block="1h")),
                  (check_at(0), ("ok", 1)),
                  (check_at(0, hold="1min", ticket="good"), ("ok", 0)),
                  (check_at(1), ("limited", 9000)),
                  (at(2, ticket="good", cost=0), True),
                  (check_at(2, hold="1min", ticket="wrong"), ("ok", 0)),
                  (at(3, ticket="wrong", cost=1), True),
                  (check_at(3), ("blocked", 3_600_000)))


def test_a_hold_that_ran_out_excuses_nothing(stores):
    stores.expect(api(a=limit(block="1h")),
                  (check_at(0, hold="2s"), ("ok", 0)),
                  (check_at(2 - TICK), ("limited", 8001)),
                  (check_at(2), ("blocked", 3_600_000)))


def test_an_open_hold_that_no_longer_counts_excuses_nothing(stores):
    stores.expect(api(a=limit(block="1h")),
                  (check_at(0, hold="10min"), ("ok", 0)),
                  (check_at(60), ("ok", 0)),
                  (check_at(60), ("blocked", 3_600_000)))


@pytest.mark.parametrize("store", STORES)
def test_every_instance_honours_a_block(stores, running, store):
    policies = {"ban": {"per": "tenant", "limits": {"a": limit(rate="2/h", block="10h")}}}
    first = running(stores.serve(store, policies))
    second = first if store == "memory" else running(stores.serve(store, policies))
    assert gist(decide(first, "ban", "acme")) == ("ok", 1)
    assert decide(first, "ban", "acme", cost=2)["reason"] == "blocked"
    refusal = decide(second, "ban", "acme")
    assert (refusal["reason"], refusal["status"]) == ("blocked", 429)
    assert 9 * 3600 < int(refusal["headers"]["Retry-After"]) <= 10 * 3600
