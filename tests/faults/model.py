"""The rules for one parent, written again from the manual, for the messages that the load sends.

Order holds only within an input partition, so the model tries every merge of the partitions and the roll-ups, and
answers with every ending that one of them gives. A deadline has no such freedom: it comes after all that Kafka held
before it, and after the roll-ups of the deadlines below that are no later than itself.
"""

import math
from dataclasses import dataclass, replace
from datetime import datetime
from fractions import Fraction
from typing import NamedTuple

from tests.faults.history import RETENTION_MS

PASSED, WITH_ERRORS, FAILED = "THRESHOLD_PASSED", "THRESHOLD_PASSED_WITH_ERRORS", "THRESHOLD_FAILED"
REASON_CHARACTERS = 1000
LISTED_CHILDREN = 100


class Event(NamedTuple):
    message: dict
    timestamp_ms: int
    source: tuple[int, int] | None
    # From when Kafka surely held it. A deadline after this instant has to wait for it.
    durable_ms: float
    never_late: bool = False
    is_roll_up: bool = False
    # For a repair that comes down: its time at the parent above that took it.
    ordered_ms: int | None = None


class Counts(NamedTuple):
    expected: int | None
    required: int | None
    succeeded: int
    failed: int
    pending: int | None
    failed_children: tuple[tuple[str, str | None], ...]


class Outcome(NamedTuple):
    outcome: str
    reason: str
    decided_ms: int
    counts: Counts
    source: tuple[int, int] | None


class Summary(NamedTuple):
    outcome: str
    reason: str
    decided_ms: int
    counts: Counts
    closed_by: str
    closed_ms: int
    missing_children: tuple[str, ...] | None


def instant_ms(text):
    return round(datetime.fromisoformat(text).timestamp() * 1000)


def _is_revised(message):
    return "child_id" in message and message.get("revision", 0) > 0


def _cut(reason):
    return reason if len(reason) <= REASON_CHARACTERS else reason[: REASON_CHARACTERS - 1] + "…"


@dataclass(frozen=True)
class Parent:
    expected: int | None = None
    required: int | None = None
    waits: bool = False
    deadline_ms: int | None = None
    named: tuple[str, ...] | None = None
    successes: frozenset[str] = frozenset()
    # Each child that has ever failed, with its last reason. It may be among the successes by now.
    failures: tuple[tuple[str, str | None], ...] = ()
    revisions: frozenset[tuple[str, int]] = frozenset()
    amended: bool = False
    errors_below: bool = False
    resolved: int = 0
    outcome: Outcome | None = None
    summary: Summary | None = None

    @property
    def counts(self):
        failures = tuple(failure for failure in self.failures if failure[0] not in self.successes)
        succeeded, failed = len(self.successes) + self.resolved, len(failures)
        pending = None if self.expected is None else self.expected - succeeded - failed
        return Counts(self.expected, self.required, succeeded, failed, pending, failures[:LISTED_CHILDREN])

    def has(self, child):
        return child in self.successes or any(child == failed for failed, _ in self.failures)

    def is_late(self, event):
        return self.deadline_ms is not None and event.timestamp_ms > self.deadline_ms and not event.never_late

    def take(self, event):
        message, kind = event.message, event.message.get("type", "result")
        if self.summary and _is_revised(message):
            return self.with_revision(message)
        if self.summary or (kind == "resolve_remaining" and self.expected is None):
            return self
        if kind == "cancel":
            parent = self.decide(FAILED, "cancelled", event.timestamp_ms, event.source)
            return parent.close("cancelled", event.timestamp_ms)
        parent = self.with_deadline(event).with_terms(message).with_results(message)
        if kind == "resolve_remaining":
            parent = replace(parent, resolved=parent.counts.pending)
        complete = parent.counts.pending == 0
        if (verdict := parent.verdict()) and (complete or not parent.waits):
            parent = parent.decide(*verdict, event.timestamp_ms, event.source)
        return parent.close("complete", event.timestamp_ms) if complete else parent

    def with_deadline(self, event):
        terms = event.message
        if "extend_seconds" in terms and self.deadline_ms is not None and not self.amended:
            return replace(self, deadline_ms=self.deadline_ms + terms["extend_seconds"] * 1000, amended=True)
        if "deadline" in terms:
            return replace(self, deadline_ms=max(instant_ms(terms["deadline"]), self.deadline_ms or 0))
        if "timeout_seconds" in terms and self.deadline_ms is None:
            return replace(self, deadline_ms=event.timestamp_ms + terms["timeout_seconds"] * 1000)
        return self

    def with_terms(self, terms):
        if self.expected is not None or "expected" not in terms:
            return self
        expected = terms["expected"]
        share = Fraction(str(terms.get("threshold_percentage", 100))) / 100
        return replace(
            self,
            expected=expected,
            required=terms.get("min_successes", math.ceil(expected * share)),
            waits=terms.get("decide") == "when_complete",
            named=tuple(terms["children"]) if "children" in terms else None,
        )

    def with_revision(self, result):
        child, revisions = result["child_id"], dict(self.revisions)
        if result["revision"] <= revisions.get(child, 0):
            return self
        parent = replace(self, revisions=frozenset((revisions | {child: result["revision"]}).items()))
        if result["status"] == "success":
            return replace(parent, successes=self.successes | {child})
        failures = dict(self.failures) | {child: _cut(result["reason"])}
        return replace(parent, successes=self.successes - {child}, failures=tuple(failures.items()))

    def with_results(self, message):
        if _is_revised(message):
            return self.with_revision(message)
        failures = [(entry["child_id"], entry["reason"]) for entry in message.get("failed", [])]
        successes = list(message.get("succeeded", []))
        if "child_id" in message and message["status"] == "failure":
            failures.append((message["child_id"], message["reason"]))
        if "child_id" in message and message["status"] == "success":
            successes.append(message["child_id"])
        failures = tuple((child, _cut(reason)) for child, reason in failures if not self.has(child))
        parent = replace(self, failures=self.failures + failures)
        new = {child for child in successes if not parent.has(child)}
        errors_below = self.errors_below or (bool(new) and "with_errors" in message)
        return replace(parent, successes=self.successes | new, errors_below=errors_below)

    def verdict(self):
        counts = self.counts
        return None if self.expected is None else self.verdict_on(counts.succeeded, counts.failed)

    def verdict_on(self, succeeded, failed):
        if succeeded >= self.required:
            outcome = WITH_ERRORS if failed or self.errors_below else PASSED
            return outcome, "threshold_reached" if self.expected else "empty"
        if failed > self.expected - self.required:
            return FAILED, "threshold_unreachable"
        return None

    def expire(self):
        verdict = self.verdict() or (FAILED, "deadline")
        if verdict[0] != FAILED:
            verdict = WITH_ERRORS, "deadline"
        return self.decide(*verdict, self.deadline_ms, None).close("deadline", self.deadline_ms)

    def decide(self, outcome, reason, at_ms, source):
        return replace(self, outcome=self.outcome or Outcome(outcome, reason, at_ms, self.counts, source))

    def close(self, closed_by, at_ms):
        missing = self.named and tuple(child for child in self.named if not self.has(child) and not self.resolved)
        missing = missing and missing[:LISTED_CHILDREN]
        return replace(self, summary=Summary(*self.outcome[:3], self.counts, closed_by, at_ms, missing))


