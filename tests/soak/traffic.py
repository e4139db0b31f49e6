"""The clients that ask one server without end, and the evaluation of what they get."""
import random
import uuid
from collections import Counter

from .failures import Failure, Workers, expect
from .ledger import Ledger
from .protocols import PROTOCOLS, Admin, Outcome, ProtocolClient, Resp
from .server import BRIEF, STRICT, Server

CLIENTS_PER_PROTOCOL = 2
REQUEST_INTERVAL = 0.04
CHECKS_PER_CONNECTION = 50
# A busy machine can hold Redis up past store.timeout with no fault.
MAX_DEGRADED_SHARE = 0.02


class Client:
    def __init__(self, server: Server, kind: type[ProtocolClient], ledger: Ledger | None) -> None:
        self.server, self.kind, self.ledger = server, kind, ledger
        self.outcomes: Counter[Outcome] = Counter()
        self.between_faults: Counter[Outcome] = Counter()
        self._connection: ProtocolClient | None = None

    def step(self) -> None:
        if self.ledger and random.random() < 0.6:
            subject = self.ledger.draw()
            self.ledger.record(subject, self._ask(STRICT[subject % len(STRICT)], f"user-{subject}"))
        else:
            self.ask_new_subject()
        if random.randrange(CHECKS_PER_CONNECTION) == 0:
            self.close()

    def ask_new_subject(self) -> Outcome:
        outcome = self._ask(BRIEF, uuid.uuid4().hex)
        expect(outcome is not Outcome.LIMITED, "a new subject was refused")
        return outcome

    def _ask(self, policy: str, user: str) -> Outcome:
        in_fault, out_of_fds = self.server.in_fault, self.server.out_of_fds
        try:
            self._connection = self._connection or self.kind(self.server)
            outcome = self._connection.ask(policy, user)
        except OSError as error:
            if not (out_of_fds or self.server.out_of_fds):
                raise Failure(f"no answer: {error!r}") from error
            outcome = Outcome.DROPPED
        if outcome is Outcome.DROPPED or self._connection and not self._connection.reusable:
            self.close()
        expect(outcome is not Outcome.DEGRADED or self.server.store != "memory", "degraded on the memory store")
        self.outcomes[outcome] += 1
        self.between_faults[outcome] += not (in_fault or self.server.in_fault)
        return outcome

    def close(self) -> None:
        if self._connection:
            self._connection.wire.close()
        self._connection = None


def serves(server: Server, kind: type[ProtocolClient]) -> bool:
    """Whether new subjects pass on several new connections, which are likely to reach both threads."""
    client = Client(server, kind, None)
    for _ in range(4):
        outcome = client.ask_new_subject()
        client.close()
        if outcome is not Outcome.ALLOWED:
            return False
    return True


class Traffic:
    """The front ends that go by policies share their subjects. CL.THROTTLE has keys of its own."""

    def __init__(self, server: Server, workers: Workers) -> None:
        self.server = server
        shared = Ledger()
        ledgers = {kind: Ledger() if kind is Resp else shared for kind in PROTOCOLS if kind is not Admin}
        self._ledgers = set(ledgers.values())
        self.clients = [Client(server, kind, ledgers.get(kind))
                        for kind in PROTOCOLS for _ in range(CLIENTS_PER_PROTOCOL)]
        for client in self.clients:
            workers.repeat(f"{client.kind.__name__} on {server.name}", client.step,
                           REQUEST_INTERVAL if client.ledger else 10 * REQUEST_INTERVAL)

    def evaluate(self) -> str:
        """Call it once the clients have stopped."""
        for client in self.clients:
            client.close()
            where = f"{client.kind.__name__} on {self.server.name}"
            if client.ledger and not (client.outcomes[Outcome.ALLOWED] and client.outcomes[Outcome.LIMITED]):
                raise Failure(f"too little traffic: {where} did not both allow and refuse")
        between_faults = sum((client.between_faults for client in self.clients), Counter[Outcome]())
        if between_faults[Outcome.DEGRADED] > MAX_DEGRADED_SHARE * between_faults.total():
            raise Failure(f"no service: {between_faults[Outcome.DEGRADED]} of {between_faults.total()} "
                          "checks between faults were degraded")
        outcomes = sum((client.outcomes for client in self.clients), Counter[Outcome]())
        return (", ".join(f"{outcomes[outcome]:,} {outcome.value}" for outcome in Outcome)
                + f"; {sum(ledger.filled() for ledger in self._ledgers):,} subjects reached their limit")
