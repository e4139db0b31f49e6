"""`penstock replay`."""
import gzip
import json
import random
from datetime import datetime, timedelta, timezone

import pytest

from parts.penstock import run
from parts.process import free_port
from parts.redis_server import RedisServer

POLICY = """
store: {timeout: 10s}
policies:
  api: {per: tenant, limits: {log: {rate: 2/day, algorithm: sliding_log}}}
  token: {per: tenant, limits: {a: {rate: 7/min, burst: 4}}}
  fixed: {per: tenant, limits: {a: {rate: 5/min, algorithm: fixed_window}}}
  day: {per: tenant, limits: {a: {rate: 9/day, algorithm: fixed_window, timezone: Europe/Berlin}}}
  log: {per: tenant, limits: {a: {rate: 5/min, algorithm: sliding_log}}}
  counter: {per: tenant, limits: {a: {rate: 5/min, algorithm: sliding_counter}}}
  leaky: {per: tenant, limits: {a: {rate: 7/min, algorithm: leaky_bucket, queue: 3}}}
  trial: {per: global, mode: shadow, limits: {a: 3/min}}
"""


def record(time="2020-01-01T00:00:00Z", **fields):
    return json.dumps({"time": time, "policies": ["api"], "attributes": {"tenant": "acme"}} | fields)


@pytest.fixture
def replay(tmp_path):
    """Replays logs, each given as its bytes or its lines."""
    def play(*logs, store=None, policy=POLICY, decisions=True, stdin=None, env=None):
        (tmp_path / "policy.yaml").write_text(policy)
        paths = [tmp_path / f"{number}.jsonl" for number in range(len(logs))]
        for path, log in zip(paths, logs):
            path.write_bytes(log if isinstance(log, bytes) else "".join(line + "\n" for line in log).encode())
        flags = ["--decisions"] * decisions + (["--store", store] if store else [])
        return run("replay", "-c", tmp_path / "policy.yaml", *flags, *paths, *(["-"] if stdin else []),
                   stdin=stdin or "", env=env)
    return play


@pytest.fixture
def redis(running, tmp_path):
    return running(RedisServer(tmp_path))


def lines(result):
    assert result.returncode == 0, result.stderr
    return [json.loads(line) for line in result.stdout.splitlines()]


def outcomes(result):
    return [line.get("reason") or line["error"] for line in lines(result)]


def test_decisions_follow_the_logs_clock(replay, store_url):
    times = ["2020-01-01T00:00:00Z", "2020-01-01T02:00:00+01:00", "2020-01-01T12:00:00Z",
             "2020-01-01T23:59:59.999999Z", "2020-01-02T00:00:00Z"]
    decisions = lines(replay([record(time) for time in times], store=store_url))
    assert [(line["allowed"], line["retry_after_ms"]) for line in decisions] == [
        (True, 0), (True, 0), (False, 43_200_000), (False, 1), (True, 0)]
    assert decisions[0]["headers"]["X-RateLimit-Reset"] == "1577923200"


def test_both_stores_print_the_same(replay, redis):
    chance = random.Random(1)
    now = datetime(2020, 3, 28, 22, 50, tzinfo=timezone.utc)  # Ten minutes before Berlin's shortest day.
    log = []
    for _ in range(500):
        now += timedelta(microseconds=chance.choice([0, 1, chance.randrange(10_000_000)]))
        log.append(record(now.isoformat(), cost=chance.choice([1, 1, 1, 2, 6]), dry_run=chance.random() < 0.1,
                          policies=chance.sample(["token", "fixed", "day", "log", "counter", "leaky", "trial"], 2),
                          attributes={"tenant": chance.choice(["acme", "globex"])}))
    in_memory = replay(log)
    assert len(lines(in_memory)) == 500 and set(outcomes(in_memory)) == {"ok", "limited", "cost_too_high"}
    assert lines(replay(log, store=redis.url)) == lines(in_memory)


def test_a_bad_line_gets_its_error_and_charges_nothing(replay, store_url):
    log = [record(), "not JSON", record(None), record("yesterday"), record("2020-02-30T00:00:00Z"), record(cost=0),
           record(policies=["api", "absent"]), record(attributes={"tenant": "x" * (1 << 20)}), record()]
    result = replay(log, store=store_url)
    assert outcomes(result) == ["ok", "bad_json", "bad_request", "bad_request", "bad_request", "bad_cost",
                                "unknown_policy", "too_large", "ok"]
    assert "0.jsonl:2: " in result.stderr


def test_without_decisions_there_is_a_summary(replay):
    report = replay([record()] * 3 + ["{"], decisions=False).stdout
    assert report.startswith("2 allowed, 1 refused, 1 unreadable\n")


@pytest.mark.parametrize("form", ["{0}\r\n{0}\r\n{0}\r\n", "\ufeff{0}\n{0}\n{0}\n", "{0}\n{0}\n{0}",
                                  "\ufeff\r\n{0}\n\n \n{0}\n{0}\n\n"], ids=["CRLF", "BOM", "no last LF", "blanks"])
def test_logs_as_people_save_them(replay, form):
    text = form.format(record())
    assert outcomes(replay(text.encode())) == outcomes(replay(stdin=text)) == ["ok", "ok", "limited"]


def test_state_carries_from_log_to_log(replay):
    assert outcomes(replay([record()], [record()], stdin=record())) == ["ok", "ok", "limited"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "utf-16-be"])
@pytest.mark.parametrize("pack", [bytes, gzip.compress], ids=["plain", "gzip"])
def test_gzip_and_utf_16_are_read(replay, pack, encoding):
    assert outcomes(replay(pack(f"{record()}\n".encode(encoding) * 3))) == ["ok", "ok", "limited"]


def test_an_empty_log_is_an_error(replay):
    result = replay(b"")
    assert (result.returncode, result.stdout) == (1, "") and "no record" in result.stderr


def test_scratch_keys_are_removed_and_live_keys_untouched(replay, redis, serve):
    assert serve(POLICY, "--store", redis.url).client().check("api", cost=2, tenant="acme")["allowed"]
    client = redis.client()
    client.set("rl:replay:of-someone-else", "1")

    def contents():
        return {key: client.dump(key) for key in client.keys()}

    before = contents()
    assert len(before) == 2
    log = [record(datetime.now(timezone.utc).isoformat())] * 3
    log += [record(attributes={"tenant": number}) for number in range(1200)]
    assert outcomes(replay(log, store=redis.url)) == ["ok", "ok", "limited"] + ["ok"] * 1200
    assert contents() == before

    failed = replay(log[:3], gzip.compress(f"{record()}\n".encode())[:-4], store=redis.url)
    assert (failed.returncode, len(failed.stdout.splitlines())) == (1, 4) and "cut short" in failed.stderr
    assert contents() == before


@pytest.mark.parametrize("source", ["file", "variable"])
def test_the_live_store_is_not_used_without_the_flag(replay, redis, source):
    live = {"file": {"policy": POLICY.replace("timeout: 10s", f"url: {redis.url}")},
            "variable": {"env": {"PENSTOCK_STORE": redis.url}}}[source]
    client = redis.client()
    before = client.info("stats")["total_connections_received"]
    assert outcomes(replay([record()], **live)) == ["ok"]
    assert client.info("stats")["total_connections_received"] == before


def test_redis_being_down_is_an_error(replay):
    address = f"127.0.0.1:{free_port()}"
    result = replay([record()], store=f"redis://{address}")
    assert (result.returncode, result.stdout) == (1, "")
    assert "store failed" in result.stderr and address in result.stderr
