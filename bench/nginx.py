"""nginx with one worker, tuned as a benchmark's rival."""
import tempfile
from pathlib import Path

from parts.process import Process, accepts, free_port, program

from .machine import pinned


class Nginx(Process):
    """Ready when the constructor returns. `location` serves every path; `http` goes in the http block."""

    def __init__(self, folder: Path, core: int, location: str, http: str = "") -> None:
        home = Path(tempfile.mkdtemp(prefix="nginx-", dir=folder))
        self.port = free_port()
        temp_paths = " ".join(f"{kind}_temp_path {kind};"
                              for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
        (home / "nginx.conf").write_text(f"""
            daemon off;
            worker_processes 1;
            pid nginx.pid;
            error_log stderr crit;
            events {{ worker_connections 1000; }}
            http {{
                access_log off;
                server_tokens off;
                keepalive_requests 1000000000;
                {temp_paths}
                {http}
                server {{
                    listen 127.0.0.1:{self.port};
                    location / {{ {location} }}
                }}
            }}""")
        with pinned(core):
            super().__init__([program("nginx"), "-p", home, "-c", "nginx.conf", "-e", "stderr"], home / "log")
        self.wait_until(lambda: accepts(self.port), "nginx to be ready")
