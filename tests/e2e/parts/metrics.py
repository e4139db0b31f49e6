"""A reading of Penstock's /metrics."""
import re
from contextlib import closing

from .penstock import Penstock

Labels = dict[str, str]


class Scrape:
    """One reading. `scrape("checks_total", reason="ok")` sums the samples with these labels; one must exist."""

    def __init__(self, server: Penstock) -> None:
        with closing(server.client("admin")) as client:
            self.text = client.request("GET", "/metrics")[2].decode()
        self.samples = [(name, dict(re.findall(r'(\w+)="([^"]*)"', labels)), float(value))
                        for name, labels, value in re.findall(r"^penstock_(\w+)(\S*) (\S+)$", self.text, re.MULTILINE)]

    def matching(self, name: str, wanted: Labels) -> list[tuple[Labels, float]]:
        found = [(labels, value) for each, labels, value in self.samples
                 if each == name and wanted.items() <= labels.items()]
        assert found, (name, wanted)
        return found

    def __call__(self, name: str, /, **wanted: str) -> float:
        return sum(value for _, value in self.matching(name, wanted))

    def by(self, label: str, name: str, /, **wanted: str) -> dict[str, float]:
        """The sums that are not zero, by one label."""
        return {labels[label]: self(name, **wanted, **{label: labels[label]})
                for labels, value in self.matching(name, wanted) if value}

    def outcomes(self, policy: str, limit: str = "all") -> dict[str, float]:
        return self.by("outcome", "decisions_total", policy=policy, limit=limit)
