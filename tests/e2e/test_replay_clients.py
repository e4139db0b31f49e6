"""`penstock replay` finds the client in a log's client field, and says when it may have found a proxy instead."""
import json

import pytest

from parts.penstock import run
from replay_cases import NOON, line, listed, log_of, policy, refusals, replayed, report_of, traffic, write

TRUSTING = policy("1/min") + "client_ip: {trusted_proxies: [10.0.0.0/8, 198.51.100.1]}"


@pytest.fixture
def report(tmp_path):
    return lambda text, log, *flags: report_of(tmp_path, text, write(tmp_path / "access.log", log), *flags)


@pytest.mark.parametrize("form", ["{}, 10.0.0.1", "{},10.0.0.1", '"{}, 10.0.0.1"', "{}, unix:",
                                  "6.6.6.6, {}, 10.0.0.1"])
def test_a_log_of_chains_gives_the_refusals_of_the_plain_log(report, form):
    events = [(second, address.replace("10.0.0.", "203.0.113.")) for second, address in traffic(900)]
    got = report(policy("5/min"), [line(second, form.format(address)) for second, address in events])
    assert listed(got["subjects"]) == refusals(events, 5, 60)
    [warning] = got["input"]["warnings"]
    assert "4,000 requests was guessed" in warning and "client_ip.trusted_proxies" in warning


@pytest.mark.parametrize("chain, client", [
    ("192.0.2.1, 198.51.100.1, 10.0.0.1", "192.0.2.1"),
    ("192.0.2.1, 192.168.0.1", "192.168.0.1"),
    ("192.0.2.1, unknown, 10.0.0.1", "10.0.0.1"),
])
def test_trusted_proxies_replace_the_guess(report, chain, client):
    got = report(TRUSTING, [line(ip=chain)] * 2)
    assert (listed(got["subjects"]), got["input"]["warnings"]) == ({f"ip={client}": 1}, [])


@pytest.mark.parametrize("client", ["2026-03-01T12:00:00Z", "192.0.2.256", "1772366400", "a b", "192.0.2.1, x y"])
def test_anything_else_in_the_client_field_makes_the_line_unreadable(report, client):
    got = report(policy("1/min"), [json.dumps({"time": NOON, "ip": ip}) for ip in ("192.0.2.1", client)])
    assert (got["allowed"], got["unreadable"]) == (1, 1)
    assert f"'{client}'" in got["faults"][0] and "--field ip=NAME" in got["faults"][0]


def behind_proxies(proxies, direct=2):
    """100 lines in nginx's `main` format, each from another client."""
    peers = [f"198.51.100.{n + 10}" for n in range(direct)] + [proxies[n % len(proxies)] for n in range(100 - direct)]
    return [line(n, peer) + f' "203.0.113.{n}"' for n, peer in enumerate(peers)]


def test_one_private_address_gets_a_warning_in_every_output(tmp_path):
    log = write(tmp_path / "a.log", behind_proxies(["10.0.0.1"]))
    [warning] = report_of(tmp_path, policy("1/min"), log)["input"]["warnings"]
    assert warning.startswith("98% of the requests come from the private address 10.0.0.1.")
    assert f"\nWarning: {warning}\n" in replayed(tmp_path, policy("1/min"), log).stdout
    assert replayed(tmp_path, policy("1/min"), log, "--decisions").stderr == f"warning: {warning}\n"
    assert f"warning: {warning}\n" in run("suggest", log).stderr


@pytest.mark.parametrize("text, flags", [(TRUSTING, []), (policy("1/min"), ["--field", "ip=extra1"])])
def test_the_warnings_remedies_work(report, text, flags):
    got = report(text, behind_proxies(["10.0.0.1"]), *flags)
    assert (got["refused"], got["input"]["warnings"]) == (0, [])


@pytest.mark.parametrize("proxies, named", [(["10.0.1.9", "10.0.1.9", "10.0.2.9"], "10.0.1.9, 10.0.2.9"),
                                            (["unix:"], "127.0.0.1"),
                                            (["localhost"], "127.0.0.1"), (["fd00::1"], "fd00::1")])
def test_other_proxies_get_the_warning(report, proxies, named):
    assert f" {named}. " in report(policy("1/min"), behind_proxies(proxies))["input"]["warnings"][0]


@pytest.mark.parametrize("log", [behind_proxies(["192.0.2.1"]), behind_proxies(["10.0.0.1"], direct=11),
                                 log_of(traffic(900)), [line(ip="10.0.0.1")] * 19],
                         ids=["a public address", "89%", "many private addresses", "19 requests"])
def test_other_logs_get_no_warning(report, log):
    assert report(policy("1/min"), log)["input"]["warnings"] == []


@pytest.mark.parametrize("chain", ["203.0.113.1 , 10.0.0.1", "203.0.113.1, unknown, 10.0.0.1"])
def test_an_untidy_chain_gets_the_guess_that_the_warning_describes(report, chain):
    got = report(policy("1/min"), [line(ip=chain)] * 2)
    assert listed(got["subjects"]) == {"ip=203.0.113.1": 1}
    assert f"203.0.113.1 from '{chain}'" in got["input"]["warnings"][0]


@pytest.mark.parametrize("log, held", [
    (json.dumps({"time": NOON, "client": "Mobile App", "remote_user": "a", "path": "/"}), "Mobile App"),
    (line(ip="Mar  1 12:00:00 web nginx", user="a"), "Mar  1 12:00:00 web nginx"),
])
def test_a_bad_client_matters_only_to_a_limit_per_ip(tmp_path, report, log, held):
    got = report(policy("1/min", "tenant"), [log] * 2, "--field", "tenant=remote_user")
    assert (listed(got["subjects"]), got["unreadable"]) == ({"tenant=a": 1}, 0)
    assert any(note.endswith(f": 2. The first held '{held}'.") for note in got["notes"])
    result = replayed(tmp_path, policy("1/min"), tmp_path / "access.log")
    assert result.returncode == 1 and f"the client field holds '{held}'" in result.stderr


@pytest.mark.parametrize("fields", [{"ip": "203.0.113.1", "client": "android"},
                                    {"client": "Mobile App", "ip": "203.0.113.1"},
                                    {"client": "203.0.113.1", "ip": "10.0.0.5"}], ids=str)
def test_the_field_client_goes_first_only_as_an_address(report, fields):
    assert listed(report(policy("1/min"), [json.dumps({"time": NOON} | fields)] * 2)["subjects"]) == {
        "ip=203.0.113.1": 1}


def test_one_host_name_gets_a_warning(report):
    def warnings(others):
        log = [line(ip=f"pc{n}.example.org") for n in range(others)] + [line(ip="lb.example.org")] * (100 - others)
        return report(policy("1/min"), log)["input"]["warnings"]
    [warning] = warnings(2)
    assert warning.startswith("98% of the requests come from the host name 'lb.example.org'.")
    assert warnings(12) == []
