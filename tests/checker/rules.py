"""Holds a history to the five rules. Each allowance for a fault is one that docs/reference/failures.md states."""
import copy
import itertools
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace

from .history import DAY_SECONDS, NEVER, Account, History, Instance, Operation, Threshold
from .policy import BILLED_COUNTS, CAPACITIES, LEASE_SECONDS, PERCENTS, WINDOW_DAYS, limits_of, local_share

# After a fault has ended, an instance has this long to reconnect and to send what it had queued.
RECOVERY_SECONDS = 2

Usage = Mapping[Account, Mapping[str, int]]  # What each limit had used once all was quiet.


@dataclass
class Violation:
    rule: int
    what: str
    operations: list[Operation] = field(default_factory=list)


def _meets_fault(history: History, operation: Operation, name: str = "") -> bool:
    """Whether a fault of the store, or the one that is named, could have touched the operation."""
    return any(fault.hits_store and fault.name.startswith(name) and fault.began < operation.ended + RECOVERY_SECONDS
               and operation.sent < fault.ended + RECOVERY_SECONDS for fault in history.faults)


def _quiet_at(history: History, operation: Operation) -> float:
    """When the last settle that an instance sends for the operation must have reached the store."""
    if operation.kind == "check" or (operation.kind == "hold" and operation.allowed and not operation.degraded):
        return operation.ended
    quiet = max(operation.ended, operation.app_ended if operation.app_began < NEVER else 0) + RECOVERY_SECONDS / 2
    for fault in sorted(history.faults, key=lambda fault: fault.began):
        if fault.hits_store and fault.began <= quiet:
            quiet = max(quiet, fault.ended + RECOVERY_SECONDS)
    return quiet


def _may_be_lost(history: History, operation: Operation) -> bool:
    """Whether a failover may have lost one of its writes."""
    return any(fault.loses_writes and operation.sent <= fault.loses_writes[1]
               and _quiet_at(history, operation) >= fault.loses_writes[0] for fault in history.faults)


def _drops_its_queue(history: History, instance: Instance) -> bool:
    """An exit that leaves settles must say so, and is excused only while the store fails."""
    return instance.was_killed or (instance.logged_unsettled and any(
        fault.hits_store and fault.began < instance.ended_at and instance.signalled_at < fault.ended + RECOVERY_SECONDS
        for fault in history.faults))


def _may_be_dropped(history: History, operation: Operation) -> bool:
    """Whether an instance that owed it a settle, or its ticket, ended first."""
    if operation.kind == "hold" and operation.allowed:
        owing = [update.instance for update in operation.settles() if operation.degraded]
    else:
        owing = [operation.instance] if operation.allowed is not False or operation.degraded else []
    return any(_drops_its_queue(history, instance) and instance.signalled_at <= _quiet_at(history, operation)
               for instance in owing)


def _without_plain_refusals(operations: list[Operation]) -> list[Operation]:
    return [each for each in operations if each.allowed is not False or each.degraded]


def _certainly_held(operation: Operation) -> tuple[float, float]:
    """A span in which the operation must have had its slots."""
    if operation.kind == "hold":
        return operation.answered, min([operation.open_until(), *(update.sent for update in operation.settles())])
    instance = operation.instance
    # A lease may lapse only if the metrics say so, and they are known up to their last reading.
    renewed_until = 0 if instance.lapsed_metric else instance.scraped_at - 1
    return operation.app_began, min(operation.app_ended, instance.signalled_at,
                                    max(operation.sent + LEASE_SECONDS, renewed_until))


def _too_many_calls(history: History, account: Account, admitted: list[Operation], limit: str) -> Iterator[Violation]:
    shared = [each for each in admitted if each.counted[limit] == "shared" and not _may_be_lost(history, each)]
    if len(shared) > CAPACITIES[limit]:
        yield Violation(1, f"{account}: Redis admitted {len(shared)} under {limit}", shared)
    for instance, count in Counter(each.instance for each in admitted if each.counted[limit] == "local").items():
        if count > local_share(limit):
            yield Violation(1, f"{account}: {instance.name} admitted {count} under its share of {limit}", admitted)


def _too_many_in_flight(history: History, account: Account, admitted: list[Operation],
                        limit: str) -> Iterator[Violation]:
    spans = {each: _certainly_held(each) for each in admitted
             if each.counted[limit] == "shared" and not _may_be_lost(history, each)}
    for began, _ in spans.values():
        running = [each for each, span in spans.items() if span[0] <= began < span[1]]
        if len(running) > CAPACITIES[limit]:
            yield Violation(1, f"{account}: {len(running)} held {limit} at {began:.3f}", running)
            return


