"""Judges a history against the model, and names each anomaly.

lost       due under every allowed order, and absent
repeated   there more than once
premature  there although not yet due, written before its deadline, or from a deadline that did not wait
wrong      there and due, but no allowed order gives it
"""

import math
from collections import defaultdict
from itertools import product

from tests.faults.history import Anomaly, Fate
from tests.faults.model import FAILED, WITH_ERRORS, Counts, Event, Outcome, Parent, Summary, endings, instant_ms
from tests.faults.totals import audit_totals, audit_verdict_by_leaves, is_summary_due

YEAR_2000_MS = instant_ms("2000-01-01T00:00:00Z")


def audit(history):
    inputs = _Inputs(history)
    anomalies = list(_audit_sends(history.sends))
    for parent_id in sorted({*inputs.sends, *inputs.outcomes, *inputs.summaries}):
        if terms := inputs.terms_by_leaves(parent_id):
            anomalies += audit_verdict_by_leaves(parent_id, terms, inputs)
        else:
            anomalies += _audit_parent(parent_id, inputs)
        anomalies += audit_totals(parent_id, inputs)
    return anomalies


def _audit_sends(sends):
    """Kafka's own promise. Where it is broken, the worker is not to blame for what follows."""
    for send in sends:
        if send.fate is Fate.ACKNOWLEDGED and not send.places:
            yield Anomaly("lost", "input", send.parent_id, f"acknowledged but absent: {send.message}")
        if send.fate is Fate.FAILED and send.places:
            yield Anomaly("wrong", "input", send.parent_id, f"failed but present: {send.message}")


def _audit_parent(parent_id, inputs):
    allowed = inputs.endings(parent_id)
    if not is_summary_due(parent_id, inputs):
        allowed = {(outcome, None, counts) for outcome, _, counts in allowed}
    subjects = [("outcome", inputs.outcomes, _as_outcome), ("summary", inputs.summaries, _as_summary)]
    for index, (subject, outputs, parse) in enumerate(subjects):
        written = outputs.get(parent_id, [])
        if len(written) > 1:
            yield Anomaly("repeated", subject, parent_id, f"{len(written)} times")
        got = parse(written[0].value) if written else None
        due = {ending[index] for ending in allowed}
        if got in due:
            # The summary has to come from the same order of records as the outcome.
            allowed = {ending for ending in allowed if ending[index] == got}
            deadline_ms = _deadline_behind(got)
            if deadline_ms and written[0].appended_ms < deadline_ms:
                early_ms = deadline_ms - written[0].appended_ms
                yield Anomaly("premature", subject, parent_id, f"written {early_ms} ms before its deadline")
            continue
        if got is None:
            kind = "lost"
        elif due == {None} or _undecided(got) or got in _only_in_haste(parent_id, inputs, index):
            kind = "premature"
        else:
            kind = "wrong"
        yield Anomaly(kind, subject, parent_id, f"got {got}; one of {len(due)} allowed is {min(due, key=str)}")
    if inputs.standings is not None:
        standing = inputs.standings.get(parent_id, {"succeeded": 0, "failed": 0})
        due = {(counts.succeeded, counts.failed) for _, _, counts in allowed}
        if (got := (standing["succeeded"], standing["failed"])) not in due:
            yield Anomaly("wrong", "look-up", parent_id, f"succeeded and failed are {got}, and not one of {due}")


def _only_in_haste(parent_id, inputs, index):
    hasty, patient = ({ending[index] for ending in inputs.endings(parent_id, hasty=each)} for each in (True, False))
    return hasty - patient


def _undecided(got):
    counts = got.counts
    if isinstance(got, Summary):
        return got.closed_by == "complete" and counts.pending != 0
    if not got.reason.startswith("threshold"):
        return False
    return counts.expected is None or counts.succeeded < counts.required <= counts.expected - counts.failed


def _deadline_behind(got):
    if isinstance(got, Summary) and got.closed_by == "deadline":
        return got.closed_ms
    return got.decided_ms if isinstance(got, Outcome) and got.source is None else None


