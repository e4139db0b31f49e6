"""Prints the man page or a shell's completion, made from the program's --help."""
import argparse

import commands
import completion
import manual

SHELLS = {"bash": completion.bash, "zsh": completion.zsh, "fish": completion.fish}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("kind", choices=["man", *SHELLS])
parser.add_argument("program")
arguments = parser.parse_args()

root = commands.read(arguments.program)
if arguments.kind == "man":
    print(manual.page(root, commands.output(arguments.program, "--version").strip()), end="")
else:
    print(SHELLS[arguments.kind](root), end="")
