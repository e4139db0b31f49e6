"""A real HAProxy, run on examples/haproxy."""
from collections.abc import Mapping
from pathlib import Path

from .process import ROOT, Process, accepts, free_port, program


class HAProxy(Process):
    """Ready when the constructor returns. Each of `replacements` must occur in the example."""

    def __init__(self, folder: Path, replacements: Mapping[str, str]) -> None:
        self.port = free_port()
        text = (ROOT / "examples/haproxy/haproxy.cfg").read_text()
        for old, new in {"127.0.0.1:8000": f"127.0.0.1:{self.port}", **replacements}.items():
            if old not in text:
                raise ValueError(f"{old!r} is not in the example")
            text = text.replace(old, new)
        (folder / "haproxy.cfg").write_text("global\n  maxconn 200\n" + text)
        super().__init__([program("haproxy"), "-db", "-f", folder / "haproxy.cfg"], folder / "haproxy.log")
        self.wait_until(lambda: accepts(self.port), "HAProxy to be ready")
