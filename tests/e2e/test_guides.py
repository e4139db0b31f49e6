"""Follows the README's first screen and the guides as a reader would, and compares the output that they show.

A page's blocks are taken in order. A YAML block that starts with `# policy.yaml` is saved, one that starts with
`# Add to policy.yaml` is appended, and each command of a console block is typed into one shell.
"""
import contextlib
import os
import re
import shutil
import signal
import subprocess

import pytest

from parts.penstock import PROGRAM
from parts.process import ROOT, accepts, free_port, wait_for
from test_docs import FENCED, matches

PAGES = ["README.md", "docs/guides/first-429.md", "docs/guides/in-front-of-an-app.md", "docs/guides/fleet-on-redis.md"]
PORTS = (3000, 6390, 8000, 8001, 8080, 8081, 8082, 9080, 9081, 9082)
# The port that shows each server to be ready. Penstock says so in its log.
SERVER_PORTS = {"python3": 3000, "redis-server": 6390, "/usr/sbin/nginx": 8000}
# On a busy machine, the usual timeouts would degrade checks, or make nginx take Penstock for down.
LONGER_TIMEOUTS = {"timeout: 25ms": "timeout: 20s", "timeout of 25 ms": "timeout of … ms",
                   "_timeout 250ms": "_timeout 20s"}


class Reader:
    """A shell in an empty folder, with the program and the nginx example at ~/penstock."""

    def __init__(self, home):
        self.home, self.folder = home, home / "work"
        self.ports = {port: free_port() for port in PORTS}
        self.penstock_log = None
        programs = self.folder / "build/bin"
        programs.mkdir(parents=True)
        (programs / "penstock").symlink_to(os.path.abspath(PROGRAM))
        self.copy_nginx_example()
        env = {"PATH": f"{programs}:{os.environ['PATH']}", "HOME": str(home),
               "PENSTOCK_API": f"127.0.0.1:{self.ports[8080]}", "PENSTOCK_ADMIN": f"127.0.0.1:{self.ports[9080]}"}
        self.shell = subprocess.Popen(["bash"], stdin=subprocess.PIPE, text=True, env=env, cwd=self.folder,
                                      start_new_session=True)

    def copy_nginx_example(self):
        example = shutil.copytree(ROOT / "examples/nginx", self.home / "penstock/examples/nginx")
        for file in example.rglob("*.conf"):
            file.write_text(self.localised(file.read_text()))
        if os.geteuid() == 0:  # Root's workers would become nobody, who cannot enter a test's folder.
            (example / "nginx.conf").write_text("user root;\n" + (example / "nginx.conf").read_text())

    def localised(self, text):
        """Moves ports and files in /tmp to this test's own. An address that the test does not serve is an error."""
        text = re.sub(r"(127\.0\.0\.1:|--port |http\.server )(\d+)",
                      lambda found: f"{found[1]}{self.ports[int(found[2])]}", text)
        for old, new in {"/tmp/penstock": f"{self.home}/penstock", **LONGER_TIMEOUTS}.items():
            text = text.replace(old, new)
        return text

    def save(self, block):
        policy = self.folder / "policy.yaml"
        if block.startswith("# policy.yaml\n"):
            policy.write_text(block)
        elif block.startswith("# Add to policy.yaml\n"):
            with policy.open("a") as file:
                file.write(block)
            self.await_log("reloaded the policies")

    def type(self, command):
        """Gives the command's output. After a command that ends in `&`, it waits for that server, as a person does."""
        output, status = self.home / "output", self.home / "status"
        status.write_text("")
        background = re.fullmatch(r"(\S+) .* &> (\S+) &", command)
        is_penstock = background and background[1].endswith("penstock")
        if is_penstock:
            self.penstock_log = self.folder / background[2]
            self.penstock_log.write_text("")  # An earlier server may have left its `ready` there.
        # `jobs` makes the shell forget finished jobs, as a prompt does. Otherwise `%penstock` could be ambiguous.
        line = f"jobs >/dev/null; {{ {command}\n}} </dev/null &>{output}; echo $? >{status}"
        print(line, file=self.shell.stdin, flush=True)
        assert wait_for(status.read_text, command, seconds=60) == "0\n", f"$ {command}\n{output.read_text()}"
        if is_penstock:
            self.await_log(" ready, with ")
        elif background:
            wait_for(lambda: accepts(self.ports[SERVER_PORTS[background[1]]]), command)
        return output.read_text()

    def await_log(self, text):
        try:
            wait_for(lambda: text in self.penstock_log.read_text(), text)
        except TimeoutError:
            pytest.fail(f"The log lacks {text!r}:\n{self.penstock_log.read_text()}")

    def close(self):
        """Ends the shell, and any server that a failed test left in its process group."""
        os.killpg(self.shell.pid, signal.SIGKILL)
        self.shell.communicate()


@pytest.mark.parametrize("page", PAGES)
def test_a_guide_prints_what_it_shows(page, tmp_path_factory):
    commands = 0
    # The folder's name is short because it holds a Unix socket.
    with contextlib.closing(Reader(tmp_path_factory.mktemp("guide"))) as reader:
        for language, block in FENCED.findall((ROOT / page).read_text(encoding="utf-8")):
            if language == "yaml":
                reader.save(reader.localised(block))
            elif language == "console":
                for step in re.split(r"^\$ ", reader.localised(block), flags=re.MULTILINE)[1:]:
                    command, shown = step.split("\n", 1)
                    output = reader.type(command)
                    assert matches(shown, output), f"$ {command}\n{output}"
                    commands += 1
        assert commands > 0
        assert reader.type("jobs -r") == "", "The page leaves a server running."
