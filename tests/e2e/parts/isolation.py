"""Runs programs in a root folder, or a network, of their own. Any user but root needs user namespaces for that."""
import os
import subprocess
from pathlib import Path

from .process import Process, program

IS_ROOT = os.geteuid() == 0


def in_root(root: Path, user: int = 65532, group: int = 65532) -> list[str]:
    """The words that run the command after them as that user, seeing nothing but `root`."""
    ids = [f"--setuid={user}", f"--setgid={group}"] if IS_ROOT else [f"--map-user={user}", f"--map-group={group}"]
    return [program("unshare"), f"--root={root}", *ids]


class Network(Process):
    """A network namespace that has only loopback, and in which the test may use any port."""

    def __init__(self, folder: Path) -> None:
        super().__init__([program("unshare"), "--net", *([] if IS_ROOT else ["--map-root-user"]),
                          "sh", "-c", "echo entered && exec sleep 600"], folder / "network.log")
        self.wait_until(lambda: "entered" in self.log(), "the namespace")
        # These words run the command after them inside the namespace, as its root.
        self.enter = [program("nsenter"), f"--target={self.child.pid}", "--net",
                      *([] if IS_ROOT else ["--user", "--preserve-credentials"])]
        subprocess.run([*self.enter, program("ip"), "link", "set", "lo", "up"], check=True)
