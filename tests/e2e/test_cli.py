"""`penstock check`, and where settings come from."""
import re
from contextlib import closing

import pytest

from parts.penstock import run
from parts.process import ROOT, free_port
from parts.redis_server import RedisServer

POLICY = "policies: {api: {per: global, limits: {slow: 5/300d}}}\n"


@pytest.fixture
def write(tmp_path):
    def policy_file(text):
        (tmp_path / "policy.yaml").write_text(text)
        return str(tmp_path / "policy.yaml")
    return policy_file


def rows(result):
    assert result.returncode == 0, result.stderr
    return [re.split(r" {2,}", line.strip()) for line in result.stdout.splitlines()]


def test_check_shows_the_most_that_each_limit_admits(write):
    result = run("check", "-c", write("""
policies:
  api:
    per: tenant
    limits:
      bucket: 5000/day
      fixed: {rate: 100/min, algorithm: fixed_window}
    overrides:
      - {when: {plan: staff}, limits: {fixed: unlimited}}
  login:
    mode: shadow
    limits:
      log: {rate: 5/15min, algorithm: sliding_log, per: [email, ip]}
"""))
    assert rows(result) == [
        ["POLICY", "LIMIT", "PER", "ALGORITHM", "RATE", "ADMITS AT MOST"],
        ["api", "bucket", "tenant", "token_bucket", "5,000/d", "9,999 in any 1d"],
        ["api", "fixed", "tenant", "fixed_window", "100/min", "200 in any 1min"],
        ["when plan is 'staff'", "unlimited"],
        ["login (shadow)", "log", "email,ip", "sliding_log", "5/15min", "5 in any 15min"]]
    assert result.stderr == ""


@pytest.mark.parametrize("example", ["examples/policy.yaml", "examples/nginx/policy.yaml"])
def test_the_examples_pass_without_warnings(example):
    result = run("check", "-c", ROOT / example)
    assert (result.returncode, result.stderr) == (0, "")


def test_warnings_have_a_place_and_do_not_fail(write, serve):
    policy = """policies:
  api:
    limits:
      fixed: {rate: 100/min, algorithm: fixed_window}
      long: {rate: 10001/day, algorithm: sliding_log}
      fine: {rate: 10000/day, algorithm: sliding_log}
"""
    path = write(policy)
    result = run("check", "-c", path)
    assert len(rows(result)) == 4
    fixed, long = result.stderr.splitlines()
    assert fixed.startswith(f"{path}:4:14: warning: ") and "fixed window per ip" in fixed
    assert long.startswith(f"{path}:5:13: warning: ") and "above 10,000" in long
    assert "fixed window per ip" in serve(policy).log()


@pytest.mark.parametrize("command", [["check"], ["serve", "--api", "127.0.0.1:0", "--admin", "off"], ["replay", "-"]],
                         ids=lambda words: words[0])
@pytest.mark.parametrize("text, place, cause", [
    ("policies:\n  api:\n    limit: {minute: 1/min}\n", "3:5", "'limit'"),
    ("policies:\n  api:\n    limits:\n      minute: 1,5/s\n", "4:15", "1,5"),
    ("policies:\n  api:\n    limits:\n      a: 1/s\n      a: 2/s\n", "5:7", "'a'"),
    (POLICY + "routes:\n  - {match: /**, policies: [apii]}\n", "3:29", "'apii'"),
], ids=["unknown key", "bad number", "repeated key", "unknown policy"])
def test_an_error_gives_place_cause_and_remedy(write, command, text, place, cause):
    path = write(text)
    result = run(*command, "-c", path)
    assert (result.returncode, result.stdout) == (1, "")
    assert re.fullmatch(rf"{re.escape(path)}:{place}: .*{cause}.*; .+\n", result.stderr)


@pytest.mark.parametrize("words, status, cause", [
    ([], 2, "subcommand"),
    (["check", "--limt", "1/s"], 2, "--limt"),
    (["check", "--limit", "1/s", "--threads", "0"], 2, "--threads"),
    (["check"], 1, "-c FILE"),
    (["check", "-c", "absent.yaml"], 1, "absent.yaml"),
    (["check", "-c", "absent.yaml", "--limit", "1/s"], 1, "both"),
    (["check", "--limit", "fast"], 1, "--limit"),
    (["check", "--limit", "1/s", "--api", "nowhere"], 1, "--api"),
    (["check", "--limit", "1/s", "--store", "mysql://127.0.0.1"], 1, "redis://"),
])
def test_a_bad_command_line_names_its_fault(words, status, cause):
    result = run(*words)
    assert (result.returncode, result.stdout) == (status, "")
    assert cause in result.stderr


def test_version():
    assert re.fullmatch(r"penstock \d+\.\d+\.\d+\n", run("--version").stdout)


@pytest.mark.parametrize("winner", ["file", "variable", "flag"])
def test_flags_beat_variables_which_beat_the_file(serve, winner):
    file, variable, flag = ({"api": free_port(), "admin": free_port(), "threads": n} for n in (2, 3, 4))
    env = {"PENSTOCK_API": f"127.0.0.1:{variable['api']}", "PENSTOCK_ADMIN": f"127.0.0.1:{variable['admin']}",
           "PENSTOCK_THREADS": "3"}
    flags = ["--api", f"127.0.0.1:{flag['api']}", "--admin", f"127.0.0.1:{flag['admin']}", "--threads", "4"]
    policy = (f"{POLICY}server: {{threads: 2}}\n"
              f"listen: {{api: '127.0.0.1:{file['api']}', admin: '127.0.0.1:{file['admin']}'}}")
    penstock = serve(policy, *(flags if winner == "flag" else []), env={} if winner == "file" else env,
                     api=None, admin=None)
    expected = {"file": file, "variable": variable, "flag": flag}[winner]
    assert (penstock.port("api"), penstock.port("admin")) == (expected["api"], expected["admin"])
    assert f"ready, with {expected['threads']} threads" in penstock.log()


