"""Starts the parts, runs rounds of faults until the time is up, and gives the verdict."""
import argparse
import contextlib
import resource
import shutil
import signal
import sys
import tempfile
import time
from pathlib import Path

from parts.redis_server import RedisServer
from parts.upstream import App

from .failures import Failure, Workers
from .faults import Faults
from .footprint import Footprint
from .idle_connections import STEP, IdleConnections
from .server import Server
from .traffic import Traffic

CONNECTIONS = 10_000  # Over both servers.
OPEN_FILES = CONNECTIONS + 2000
GRACE_SECONDS = 300
# Redis writes each charge to its file before it replies, so killing it loses none.
DURABLE = ["--appendonly", "yes", "--appendfsync", "no", "--auto-aof-rewrite-percentage", "0"]


def run_rounds(faults: Faults, seconds: float) -> tuple[int, float]:
    """Gives their number, at least two, and the end of warm-up: the rounds that begin in the first third."""
    start = warm_since = time.monotonic()
    rounds = warm_up_rounds = 0
    while (begun := time.monotonic() - start) < seconds or rounds == warm_up_rounds:
        faults.round()
        rounds += 1
        if begun < seconds / 3:
            warm_up_rounds, warm_since = rounds, time.monotonic()
        print(f"{time.monotonic() - start:4.0f} s: round {rounds}; "
              + ", ".join(f"{server.memory():.1f} MiB on {server.name}" for server in faults.servers), file=sys.stderr)
    return rounds, warm_since


def exercise(app: App, redis: RedisServer, servers: list[Server], seconds: float) -> None:
    workers = Workers()
    faults = Faults(workers, redis, servers)
    footprints = [Footprint(server) for server in servers]
    with contextlib.ExitStack() as leaving:
        pools = [leaving.enter_context(contextlib.closing(IdleConnections(server, CONNECTIONS // len(servers))))
                 for server in servers]
        leaving.callback(workers.stop)
        for pool, footprint in zip(pools, footprints):
            pool.open_all()
            workers.repeat(f"idle connections on {pool.server.name}", pool.step, STEP)
            workers.repeat("memory sampling", footprint.sample, 0.5)
        workers.repeat("the app", app.calls.clear, 1)
        traffics = [Traffic(server, workers) for server in servers]
        rounds, warm_since = run_rounds(faults, seconds)
    workers.sleep(0)
    print(f"{rounds} rounds of {len(faults.all)} faults, with {CONNECTIONS:,} idle and slow connections")
    for server, traffic, footprint in zip(servers, traffics, footprints):
        print(f"On {server.name}: {traffic.evaluate()}\n  {footprint.check_memory(warm_since)}")
        footprint.check_descriptors(workers)


def soak(folder: Path, seconds: float) -> None:
    with App() as app, RedisServer(folder, *DURABLE) as redis, Server(folder, redis.url, app.url) as on_redis, \
            Server(folder, "memory", app.url) as in_memory:
        servers = [on_redis, in_memory]
        try:
            exercise(app, redis, servers, seconds)
        finally:
            for server in servers:  # A crash is the cause of whatever else has failed.
                server.check_alive()
        for server in servers:
            if status := server.stop():
                raise Failure(f"crash: the server on {server.name} ended with {status} on SIGTERM")


def give_up(number: int, _: object) -> None:
    raise Failure(f"not done {GRACE_SECONDS} s after its time" if number == signal.SIGALRM else "interrupted")


def main() -> int:
    parser = argparse.ArgumentParser(prog="scripts/soak", description="Runs mixed traffic through faults.")
    parser.add_argument("--minutes", type=float, default=15, metavar="N",
                        help="begin rounds of faults for this long (default: 15)")
    minutes = parser.parse_args().minutes
    if not 0 < minutes <= 1440:
        parser.error("--minutes must be above 0 and at most 1440")
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    if most < OPEN_FILES:
        parser.error(f"the soak needs {OPEN_FILES} open files, and `ulimit -Hn` allows {most}")
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    for number in (signal.SIGALRM, signal.SIGINT, signal.SIGTERM):
        signal.signal(number, give_up)
    signal.alarm(int(minutes * 60) + GRACE_SECONDS)
    folder = Path(tempfile.mkdtemp(prefix="penstock-soak-"))
    try:
        soak(folder, minutes * 60)
    except (Failure, OSError) as failure:
        print(f"Soak failed: {failure}\nThe logs are in {folder}")
        return 1
    shutil.rmtree(folder)
    print("Soak passed.")
    return 0


if __name__ == "__main__":
    sys.exit(main())
