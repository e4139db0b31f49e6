"""HAProxy with one thread, limiting by a stick table."""
from pathlib import Path

from parts.process import Process, accepts, free_port, program

from .machine import pinned


class HAProxy(Process):
    """Ready when the constructor returns. It answers `limit` requests an hour for each X-Tenant."""

    def __init__(self, folder: Path, core: int, limit: int) -> None:
        self.port = free_port()
        config = folder / "haproxy.cfg"
        config.write_text(f"""
            global
                nbthread 1
                maxconn 400
            frontend auth
                mode http
                timeout client 60s
                bind 127.0.0.1:{self.port}
                stick-table type string len 16 size 1m expire 1h store http_req_rate(1h)
                http-request track-sc0 req.hdr(x-tenant)
                http-request deny deny_status 429 if {{ sc_http_req_rate(0) gt {limit} }}
                http-request return status 200\n""")
        with pinned(core):
            super().__init__([program("haproxy"), "-db", "-f", config], folder / "haproxy.log")
        self.wait_until(lambda: accepts(self.port), "HAProxy to be ready")
