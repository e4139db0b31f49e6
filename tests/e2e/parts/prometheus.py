"""A Prometheus server that runs the example's configuration and alerts."""
import json
import shutil
import tempfile
import urllib.parse
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

from .metrics import Labels
from .penstock import Client, Penstock
from .process import ROOT, Process, free_port, program

EXAMPLE = ROOT / "examples/prometheus"


def instance(server: Penstock) -> str:
    """The `instance` label that Prometheus gives this server's series."""
    return f"127.0.0.1:{server.port('admin')}"


class Prometheus(Process):
    """Scrapes these servers with a bearer token, four times a second. Ready when the constructor returns."""

    def __init__(self, folder: Path, servers: Sequence[Penstock], token: str) -> None:
        self.folder = Path(tempfile.mkdtemp(prefix="prometheus-", dir=folder))
        self.port = free_port()
        shutil.copy(EXAMPLE / "alerts.yml", self.folder)
        (self.folder / "penstock-token").write_text(token)
        text = (EXAMPLE / "prometheus.yml").read_text()
        text = text.replace("# authorization", "authorization").replace("15s", "250ms")
        text = text.replace('["127.0.0.1:9080"]', json.dumps([instance(server) for server in servers]))
        (self.folder / "prometheus.yml").write_text(text)
        super().__init__([program("prometheus"), "--config.file=prometheus.yml", "--storage.tsdb.path=data",
                          f"--web.listen-address=127.0.0.1:{self.port}"], self.folder / "log")
        self.wait_until(lambda: "Server is ready to receive web requests" in self.log(), "Prometheus to be ready")

    def get(self, path: str, parameters: dict[str, str] | None = None) -> Any:
        """The data of an answer from the HTTP API. An error or a warning fails the test."""
        with closing(Client(self.port)) as client:
            status, _, body = client.request("GET", f"/api/v1/{path}?{urllib.parse.urlencode(parameters or {})}")
        assert status == 200 and "warnings" not in json.loads(body), (parameters, body)
        return json.loads(body)["data"]

    def query(self, expression: str) -> list[tuple[Labels, float]]:
        """The series that an expression has at this moment."""
        found = self.get("query", {"query": expression})["result"]
        return [(series["metric"], float(series["value"][1])) for series in found]
