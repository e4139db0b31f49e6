"""A look-up says what it could not test, and takes values as they were typed."""
import pytest

from parts.penstock import run
from parts.process import wait_for
from test_admin import attempt, command, post, send
from test_recent_refusals import SECRET, checks, config, explain, lines

NO_USE = "no use is recorded under these limits: it has drained, or nothing was counted under exactly this value"


@pytest.fixture
def penstock(serve):
    return serve(config())


def error_of(penstock, path="/v1/explain", **body):
    status, answer = send(penstock, "admin", path, body)
    assert status == 400, answer
    return answer["error"], answer["message"]


def test_it_names_the_overrides_that_it_could_not_test(penstock):
    checks(penstock, 9, tenant="acme", plan="pro")
    answer = explain(penstock, attributes={"tenant": "acme"})
    assert {name: line["untested"] for name, line in lines(answer).items() if line["untested"]} == {
        "api/short": ["ip", "plan"]}
    assert answer["notes"] == [f"api/short has overrides on {name}, which was not given" for name in ("ip", "plan")]
    assert [entry["context"] for entry in answer["refusals"]] == ["ip=,plan=pro,tenant=acme"]
    for more in ("plan=free", "plan=pro ip=192.0.2.1"):
        assert explain(penstock, query=f"tenant=acme {more}")["refusals"] == answer["refusals"]
    assert explain(penstock, query="tenant=acm")["refusals"] == []

    text = " ".join(command(penstock, "explain tenant=acme").split())
    assert "note: api/short has overrides on plan, which was not given" in text
    assert "cost 1, with 8 of 8 used file override when plan is 'pro' ip=,plan=pro,tenant=acme" in text
    assert "8 of 8" in command(penstock, "explain --subject ip=,plan=pro,tenant=acme").splitlines()[1]


def test_it_names_live_overrides_counts_and_anchors_too(serve):
    penstock = serve({"policies": {"api": {"per": "tenant", "limits": {
        "sold": {"rate": "5/month", "algorithm": "fixed_window", "count_from": "quota", "anchor_from": "since"},
        "plain": "5/30d"}}}})
    command(penstock, "override set path=/export -p api --to plain=1/30d")
    assert set(explain(penstock, query="acme")["notes"]) == {
        "api/sold takes its count from quota, which was not given",
        "api/sold starts its periods at since, which was not given",
        "api/plain has live overrides on path, which was not given", NO_USE}


def test_it_names_the_limits_that_need_another_attribute(penstock):
    assert "login/pair also needs email" in explain(penstock, query="ip=192.0.2.1")["notes"]
    code, message = error_of(penstock, query="email=a@example.org")
    assert code == "no_subject" and "login/pair also needs ip" in message
    assert "login/pair also needs ip" in attempt(penstock, "explain email=a@example.org").stderr


def test_it_says_when_no_use_is_recorded(penstock):
    checks(penstock, 1, tenant="acme")
    assert NO_USE in explain(penstock, query="tenant=Acme")["notes"]
    assert NO_USE not in explain(penstock, query="tenant=acme")["notes"]


@pytest.mark.parametrize("value", ["ab%41", "a,b", "two words", "a,b=c", "{x}", "#tag", "YWJjZA==", "é"])
def test_values_are_literal(penstock, value):
    checks(penstock, 3, tenant=value)
    checks(penstock, 1, tenant="abA")
    answer = explain(penstock, query=f"tenant={value}")
    assert lines(answer)["api/short"]["used"] == 3
    for again in ({"query": value}, {"subject": answer["context"]}, {"attributes": {"tenant": value}}):
        assert explain(penstock, **again)["context"] == answer["context"]


def test_an_attribute_can_be_typed_after_a_context(penstock):
    answer = explain(penstock, query="plan=,tenant=acme ip=192.0.2.1")
    assert (answer["context"], lines(answer)["api/short"]["untested"]) == ("ip=192.0.2.1,plan=,tenant=acme", [])


