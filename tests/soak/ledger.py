"""The clients' own count of what each subject was given."""
import random
import threading
from collections import Counter

from .failures import Failure
from .protocols import Outcome
from .server import QUOTA


class Ledger:
    """Subjects are numbers. New ones keep coming, so that every fault meets some that are partly used."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._draws = 0
        self._allowed: Counter[int] = Counter()
        self._perhaps_charged: Counter[int] = Counter()  # With the checks in flight, degraded or dropped.

    def draw(self) -> int:
        """The subject of the next check. One in five is an old one, whose count must have lasted."""
        with self._lock:
            self._draws += 1
            newest = self._draws // (3 * QUOTA)
            subject = random.randint(0 if random.random() < 0.2 else max(0, newest - 2), newest)
            self._perhaps_charged[subject] += 1
            return subject

    def record(self, subject: int, outcome: Outcome) -> None:
        with self._lock:
            if outcome is Outcome.ALLOWED:
                self._allowed[subject] += 1
                if self._allowed[subject] > QUOTA:
                    raise Failure(f"limit passed: subject {subject} had {self._allowed[subject]} of {QUOTA}")
            elif outcome is Outcome.LIMITED:
                self._perhaps_charged[subject] -= 1
                if self._perhaps_charged[subject] < QUOTA:
                    raise Failure(f"wrong answer: subject {subject} was refused after at most "
                                  f"{self._perhaps_charged[subject]} of {QUOTA}")

    def filled(self) -> int:
        """How many subjects got exactly their quota."""
        return sum(count == QUOTA for count in self._allowed.values())
