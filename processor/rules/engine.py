"""The threshold check.

A record applies its terms, then its failures, then its successes. Then, once `expected` is known:

    succeeded >= required             passed, with errors if there were any
    failed > expected - required      failed
    otherwise                         in progress, which emits nothing

An outcome is never changed or repeated. A parent closes, with one summary, when every child has reported, at its
deadline, or on cancel. `timing` says when a record or a deadline may act.
"""

import math
from collections.abc import Iterator, Sequence
from itertools import chain

from msgspec.structs import replace

from processor.messages.decoding import Decoded
from processor.messages.inputs import (
    Cancel,
    Message,
    ResolveRemaining,
    Result,
    ResultWithExtras,
    RollUp,
    Terms,
    kept_reason,
)
from processor.messages.notices import RETELL_HOPS, Notice, Probe, Report, Wait
from processor.messages.outputs import FAILED, PASSED, PASSED_WITH_ERRORS, Cause, ClosedBy, Verdict
from processor.messages.records import Incoming, Record, lateness_ms, placed
from processor.messages.refusals import Refusal
from processor.messages.statuses import FAILURE, status_of
from processor.rules import reports, rolls, timing
from processor.rules.changes import Changes
from processor.rules.counting import count, explain
from processor.rules.levels import Levels
from processor.rules.parent import Archive, Below, Parent, Place
from processor.rules.policy import Policy
from processor.rules.shelves import Kept, Shelves
from processor.rules.sink import Sink
from processor.rules.terms import same_terms

Entry = tuple[Incoming, str, Decoded | Notice]

_ORDERED = (RollUp, Cancel, ResolveRemaining, Wait)


class PutOff(Exception):
    """The record at hand needs a long search of the archive first. Nothing has changed: offer it again."""


def decide(parent: Parent) -> tuple[Verdict, Cause] | None:
    if parent.expected is None or parent.required is None:
        return None
    if parent.succeeded >= parent.required:
        verdict: Verdict = PASSED_WITH_ERRORS if parent.failed or parent.errors_below else PASSED
        return verdict, "threshold_reached" if parent.expected else "empty"
    if parent.failed > parent.expected - parent.required:
        return FAILED, "threshold_unreachable"
    return None


