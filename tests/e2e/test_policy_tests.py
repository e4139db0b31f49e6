"""`penstock test` as a command. The unit tests cover the tests file itself."""
import json
import select
import socket

import pytest

from parts.penstock import run
from parts.process import ROOT

POLICY = """policies:
  login: {limits: {address: {rate: 5/15min, algorithm: sliding_log}}}
routes:
  - {match: POST /login, policies: [login]}
"""
TESTS = """- name: the sixth login is refused until the window has passed
  steps:
    - {request: POST /login, attributes: {ip: 192.0.2.1}, times: 5, expect: ok}
    - {request: POST /login, attributes: {ip: 192.0.2.1}, expect: limited}
    - {wait: 15min}
    - {policies: [login], attributes: {ip: 192.0.2.1}, expect: {reason: ok, remaining: 4}}
"""
PASSED = "ok    the sixth login is refused until the window has passed\n"


@pytest.fixture
def run_tests(tmp_path, monkeypatch):
    """Writes policy.yaml, and 1.yaml, 2.yaml and so on, and runs them."""
    def run_them(policy, *files, env=None):
        monkeypatch.chdir(tmp_path)
        (tmp_path / "policy.yaml").write_text(policy)
        names = [f"{number}.yaml" for number in range(1, len(files) + 1)]
        for name, text in zip(names, files):
            (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        result = run("test", "-c", "policy.yaml", *names, env=env)
        return result.returncode, result.stdout, result.stderr
    return run_them


@pytest.mark.parametrize("encoding, newline", [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n")])
def test_a_file_passes_however_it_was_saved(run_tests, encoding, newline):
    assert run_tests(POLICY, TESTS.replace("\n", newline).encode(encoding)) == (0, PASSED + "1 passed, 0 failed\n", "")


@pytest.mark.parametrize("text, remedy", [(f"```yaml\n{TESTS}```\n", "remove the ``` lines"),
                                          (TESTS.replace("name: ", "name:\u00a0"), "no-break space")])
def test_text_that_was_copied_from_a_page_gets_its_remedy(run_tests, text, remedy):
    status, _, errors = run_tests(POLICY, text)
    assert status == 1 and remedy in errors


def test_a_failure_names_its_line_and_the_later_files_still_run(run_tests):
    assert run_tests(POLICY, TESTS.replace("wait: 15min", "wait: 14min"), TESTS) == (1, """\
FAIL  the sixth login is refused until the window has passed
      1.yaml:6:7: expected reason ok and remaining 4, but got reason limited and remaining 0
        time: 2026-01-01T00:14:00Z
        decision: limited, retry after 1min
        login/address for ip=192.0.2.1: refuses, 0 of 5 remaining
""" + PASSED + "1 passed, 1 failed\n", "")


def test_every_bad_file_is_named_and_nothing_runs(run_tests):
    status, output, errors = run_tests(POLICY, TESTS, TESTS.replace("limited", "limitd"), "")
    misspelt, empty = errors.splitlines()
    assert (status, output) == (1, "")
    assert misspelt == "2.yaml:4:67: unknown reason 'limitd'; did you mean 'limited'?"
    assert empty.startswith("3.yaml:1:1: the file has no cases")


def test_a_request_that_meets_no_route_and_no_limit_fails(run_tests):
    status, output, _ = run_tests(POLICY, "- {name: a, steps: [{request: POST /lgoin, times: 100, expect: ok}]}")
    assert status == 1 and "1.yaml:1:21: this request meets no route and no limit" in output
    assert output.endswith("0 passed, 1 failed\n")


def test_a_request_that_meets_only_always_gets_a_warning(run_tests):
    tests = """- name: a
  attributes: {ip: 192.0.2.1}
  steps:
    - {request: POST /lgoin, expect: ok}
    - {request: POST /other, expect: {route: null}}
    - {request: POST /login, attributes: {ip: here}, expect: bad_attribute}
"""
    status, output, _ = run_tests(POLICY + "always: [login]\n", tests)
    assert (status, output.count("warning")) == (0, 1) and "1.yaml:4:7: warning: this request meets no route" in output


@pytest.mark.parametrize("field, cause", [("shadow_refusals", "no policy has mode: shadow"),
                                          ("events", "no limit has notify")])
def test_expecting_none_of_what_the_policy_file_cannot_do_is_an_error(run_tests, field, cause):
    status, output, errors = run_tests(POLICY, TESTS.replace("expect: limited", f"expect: {{{field}: []}}"))
    assert (status, output) == (1, "") and errors.startswith("1.yaml:4:") and cause in errors


def test_a_name_cannot_steer_the_terminal(run_tests):
    _, output, _ = run_tests(POLICY, r'- {name: "a\e[2J\nb", steps: [{request: POST /login, expect: ok}]}')
    assert output.startswith("FAIL  a\\x1b[2J\\x0ab\n")


@pytest.mark.parametrize("words, status, cause", [
    (["--limit", "5/min"], 2, "tests is required"),
    (["--limit", "5/min", "absent.yaml"], 1, "cannot read absent.yaml"),
    (["absent.yaml"], 1, "there is no policy"),
])
def test_a_bad_command_line_names_its_fault(words, status, cause):
    result = run("test", *words)
    assert result.returncode == status and cause in result.stderr


def test_it_uses_no_store_secret_or_network_that_the_policy_names(run_tests):
    tests = """
- name: one check over three stores
  attributes: {tenant: acme, user: ann}
  steps:
    - {request: GET /, hold: 1min, ticket: a, expect: {reason: ok, events: [50%]}}
    - {request: GET /, hold: 1min, expect: {reason: limited, limit: running}}
    - {settle: a}
    - {request: GET /, hold: 1min, expect: {reason: ok, limits: {month: {used: 2}, minute: {used: 2}}}}
"""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        address = f"127.0.0.1:{listener.getsockname()[1]}"
        policy = f"""
store: {{url: "redis://{address}", password_env: ABSENT, secret_file: absent}}
stores:
  home: {{url: "rediss://{address}", password_file: absent, tls: {{ca_file: absent}}}}
  process: {{url: memory}}
listen: {{api: {{address: "{address}", token_env: ABSENT}}}}
jwt: {{jwks_url: "https://{address}/", jwks_tls: {{ca_file: absent}}, key_file: absent, secret_env: ABSENT}}
lookups:
  account: {{by: user, url: "http://{address}/", token_file: absent}}
events: {{url: "http://{address}/", token_env: ABSENT}}
attributes:
  user: {{claim: sub, secret: true}}
  tenant: {{lookup: account.tenant}}
policies:
  near: {{per: user, on_store_error: deny, limits: {{minute: 5/min}}}}
  own: {{store: process, per: global, limits: {{running: {{algorithm: concurrency, max: 1}}}}}}
  far: {{store: home, per: tenant, limits: {{month: {{rate: 2/month, algorithm: fixed_window, notify: [50%]}}}}}}
always: [near, own, far]
"""
        result = run_tests(policy, tests, env={"PENSTOCK_STORE": f"redis://{address}"})
        assert result == (0, "ok    one check over three stores\n1 passed, 0 failed\n", "")
        assert select.select([listener], [], [], 0)[0] == []


def test_the_policy_files_snapshot_and_bounds_are_left_alone(run_tests, tmp_path):
    (tmp_path / "state").write_text("a server's")
    steps = [{"policies": "login", "attributes": {"ip": f"192.0.2.{host}"}, "expect": {"used": used}}
             for used in (1, 2) for host in range(200)]
    result = run_tests("store: {snapshot: state, max_keys: 1}\n" + POLICY, json.dumps([{"name": "a", "steps": steps}]))
    assert result == (0, "ok    a\n1 passed, 0 failed\n", "")
    assert [(file.name, file.read_text()) for file in tmp_path.glob("state*")] == [("state", "a server's")]


def test_a_case_that_fills_the_store_fails(run_tests):
    status, output, _ = run_tests("policies: {api: {per: global, limits: {second: 9000000/s}}}",
                                  "- {name: a, steps: [{policies: api, hold: 1h, times: 1000000, expect: ok}]}")
    assert status == 1 and "the test's store is full" in output


def test_the_examples_tests_pass():
    result = run("test", "-c", ROOT / "examples/policy.yaml", ROOT / "examples/tests.yaml")
    assert (result.returncode, result.stderr) == (0, "") and "warning" not in result.stdout, result.stdout
