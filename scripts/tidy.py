"""Runs clang-tidy on C++ files, except on those that have passed before with the very same inputs.

usage: tidy.py BUILD_FOLDER FILE...

A file's inputs are the tool's version, .clang-tidy, the compile command, and the text of every file that it includes.
Each pass is kept as an empty file, named by the hash of those inputs, in ~/.cache/penstock/clang-tidy.
"""
import hashlib
import json
import os
import shlex
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

TIDY = "clang-tidy-19"
ROOT = Path(__file__).resolve().parents[1]
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "penstock/clang-tidy")
KEEP_SECONDS = 30 * 24 * 3600


def content_hash(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()


def inputs_hash(entry: dict[str, str], version: str) -> str | None:
    """Hashes the inputs of one entry of compile_commands.json. None if the file cannot be preprocessed."""
    words = shlex.split(entry["command"])
    output = words.index("-o")
    del words[output:output + 2]
    listed = subprocess.run([*words, "-M", "-w"], cwd=entry["directory"], capture_output=True, text=True, check=False)
    if listed.returncode != 0:
        return None
    included = [Path(entry["directory"], name) for name in shlex.split(listed.stdout.replace("\\\n", " "))[1:]]
    inputs = [version, entry["command"], content_hash(ROOT / ".clang-tidy")]
    inputs += [f"{path} {content_hash(path)}" for path in included]
    # Without the checkout's own path, a pass also holds in another clone.
    return hashlib.sha256("\n".join(inputs).replace(str(ROOT), "").encode()).hexdigest()


def main(build: Path, files: list[Path]) -> int:
    version = subprocess.run([TIDY, "--version"], capture_output=True, text=True, check=True).stdout
    entries = {Path(entry["file"]).resolve(): entry
               for entry in json.loads((build / "compile_commands.json").read_text())}
    CACHE.mkdir(parents=True, exist_ok=True)

    def check(file: Path) -> str:
        entry = entries.get(file.resolve())
        if entry is None:
            print(f"{file} belongs to no CMake target, so it cannot be checked", flush=True)
            return "failed"
        key = inputs_hash(entry, version)
        if key and (CACHE / key).exists():
            (CACHE / key).touch()
            return "unchanged"
        result = subprocess.run([TIDY, "-p", build, "--quiet", file], capture_output=True, text=True, check=False)
        if result.returncode != 0:
            print(result.stdout + result.stderr, flush=True)
            return "failed"
        # A file that was edited meanwhile has not been checked in the form that the key describes.
        if key and key == inputs_hash(entry, version):
            (CACHE / key).touch()
        return "checked"

    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        outcomes = list(pool.map(check, files))
    for record in CACHE.iterdir():
        if record.stat().st_mtime < time.time() - KEEP_SECONDS:
            record.unlink(missing_ok=True)
    print(f"clang-tidy: {outcomes.count('checked')} files are clean, {outcomes.count('unchanged')} were unchanged, "
          f"and {outcomes.count('failed')} have findings.")
    return 1 if "failed" in outcomes else 0


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]), [Path(name) for name in sys.argv[2:]]))