class _Inputs:
    """A history, by parent. A roll-up is taken from the outcome that was written, which is judged on its own."""

    def __init__(self, history):
        self.ended_ms, self.standings = history.ended_ms, history.standings
        self.sends = _by(history.sends, lambda send: send.parent_id)
        self.outcomes = _by(history.outcomes, lambda output: output.value["parent_id"])
        self.summaries = _by(history.summaries, lambda output: output.value["parent_id"])
        self.below = defaultdict(set)
        for send in history.sends:
            if send.places and "reports_to" in send.message:
                self.below[send.message["reports_to"]].add(send.parent_id)

    def endings(self, parent_id, hasty=False):
        events = [self._event(send, place) for send in self.sends.get(parent_id, []) for place in send.places]
        partitions = _by(sorted(events, key=lambda event: event.source), lambda event: event.source[0])
        choices = [self._roll_ups(child) for child in self.below[parent_id] if child in self.outcomes]
        choices += self._repairs_from_above(parent_id)
        merges = ([*partitions.values(), *([event] for event in routed if event)] for routed in product(*choices))
        return {ending for lanes in merges for ending in endings(lanes, self.ended_ms, hasty=hasty)}

    def summary(self, parent_id):
        return self.summaries.get(parent_id, [None])[0]

    def terms_by_leaves(self, parent_id):
        return next((send.message for send in self._sent(parent_id) if send.message.get("count") == "leaves"), None)

    def is_revised_below(self, parent_id):
        return any("revision" in send.message for child in self.below[parent_id] for send in self._sent(child))

    def linked_ms(self, parent_id):
        return min(send.acknowledged_ms for send in self._links(parent_id))

    def release_ms(self, parent_id):
        """The earliest time at which a deadline or a cancel may end its summary's wait."""
        times_ms = [send.timestamp_ms for each in self._path(parent_id) for send in self._sent(each, "cancel")]
        for send in self._sent(parent_id, "register"):
            times_ms.append(Parent().with_deadline(self._event(send, send.places[0])).deadline_ms or math.inf)
        return min(times_ms, default=math.inf)

    def _sent(self, parent_id, kind=None):
        sends = self.sends.get(parent_id, [])
        return [send for send in sends if send.places and kind in (None, send.message.get("type"))]

    def _path(self, parent_id):
        """The parent, and each above it."""
        above = next(
            (send.message["reports_to"] for send in self._sent(parent_id) if "reports_to" in send.message), None
        )
        return [parent_id, *(self._path(above) if above else ())]

    def _repairs_from_above(self, parent_id):
        """For each repair of the top level: every event as which it may arrive here, or None for not at all."""
        *linked, top = self._path(parent_id)
        links_ms = [send.timestamp_ms for each in linked for send in self._links(each)]
        joined_ms = max(map(self.linked_ms, linked), default=None)

        def events(send, times_ms):
            durable_ms = max(send.acknowledged_ms, joined_ms)
            stamped = product(times_ms, send.places)
            return [Event(send.message, at_ms, at, durable_ms, ordered_ms=send.timestamp_ms) for at_ms, at in stamped]

        if linked and (cancels := self._sent(top, "cancel")):
            # It reaches a parent that joins later with the time of the link.
            yield [each for send in cancels for each in events(send, {max(send.timestamp_ms, ms) for ms in links_ms})]
        if linked and (amends := self._sent(top, "amend")) and self._is_moved(top) is not False:
            is_sure = self.standings and max(joined_ms, *links_ms) < min(send.timestamp_ms for send in amends)
            yield [each for send in amends for each in events(send, [send.timestamp_ms])] + [None] * (not is_sure)

    def _is_moved(self, parent_id):
        """Whether it took its amend, as its look-up tells. Its own ending shows whether it was right to."""
        if self.standings is None:
            return None
        given_ms = {instant_ms(send.message["deadline"]) for send in self._sent(parent_id, "register")}
        deadline = self.standings.get(parent_id, {}).get("deadline")
        return deadline is not None and instant_ms(deadline) not in given_ms

    def _event(self, send, place):
        if send.skewed_ms is None:
            return Event(send.message, send.timestamp_ms, place, send.acknowledged_ms)
        return Event(
            send.message, self._read_ms(send, place), place, send.acknowledged_ms, send.skewed_ms < YEAR_2000_MS
        )

    def _read_ms(self, send, place):
        """When a worker first read it. Only an output tells, and is believed between the send and its own writing."""
        claims = [
            (each, "decided_at") for each in self.outcomes.get(send.parent_id, []) if _source(each.value) == place
        ]
        claims += [(each, "closed_at") for each in self.summaries.get(send.parent_id, [])]
        for output, name in claims:
            if send.timestamp_ms <= (claimed_ms := instant_ms(output.value[name])) <= output.appended_ms:
                return claimed_ms
        return send.timestamp_ms

    def _roll_ups(self, child):
        """One for each time that it may carry."""
        decided = _as_outcome(self.outcomes[child][0].value)
        status = "failure" if decided.outcome == FAILED else "success"
        message = {"child_id": child, "status": status, "reason": decided.reason}
        if decided.outcome == WITH_ERRORS:
            message["with_errors"] = True
        times_ms = {decided.decided_ms}
        if decided.source is None or decided.reason == "cancelled":
            # The terms may have come after the cancel or the deadline, and then the roll-up has their time.
            times_ms |= {max(decided.decided_ms, send.timestamp_ms) for send in self._links(child)}
        return [Event(message, at_ms, decided.source, self._durable_ms(child), is_roll_up=True) for at_ms in times_ms]

    def _links(self, parent_id):
        return [send for send in self.sends[parent_id] if send.places and "reports_to" in send.message]

    def _durable_ms(self, parent_id):
        """From when Kafka held what leads to this parent's roll-up: its terms, and the cause of its outcome.

        The cause is a record, its own deadline, or a roll-up, which hands on its time and place.
        """
        source = _source(self.outcomes[parent_id][0].value)
        terms = self.linked_ms(parent_id)
        records = [send.acknowledged_ms for send in self.sends[parent_id] if source in send.places]
        below = [child for child in self.below[parent_id] if self._may_have_decided(child, parent_id)]
        return max([terms, *records, *map(self._durable_ms, below)])

    def _may_have_decided(self, child, parent_id):
        if child not in self.outcomes:
            return False
        decided = _as_outcome(self.outcomes[parent_id][0].value)
        by_roll_up = decided.reason != "deadline"
        causes = {(event.timestamp_ms, event.source) for event in self._roll_ups(child)}
        return by_roll_up and (decided.decided_ms, decided.source) in causes


def _by(items, key):
    groups = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups


def _shared_fields(value):
    failed_children = tuple((entry["child_id"], entry["reason"]) for entry in value["failed_children"])
    counts = Counts(*(value[name] for name in Counts._fields[:-1]), failed_children)
    return value["outcome"], value["reason"], instant_ms(value["decided_at"]), counts


def _source(value):
    return value["source"] and (value["source"]["partition"], value["source"]["offset"])


def _as_outcome(value):
    return Outcome(*_shared_fields(value), _source(value))


def _as_summary(value):
    missing = None if value["missing_children"] is None else tuple(value["missing_children"])
    return Summary(*_shared_fields(value), value["closed_by"], instant_ms(value["closed_at"]), missing)
