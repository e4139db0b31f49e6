"""Writes the man page."""
import os
import time
from pathlib import Path

from commands import Argument, Command


def roff(text: str) -> str:
    return "\\&" + text.replace("\\", "\\e").replace("-", "\\-").replace("'", "\\(aq")


def entry(argument: Argument) -> str:
    flags = ", ".join(f"\\fB{roff(flag)}\\fR" for flag in argument.flags)
    value = f"\\fI{roff(argument.value)}\\fR" if argument.value else ""
    term = " ".join(filter(None, [flags, value, "..." if argument.repeats else ""]))
    return f".TP\n{term}\n{roff(argument.text)}{' (required)' if argument.required else ''}\n"


def section(command: Command) -> str:
    arguments = command.positionals + [option for option in command.options if "--help" not in option.flags]
    return f".SS {command.name}\n{roff(command.text)}.\n" + "".join(map(entry, arguments))


def page(root: Command, version: str) -> str:
    day = time.gmtime(int(os.environ.get("SOURCE_DATE_EPOCH", time.time())))
    return Path(__file__).with_name("penstock.1.in").read_text(encoding="utf-8").format(
        date=time.strftime("%Y-%m-%d", day), version=version, options="".join(map(entry, root.options)).rstrip(),
        commands="".join(section(command) for command in root.walk() if command is not root).rstrip())
