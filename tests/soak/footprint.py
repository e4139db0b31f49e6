"""Whether a server's memory stays flat, and its descriptors come back."""
import time
from statistics import median

from .failures import Failure, Workers
from .server import Server

MAX_GROWTH_MIB = 2
SPARE_DESCRIPTORS = 10  # For connections to Redis, and files that are opened at first use.


class Footprint:
    def __init__(self, server: Server) -> None:
        self.server = server
        self._descriptors = len(server.descriptors())
        self._samples: list[tuple[float, float]] = []

    def sample(self) -> None:
        self.server.check_alive()
        self._samples.append((time.monotonic(), self.server.memory()))

    def check_memory(self, warm_since: float) -> str:
        """Compares the first and last thirds of the time since warm-up. Medians pass over a fault's peak."""
        sizes = [size for moment, size in self._samples if moment >= warm_since]
        third = max(1, len(sizes) // 3)
        early, late = median(sizes[:third]), median(sizes[-third:])
        figures = f"{early:.1f} MiB after warm-up, {late:.1f} at the end, {max(sizes):.1f} at most"
        if late - early > MAX_GROWTH_MIB:
            raise Failure(f"memory grows: {figures}, on {self.server.name}")
        return figures

    def check_descriptors(self, workers: Workers) -> None:
        """Call it once every client has left."""
        workers.until(lambda: len(self.server.descriptors()) <= self._descriptors + SPARE_DESCRIPTORS,
                      f"descriptors leak: the server on {self.server.name} keeps some with no client left")