class Engine:
    """Folds records into `parents`, which must hold every existing parent that the records name."""

    def __init__(
        self,
        policy: Policy,
        parents: dict[str, Parent],
        sink: Sink,
        shelves: Shelves,
        archive: Archive | None = None,
        partition: int = 0,
    ) -> None:
        self.changes = Changes(policy, sink, archive)
        self._words = policy.words
        self._has_timeout = policy.timeout_seconds is not None
        self._parents = parents
        self._sink = sink
        self._held = shelves.held
        self._levels = Levels(shelves, sink)
        self._archive = archive
        self._partition = partition

    def fold(self, entries: Iterator[Entry]) -> bool:
        """Apply entries until they end, which gives True, or until the sink is full. Raises PutOff."""
        parents, words, sink, counted = self._parents, self._words, self._sink, 0
        taken: dict[str, Result] = {}  # Terms that an open parent has taken: producers repeat them on each result.
        try:
            for record, parent_id, message in entries:
                parent, at_ms = parents.get(parent_id), record.timestamp
                try:
                    # Only a record that may wait, set terms or create a parent needs the long way.
                    if (type(message) is not Result and not isinstance(message, ResultWithExtras)) or (
                        parent is not None
                        and (
                            parent.held is not None
                            or parent.unborn
                            or (parent.deadline is not None and at_ms > parent.deadline)
                        )
                    ):
                        self._arrive(parent_id, parent, message, record)
                    elif (
                        only_count := message.threshold_percentage is None
                        and message.min_successes is None
                        and message.decide is None
                        and message.deadline is None
                        and message.timeout_seconds is None
                        and message.reports_to is None
                        and message.numbered_from is None
                    ) and (parent is None or (message.expected is not None and message.expected != parent.expected)):
                        self._apply(parent_id, parent, message, record, only_count=True)
                    elif parent is None or not (
                        only_count or (parent_id in taken and same_terms(message, taken[parent_id]))
                    ):
                        self._apply(parent_id, parent, message, record)
                        if (parent := parents[parent_id]).closed_by is None and not parent.is_over(at_ms):
                            taken[parent_id] = message
                    else:
                        status = words.get(message.status) or status_of(message.status, words)
                        if (result := count(parent, message.child_id, status, message.reason, at_ms)) is not True:
                            if result:
                                raise explain(parent, message.child_id, status, result)
                            self.changes.note_uncounted(status)
                            continue
                        counted += 1
                        if parent.required is None or not (
                            parent.succeeded + parent.failed == parent.expected
                            or (parent.outcome is None and (status is FAILURE or parent.succeeded >= parent.required))
                        ):
                            continue
                        self._check(parent_id, parent, record)
                        self._tell(parent_id, parent, record)
                except Refusal as refusal:
                    sink.refuse(record, refusal.with_traceback(None))
                if sink.is_full:
                    return False
            return True
        finally:
            self.changes.counted += counted

    def wake(self, parent_id: str, held: Sequence[tuple[Place, Kept]], horizon_ms: int) -> None:
        """Let the parent act on what is settled: its deadline, and those of its first held records. Raises PutOff."""
        parents = self._parents
        try:
            for place, (record, message) in held:
                at_ms = timing.judged_ms(parents[parent_id], record, place[0])
                self._pass_time(parent_id, at_ms, horizon_ms)
                if self._sink.is_full or not timing.may_apply(parents[parent_id], message, at_ms, horizon_ms):
                    break
                try:
                    self._apply(parent_id, parents[parent_id], message, record)
                except Refusal as refusal:
                    self._sink.refuse(record, refusal.with_traceback(None))
                self._held.remove(parent_id, place)
        finally:
            if (parent := parents[parent_id]).held is not None:
                if first := self._held.first(parent_id, parent.held.first):
                    parent.held.first = first
                else:
                    parent.held = None
                self._tell(parent_id, parent, Record(None, None, parent.opened_at, None, None))
        if parent.held is None:
            self._pass_time(parent_id, None, horizon_ms)

    def retell(self, parent_id: str, with_outcome: bool) -> None:
        """Tell the parent above everything again, as after a loss."""
        parent = self._parents[parent_id]
        link, parent.link = parent.link, None
        at_ms, partition, offset = (link.at_ms, link.partition, link.offset) if link else (parent.opened_at, None, None)
        cause = Record(None, None, max(at_ms, parent.closed_at), offset, partition, hops=RETELL_HOPS)
        if with_outcome and parent.outcome is not None and parent.reports_to is not None:
            self._sink.route(reports.roll_up(parent_id, parent, cause))
        self._tell(parent_id, parent, cause)

    def _arrive(self, parent_id: str, parent: Parent | None, message: Decoded | Notice, incoming: Incoming) -> None:
        """Apply the record, or hold it if its time has not come."""
        if isinstance(message, Refusal):
            raise message
        if parent is None:
            if type(message) is Probe:
                return
            if type(message) is not Report and not isinstance(message, _ORDERED):
                return self._apply(parent_id, None, message, incoming)
            parent = self._parents[parent_id] = Parent(incoming.timestamp, unborn=True)
        record = incoming if type(incoming) is Record else placed(incoming, self._partition)
        if type(message) is Probe:
            self._levels.probe(parent_id, parent, message, record)
        elif type(message) is Report:
            if (wait := self._levels.hear(parent_id, parent, message, record)) and wait.notice:
                could_time_out = not parent.deadline_given and (parent.deadline is not None or self._has_timeout)
                return (self._arrive if could_time_out else self._apply)(parent_id, parent, wait.notice, wait)
        elif (at_ms := timing.holding_time(parent, record, message)) is None:
            return self._apply(parent_id, parent, message, record)
        else:
            timing.hold(self._held, parent_id, parent, (replace(record, hops=0), message), at_ms)
        self._tell(parent_id, parent, record)

    def _pass_time(self, parent_id: str, next_held_ms: int | None, horizon_ms: int) -> None:
        """Fire the deadline if it comes before the next held record, or move it there if it waits for those below."""
        parent = self._parents[parent_id]
        until_ms = math.inf if next_held_ms is None else next_held_ms
        if parent.deadline is None or not timing.is_past_deadline(parent, until_ms):
            return
        if timing.waits_for_below(parent):
            if next_held_ms is not None and timing.is_settled(parent, next_held_ms - 1, horizon_ms):
                parent.deadline = next_held_ms
        elif timing.is_settled(parent, parent.deadline, horizon_ms):
            self._prepare_to_close(parent_id, parent)
            decision = decide(parent) or (FAILED, "deadline")
            if decision[0] != FAILED:
                decision = PASSED_WITH_ERRORS, "deadline"
            parent.earliest_roll_up_ms = max(parent.earliest_roll_up_ms, parent.overdue_from_ms)
            cause = Record(None, None, parent.deadline, None, None)
            self._conclude(parent_id, parent, decision, "deadline", cause)
            self._tell(parent_id, parent, cause)

    def _apply(
        self,
        parent_id: str,
        before: Parent | None,
        message: Decoded | Notice,
        record: Incoming,
        only_count: bool = False,
    ) -> None:
        if not isinstance(message, Message):
            if type(message) is not Wait or before is None:
                raise RuntimeError(f"{type(message).__name__} is not for a parent to apply")
            before.below = before.below or Below()
            before.below.timed += message.change
            return self._tell(parent_id, before, record)
        if before is not None:
            self._prepare(parent_id, before, message)
        parent = self._parents[parent_id] = self.changes.changed(parent_id, before, message, record, only_count)

        at_ms = lateness_ms(record)
        if timing.is_past_deadline(parent, at_ms) and (before is None or before.deadline != parent.deadline):
            parent.overdue_from_ms = at_ms
        if parent.reports_to is not None and before is not None and before.outcome and before.reports_to is None:
            parent.earliest_roll_up_ms = at_ms
            self._sink.route(reports.roll_up(parent_id, parent, record))
        if type(message) is not Cancel:
            self._check(parent_id, parent, record)
        elif parent.closed_by is None and not parent.is_over(at_ms):
            parent.note = kept_reason(message.reason)
            self._conclude(parent_id, parent, (FAILED, "cancelled"), "cancelled", record)
        self._tell(parent_id, parent, record)

    def _prepare(self, parent_id: str, parent: Parent, message: Message) -> None:
        """Do the searches that the message needs. What they find stays, even if the message is refused."""
        if type(message) in (Cancel, ResolveRemaining):
            self._prepare_to_close(parent_id, parent)
        elif isinstance(message, Terms) and message.numbered_from is not None and not (parent.named or parent.surveyed):
            if self._archive and parent.archived and not self._archive.survey(parent_id, parent):
                raise PutOff
            parent.unpack()
            rolls.note_numbers(parent, chain(parent.successes, parent.failures))
            parent.surveyed = True

    def _prepare_to_close(self, parent_id: str, parent: Parent) -> None:
        is_long = parent.named and parent.archived and parent.closed_by is None
        if is_long and self._archive and not self._archive.prepare_unreported(parent_id, parent):
            raise PutOff

    def _check(self, parent_id: str, parent: Parent, record: Incoming) -> None:
        if parent.succeeded + parent.failed == parent.expected:
            if parent.closed_by is None:
                self._conclude(parent_id, parent, decide(parent), "complete", record)
        elif parent.outcome is None and parent.decide != "when_complete" and (decision := decide(parent)):
            self._conclude(parent_id, parent, decision, None, record)

    def _conclude(
        self,
        parent_id: str,
        parent: Parent,
        decision: tuple[Verdict, Cause] | None,
        closed_by: ClosedBy | None,
        record: Incoming,
    ) -> None:
        """Emit the outcome unless the parent has one, and the summary if it closes."""
        decides = parent.outcome is None
        if decides:
            if decision is None:
                raise RuntimeError("a parent closed with its threshold undecided")
            parent.outcome, parent.reason = decision
            parent.decided_at = record.timestamp
            parent.source_partition, parent.source_offset = self._partition, record.offset
            if type(record) is Record:
                parent.source_partition, parent.decided_untimed = record.partition, record.untimed
        facts = reports.facts(parent_id, parent, self._archive)
        if decides:
            self._sink.outcome(reports.outcome(parent_id, facts))
        if closed_by is not None:
            parent.closed_by, parent.closed_at = closed_by, record.timestamp
            self._sink.summary(reports.summary(parent_id, parent, self._archive, facts))
        if decides and parent.reports_to is not None:
            self._sink.route(reports.roll_up(parent_id, parent, record))

    def _tell(self, parent_id: str, parent: Parent, record: Incoming) -> None:
        """The last step of every change, so that a report never overtakes the roll-up that it speaks of."""
        if parent.reports_to is not None or parent.link is not None or parent.held is not None:
            cause = record if type(record) is Record else placed(record, self._partition)
            self._levels.tell_above(parent_id, parent, cause)
        if parent.deadline is not None or parent.held is not None:
            self._sink.changed(parent_id)
