"""What every benchmark shares: the plan, the taking of turns, and the failure on a wrong answer."""
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeVar

T = TypeVar("T")
SUBJECTS = 100_000


@dataclass(frozen=True)
class Plan:
    folder: Path
    seconds: int
    runs: int

    def capped(self, runs: int) -> "Plan":
        return replace(self, runs=min(self.runs, runs))


class WrongAnswer(Exception):
    """The figures would mean nothing."""


def require(condition: bool, otherwise: str) -> None:
    if not condition:
        raise WrongAnswer(otherwise)


def alternate(plan: Plan, *contenders: Callable[[int], T]) -> list[list[T]]:
    """Each contender's results. They take turns, in reverse every other round, so that drift favours none."""
    results: list[list[T]] = [[] for _ in contenders]
    turns = list(zip(contenders, results))
    for _ in range(plan.runs):
        for measure, own in turns:
            own.append(measure(plan.seconds))
        turns.reverse()
    return results
