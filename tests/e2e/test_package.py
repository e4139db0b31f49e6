"""Builds the Debian package, and uses it unpacked outside the checkout. Nothing is installed."""
import gzip
import os
import re
import shlex
import subprocess

import pytest

from parts.penstock import PROGRAM, Client, run
from parts.process import ROOT, Process, free_port, program

UNIT = "lib/systemd/system/penstock.service"
BASH = "usr/share/bash-completion/completions/penstock"
FORWARDED = {"X-Forwarded-Method": "GET", "X-Forwarded-Uri": "/", "X-Forwarded-For": "192.0.2.1"}
# Each prints what the shell offers for the line in $LINE, from the package in $PACKAGE.
SHELLS = {
    "bash": ["--norc", "-c", f"""source "$PACKAGE/{BASH}"
        read -ra COMP_WORDS <<<"$LINE"
        [[ $LINE != *" " ]] || COMP_WORDS+=("")
        COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1))
        _penstock penstock "${{COMP_WORDS[-1]}}" "${{COMP_WORDS[-2]}}"
        echo "${{COMPREPLY[@]}}" """],
    "fish": ["--no-config", "-c", """source $PACKAGE/usr/share/fish/vendor_completions.d/penstock.fish
        function penstock; end
        complete -C $LINE | cut -f1"""],
    # zsh completes only on a terminal.
    "zsh": ["-f", "-c", r"""zmodload zsh/zpty
        zpty shell zsh -fi
        zpty -w shell 'fpath=($PACKAGE/usr/share/zsh/vendor-completions $fpath); autoload compinit; compinit -uD'
        zpty -w shell 'compadd() { local -a m; builtin compadd -O m "$@"; print -l -- $m >>$HOME/offers; }'
        zpty -w shell 'offer() { BUFFER=$LINE; CURSOR=$#LINE; zle complete-word; print FINI""SHED; }'
        zpty -w shell 'zle -N offer; bindkey "^I" offer; : >$HOME/offers; print REA""DY'
        zpty -r shell seen '*READY*'
        zpty -wn shell $'\t'
        zpty -r shell seen '*FINISHED*'
        zpty -d shell
        cat $HOME/offers"""],
}


def output(*command, **options):
    result = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=600,
                            check=False, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout + result.stderr


@pytest.fixture(scope="module")
def package(tmp_path_factory):
    folder = tmp_path_factory.mktemp("package")
    output(ROOT / "scripts/package", folder, env=os.environ | {"PENSTOCK_PROGRAM": PROGRAM})
    [built] = folder.glob("penstock_*.deb")
    output("dpkg-deb", "--raw-extract", built, folder / "root")
    return folder / "root"


@pytest.fixture(scope="module")
def commands():
    """Each command's words, with its subcommands and long flags."""
    def below(*words):
        options, _, children = run(*words, "--help").stdout.partition("Subcommands:")
        names = re.findall(r"^  (\w+)", children, re.MULTILINE)
        yield words, (set(names), set(re.findall(r"^  (?:-\w,)?(--[\w-]+)", options, re.MULTILINE)))
        for name in names:
            yield from below(*words, name)
    found = dict(below())
    assert "--to" in found["override", "set"][1]
    return found


def moved(text, package):
    """Points the package's own paths at the unpacked copy."""
    return re.sub(r"/(usr/bin|etc|var/lib|run)/penstock", lambda found: f"{package}{found[0]}", text)


def unit_commands(package, key):
    unit = moved((package / UNIT).read_text(), package)
    return [shlex.split(line) for line in re.findall(rf"^{key}=(.*)", unit, re.MULTILINE)]


