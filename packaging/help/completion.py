"""Writes completion for bash, zsh and fish."""
import re
from shlex import quote

from commands import Argument, Command


def bash(root: Command) -> str:
    cases = ""
    for command in root.walk():
        lists = {"commands": [child.words[-1] for child in command.children],
                 "flags": [flag for option in command.options for flag in option.flags],
                 "valued": [flag for option in command.options if option.value for flag in option.flags],
                 "paths": [flag for option in command.options if option.takes_path for flag in option.flags]}
        values = " ".join(f"{name}={quote(' '.join(words))}" for name, words in lists.items())
        cases += f"      {quote(command.name)}) {values} files={str(command.takes_paths).lower()} ;;\n"
    return """_penstock() {
  local name=penstock word=$2 previous=$3 commands flags valued paths files i
  for ((i = 1; ; i++)); do
    case $name in
""" + cases + """    esac
    [[ $i -lt $COMP_CWORD && " $commands " == *" ${COMP_WORDS[i]} "* ]] || break
    name+=" ${COMP_WORDS[i]}"
  done
  COMPREPLY=()
  # bash splits --flag=value into three words.
  [[ $previous != = ]] || previous=${COMP_WORDS[COMP_CWORD - 2]}
  if [[ " $paths " == *" $previous "* ]]; then
    files=true
  elif [[ " $valued " == *" $previous "* ]]; then
    return
  elif [[ $word == -* ]]; then
    commands=$flags files=false
  fi
  if $files; then
    compopt -o filenames 2>/dev/null
    mapfile -t COMPREPLY < <(compgen -f -- "$word")
  else
    mapfile -t COMPREPLY < <(compgen -W "$commands" -- "$word")
  fi
}
complete -F _penstock penstock
"""


def zsh_text(text: str) -> str:
    return re.sub(r"[][:\\]", r"\\\g<0>", text)


def zsh_value(argument: Argument) -> str:
    return f":{zsh_text(argument.value)}:{'_files' if argument.takes_path else ' '}" if argument.value else ""


def zsh_option(option: Argument, flag: str) -> str:
    joined = "=" if option.value and flag.startswith("--") else ""
    return f"{'*' if option.repeats else ''}{flag}{joined}[{zsh_text(option.text)}]{zsh_value(option)}"


def zsh_function(command: Command) -> str:
    name = "_" + "_".join(command.words)
    specs = [zsh_option(option, flag) for option in command.options for flag in option.flags]
    specs += [("*" if argument.repeats else "") + zsh_value(argument) for argument in command.positionals]
    specs += [":command:->command", "*::argument:->argument"] if command.children else []
    body = " \\\n    ".join(["  _arguments", *map(quote, specs)])
    if command.children:
        children = " ".join(quote(f"{child.words[-1]}:{child.text}") for child in command.children)
        body = f"""  local context state state_descr line
  local -A opt_args
  local -a choices=({children})
{body} && return
  case $state in
    command) _describe command choices ;;
    argument) (( $+functions[{name}_$words[1]] )) && {name}_$words[1] ;;
  esac"""
    return f"{name}() {{\n{body}\n}}\n"


def zsh(root: Command) -> str:
    return "\n".join(["#compdef penstock\n", *map(zsh_function, root.walk()), '_penstock "$@"\n'])


def fish(root: Command) -> str:
    lines = ["""# Whether the command line starts with these words.
function __penstock_in
    set -l typed (commandline -opc) ''
    set -e typed[1]
    set typed $typed[1..(count $argv)]
    test "$typed" = "$argv"
end
""", "complete -c penstock -f"]
    for command in root.walk():
        tests = [f"__penstock_in {' '.join(command.words[1:])}"] if command is not root else []
        tests += [f"not __penstock_in {' '.join(child.words[1:])}" for child in command.children]
        start = f"complete -c penstock -n {quote('; and '.join(tests))}"
        lines += [f"{start} -a {child.words[-1]} -d {quote(child.text)}" for child in command.children]
        lines += [f"{start} -F"] if command.takes_paths else []
        for option in command.options:
            flags = " ".join(f"-l {flag[2:]}" if flag.startswith("--") else f"-s {flag[1:]}" for flag in option.flags)
            value = " -rF" if option.takes_path else " -x" if option.value else ""
            lines.append(f"{start} {flags}{value} -d {quote(option.text)}")
    return "\n".join(lines) + "\n"
