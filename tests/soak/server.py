"""A Penstock with every listener on, and its policy file."""
import contextlib
import json
import os
import re
from pathlib import Path

from parts.penstock import Penstock

from .failures import Failure

LISTENERS = ["api", "admin", "proxy", "grpc", "resp"]
QUOTA = 20
# Policies that admit QUOTA checks of a subject in a whole run. Each is named after its algorithm.
STRICT = ["token_bucket", "sliding_log", "sliding_counter"]
# A policy for subjects that come once, and whose keys must go away.
BRIEF = "brief"


def policy_file(store: str, version: int) -> str:
    """The limit of the policy `version` shows which file is in force."""
    limits = {name: {"rate": f"{QUOTA}/366d", "algorithm": name} for name in STRICT}
    limits[BRIEF] = {"rate": f"{QUOTA}/s", "algorithm": "sliding_log"}
    limits["version"] = {"rate": f"{version}/s"}
    return json.dumps({
        "store": {"url": store, "timeout": "500ms"},
        "server": {"threads": 2, "idle_timeout": "30d", "request_timeout": "20s"},
        "listen": {name: "127.0.0.1:0" for name in LISTENERS},
        "proxy": {"connect_timeout": "20s"},
        "resp": {"on_store_error": "deny"},
        "attributes": {"user": {"header": "X-User", "trusted": True}},
        "policies": {name: {"per": "user", "on_store_error": "deny", "limits": {"all": limit}}
                     for name, limit in limits.items()},
        "routes": [{"match": f"/{name}/**", "policies": [name]} for name in limits]})


class Server(Penstock):
    """`in_fault` is set from a fault's start until service is back; `out_of_fds` too in a descriptor shortage."""

    def __init__(self, folder: Path, store: str, upstream: str) -> None:
        self.store, self.version = store, 1
        self.name = "memory" if store == "memory" else "Redis"
        self.in_fault = self.out_of_fds = False
        super().__init__(folder, policy_file(store, self.version), "--upstream", upstream, api=None, admin=None)
        self._ports = {name: Penstock.port(self, name) for name in LISTENERS}

    def port(self, listener: str = "api") -> int:
        return self._ports[listener]

    def write_policy(self, text: str) -> None:
        (self.folder / "policy.new").write_text(text)
        (self.folder / "policy.new").replace(self.folder / "policy.yaml")

    def active_version(self) -> int | None:
        """None if the store gave no decision."""
        with contextlib.closing(self.client()) as client:
            limits = client.check("version", dry_run=True, user="operator")["limits"]
        return int(limits[0]["limit"]) if limits else None

    def descriptors(self) -> list[int]:
        return [int(name) for name in os.listdir(f"/proc/{self.child.pid}/fd")]

    def memory(self) -> float:
        """MiB of its own, resident or swapped. Pages of files come and go with the machine's load."""
        status = Path(f"/proc/{self.child.pid}/status").read_text()
        return sum(map(int, re.findall(r"^(?:RssAnon|VmSwap):\s*(\d+)", status, re.MULTILINE))) / 1024

    def check_alive(self) -> None:
        if self.child.poll() is not None:
            raise Failure(f"crash: the server on {self.name} ended with {self.child.returncode}")

    def __exit__(self, *_: object) -> None:
        self.stop()