def test_a_bare_value_finds_its_attribute(penstock):
    checks(penstock, 1, tenant="ann")
    checks(penstock, 1, "strict", user="ann")
    checks(penstock, 1, "strict", user="bob")
    assert explain(penstock, query=" bob ")["context"] == "user=bob"
    assert "the value was taken as tenant, and is also known as user" in explain(penstock, query="ann")["notes"]
    assert explain(penstock, query="2001:db8::/64")["context"] == "ip=2001:db8::/64"
    assert "user=bob" in command(penstock, "explain bob")
    assert "has no value" in attempt(penstock, "block bob").stderr


def test_an_unknown_bare_value_is_not_repeated_since_it_may_be_a_secret(penstock):
    code, message = error_of(penstock, query=SECRET)
    assert code == "no_subject" and SECRET not in message
    assert "found for this value as api_key or tenant or email or user; as email, login/pair also needs ip" in message
    for query in (f"{SECRET}=x", f"tenant=acme apikey={SECRET}", f"tenant=acme kye={SECRET}", f"tenant=a {SECRET}",
                  f"ip={SECRET}"):
        assert SECRET not in error_of(penstock, query=query)[1]


def test_a_literal_value_that_looks_like_a_hash_gets_a_note(penstock):
    answer = explain(penstock, attributes={"tenant": "#" + "a" * 32})
    assert answer["context"] == "tenant=%23" + "a" * 32 and "was taken literally" in answer["notes"][0]


@pytest.mark.parametrize("word, subject", [("tenant=#" + "a" * 32, "tenant=%23" + "a" * 32),
                                           ("tenant=acme,plan=pro", "tenant=acme%2Cplan=pro")])
def test_a_command_takes_a_pasted_subject_literally_and_warns(penstock, word, subject):
    done = attempt(penstock, f"block {word}")
    assert subject in done.stdout and "use --subject" in done.stderr


def test_a_fallback_to_the_address_is_no_answer_about_the_subject(serve):
    penstock = serve({"policies": {"api": {"per": ["org", "user"], "fallback": "ip", "limits": {"all": "1/30d"}}}})
    answer = explain(penstock, query="org=o ip=192.0.2.7")
    assert answer["limits"][0]["untested"] == ["user"]
    assert "api/all is shown for the address, but counts by user, which was not given" in answer["notes"]


def test_a_block_that_a_later_policy_inherits_gets_a_note(serve):
    penstock = serve({"policies": {"old": {"per": "tenant", "limits": {"all": "1/30d"}}}})
    command(penstock, "block ip=192.0.2.55")
    (penstock.folder / "policy.yaml").write_text("policies: {new: {per: tenant, limits: {all: 1/30d}}}")
    wait_for(lambda: "reloaded the policies" in penstock.log(), "the reload")
    assert "an operator has blocks on ip under new, and no ip was given" in explain(penstock, query="acme")["notes"]


def test_a_list_chooses_the_override_again(serve):
    penstock = serve({"policies": {"api": {"per": "tenant", "limits": {"all": "1/30d"},
                                           "overrides": [{"when": {"scope": "bulk"}, "limits": {"all": "9/30d"}}]}}})
    subject = "scope=,scope=bulk,tenant=acme"
    answer = explain(penstock, subject=subject)
    assert (answer["context"], answer["limits"][0]["limit"]) == (subject, 9)


@pytest.mark.parametrize("subject", ["tenant=", "plan=,tenant=acme", "plan=a,plan=b"])
def test_an_empty_value_or_a_list_never_widens_a_change(penstock, subject):
    checks(penstock, 1, tenant="acme")
    for path in ("/v1/block", "/v1/unblock", "/v1/overrides/remove"):
        assert error_of(penstock, path, subject=subject, policy="api")[0] == "bad_attribute"
    assert post(penstock, "admin", "/v1/overrides", None)["overrides"] == []


