"""Cores, versions, and what /proc knows of a process."""
import os
import re
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from parts.penstock import PROGRAM
from parts.process import Process, program

CORES = sorted(os.sched_getaffinity(0))
SERVER_CORE = CORES[0]
LOAD_CORE = CORES[-1]
# For a third party, such as Penstock while Redis is measured. With two cores it shares the load generator's.
SPARE_CORE = CORES[len(CORES) // 2]


@contextmanager
def pinned(*cores: int) -> Iterator[None]:
    """Processes started inside the block stay on these cores."""
    before = os.sched_getaffinity(0)
    os.sched_setaffinity(0, cores)
    try:
        yield
    finally:
        os.sched_setaffinity(0, before)


def cpu_seconds(*processes: Process) -> float:
    """User and system time so far, over the threads and children of these processes."""
    def nanoseconds(pid: int) -> int:
        total = 0
        for thread in Path(f"/proc/{pid}/task").iterdir():
            total += int((thread / "schedstat").read_text().split()[0])
            total += sum(nanoseconds(int(child)) for child in (thread / "children").read_text().split())
        return total
    return sum(nanoseconds(process.child.pid) for process in processes) / 1e9


def megabytes(process: Process, field: str) -> float:
    """A size from /proc/PID/status: VmRSS is the resident memory, and VmHWM its peak."""
    status = Path(f"/proc/{process.child.pid}/status").read_text()
    return int(re.findall(rf"^{field}:\s*(\d+) kB", status, re.MULTILINE)[0]) * 1024 / 1e6


def version(path: str, flag: str) -> str:
    said = subprocess.run([path, flag], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, check=False)
    found = re.search(r"\d+\.\d+\.\d+", said.stdout)
    return found[0] if found else "(version unknown)"


def describe() -> str:
    model = re.search(r"^model name\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return (f"{model[1] if model else os.uname().machine}, {len(CORES)} cores. "
            f"Penstock {version(PROGRAM, '--version')}, nginx {version(program('nginx'), '-v')}, "
            f"HAProxy {version(program('haproxy'), '-v')}, "
            f"Redis {version(program('redis-server'), '--version')}, wrk {version(program('wrk'), '-v')}, "
            f"h2load {version(program('h2load'), '--version')}."
            + (" With one core, the servers share it with the load generator." if len(CORES) == 1 else ""))