def test_the_store_follows_the_same_order(serve, running, tmp_path):
    redis = running(RedisServer(tmp_path))
    policy = POLICY + f"store: {{url: {redis.url}/1, timeout: 10s}}"
    env = {"PENSTOCK_STORE": f"{redis.url}/2"}
    for flags, variables, used in [(["--store", f"{redis.url}/3"], env, {"db3"}), ([], env, {"db2", "db3"}),
                                   ([], {}, {"db1", "db2", "db3"})]:
        with closing(serve(policy, *flags, env=variables).client()) as client:
            client.check("api")
        assert set(redis.client().info("keyspace")) == used


def test_either_policy_flag_beats_both_variables(write):
    path = write(POLICY)
    assert rows(run("check", env={"PENSTOCK_CONFIG": path}))[1][4] == "5/300d"
    assert rows(run("check", env={"PENSTOCK_LIMIT": "7/min"}))[1][4] == "7/min"
    assert rows(run("check", "-c", path, env={"PENSTOCK_LIMIT": "7/min"}))[1][4] == "5/300d"
    assert rows(run("check", "--limit", "9/min", env={"PENSTOCK_CONFIG": path}))[1][4] == "9/min"


def test_limit_holds_each_address_on_every_route(serve):
    penstock = serve(None, "--limit", "2/day")
    client = penstock.client()

    def status(address, uri):
        headers = {"X-Forwarded-Method": "GET", "X-Forwarded-Uri": uri, "X-Forwarded-For": address}
        return client.request("GET", "/v1/auth", headers=headers)[0]

    assert [status("203.0.113.7", uri) for uri in ("/", "/a/b", "/c")] == [200, 200, 429]
    assert status("203.0.113.8", "/") == 200
    assert not client.check("default", ip="203.0.113.7")["allowed"]
    assert "limits are per process" in penstock.log()


def test_a_port_in_use_stops_the_start(serve):
    address = f"127.0.0.1:{serve(POLICY).port()}"
    result = run("serve", "--limit", "1/s", "--api", address, "--admin", "off")
    assert result.returncode == 1 and f"cannot listen on {address}" in result.stderr


WARNS = "policies: {api: {limits: {fixed: {rate: 100/min, algorithm: fixed_window}}}}\n"
NEEDS_SECRETS = """store:
  url: rediss://127.0.0.1:1
  password_env: ABSENT_PASSWORD
  secret_file: absent/secret
stores:
  home: {url: "redis://127.0.0.1:1", password_file: absent/home}
listen:
  api: 0.0.0.0:8080
  admin: {address: "0.0.0.0:9080", token_env: ABSENT_TOKEN, tls: {cert_file: absent.crt, key_file: absent.key}}
jwt: {key_file: absent.pem, jwks_file: absent.json}
lookups:
  account: {by: user, url: "https://127.0.0.1:1/", token_file: absent/token, tls: {ca_file: absent-ca.crt}}
attributes:
  user: {claim: sub}
  tenant: {lookup: account.tenant}
policies: {api: {store: home, per: tenant, limits: {minute: 5/min}}}
"""


def test_strict_fails_on_a_warning_and_still_shows_it(write):
    result = run("check", "--strict", "-c", write(WARNS))
    warning, verdict = result.stderr.splitlines()
    assert (result.returncode, verdict) == (1, "--strict allows no warnings, and there is 1")
    assert "fixed window per ip" in warning and "200 in any 1min" in result.stdout
    assert run("check", "--strict", "-c", write(POLICY)).returncode == 0


def test_no_secrets_says_what_it_did_not_check_and_strict_allows_that(write):
    path = write(NEEDS_SECRETS)
    assert run("check", "-c", path).returncode == 1
    result = run("check", "--strict", "--no-secrets", "-c", path)
    assert len(rows(result)) == 2
    assert re.findall(rf"^{re.escape(path)}:(\d+):\d+: (.*)", result.stderr, re.MULTILINE) == [
        (str(line), f"not checked: {what}") for line, what in [
            (3, "password_env 'ABSENT_PASSWORD'"), (4, "secret_file 'absent/secret'"),
            (6, "password_file 'absent/home'"),
            (8, "PENSTOCK_API_TOKEN, without which api will not listen on 0.0.0.0:8080"),
            (9, "token_env 'ABSENT_TOKEN'"), (9, "cert_file 'absent.crt'"), (9, "key_file 'absent.key'"),
            (10, "key_file 'absent.pem'"), (10, "jwks_file 'absent.json'"),
            (12, "token_file 'absent/token'"), (12, "ca_file 'absent-ca.crt'")]]


@pytest.mark.parametrize("text, cause", [
    ("jwt: {secret: short}\n" + POLICY, "can be guessed"),
    ("jwt: {secret_env: A, secret_file: b}\n" + POLICY, "secret is given twice"),
    ("jwt: {issuer: me}\n" + POLICY, "jwt has 0 keys"),
    ("store: {secret_file: ''}\n" + POLICY, "cannot read"),
    ("listen: {api: {tls: {cert_file: a}}}\n" + POLICY, "go together"),
    ("client_ip: {trusted_proxies: [{file: absent.txt}]}\n" + POLICY, "cannot read"),
    ("jwt: {secret_env: ABSENT}\n" + WARNS, "--strict allows no warnings"),
])
def test_no_secrets_still_checks_the_rest(write, text, cause):
    result = run("check", "--strict", "--no-secrets", "-c", write(text))
    assert result.returncode == 1 and cause in result.stderr
