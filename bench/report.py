"""Markdown tables of medians."""
from collections.abc import Sequence
from statistics import median


def spread(values: Sequence[float], decimals: int = 0) -> str:
    middle, least, most = (f"{value:,.{decimals}f}" for value in (median(values), min(values), max(values)))
    return middle if len(values) == 1 else f"{middle} ({least} to {most})"


def ratios(ours: Sequence[float], theirs: Sequence[float]) -> list[float]:
    """One for each round, since neighbouring runs met the same machine."""
    return [one / other for one, other in zip(ours, theirs, strict=True)]


def target(words: str, met: bool) -> str:
    return f"{words}: {'met' if met else '**missed**'}"


def table(title: str, head: Sequence[str], *rows: Sequence[str]) -> None:
    """Prints it. A short row is filled with empty cells."""
    print(f"\n### {title}\n")
    for row in (head, ["---"] * len(head), *rows):
        print("| " + " | ".join([*row, *[""] * (len(head) - len(row))]) + " |", flush=True)
