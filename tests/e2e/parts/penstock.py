"""The program under test. PENSTOCK_PROGRAM names another build."""
import http.client
import json
import os
import re
import subprocess
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from .process import ROOT, Process

PROGRAM = os.environ.get("PENSTOCK_PROGRAM", str(ROOT / "build/bin/penstock"))


def run(*arguments: str | Path, stdin: str = "",
        env: Mapping[str, str] | None = None) -> subprocess.CompletedProcess[str]:
    """Runs a command that ends by itself."""
    clean = {k: v for k, v in os.environ.items() if not k.startswith("PENSTOCK_")}
    return subprocess.run([PROGRAM, *arguments], input=stdin, capture_output=True, text=True, timeout=120,
                          env=clean | dict(env or {}), check=False)


class Client:
    """One keep-alive connection to a port on loopback."""

    def __init__(self, port: int) -> None:
        self.connection = http.client.HTTPConnection("127.0.0.1", port, timeout=30)

    def request(self, method: str, path: str, body: str | bytes | None = None,
                headers: Mapping[str, str] | None = None) -> tuple[int, http.client.HTTPMessage, bytes]:
        self.connection.request(method, path, body.encode() if isinstance(body, str) else body, dict(headers or {}))
        response = self.connection.getresponse()
        return response.status, response.headers, response.read()

    def check(self, *policies: str, cost: int | None = None, dry_run: bool = False, **attributes: str) -> Any:
        """The decision for these policies and attributes."""
        body = {"policies": policies, "attributes": attributes, "cost": cost, "dry_run": dry_run}
        status, _, answer = self.request("POST", "/v1/check", json.dumps(body))
        assert status == 200, answer
        return json.loads(answer)

    def close(self) -> None:
        self.connection.close()


class Penstock(Process):
    """`penstock serve` with this policy, ready when the constructor returns. A dict is written as JSON."""

    def __init__(self, folder: Path, policy: str | Mapping[str, Any] | None, *flags: str,
                 api: str | None = "127.0.0.1:0", admin: str | None = "127.0.0.1:0",
                 env: Mapping[str, str] | None = None) -> None:
        self.folder = Path(tempfile.mkdtemp(prefix="penstock-", dir=folder))
        command = [PROGRAM, "serve", *flags]
        if policy is not None:
            (self.folder / "policy.yaml").write_text(policy if isinstance(policy, str) else json.dumps(policy))
            command += ["-c", str(self.folder / "policy.yaml")]
        command += ["--api", api] if api else []
        command += ["--admin", admin] if admin else []
        super().__init__(command, self.folder / "log", env)
        self.wait_until(lambda: " ready, with " in self.log(), "Penstock to be ready")

    def port(self, listener: str = "api") -> int:
        return int(re.findall(rf" {listener} listening on .*:(\d+)$", self.log(), re.MULTILINE)[0])

    def client(self, listener: str = "api") -> Client:
        return Client(self.port(listener))

    def __exit__(self, *_: object) -> None:
        was_running = self.child.returncode is None
        status = self.stop()
        assert status == 0 or not was_running, f"Penstock ended with {status}:\n{self.log()}"