def nothing_is_admitted_past_its_bound(history: History) -> Iterator[Violation]:
    for account, operations in history.by_account().items():
        admitted = [each for each in operations if each.allowed]
        for each in admitted:
            if (each.degraded and account.mode == "deny") or (
                    account.mode == "local" and "uncounted" in each.counted.values()):
                yield Violation(1, f"{account}: an admission went against the failure mode", [each])
        for limit in limits_of(account.kind):
            if limit.endswith("_calls"):
                yield from _too_many_calls(history, account, admitted, limit)
            elif limit.endswith("_slots"):
                yield from _too_many_in_flight(history, account, admitted, limit)


def _possible_charges(history: History, operation: Operation, limit: str) -> set[int]:
    """What the operation may have left on a limit of tokens."""
    estimate, true_cost = operation.amounts(limit)
    if _may_be_lost(history, operation):
        return {0, estimate, true_cost}
    if operation.allowed is None:
        return {0, estimate, true_cost} if operation.app_began < NEVER else {0, estimate}
    stays = {estimate} if _may_be_dropped(history, operation) else set()
    if not operation.allowed:
        # Across Cluster slots or stores, a charge whose refund fails stays.
        refund_may_fail = history.is_spread(operation.account) and (
            operation.degraded or _meets_fault(history, operation))
        return {0} | stays | ({estimate} if refund_may_fail else set())
    possible = {true_cost} | stays | (set() if operation.counted[limit] == "shared" else {0})
    if operation.client_left:
        possible |= {max(estimate, true_cost)}
        if operation.instance.signalled_at <= _quiet_at(history, operation):
            possible |= {estimate}
    if operation.kind == "hold" and operation.ended >= operation.open_until():
        possible |= {estimate}
    return possible


def _wrong_answers(operation: Operation) -> str | None:
    """What is wrong with the answers to an exact hold's renewals and settles, if anything."""
    if sum(update.answer is True for update in operation.settles()) > 1:
        return "two settles of one hold answered true"
    for update in operation.updates:
        if update.answer is False and update.answered < operation.open_until():
            return f"a {update.kind} of an open hold answered false"
        if update.kind == "settle":  # Even one without an answer may have closed the hold.
            break
    return None


def each_settle_applies_once(history: History, usage: Usage) -> Iterator[Violation]:
    for account, operations in history.by_account().items():
        if account.kind != "metered":
            continue
        for each in operations:
            is_exact = each.allowed and not each.degraded and not _may_be_lost(history, each)
            if is_exact and (what := _wrong_answers(each)):
                yield Violation(2, f"{account}: {what}", [each])
        # A hold that was opened key by key, and only in part, settles only in part.
        if account.mode != "deny" and any(each.allowed and set(each.counted.values()) != {"shared"}
                                          and _meets_fault(history, each, "reshard") for each in operations):
            continue
        for limit in ("tenant_tokens", "team_tokens"):
            totals = {0}
            for each in operations:
                totals = {total + charge for total in totals for charge in _possible_charges(history, each, limit)}
            if (used := usage[account][limit]) not in totals:
                nearest = min(totals, key=lambda total: abs(total - used))
                yield Violation(2, f"{account}: {limit} ended at {used}, and the nearest right total is {nearest}",
                                _without_plain_refusals(operations))
                break


def no_slot_stays_taken(history: History, usage: Usage) -> Iterator[Violation]:
    for account, operations in history.by_account().items():
        # An API hold lasts until it runs out if nobody is left to settle it. A lease must always have ended.
        could_hold = operations if history.is_spread(account) else _without_plain_refusals(operations)
        orphans = sum(each.kind == "hold" and each.hold_seconds > LEASE_SECONDS
                      and (_may_be_lost(history, each) or _may_be_dropped(history, each)) for each in could_hold)
        for limit in limits_of(account.kind):
            if limit.endswith("_slots") and usage[account][limit] > orphans:
                yield Violation(3, f"{account}: {usage[account][limit]} of {limit} stayed taken",
                                _without_plain_refusals(operations))
                break


def uncounted_admissions_show(history: History) -> Iterator[Violation]:
    for instance in history.instances:
        seen = [each for each in history.operations if each.instance is instance and each.allowed
                and "uncounted" in each.counted.values() and each.answered < instance.scraped_at]
        if len(seen) > instance.uncounted_metric:
            yield Violation(4, f"{instance.name} admitted {len(seen)} uncounted, and its metric says "
                               f"{instance.uncounted_metric:.0f}", seen[:3])


