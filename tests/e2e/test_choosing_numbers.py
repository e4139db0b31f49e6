"""Follows docs/guides/choosing-numbers.md in an empty folder."""
import gzip
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

from parts.penstock import PROGRAM
from parts.process import ROOT, Process

SAMPLE = ROOT / "examples/sample-log"
BLOCKS = re.findall(r"^```(\w+)\n(.*?)^```$", (ROOT / "docs/guides/choosing-numbers.md").read_text(encoding="utf-8"),
                    re.DOTALL | re.MULTILINE)


def test_the_sample_log_is_what_its_generator_prints():
    printed = subprocess.run([sys.executable, SAMPLE / "generate.py"], capture_output=True, check=True).stdout
    assert gzip.decompress((SAMPLE / "access.log.gz").read_bytes()) == printed


def test_each_command_prints_what_the_guide_shows(running, tmp_path):
    shutil.copy(SAMPLE / "access.log.gz", tmp_path)
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/penstock").symlink_to(Path(PROGRAM).resolve())
    env = {"PATH": f"{tmp_path / 'bin'}:{os.environ['PATH']}", "PENSTOCK_API": "127.0.0.1:0",
           "PENSTOCK_ADMIN": "127.0.0.1:0"}
    server, ports, commands = None, {}, 0
    for language, text in BLOCKS:
        if language == "yaml":
            (tmp_path / "policy.yaml").write_text(text, encoding="utf-8")
        elif language == "sh":
            server = running(Process(text.split(), tmp_path / "server.log", env))
            server.wait_until(lambda: " ready, with " in server.log(), "Penstock to be ready")
            ports = {usual: re.search(rf" {name} listening on .*:(\d+)$", server.log(), re.MULTILINE)[1]
                     for usual, name in [("8080", "api"), ("9080", "admin")]}
        for step in re.split(r"^\$ ", text, flags=re.MULTILINE)[1:]:
            command, shown = step.split("\n", 1)
            command = re.sub(r"(?<=127\.0\.0\.1:)\d+", lambda port: ports[port[0]], command)
            result = subprocess.run(["bash", "-c", command], cwd=tmp_path, env=env, stdin=subprocess.DEVNULL,
                                    capture_output=True, text=True, timeout=120, check=False)
            assert (result.returncode, result.stdout, result.stderr) == (0, shown, ""), command
            if command.startswith("sed -i"):
                server.wait_until(lambda: "reloaded the policies" in server.log(), "the reload")
            commands += 1
    assert commands == 12 and (tmp_path / "report.html").exists()