def endings(lanes, ended_ms, *, hasty=False):
    """Every (outcome, summary, last counts) that some merge of the ordered lanes gives; None stands for one not due.

    With `hasty`, nothing waits for earlier records: what a faulty worker might give.
    """
    found, seen = set(), set()
    stack = [(Parent(), (0,) * len(lanes), frozenset())]
    while stack:
        state = stack.pop()
        if state in seen:
            continue
        seen.add(state)
        parent, positions, held = state
        unread = [event for lane, position in zip(lanes, positions, strict=True) for event in lane[position:]]
        released = {(lane, index) for lane, index in held if not parent.is_late(lanes[lane][index])}
        is_due = parent.deadline_ms is not None and parent.deadline_ms <= ended_ms
        corrections = [each for each in unread if _is_revised(each.message)]
        if parent.summary:
            # Corrections go on, but for those that may find the children forgotten.
            if all(each.durable_ms >= parent.summary.closed_ms + RETENTION_MS for each in corrections):
                found.add((parent.outcome, parent.summary, parent.counts))
            if not corrections:
                continue
        elif not (unread or released or is_due):
            found.add((parent.outcome, None, parent.counts))
            continue
        if is_due and (hasty or (not released and all(each.durable_ms >= parent.deadline_ms for each in unread))):
            stack.append((parent.expire(), positions, held))
        stack += [(parent.take(lanes[lane][index]), positions, held - {(lane, index)}) for lane, index in released]
        for number, (lane, position) in enumerate(zip(lanes, positions, strict=True)):
            if position == len(lane):
                continue
            event, moved = lane[position], (*positions[:number], position + 1, *positions[number + 1 :])
            if parent.is_late(event):
                # It is judged again if the deadline moves.
                may_move = not hasty and any(parent.with_deadline(each) != parent for each in unread)
                stack.append((parent, moved, held | {(number, position)} if may_move else held))
            elif hasty or not any(_must_wait(event, each, parent) for each in unread):
                stack.append((parent.take(event), moved, held))
    return found


def _must_wait(event, other, parent):
    """Where order decides the verdict, a record does not overtake one that Kafka held before its time."""
    if event.ordered_ms is not None and parent.expected is None and "reports_to" in other.message:
        return True  # Nothing comes down before the link is made.
    if max(other.durable_ms, other.timestamp_ms) >= (event.ordered_ms or event.timestamp_ms):
        return False
    if event.is_roll_up:
        return parent.deadline_ms is None and parent.with_deadline(other) != parent
    return event.message.get("type") in ("cancel", "resolve_remaining", "amend")
