"""Reads the program's commands and flags out of its --help."""
import re
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass

PATH_VALUES = {"FILE", "PATH", "LOG"}


@dataclass(frozen=True)
class Argument:
    """A flag with its spellings, or a positional argument, which has none."""
    flags: list[str]
    value: str
    repeats: bool
    required: bool
    text: str

    @property
    def takes_path(self) -> bool:
        return self.value in PATH_VALUES


@dataclass(frozen=True)
class Command:
    words: list[str]
    text: str
    options: list[Argument]
    positionals: list[Argument]
    children: list["Command"]

    @property
    def name(self) -> str:
        return " ".join(self.words)

    @property
    def takes_paths(self) -> bool:
        return any(argument.takes_path for argument in self.positionals)

    def walk(self) -> Iterator["Command"]:
        yield self
        for child in self.children:
            yield from child.walk()


def output(program: str, *arguments: str) -> str:
    return subprocess.run([program, *arguments], stdout=subprocess.PIPE, text=True, timeout=60, check=True).stdout


def rows(page: str, heading: str) -> list[tuple[str, str]]:
    """A section's two columns. The second starts on the next line where the first is wide."""
    section = re.search(rf"^{heading}:\n((?:  .*\n)+)", page, re.MULTILINE)
    found = []
    for line in re.sub(r"\n {3,}", "  ", section[1]).splitlines() if section else []:
        left, gap, right = line.strip().partition("  ")
        if not gap:
            # The first column can end one space before the second.
            left, right = line[:30].strip(), line[30:]
        if not right.strip():
            raise ValueError(f"--help does not describe '{left}'")
        found.append((left, right.strip()))
    return found


def argument(left: str, text: str) -> Argument:
    name, *rest = left.partition(" Excludes:")[0].split()
    values = [word for word in rest if word not in ("...", "REQUIRED")]
    return Argument(flags=name.split(",") if name.startswith("-") else [], value=values[0] if values else "",
                    repeats="..." in rest, required="REQUIRED" in rest, text=text)


def read(program: str, *words: str) -> Command:
    page = output(program, *words, "--help")
    return Command(words=["penstock", *words], text=page.splitlines()[0],
                   options=[argument(*row) for row in rows(page, "Options")],
                   positionals=[argument(*row) for row in rows(page, "Positionals")],
                   children=[read(program, *words, name) for name, _ in rows(page, "Subcommands")])
