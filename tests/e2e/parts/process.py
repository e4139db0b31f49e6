"""A child process with its log, and the waiting that goes with one."""
import os
import random
import shutil
import signal
import socket
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TypeVar

ROOT = Path(__file__).resolve().parents[3]
T = TypeVar("T")
_handed_out: set[int] = set()


def program(name: str) -> str:
    """The path of an installed program. A missing one fails the test."""
    found = shutil.which(name, path=os.environ.get("PATH", "") + ":/usr/sbin")
    if found is None:
        raise FileNotFoundError(f"{name} is not installed; run scripts/install-packages test")
    return found


def _own_ports() -> range:
    """This process's share of the ports below the range that the kernel gives to clients.

    Each of pytest's parallel workers has a share of its own, so that a port which one has found free, or has left
    for a restart, is not taken by another meanwhile.
    """
    worker = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw"))
    return range(10000 + worker, 32000, int(os.environ.get("PYTEST_XDIST_WORKER_COUNT", "1")))


def free_port() -> int:
    """A port that nothing listens on, and that this process has not handed out before."""
    while unused := [port for port in _own_ports() if port not in _handed_out]:
        port = random.SystemRandom().choice(unused)
        _handed_out.add(port)
        with socket.socket() as probe:
            try:
                probe.bind(("127.0.0.1", port))
            except OSError:
                continue
        return port
    raise RuntimeError("this process has used all its ports; run fewer workers")


def wait_for(condition: Callable[[], T | None], what: str, seconds: float = 30) -> T:
    """Polls until `condition` gives something true, and returns that."""
    deadline = time.monotonic() + seconds
    while True:
        if result := condition():
            return result
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {seconds} s for {what}")
        time.sleep(0.01)


def accepts(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


class Process:
    """Runs at once, with its output in a file. Leaving a `with` block stops it."""

    def __init__(self, command: Sequence[str | Path], log: Path, env: Mapping[str, str] | None = None) -> None:
        self.command, self.log_path = [str(word) for word in command], log
        self.env = {k: v for k, v in os.environ.items() if not k.startswith("PENSTOCK_")} | dict(env or {})
        self.spawn()

    def spawn(self) -> None:
        with self.log_path.open("wb") as log:
            self.child = subprocess.Popen(self.command, stdin=subprocess.DEVNULL, stdout=log, stderr=log,
                                          env=self.env, cwd=self.log_path.parent)

    def log(self) -> str:
        return self.log_path.read_text(errors="replace")

    def wait_until(self, condition: Callable[[], T | None], what: str) -> T:
        """Like wait_for, but fails at once, with the log, if the process ends."""
        def alive_and_met() -> T | None:
            if self.child.poll() is not None:
                raise RuntimeError(f"{self.command[0]} ended with {self.child.returncode}:\n{self.log()}")
            return condition()
        try:
            return wait_for(alive_and_met, what)
        except TimeoutError:
            self.kill()
            raise

    def pause(self) -> None:
        self.child.send_signal(signal.SIGSTOP)
        wait_for(lambda: Path(f"/proc/{self.child.pid}/stat").read_text().rsplit(")")[-1].split()[0] == "T",
                 "the process to pause")

    def resume(self) -> None:
        self.child.send_signal(signal.SIGCONT)

    def kill(self) -> None:
        self.child.kill()
        self.child.wait()

    def stop(self) -> int:
        """Asks it to end, and returns its exit status."""
        self.resume()
        self.child.terminate()
        try:
            return self.child.wait(timeout=20)
        except subprocess.TimeoutExpired:
            self.kill()
            raise

    def __enter__(self: T) -> T:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()
