"""What a parent knows of those below it: each one's share of the totals, and the open ones by when they are due."""

from collections.abc import Iterable

from processor.messages.notices import NO_SHARE, Change, Report, Share
from processor.messages.records import Record
from processor.messages.statuses import FAILURE, SUCCESS, Status
from processor.rules import timing
from processor.rules.corrections import Corrections
from processor.rules.downward import Downward
from processor.rules.parent import Below, Parent
from processor.rules.shelves import Joined, Shelves
from processor.rules.upward import Upward


class Levels:
    def __init__(self, shelves: Shelves, upward: Upward, downward: Downward) -> None:
        self._shelves = shelves
        self._corrections = Corrections(shelves.revised)
        self._upward = upward
        self._downward = downward

    def hear(self, parent_id: str, parent: Parent, report: Report, record: Record) -> list[Record]:
        """Take a report from below. Returns the changes to the sums, each as a record for its own time."""
        child, shelf = report.child, self._shelves.joined
        known = shelf.get(parent_id, (0, child))
        joined = known or Joined(report.linked_ms)
        before, share = joined.share, report.steps[-1][1] if report.steps else joined.share
        if parent.cancelled_by is not None and share.parents and (report.is_first or not before.parents):
            self._downward.send(parent.cancelled_by, child, report.linked_ms, record.hops + 1)
        # With no roll-up to come, a closed parent would be kept below one that may never exist again.
        is_stray = parent.unborn and parent.held is None and not record.rolled_up and share.parents and not share.open
        if known is None and (is_stray or parent.forgotten or report.is_last):
            return []

        below = parent.below = parent.below or Below()
        parent.tied = True
        # Of the links of a cycle, the newest is always probed: here, or where a link is made above a parent below.
        if report.is_first and (link := parent.link) and (report.linked_ms, child) < (link.at_ms, parent_id):
            self._upward.send_probe(parent_id, link, record)
        joined.share, joined.unanswered = share, 0 if report.is_first else max(0, joined.unanswered - report.answers)
        due_ms = timing.AT_ONCE_MS if joined.unanswered and report.due_ms is not None else report.due_ms
        timing.set_due(self._shelves.due, parent_id, below, child, joined, due_ms)
        for index, (at_ms, step) in enumerate(report.steps):
            joined.latest_ms = max(joined.latest_ms, at_ms)
            if at_ms and step.parents > step.open:  # Its last counts must not come before the steps that they add to.
                report.steps[index] = joined.latest_ms, step
        if share.parents != before.parents:
            below.heard += share.parents - before.parents
            _count_as(below, joined, self._corrections.status_of(parent_id, parent, child) if share.parents else None)
        below.joined += (known is None) - report.is_last
        if report.is_last:
            shelf.remove(parent_id, (0, child))
        else:
            shelf.put(parent_id, (0, child), joined)
        return _changes(parent, report, before, record)

    def recount(self, parent_id: str, parent: Parent, children: Iterable[str]) -> None:
        """Note which of these children are parents below, and what they count as: they are no leaves."""
        below, shelf = parent.below, self._shelves.joined
        if below is None or not below.joined or parent.forgotten:
            return
        for child in children:
            joined = shelf.get(parent_id, (0, child))
            if joined and joined.share.parents:
                status = self._corrections.status_of(parent_id, parent, child)
                if status != joined.counted_as:
                    _count_as(below, joined, status)
                    shelf.put(parent_id, (0, child), joined)


def _count_as(below: Below, joined: Joined, status: Status | None) -> None:
    below.successes += (status == SUCCESS) - (joined.counted_as == SUCCESS)
    below.failures += (status == FAILURE) - (joined.counted_as == FAILURE)
    joined.counted_as = status


def _changes(parent: Parent, report: Report, before: Share, record: Record) -> list[Record]:
    steps = report.steps
    if len(steps) > 1 and not (parent.link or parent.held or parent.unborn or parent.count == "leaves"):
        latest_ms = max(at_ms for at_ms, _ in steps)
        if not timing.is_past_deadline(parent, latest_ms):  # Nothing will cut between them.
            steps = [(latest_ms, steps[-1][1])]
    changes = []
    for at_ms, share in steps:
        if (change := share.minus(before)) != NO_SHARE:
            place = at_ms or record.timestamp, record.offset, record.partition, record.hops
            notice = Change(change, is_closed=share.parents > share.open)
            changes.append(Record(record.key, None, *place, untimed=not at_ms, notice=notice))
        before = share
    return changes