def test_the_service_limits_reloads_and_keeps_its_counts(package, running, tmp_path):
    port = free_port()
    policy = package / "etc/penstock/policy.yaml"
    policy.write_text(moved(policy.read_text(), package))
    [state] = re.findall(r"^StateDirectory=(.*)", (package / UNIT).read_text(), re.MULTILINE)
    (package / "var/lib" / state).mkdir(parents=True)
    [start], [check, hang_up] = unit_commands(package, "ExecStart"), unit_commands(package, "ExecReload")
    assert re.findall(r"^ +(api|admin): ([\d.]+):", policy.read_text(), re.MULTILINE) == [
        ("api", "127.0.0.1"), ("admin", "127.0.0.1")]
    assert "warning" not in output(*check)

    def statuses(count):
        server.wait_until(lambda: " ready, with " in server.log(), "Penstock to be ready")
        client = Client(port)
        found = [client.request("GET", "/v1/auth", headers=FORWARDED)[0] for _ in range(count)]
        client.close()
        return found

    # A rate that does not refill during the test.
    policy.write_text(policy.read_text().replace("600/min", "1/366d"))
    variables = {"PENSTOCK_API": f"127.0.0.1:{port}", "PENSTOCK_ADMIN": "127.0.0.1:0"}
    server = running(Process(start, tmp_path / "log", variables))
    assert statuses(2) == [200, 429]

    output(*hang_up, env={"MAINPID": str(server.child.pid)})
    server.wait_until(lambda: "reloaded the policies" in server.log(), "the reload")
    assert server.stop() == 0
    server.spawn()
    assert statuses(1) == [429]


def test_systemd_accepts_the_unit_and_rates_it_as_confined(package, tmp_path):
    unit = tmp_path / "penstock.service"
    unit.write_text(moved((package / UNIT).read_text(), package))
    analyze = program("systemd-analyze")
    assert "penstock" not in output(analyze, "verify", unit, env=os.environ | {"MANPATH": f"{package}/usr/share/man"})
    assert " OK " in output(analyze, "security", "--offline=yes", "--threshold=20", unit).splitlines()[-1]


def test_the_control_files_describe_the_contents(package):
    fields = dict(re.findall(r"^(\S+): (.*)", (package / "DEBIAN/control").read_text(), re.MULTILINE))
    assert f"penstock {fields['Version']}\n" == output(package / "usr/bin/penstock", "--version")
    assert {"adduser", "libc6", "libssl3", "tzdata"} <= {
        item.split()[0].removesuffix("t64") for item in fields["Depends"].split(",")}  # Debian 13 adds that suffix.
    assert (package / "DEBIAN/conffiles").read_text() == "/etc/penstock/environment\n/etc/penstock/policy.yaml\n"
    assert (package / "etc/penstock/environment").stat().st_mode & 0o777 == 0o600
    assert ".symtab" not in output("readelf", "--sections", package / "usr/bin/penstock")
    output("md5sum", "--check", "DEBIAN/md5sums", cwd=package)
    for script in ("postinst", "prerm", "postrm"):
        output("sh", "-n", package / "DEBIAN" / script)


def test_each_bundled_script_has_its_notice(package):
    banners = re.findall(rb"/\*!\n \* (\S+) v[\d.]+\n.*\n \* \(c\) \d+ (.*)\n",
                         (package / "usr/bin/penstock").read_bytes())
    assert b"Chart.js" in dict(banners)
    notices = (package / "usr/share/doc/penstock/copyright").read_bytes()
    for name, holder in banners:
        assert name in notices and holder in notices


def test_the_man_page_has_every_command_and_flag(package, commands):
    page = package / "usr/share/man/man1/penstock.1.gz"
    assert "troff:" not in output(program("man"), "--warnings", "--local-file", page)
    first, *others = gzip.decompress(page.read_bytes()).decode().replace("\\-", "-").split("\n.SS penstock ")
    sections = {(): first} | {tuple(text.splitlines()[0].split()): text for text in others}
    assert sections.keys() == commands.keys()
    for words, (_, flags) in commands.items():
        assert flags - {"--help"} <= set(re.findall(r"--[\w-]+", sections[words])), words


@pytest.mark.parametrize("shell", SHELLS)
def test_a_shell_completes_commands_flags_and_files(shell, package, commands, tmp_path):
    def offers(*words):
        variables = {"PATH": os.environ["PATH"], "HOME": str(tmp_path), "PACKAGE": str(package),
                     "LINE": " ".join(["penstock", *words])}
        return set(output(program(shell), *SHELLS[shell], env=variables, cwd=tmp_path).split())

    for words, (children, flags) in commands.items():
        assert offers(*words, "--") == flags, words
        if children:
            assert offers(*words, "") == children, words
    (tmp_path / "sample.txt").touch()
    assert "sample.txt" in offers("serve", "-c", "sam")
    assert "sample.txt" in offers("replay", "sam")
    assert "sample.txt" not in offers("serve", "--threads", "sam")
