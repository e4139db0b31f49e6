"""HTTP load from wrk, as fast as the server answers."""
import itertools
import json
import subprocess
from dataclasses import dataclass
from pathlib import Path

from parts.process import program

from .method import require

_seeds = itertools.count(1)


@dataclass(frozen=True)
class Result:
    requests: int
    seconds: float
    p99_ms: float
    refused: int
    unexpected: int
    socket_errors: int


@dataclass(frozen=True)
class Load:
    port: int
    subjects: int
    connections: int
    path: str = "/v1/auth"

    def send(self, seconds: int, status: int | None = None) -> Result:
        """With `status`, every answer must have it."""
        command = [program("wrk"), "--threads", "1", "--connections", str(self.connections),
                   "--duration", f"{seconds}s", "--timeout", "10s", "--script", str(Path(__file__).with_suffix(".lua")),
                   f"http://127.0.0.1:{self.port}{self.path}", "--", str(self.subjects), str(next(_seeds))]
        output = subprocess.check_output(command + ([str(status)] if status else []), text=True)
        result = Result(**json.loads(output.splitlines()[-1]))
        require(result.requests > 0, "no request was answered")
        require(result.socket_errors == 0, f"{result.socket_errors} socket errors")
        require(result.unexpected == 0, f"{result.unexpected} of {result.requests} answers were not {status}")
        return result

    def admit(self, seconds: int) -> Result:
        """Every request must be admitted."""
        result = self.send(seconds)
        require(result.refused == 0, f"{result.refused} of {result.requests} requests were not admitted")
        return result

    def warm_up(self) -> int:
        """Sends at least as many requests as there are subjects, and returns their number."""
        requests = self.send(1, status=200).requests
        while requests < self.subjects:
            requests += self.admit(1).requests
        return requests
