"""What a parent and the one above it know of each other, when they may live on different shards.

The lower one reports that it has joined, when it is next due, and that it is done. The upper one keeps the open ones
in order of when they are due. A report holds the whole state, so one that comes twice changes nothing.
"""

from processor.messages.encoding import encode_input
from processor.messages.inputs import Register
from processor.messages.notices import Notice, Probe, Progress, Report, Wait
from processor.messages.records import Record
from processor.messages.refusals import Code, Refusal, shown
from processor.rules import timing
from processor.rules.parent import Below, Link, Parent
from processor.rules.shelves import Joined, Shelves
from processor.rules.sink import Sink


class Levels:
    def __init__(self, shelves: Shelves, sink: Sink) -> None:
        self._shelves = shelves
        self._sink = sink

    def tell_above(self, parent_id: str, parent: Parent, cause: Record) -> None:
        """Report whatever has changed since the last report."""
        # A link that is still among the held records counts too: the parent above must wait for what comes of it.
        above = parent.reports_to or (parent.held.above if parent.held else None)
        link = parent.link
        if link is not None and link.above != above:
            self._send(link.above, Report(parent_id, link.at_ms, None), cause)
            link = parent.link = None
        if above is None:
            return
        progress = None
        if parent.closed_by is None or parent.held is not None:
            timed = parent.closed_by is None and parent.deadline is not None and parent.reports_to is not None
            progress = Progress(timed, timing.due_ms(parent))
        if link is None:
            link = parent.link = Link(above, cause.timestamp, cause.partition, cause.offset, progress)
            self._send(above, Report(parent_id, link.at_ms, progress), cause)
            if parent.below is not None:
                self._send(above, Probe(link.at_ms, parent_id), cause)
        elif progress != link.told:
            link.told = progress
            self._send(above, Report(parent_id, link.at_ms, progress), cause)

    def hear(self, parent_id: str, parent: Parent, report: Report, record: Record) -> Record | None:
        """Take a report from below. Returns a `Wait` for the parent, if the report amounts to one."""
        below = parent.below = parent.below or Below()
        child, progress, shelf = report.child, report.progress, self._shelves.joined
        known = shelf.get(parent_id, (0, child))
        # Of the links of a cycle, the newest is always probed: here, or where a link is made above a parent below.
        if known is None and (link := parent.link) and (report.linked_ms, child) < (link.at_ms, parent_id):
            self._send(link.above, Probe(link.at_ms, parent_id), record)

        self._move(parent_id, below, child, known.due_ms if known else None, progress.due_ms if progress else None)
        below.open += (progress is not None) - (known is not None)
        timed_from_ms = known.timed_from_ms if known else None
        change = bool(progress and progress.timed) - (timed_from_ms is not None)
        at_ms = max(record.timestamp, timed_from_ms or 0)
        if progress is not None:
            since_ms = (at_ms if change else timed_from_ms) if progress.timed else None
            shelf.put(parent_id, (0, child), Joined(progress.due_ms, since_ms))
        elif known is not None:
            shelf.remove(parent_id, (0, child))
        if not change:
            return None
        return Record(record.key, None, at_ms, None, None, record.hops, untimed=record.untimed, notice=Wait(change))

    def _move(self, parent_id: str, below: Below, child: str, before_ms: int | None, after_ms: int | None) -> None:
        if before_ms == after_ms:
            return
        shelf = self._shelves.due
        if before_ms is not None:
            shelf.remove(parent_id, (before_ms, child))
            if below.first_due == (before_ms, child):
                below.first_due = shelf.first(parent_id, (before_ms, child))
        if after_ms is not None:
            shelf.put(parent_id, (after_ms, child), True)
            below.first_due = min(below.first_due or (after_ms, child), (after_ms, child))

    def probe(self, parent_id: str, parent: Parent, probe: Probe, record: Record) -> None:
        """Pass the probe up, or refuse this parent's link if it is the newest of a cycle."""
        if (link := parent.link) is None:
            return
        if probe.linked != parent_id:
            self._send(link.above, Probe(*max((probe.linked_ms, probe.linked), (link.at_ms, parent_id))), record)
        elif probe.linked_ms == link.at_ms:
            if parent.held is not None:
                parent.held.above = None
            if parent.reports_to is not None:
                parent.reports_to = None
                self._sink.unlinked(parent_id, link.above)
                self._refuse(parent_id, link)

    def _refuse(self, parent_id: str, link: Link) -> None:
        """The record that made the link is gone by now, so the reject holds the link alone."""
        value = encode_input(Register(parent_id=parent_id, reports_to=link.above))
        why = f"reports_to is {shown(link.above)}, which is below {shown(parent_id)}, so the levels would form a cycle"
        self._sink.refuse(
            Record(parent_id.encode(), value, link.at_ms, link.offset, link.partition),
            Refusal(Code.CONFLICTING_REGISTRATION, f"{why}; the link alone is undone, so name a parent above"),
        )

    def _send(self, above: str, notice: Notice, cause: Record) -> None:
        hops = 1 if type(notice) is Probe else cause.hops + 1  # No deadline needs to wait for a probe.
        self._sink.route(
            Record(above.encode(), None, cause.timestamp, None, None, hops, untimed=cause.untimed, notice=notice)
        )