def _threshold(limit: str, percent: int) -> int:
    return -(-BILLED_COUNTS[limit] * percent // 100)


def _wrong_event(history: History, account: Account, operations: list[Operation], event: Threshold) -> str | None:
    """What is wrong with an event, if anything."""
    threshold = _threshold(event.limit, event.percent)
    if event.percent not in PERCENTS or event.used < threshold:
        return "is below its threshold"
    could_charge = operations if history.is_spread(account) else _without_plain_refusals(operations)
    most = sum(max(each.amounts(event.limit)) for each in could_charge if each.sent < event.received)
    if event.used > (min(most, CAPACITIES[event.limit]) if account.kind == "quota" else most):
        return "reports more use than there can have been"
    largest_step = max(max(each.amounts(event.limit)) for each in could_charge)
    if event.used - largest_step >= threshold:
        return "comes after its threshold was passed"
    if event.period_end != account.anchor + WINDOW_DAYS * DAY_SECONDS:
        return "has a period that does not follow the anchor"
    return None


def _may_lose_event(history: History, operation: Operation) -> bool:
    """Whether the store's reply to one of its steps may have been lost, or an instance ended with its event."""
    instances = [operation.instance, *(update.instance for update in operation.updates)]
    return (operation.allowed is None or operation.degraded or _may_be_lost(history, operation)
            or any(update.answer is None for update in operation.updates)
            or (operation.kind == "stream" and _meets_fault(history, operation))
            or any(each.signalled_at < _quiet_at(history, operation) + RECOVERY_SECONDS for each in instances))


def events_follow_crossings(history: History, usage: Usage) -> Iterator[Violation]:
    events, accounts = list(history.thresholds), history.by_account()
    owners = {(policy, f"{name}={value}"): account for account in accounts if account.algorithm == "billing"
              for policy in account.policies for name, value in account.subjects.items()}
    ids: dict[tuple[Account, str, int], set[str]] = {}
    for event in events:
        if (owner := owners.get((event.policy, event.subject))) is None:
            yield Violation(5, f"nothing was charged for {event}")
            continue
        ids.setdefault((owner, event.limit, event.percent), set()).add(event.id)
        if what := _wrong_event(history, owner, accounts[owner], event):
            yield Violation(5, f"{owner}: {event} {what}", accounts[owner])
    if not len(ids) == sum(map(len, ids.values())) == len(set[str]().union(*ids.values())):
        yield Violation(5, f"thresholds and ids do not match one to one: {list(ids.values())}")
    for account in set(owners.values()):
        # A crossing by a charge that is taken back may make no event.
        if history.is_spread(account) or any(_may_lose_event(history, each) for each in accounts[account]):
            continue
        for limit, percent in itertools.product(BILLED_COUNTS.keys() & limits_of(account.kind), PERCENTS):
            if usage[account][limit] >= _threshold(limit, percent) and (account, limit, percent) not in ids:
                yield Violation(5, f"{account}: {limit} passed {percent}% without an event", accounts[account])


def _sharpen(operation: Operation) -> Operation:
    """A stream was decided exactly if its instance's metrics show no degraded decision under its policy."""
    instance = operation.instance
    if (operation.kind != "stream" or operation.answered >= instance.scraped_at
            or instance.degraded_policies.intersection(operation.account.policies)):
        return operation
    return replace(operation, degraded=False, counted=dict.fromkeys(operation.counted, "shared"))


def violations(history: History, usage: Usage) -> list[Violation]:
    history = copy.copy(history)
    history.operations = [_sharpen(operation) for operation in history.operations]
    return [*nothing_is_admitted_past_its_bound(history), *each_settle_applies_once(history, usage),
            *no_slot_stays_taken(history, usage), *uncounted_admissions_show(history),
            *events_follow_crossings(history, usage)]


def describe(history: History, violation: Violation) -> str:
    """The violation, then its operations' events and the faults that overlapped them, in order of time."""
    events = [event for operation in violation.operations for event in operation.events()]
    # A run of settles that got no answer is shown once.
    events = list({text: (at, text) for at, text in reversed(events)}.values())
    events += [(fault.began, f"FAULT {fault.name}, until {fault.ended:.3f}") for fault in history.faults
               if any(fault.began <= each.ended + 1 and each.sent <= fault.ended + 1 for each in violation.operations)]
    return "\n".join([f"  Rule {violation.rule}: {violation.what}",
                      *(f"    {at:7.3f}  {text}" for at, text in sorted(events))])
