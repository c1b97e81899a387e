"""What a parent tells the one above, which may live on another shard.

Once a commit it reports its share of the totals, and when it is next due. The share comes in steps, one for each
time at which it moved, so that a deadline above can cut between them. A report that comes twice changes nothing.
"""

from processor.messages.encoding import encode_input
from processor.messages.inputs import Register
from processor.messages.notices import NO_SHARE, Notice, Probe, Report
from processor.messages.records import Record, lateness_ms
from processor.messages.refusals import Code, Refusal, shown
from processor.rules import reports, timing, totals
from processor.rules.parent import Link, Parent
from processor.rules.sink import Sink

_STEPS_PER_REPORT = 1000


class Upward:
    def __init__(self, parents: dict[str, Parent], sink: Sink) -> None:
        self._parents = parents
        self._sink = sink
        self._causes: dict[str, Record] = {}  # Of each parent that may have to report: the record at its step.
        self._hops: dict[str, int] = {}

    def before(self, parent_id: str, parent: Parent, cause: Record) -> None:
        """A record is about to change a linked parent. What has changed so far belongs to the step before."""
        if (last := self._causes.get(parent_id)) is not None and lateness_ms(last) != lateness_ms(cause):
            self._end_step(parent_id, parent, last)
        self._causes[parent_id] = cause
        if cause.hops > self._hops.get(parent_id, 0):
            self._hops[parent_id] = cause.hops

    def is_at(self, parent_id: str, at_ms: int) -> bool:
        """Whether the parent's step is at this time already."""
        return (cause := self._causes.get(parent_id)) is not None and cause.timestamp == at_ms

    def after(self, parent_id: str, parent: Parent, cause: Record) -> None:
        """Make or undo the link, and roll the outcome up."""
        # A link that is still among the held records counts too: the parent above must wait for what comes of it.
        above = parent.reports_to or (parent.held.above if parent.held else None)
        if (link := parent.link) is not None and link.above != above:
            last = Report(parent_id, link.at_ms, [(lateness_ms(cause), NO_SHARE)], None, is_last=True)
            self._send(link.above, last, cause, cause.hops + 1)
            parent.link = None
        if above is None:
            return
        if parent.link is None:
            parent.link, parent.tied = Link(above, cause.timestamp, cause.partition, cause.offset), True
            self._causes.pop(parent_id, None)
        if parent_id not in self._causes:
            self.before(parent_id, parent, cause)
        if parent.owes_roll_up:
            self._report(parent_id, parent, self._causes.pop(parent_id))

    def flush(self) -> None:
        """Send the reports that are still owed."""
        causes, self._causes = self._causes, {}
        for parent_id, cause in causes.items():
            self._report(parent_id, self._parents[parent_id], cause)

    def _end_step(self, parent_id: str, parent: Parent, cause: Record) -> None:
        if (link := parent.link) and parent.reports_to is not None and (share := totals.share(parent)) != link.share:
            link.share = share
            link.steps.append((lateness_ms(cause), share))
            if len(link.steps) == _STEPS_PER_REPORT:
                self._report(parent_id, parent, cause)

    def _report(self, parent_id: str, parent: Parent, cause: Record) -> None:
        self._end_step(parent_id, parent, cause)
        hops = max(self._hops.pop(parent_id, 0), cause.hops) + 1
        if (link := parent.link) is None:
            return
        due_ms = timing.due_ms(parent)  # Also once it has closed: a repair from above still passes through it.
        if link.has_told and due_ms == link.due_ms and not (link.steps or link.answers or parent.owes_roll_up):
            return
        report = Report(parent_id, link.at_ms, link.steps, due_ms, is_first=not link.has_told, answers=link.answers)
        link.steps, link.due_ms, link.has_told, link.answers = [], due_ms, True, 0
        if parent.owes_roll_up:
            # In one record, so that the parent above takes both or neither.
            record, parent.owes_roll_up = reports.roll_up(parent_id, parent, link.above), False
            record.notice, record.hops = report, hops
            self._sink.route(record)
        else:
            self._send(link.above, report, cause, hops)
        if report.is_first and parent.below is not None:
            self.send_probe(parent_id, link, cause)

    def send_probe(self, parent_id: str, link: Link, cause: Record, newest: Probe | None = None) -> None:
        own = link.at_ms, parent_id
        probe = Probe(*max(own, (newest.linked_ms, newest.linked)) if newest else own)
        self._send(link.above, probe, cause, 1)  # No deadline needs to wait for a probe.

    def probe(self, parent_id: str, parent: Parent, probe: Probe, record: Record) -> None:
        """Pass the probe up, or refuse this parent's link if it is the newest of a cycle."""
        if (link := parent.link) is None or not link.has_told:  # Its first report will bring a probe of its own.
            return
        if probe.linked != parent_id:
            self.send_probe(parent_id, link, record, probe)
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

    def _send(self, above: str, notice: Notice, cause: Record, hops: int) -> None:
        self._sink.route(
            Record(above.encode(), None, cause.timestamp, cause.offset, cause.partition, hops, notice=notice)
        )
