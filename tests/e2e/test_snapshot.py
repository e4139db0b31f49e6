"""store.snapshot: the memory store across a restart."""
import json

import pytest

from parts.metrics import Scrape
from parts.penstock import run
from parts.process import wait_for
from parts.store_load import ALGORITHMS, PLENTY, QUOTA, Load, assert_exact, check, config, readiness, remaining


@pytest.fixture
def path(tmp_path):
    return tmp_path / "limits.snapshot"


@pytest.fixture
def start(serve, path):
    return lambda interval="1h": serve(config("memory", snapshot=str(path), snapshot_interval=interval))


def failed_start(tmp_path, path):
    (tmp_path / "policy.yaml").write_text(json.dumps(config("memory", snapshot=str(path))))
    done = run("serve", "-c", tmp_path / "policy.yaml", "--api", "127.0.0.1:0", "--admin", "127.0.0.1:0")
    assert done.returncode == 1, done.stderr
    return done.stderr


def await_fresh_snapshot(path):
    """The first to appear may have been begun earlier."""
    def written_at():
        return path.stat().st_mtime_ns if path.exists() else None

    for _ in range(2):
        before = written_at()
        wait_for(lambda: written_at() != before, "a snapshot")


def test_every_algorithm_survives_a_restart(start):
    first = start()
    for cost in (1, 3):
        assert check(first, "deny", tenant="acme", cost=cost)["allowed"]
    assert first.stop() == 0

    second = start()
    assert f"restored {len(ALGORITHMS)} keys" in second.log()
    assert_exact(second, "acme", used=4)
    assert_exact(second, "globex")
    assert second.stop() == 0
    assert_exact(start(), "acme", used=QUOTA)


def test_the_timer_saves_what_a_kill_would_lose(start, path):
    first = start("100ms")
    with Load(first) as load:
        load.await_exact()
        assert check(first, "deny", tenant="acme", cost=4)["allowed"]
        await_fresh_snapshot(path)
        load.audit()
    first.kill()

    second = start()
    assert_exact(second, "acme", used=4)
    for left in remaining(check(second, "load", tenant=load.tenants[0])):
        assert 1 <= PLENTY - 1 - left <= len(load.answers[0])


DAMAGE = {
    "empty": lambda whole: b"",
    "cut in the header": lambda whole: whole[:10],
    "last byte cut": lambda whole: whole[:-1],
    "one bit flipped": lambda whole: whole[:60] + bytes([whole[60] ^ 1]) + whole[61:],
    "bytes appended": lambda whole: whole + b"\n",
    "another file": lambda whole: b"Somebody's notes.\n" * 20,
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_file_is_set_aside_and_never_overwritten(start, path, damage):
    penstock, damaged = start(), {}
    for number in (1, 2):
        assert_exact(penstock, "acme")
        assert penstock.stop() == 0
        aside = path.with_name(f"{path.name}.damaged.{number}")
        damaged[aside] = DAMAGE[damage](path.read_bytes())
        path.write_bytes(damaged[aside])
        penstock = start()
        assert "is damaged" in penstock.log() and str(aside) in penstock.log()
    assert_exact(penstock, "acme")
    assert penstock.stop() == 0
    assert {aside: aside.read_bytes() for aside in path.parent.glob("*.damaged.*")} == damaged


def test_a_second_process_on_one_file_is_refused(start, path, tmp_path):
    first = start()
    assert check(first, "deny", tenant="acme")["allowed"]
    assert f"another process uses the snapshot {path}" in failed_start(tmp_path, path)
    assert first.stop() == 0
    assert_exact(start(), "acme", used=1)


@pytest.mark.parametrize("place", ["missing/limits.snapshot", "file/limits.snapshot", "folder"])
def test_an_unwritable_place_stops_the_start(tmp_path, place):
    (tmp_path / "file").touch()
    (tmp_path / "folder").mkdir()
    assert f"the snapshot {tmp_path / place}" in failed_start(tmp_path, tmp_path / place)


def block_writing(path):
    """A folder where the draft goes stops even root, whom permissions do not."""
    draft = path.with_name(path.name + ".tmp")

    def blocked():
        try:
            draft.mkdir()
        except FileExistsError:
            return None
        return draft
    return wait_for(blocked, "a pause between two snapshots")


def test_a_place_that_becomes_unwritable_is_logged_and_decisions_go_on(start, path):
    penstock = start("100ms")
    await_fresh_snapshot(path)
    obstacle = block_writing(path)
    penstock.wait_until(lambda: "cannot write the snapshot" in penstock.log(), "the failure to be logged")
    last_good = path.read_bytes()
    assert_exact(penstock, "acme")
    assert path.read_bytes() == last_good
    assert readiness(penstock)["problems"] == ["snapshot_failing"]
    assert (Scrape(penstock)("last_snapshot_ok"), Scrape(penstock)("snapshot_failures_total") > 0) == (0, True)

    obstacle.rmdir()
    penstock.wait_until(lambda: "being written again" in penstock.log(), "the recovery to be logged")
    assert penstock.log().count("cannot write the snapshot") == 1
    assert (readiness(penstock)["status"], Scrape(penstock)("last_snapshot_ok")) == ("ok", 1)


def test_a_failed_last_snapshot_fails_the_shutdown(start, path):
    penstock = start()
    block_writing(path)
    assert penstock.stop() == 1
    assert "cannot write the snapshot" in penstock.log()
