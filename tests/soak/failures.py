"""How a soak fails, from any of its threads."""
import threading
import time
import traceback
from collections.abc import Callable

TIMEOUT = 60  # Seconds for anything that must happen, on a machine that is busy with other work.


class Failure(Exception):
    """A check that did not hold. The text starts with its kind."""


def expect(holds: bool, answer: object) -> None:
    if not holds:
        raise Failure(f"wrong answer: {answer!r:.500}")


class Workers:
    """The background threads. The first failure in one is raised by the main thread's next wait."""

    def __init__(self) -> None:
        self._threads: list[threading.Thread] = []
        self._failures: list[Failure] = []
        self._ending = threading.Event()

    def repeat(self, name: str, step: Callable[[], None], interval: float) -> None:
        def loop() -> None:
            try:
                while not self._ending.wait(interval):
                    step()
            except Failure as failure:
                self._failures.append(Failure(f"{failure} ({name})"))
            except Exception:
                self._failures.append(Failure(f"unreadable answer ({name}):\n{traceback.format_exc()}"))
        self._threads.append(threading.Thread(target=loop, daemon=True))
        self._threads[-1].start()

    def sleep(self, seconds: float) -> None:
        time.sleep(seconds)
        if self._failures:
            raise self._failures[0]

    def until(self, condition: Callable[[], bool], otherwise: str) -> None:
        deadline = time.monotonic() + TIMEOUT
        while not condition():
            if time.monotonic() > deadline:
                raise Failure(f"{otherwise}, after {TIMEOUT} s")
            self.sleep(0.1)

    def stop(self) -> None:
        self._ending.set()
        deadline = time.monotonic() + TIMEOUT
        for thread in self._threads:
            thread.join(max(0, deadline - time.monotonic()))