def test_a_reset_with_only_absent_attributes_leaves_a_global_limit_alone(serve):
    penstock = serve({"policies": {"api": {"limits": {"all": {"rate": "1/30d", "per": "global"},
                                                      "own": {"rate": "9/30d", "per": "tenant"}}}}})
    checks(penstock, 1, tenant="acme")
    assert error_of(penstock, "/v1/reset", subject="tenant=", policy="api")[0] == "no_subject"
    [refusal] = checks(penstock, 1, tenant="acme") and explain(penstock, query="global")["refusals"]
    assert (refusal["subject"], refusal["context"]) == ("global", "tenant=acme")


@pytest.mark.parametrize("body, advice", [
    ({"query": "tenat=acme"}, "did you mean 'tenant'?"), ({"query": " "}, "nothing to look up"),
    ({"query": "tenant="}, "is blank"), ({"query": "tenant=a,tenant=b"}, "given twice"),
    ({"query": "api_key=#182cd6eb"}, "a part of a hash"), ({"query": "global"}, "no limit is global"),
    ({"subject": "acme"}, "as it is shown"), ({"subject": ""}, "as it is shown"), ({"subject": 7}, "a string"),
    ({"subject": "tenant=#abc"}, "as it is shown"), ({"subject": "ip=nowhere"}, "IPv4 or IPv6"),
    ({"subject": "tenant=a", "attributes": {}}, "give one of them")])
def test_bad_input_names_its_cause(penstock, body, advice):
    assert advice in error_of(penstock, **body)[1]


def test_unblock_with_a_limit_lifts_only_that_limits_own_block(penstock):
    who = {"ip": "192.0.2.1", "email": "a@example.org"}
    checks(penstock, 2, "login", **who)
    post(penstock, "admin", "/v1/block", {"attributes": who})
    answer = post(penstock, "admin", "/v1/unblock", {"attributes": who, "policy": "login", "limit": "pair"})
    assert ([line["name"] for line in answer["limits"]], answer["overrides"]) == (["pair"], [])
    assert lines(explain(penstock, attributes=who))["login/pair"]["block"]["by"] == "operator"


def test_a_change_refuses_a_secrets_hash_as_its_value(penstock):
    for path in ("/v1/block", "/v1/reset"):
        assert "is a hash" in error_of(penstock, path, attributes={"api_key": "#" + "a" * 32})[1]


def test_a_command_says_what_still_holds_the_subject(penstock):
    checks(penstock, 2, "login", ip="192.0.2.1", email="a@example.org")
    for alone, other in (("email=a@example.org", "ip"), ("ip=192.0.2.1", "email")):
        assert f"note: login/pair also needs {other}" in command(penstock, f"unblock {alone}")
    command(penstock, "block ip=192.0.2.1 -p login")
    lifted = command(penstock, "unblock ip=192.0.2.1 email=a@example.org")
    assert "note: an operator's block on ip=192.0.2.1 remains under login" in lifted

    checks(penstock, 2, "login", ip="192.0.2.2", email="a@example.org")
    assert "note: login/pair still has 1 of 1 used" in command(penstock, "unblock ip=192.0.2.2 email=a@example.org")
    assert "note" not in command(penstock, "reset ip=192.0.2.2 email=a@example.org")


def test_an_override_says_when_it_restarts_the_count(penstock):
    checks(penstock, 3, tenant="acme")
    assert "note:" not in command(penstock, "override set tenant=acme -p api --to short=6/30d")
    assert "note: api/short had 3 used under 6/30d, and now counts from 0" in command(
        penstock, "override set tenant=acme -p api --to short=6/29d")


def test_the_api_port_is_not_taken_for_the_admin_port(penstock):
    assert "is not an admin port" in run("explain", "acme", "--admin", f"127.0.0.1:{penstock.port()}").stderr
