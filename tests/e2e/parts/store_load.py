"""Policies under which nothing refills during a test, and background checks whose answers are audited."""
import json
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from typing import Any, NamedTuple

from .penstock import Client, Penstock
from .process import wait_for

ALGORITHMS = ["token_bucket", "fixed_window", "sliding_log", "sliding_counter", "leaky_bucket"]
QUOTA = 6
PLENTY = 1_000_000
RESUMES_WITHIN_SECONDS = 2


def limit(algorithm: str, size: int, **more: str) -> dict[str, Any]:
    """Admits `size`, and gives nothing back for many minutes."""
    numbers: dict[str, Any] = {"rate": f"{size}/366d"}
    if algorithm.endswith("bucket"):
        numbers = {"rate": f"{size // 50 + 1}/366d"}
        numbers |= {"burst": size} if algorithm == "token_bucket" else {"queue": size - 1}
    return {"algorithm": algorithm, **numbers, **more}


def policy(size: int, on_store_error: str = "deny") -> dict[str, Any]:
    """One limit of each algorithm, per tenant."""
    return {"per": "tenant", "on_store_error": on_store_error,
            "limits": {algorithm: limit(algorithm, size) for algorithm in ALGORITHMS}}


def config(url: str, policies: dict[str, Any] | None = None, **store: Any) -> dict[str, Any]:
    """A policy named after each failure mode, and one for Load. A busy machine does not reach the timeout."""
    modes = {mode: policy(QUOTA, mode) for mode in ("allow", "deny", "local")}
    return {"store": {"url": url, "timeout": "10s", **store}, "server": {"threads": 2},
            "policies": {**modes, "load": policy(PLENTY), **(policies or {})}}


def check(penstock: Penstock, *policies: str, **fields: Any) -> Any:
    with closing(penstock.client()) as client:
        return client.check(*policies, **fields)


def remaining(decision: Any) -> list[int]:
    return [line["remaining"] for line in decision["limits"]]


def outcome(decision: Any) -> tuple[str, bool]:
    return decision["reason"], decision["degraded"]


def assert_exact(penstock: Penstock, tenant: str, used: int = 0) -> None:
    """Uses up what is left of a tenant's quota, which the store must count one by one."""
    for left in reversed(range(QUOTA - used)):
        decision = check(penstock, "deny", tenant=tenant)
        assert (outcome(decision), remaining(decision)) == (("ok", False), [left] * len(ALGORITHMS)), penstock.log()
    assert outcome(check(penstock, "deny", tenant=tenant)) == ("limited", False), penstock.log()


def readiness(penstock: Penstock) -> Any:
    """The body of /readyz, which is 200 whatever the store does."""
    with closing(penstock.client("admin")) as client:
        status, _, body = client.request("GET", "/readyz")
    assert status == 200, body
    return json.loads(body)


def await_store(penstock: Penstock, state: str) -> None:
    penstock.wait_until(lambda: bool(readiness(penstock)["store"] == state), f"the store to be {state}")


class Answer(NamedTuple):
    asked_at: float
    decision: Any


class Load:
    """A client for each tenant, which checks in a loop at a cost of its own until the `with` block ends."""

    def __init__(self, penstock: Penstock, tenants: Sequence[str] = ("load-a", "load-b", "load-c", "load-d")) -> None:
        self.penstock, self.tenants = penstock, tenants
        self.answers: list[list[Answer]] = [[] for _ in tenants]
        self._stopping = threading.Event()
        self._pool = ThreadPoolExecutor(len(tenants))
        self._clients = [self._pool.submit(self._run, index, penstock.client()) for index in range(len(tenants))]

    def _run(self, index: int, client: Client) -> None:
        with closing(client):
            while not self._stopping.wait(0.01):
                asked_at = time.monotonic()
                decision = client.check("load", cost=index + 1, tenant=self.tenants[index])
                self.answers[index].append(Answer(asked_at, decision))

    def _await_all(self, wanted: Callable[[Any], bool], what: str, seconds: float) -> None:
        since = time.monotonic()

        def met() -> bool:
            for client in self._clients:
                if client.done():
                    client.result()
            return all(any(answer.asked_at > since and wanted(answer.decision) for answer in answers)
                       for answers in self.answers)
        try:
            wait_for(met, f"every client to get {what}", seconds)
        except TimeoutError as error:
            raise AssertionError(f"{error}:\n{self.penstock.log()}") from None

    def await_exact(self, seconds: float = 30) -> None:
        self._await_all(lambda decision: not decision["degraded"], "an exact answer", seconds)

    def await_resumption(self) -> None:
        """To be called the moment that the store is ready."""
        self.await_exact(RESUMES_WITHIN_SECONDS)

    def await_degraded(self) -> None:
        self._await_all(lambda decision: bool(decision["degraded"]), "a degraded answer", 30)

    def degraded(self) -> int:
        return sum(answer.decision["degraded"] for answers in self.answers for answer in answers)

    def stop(self) -> None:
        """Fails if any check went unanswered."""
        self._stopping.set()
        self._pool.shutdown()
        for client in self._clients:
            client.result()

    def audit(self, store_forgets: bool = False) -> None:
        """Stops. Each answer must be its client's own, each admission counted, and nothing charged twice.

        A degraded check may have been charged. Where `store_forgets`, a replica may have missed some charges.
        """
        self.await_exact()
        self.stop()
        for cost, (tenant, answers) in enumerate(zip(self.tenants, self.answers), start=1):
            before, in_doubt = [PLENTY] * len(ALGORITHMS), 0
            for _, decision in answers:
                if decision["degraded"]:
                    assert (decision["allowed"], decision["reason"]) == (False, "store_unavailable"), decision
                    in_doubt += 1
                    continue
                assert decision["allowed"], decision
                assert [line["subject"] for line in decision["limits"]] == [f"tenant={tenant}"] * len(ALGORITHMS)
                for earlier, later in zip(before, remaining(decision)):
                    charges, rest = divmod(earlier - later, cost)
                    assert rest == 0, f"another client's answer: {before}, then {decision}"
                    assert charges <= 1 + in_doubt, f"charged twice: {before}, then {decision}"
                    assert charges >= 1 or store_forgets, f"admitted uncounted: {before}, then {decision}"
                before, in_doubt = remaining(decision), 0

    def __enter__(self) -> "Load":
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()
