"""The clients that ask one server without end, and the judging of what they get."""
import random
import uuid
from collections import Counter

from .doors import DOORS, Admin, Door, Outcome, Resp
from .ledger import Ledger
from .server import BRIEF, STRICT, Server
from .verdict import Crew, Failure, expect

CLIENTS_A_DOOR = 2
REST = 0.04
CHECKS_A_CONNECTION = 50
# A busy machine can hold Redis up past store.timeout with no fault.
MOST_DEGRADED_IN_CALM = 0.02


class Client:
    def __init__(self, server: Server, kind: type[Door], ledger: Ledger | None) -> None:
        self.server, self.kind, self.ledger = server, kind, ledger
        self.outcomes: Counter[Outcome] = Counter()
        self.in_calm: Counter[Outcome] = Counter()
        self._door: Door | None = None

    def step(self) -> None:
        if self.ledger and random.random() < 0.6:
            subject = self.ledger.draw()
            self.ledger.record(subject, self._ask(STRICT[subject % len(STRICT)], f"user-{subject}"))
        else:
            self.ask_as_newcomer()
        if random.randrange(CHECKS_A_CONNECTION) == 0:
            self.close()

    def ask_as_newcomer(self) -> Outcome:
        outcome = self._ask(BRIEF, uuid.uuid4().hex)
        expect(outcome is not Outcome.LIMITED, "a new subject was refused")
        return outcome

    def _ask(self, policy: str, user: str) -> Outcome:
        troubled, starved = self.server.troubled, self.server.starved
        try:
            self._door = self._door or self.kind(self.server)
            outcome = self._door.ask(policy, user)
        except OSError as error:
            if not (starved or self.server.starved):
                raise Failure(f"no answer: {error!r}") from error
            outcome = Outcome.DROPPED
        if outcome is Outcome.DROPPED or self._door and not self._door.reusable:
            self.close()
        expect(outcome is not Outcome.DEGRADED or self.server.store != "memory", "degraded on the memory store")
        self.outcomes[outcome] += 1
        self.in_calm[outcome] += not (troubled or self.server.troubled)
        return outcome

    def close(self) -> None:
        if self._door:
            self._door.wire.close()
        self._door = None


def serves(server: Server, kind: type[Door]) -> bool:
    """Whether new subjects pass on several new connections, which are likely to reach both threads."""
    client = Client(server, kind, None)
    for _ in range(4):
        outcome = client.ask_as_newcomer()
        client.close()
        if outcome is not Outcome.ALLOWED:
            return False
    return True


class Traffic:
    """The front ends that go by policies share their subjects. CL.THROTTLE has keys of its own."""

    def __init__(self, server: Server, crew: Crew) -> None:
        self.server = server
        shared = Ledger()
        ledgers = {kind: Ledger() if kind is Resp else shared for kind in DOORS if kind is not Admin}
        self._ledgers = set(ledgers.values())
        self.clients = [Client(server, kind, ledgers.get(kind)) for kind in DOORS for _ in range(CLIENTS_A_DOOR)]
        for client in self.clients:
            crew.repeat(f"{client.kind.__name__} on {server.name}", client.step, REST if client.ledger else 10 * REST)

    def judge(self) -> str:
        """Call it once the clients have stopped."""
        for client in self.clients:
            client.close()
            where = f"{client.kind.__name__} on {self.server.name}"
            if client.ledger and not (client.outcomes[Outcome.ALLOWED] and client.outcomes[Outcome.LIMITED]):
                raise Failure(f"too little traffic: {where} did not both allow and refuse")
        calm = sum((client.in_calm for client in self.clients), Counter[Outcome]())
        if calm[Outcome.DEGRADED] > MOST_DEGRADED_IN_CALM * calm.total():
            raise Failure(f"no service: {calm[Outcome.DEGRADED]} of {calm.total()} checks between faults were degraded")
        outcomes = sum((client.outcomes for client in self.clients), Counter[Outcome]())
        return (", ".join(f"{outcomes[outcome]:,} {outcome.value}" for outcome in Outcome)
                + f"; {sum(ledger.filled() for ledger in self._ledgers):,} subjects reached their limit")
