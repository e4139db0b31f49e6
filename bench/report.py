"""Markdown tables of medians, and the ratios that they compare with targets."""
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median


@dataclass(frozen=True)
class Goal:
    """A ratio from each round, whose median must reach `bound`, or with `at_most` stay within it."""
    label: str
    values: Sequence[float]
    bound: float
    at_most: bool = False

    def lead(self, value: float) -> float:
        """1 on the target, and more when better."""
        return self.bound / value if self.at_most else value / self.bound

    @property
    def met(self) -> bool:
        return self.lead(median(self.values)) >= 1

    @property
    def words(self) -> str:
        return f"at {'most' if self.at_most else 'least'} {self.bound:g}×"


GOALS: list[Goal] = []


def median_range(values: Sequence[float], decimals: int = 0) -> str:
    middle, least, most = (f"{value:,.{decimals}f}" for value in (median(values), min(values), max(values)))
    return middle if len(values) == 1 else f"{middle} ({least} to {most})"


def ratios(ours: Sequence[float], theirs: Sequence[float]) -> list[float]:
    """One for each round, since neighbouring runs met the same machine."""
    return [one / other for one, other in zip(ours, theirs, strict=True)]


def target(words: str, met: bool) -> str:
    return f"{words}: {'met' if met else '**missed**'}"


def evaluate(label: str, values: Sequence[float], bound: float, at_most: bool = False) -> list[str]:
    """The cells for a ratio and its target. The chart shows it under `label`."""
    goal = Goal(label, values, bound, at_most)
    GOALS.append(goal)
    return [median_range(values, 2), target(goal.words, goal.met)]


def table(title: str, head: Sequence[str], *rows: Sequence[str]) -> None:
    """Prints it. A short row is filled with empty cells."""
    print(f"\n### {title}\n")
    for row in (head, ["---"] * len(head), *rows):
        print("| " + " | ".join([*row, *[""] * (len(head) - len(row))]) + " |", flush=True)
