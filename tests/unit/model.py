"""A naive model of the documented rules. It imports nothing from the product, and keeps no counters.

Each message works on a deep copy of its parent, which replaces the parent unless the message is refused.
Records come in order of time, and all that one sets off happens before the next: there are no workers to be down.
Times are milliseconds. Messages are parsed JSON, with Fractions for decimals.
"""

import copy
import json
import math
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from fractions import Fraction

PASSED, WITH_ERRORS, FAILED = "THRESHOLD_PASSED", "THRESHOLD_PASSED_WITH_ERRORS", "THRESHOLD_FAILED"
WORDS = {"success": "success", "succeeded": "success", "failure": "failure", "failed": "failure", "pending": "pending"}
TERMS = {
    "expected",
    "threshold_percentage",
    "min_successes",
    "decide",
    "deadline",
    "timeout_seconds",
    "reports_to",
    "numbered_from",
}
FIELDS = {
    "register": TERMS | {"children", "metadata"},
    "results": {"succeeded", "failed"},
    "resolve_remaining": {"status", "succeeded", "failed", "reason"},
    "cancel": {"reason"},
}
CODES = (
    "too_large malformed conflicting_registration conflicting_result late expected_unknown unknown_child surplus_child"
)
DAY = 86_400_000
YEAR_2000 = 946_684_800_000
EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


class Refused(Exception):
    pass


def need(condition, code="malformed"):
    if not condition:
        raise Refused(code)


def instant(ms):
    return (EPOCH + timedelta(milliseconds=ms)).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def read_id(value):
    need(type(value) in (str, int) and value != "")
    need(len(str(value).encode()) <= 256, "too_large")
    return str(value)


def read_key(key):
    need(key is not None)
    text = json.loads(key) if key.startswith('"') else key
    need(text != "null" and all(char >= " " for char in text))
    return text


def read_number(value):
    try:
        need(type(value) in (str, int, Fraction))
        return Fraction(value)
    except ValueError:
        raise Refused("malformed") from None


def read_terms(message, parent_id, now):
    terms = {name: message[name] for name in FIELDS["register"] if name in message}
    for name in terms.keys() & {
        "expected",
        "min_successes",
        "numbered_from",
        "threshold_percentage",
        "timeout_seconds",
    }:
        terms[name] = read_number(terms[name])
        need(terms[name] >= 0)
    for name in terms.keys() & {"expected", "min_successes", "numbered_from"}:
        need(terms[name].denominator == 1)
        terms[name] = int(terms[name])
    need(terms.get("threshold_percentage", 0) <= 100)
    need(terms.get("numbered_from", 0) in (0, 1))
    need(terms.get("decide", "early") in ("early", "when_complete"))
    need(type(terms.get("metadata", {})) is dict)
    need(len(json.dumps(terms.get("metadata"), default=float)) <= 4096, "too_large")
    for pair in (
        {"threshold_percentage", "min_successes"},
        {"deadline", "timeout_seconds"},
        {"children", "numbered_from"},
    ):
        need(not pair <= terms.keys())
    if "deadline" in terms:
        terms["deadline"] = (datetime.fromisoformat(terms["deadline"]) - EPOCH) // timedelta(milliseconds=1)
        need(terms["deadline"] >= YEAR_2000)
    if "timeout_seconds" in terms:
        terms["timeout_seconds"] = now + round(terms["timeout_seconds"] * 1000)
    if "reports_to" in terms:
        terms["reports_to"] = read_id(terms["reports_to"])
        need(terms["reports_to"] != parent_id)
    if "children" in terms:
        terms["children"] = [read_id(child) for child in terms["children"]]
    return terms


def read_reason(holder):
    text = None if holder.get("reason") is None else str(holder["reason"])
    return text[:999] + "…" if text and len(text) > 1000 else text


def read_entries(message):
    """The (child, status, reason) entries of a message's lists, failures first."""
    entries = []
    for name, status in (("failed", "failure"), ("succeeded", "success")):
        for entry in message.get(name, []):
            entry = entry if type(entry) is dict else {"child_id": entry}
            need(type(entry.get("child_id")) in (str, int) and entry.keys() <= {"child_id", "reason"})
            entries.append((entry["child_id"], status, read_reason(entry)))
    return entries


@dataclass(eq=False)
class Parent:
    id: str
    default_deadline: int | None
    terms: dict = field(default_factory=dict)
    declared: list = field(default_factory=list)
    results: dict = field(default_factory=dict)  # child: (status, reason), in order of arrival
    errors_below: bool = False
    rest: str | None = None  # The status that resolve_remaining gave.
    note: str | None = None
    outcome: dict | None = None
    decided_at: int | None = None
    link: tuple | None = None  # The time and the source of the record that set reports_to.
    known_at: int = 0  # The level above cannot count its outcome before this time.
    closed_by: str | None = None
    retained_from: int | None = None
    forgotten: bool = False

    @property
    def expected(self):
        return self.terms.get("expected")

    @property
    def deadline(self):
        return self.terms.get("deadline", self.default_deadline)

    @property
    def required(self):
        if self.expected is None:
            return None
        if "min_successes" in self.terms:
            return self.terms["min_successes"]
        return math.ceil(self.expected * Fraction(self.terms["threshold_percentage"]) / 100)

    def over(self, now):
        return self.closed_by in ("deadline", "cancelled") or (self.deadline is not None and now > self.deadline)

    def total(self, status):
        named = sum(1 for given, _ in self.results.values() if given == status)
        return named + (self.expected - len(self.results) if self.rest == status else 0)

    def missing(self):
        """The named children that have no result of their own, or None if children are not named."""
        if (first := self.terms.get("numbered_from")) is None:
            names = self.declared or None
        elif self.expected is None:
            names = map(str, range(first, max(map(int, self.results), default=first)))
        else:
            names = map(str, range(first, first + self.expected))
        return names and [child for child in names if child not in self.results]

    def is_stranger(self, child):
        if (first := self.terms.get("numbered_from")) is None:
            return 0 < len(self.declared) == self.expected and child not in self.declared
        size = 10**10 if self.expected is None else self.expected
        return not (child.isdecimal() and str(int(child)) == child and first <= int(child) < first + size)

    def overflows(self, *more):
        return self.expected is not None and len({*self.declared, *self.results, *more}) > self.expected

    def verdict(self):
        if self.expected is None:
            return None
        if self.total("success") >= self.required:
            errors = self.total("failure") or self.errors_below
            return WITH_ERRORS if errors else PASSED, "threshold_reached" if self.expected else "empty"
        if self.total("failure") > self.expected - self.required:
            return FAILED, "threshold_unreachable"
        return None

    def fields(self):
        succeeded, failed = self.total("success"), self.total("failure")
        failures = [(child, reason) for child, (status, reason) in self.results.items() if status == "failure"]
        if self.rest == "failure":
            failures += [(child, None) for child in self.missing() or []]
        return {
            "parent_id": self.id,
            "expected": self.expected,
            "required": self.required,
            "succeeded": succeeded,
            "failed": failed,
            "pending": None if self.expected is None else self.expected - succeeded - failed,
            "threshold_percentage": self.terms.get("threshold_percentage"),
            "failed_children": [{"child_id": child, "reason": reason} for child, reason in failures[:100]],
            "reports_to": self.terms.get("reports_to"),
            "metadata": self.terms.get("metadata"),
            "note": self.note,
            **self.outcome,
        }


class Model:
    """Appends to `outcomes`, `summaries` and `rejects`.

    `reached` notes which rules a log has used, so that a test can tell whether its logs are varied enough.
    """

    def __init__(self, percentage=100, timeout=None, retention=14 * DAY, parent_retention=400 * DAY):
        self.percentage, self.timeout = Fraction(percentage), timeout
        self.retention, self.parent_retention = retention, parent_retention
        self.clock = 0
        self.parents = {}
        self.outcomes, self.summaries, self.rejects, self.roll_ups = [], [], [], []
        self.reached = set()

    def send(self, key, value, now, source):
        self.pass_time(now)
        try:
            try:
                message = json.loads(value, parse_float=Fraction)
            except ValueError:
                raise Refused("malformed") from None
            need(type(message) is dict)
            message = {name: given for name, given in message.items() if given is not None}
            parent_id = read_id(message.pop("parent_id") if "parent_id" in message else read_key(key))
            for name in message.keys() - TERMS:
                need(name.lower().replace("_", "") not in {term.replace("_", "") for term in TERMS})
            self.apply(parent_id, message, now, source)
        except Refused as refusal:
            self.rejects.append((source, str(refusal)))
        self.pass_time(now)

    def deliver(self, child):
        """Counts a decided parent as a child of the one above."""
        outcome = child.outcome
        message = {"child_id": child.id, "status": "success"}
        if outcome["outcome"] == FAILED:
            message |= {"status": "failure", "reason": outcome["reason"]}
        errors = outcome["outcome"] == WITH_ERRORS
        try:
            self.apply(
                child.terms["reports_to"], message, max(child.decided_at, child.known_at), outcome["source"], errors
            )
            self.reached.add(f"roll-up of {outcome['outcome']}")
        except Refused as refusal:
            self.rejects.append((outcome["source"], str(refusal)))
            self.reached.add("refused roll-up")

    def below(self, parent):
        return [each for each in self.parents.values() if each.terms.get("reports_to") == parent.id]

    def height(self, parent):
        return 1 + max(map(self.height, self.below(parent)), default=0)

    def waits(self, parent):
        """A deadline from the setting waits for every deadline below."""
        is_timed = (not each.closed_by and each.deadline is not None for each in self.below(parent))
        return not parent.closed_by and "deadline" not in parent.terms and any(is_timed)

    def keep_waiting(self, parent, now):
        if parent and parent.default_deadline is not None and parent.default_deadline < now and not parent.closed_by:
            parent.default_deadline = now
            self.reached.add("default deadline waits")

    def pass_time(self, now):
        """Fires the deadlines before now, one by one: by time, and from the bottom up."""
        while True:
            while self.roll_ups:
                self.deliver(self.roll_ups.pop(0))
            self.cut_cycles()
            due = [p for p in self.parents.values() if not p.closed_by and p.deadline is not None and p.deadline < now]
            if not (due := [parent for parent in due if not self.waits(parent)]):
                return
            parent = min(due, key=self.firing_order)
            self.close(parent, "deadline", parent.deadline, None)

    def firing_order(self, parent):
        return parent.deadline, self.height(parent), parent.id

    def cut_cycles(self):
        for parent in self.parents.values():
            path = [parent]
            while (above := self.parents.get(path[-1].terms.get("reports_to"))) and above not in path:
                path.append(above)
            if above is parent:
                newest = max(path, key=lambda each: (each.link[0], each.id))
                del newest.terms["reports_to"]
                self.rejects.append((newest.link[1], "conflicting_registration"))
                self.reached.add("cycle")

    def advance(self, now):
        """Fires deadlines and ends retention."""
        self.clock = now
        self.pass_time(now)
        for parent in [parent for parent in self.parents.values() if parent.closed_by]:
            parent.forgotten = parent.retained_from + self.retention < now
            if parent.retained_from + self.parent_retention < now:
                del self.parents[parent.id]
                self.reached.add("dropped parent")

    def apply(self, parent_id, message, now, source, errors_below=False):
        kind = message.pop("type", "result").strip().lower()
        need(kind == "result" or (kind in FIELDS and message.keys() <= FIELDS[kind]))
        status = WORDS.get(str(message.get("status")).strip().lower())
        if kind == "result":
            need(status)
            message = {name: given for name, given in message.items() if name not in ("children", "metadata")}
            entries = [(read_id(message.get("child_id")), status, read_reason(message))]
        else:
            need(kind != "resolve_remaining" or status in ("success", "failure"))
            entries = read_entries(message)
        terms = read_terms(message, parent_id, now)

        known = self.parents.get(parent_id)
        if known and "deadline" not in known.terms:
            self.keep_waiting(known, now)
        parent = copy.deepcopy(known) or Parent(parent_id, None if self.timeout is None else now + self.timeout)
        refused = self.set_terms(parent, dict(terms), now)
        for entry in entries:
            try:
                if self.count(parent, *entry, now) and errors_below:
                    parent.errors_below = True
            except Refused as refusal:
                refused.append(str(refusal))
        if kind == "resolve_remaining":
            if parent.forgotten or (parent.over(now) and parent.closed_by != "complete"):
                refused.append("late")
            if parent.expected is None:
                refused.append("expected_unknown")
            if not parent.closed_by:
                parent.rest, parent.note = status, read_reason(message)
        if refused:
            need(kind == "results", min(refused, key=CODES.split().index))
            need(known or parent.results, refused[0])
            self.rejects.append((source, refused[0]))
            self.reached.add("results refused in part")

        self.parents[parent_id] = parent
        self.reached |= {kind, *terms}
        if parent.deadline is not None and parent.deadline < now and parent.deadline != (known and known.deadline):
            parent.known_at = now
        if "reports_to" in parent.terms and not (known and "reports_to" in known.terms):
            parent.link = now, source
            if parent.outcome:
                parent.known_at = now
                self.roll_ups.append(parent)
                self.reached.add("reports_to after the outcome")
        if parent.closed_by:
            return
        if kind == "cancel" and not parent.over(now):
            parent.note = read_reason(message)
            self.close(parent, "cancelled", now, source)
        elif parent.total("success") + parent.total("failure") == parent.expected:
            self.close(parent, "complete", now, source)
        elif parent.terms.get("decide") == "early" and parent.verdict():
            self.decide(parent, *parent.verdict(), now, source)

    def set_terms(self, parent, terms, now):
        """Raises on a contradiction. Returns the codes that rank lower."""
        clash = "conflicting_registration"
        timeout, deadline = terms.pop("timeout_seconds", None), terms.pop("deadline", None)
        declared = list(dict.fromkeys(parent.declared + terms.pop("children", [])))
        need(all(parent.terms.get(name, given) == given for name, given in terms.items()), clash)
        merged = parent.terms | terms
        need(not {"min_successes", "threshold_percentage"} <= merged.keys(), clash)
        need(not (declared and "numbered_from" in merged), clash)
        extends = None not in (deadline, parent.deadline) and deadline > parent.deadline
        if parent.closed_by or parent.over(now):
            if "reports_to" in terms:
                parent.terms["reports_to"] = terms["reports_to"]
            return ["late"] if extends and parent.closed_by != "complete" else []

        if extends:
            self.reached.add("extension")
        if extends or ("deadline" not in merged and (deadline, timeout) != (None, None)):
            merged["deadline"] = timeout if deadline is None else deadline
        parent.terms, parent.declared = merged, declared
        need(not any(map(parent.is_stranger, parent.results)) and not parent.overflows(), clash)
        if parent.expected is not None:
            merged.setdefault("decide", "early")
            if "min_successes" not in merged:
                merged.setdefault("threshold_percentage", self.percentage)
            need(parent.required <= parent.expected, clash)
        return []

    def count(self, parent, child, status, reason, now):
        """Whether the result is new."""
        child = read_id(child)
        if parent.forgotten:
            self.reached.add("result for forgotten children")
            raise Refused("late")
        if status == "pending":
            return False
        standing = None if parent.is_stranger(child) else parent.rest
        if standing := parent.results.get(child, [standing])[0]:
            need(standing == status, "conflicting_result")
            self.reached.add("duplicate")
            return False
        need(not parent.over(now), "late")
        need(not parent.is_stranger(child), "unknown_child")
        need(not parent.overflows(child), "surplus_child")
        parent.results[child] = status, reason
        return True

    def decide(self, parent, outcome, reason, now, source):
        if parent.outcome:
            return
        parent.decided_at = now
        parent.outcome = {"outcome": outcome, "reason": reason, "decided_at": instant(now), "source": source}
        self.outcomes.append({"id": f"outcome/{parent.id}", **parent.fields()})
        if "reports_to" in parent.terms:
            self.roll_ups.append(parent)

    def close(self, parent, closed_by, now, source):
        verdict = parent.verdict()
        if closed_by == "cancelled":
            verdict = FAILED, "cancelled"
        elif closed_by == "deadline" and not verdict:
            verdict = FAILED, "deadline"
        elif closed_by == "deadline" and verdict[0] != FAILED:
            verdict = WITH_ERRORS, "deadline"
        self.decide(parent, *verdict, now, source)
        if parent.deadline is not None:
            above = self.parents.get(parent.terms.get("reports_to"))
            self.keep_waiting(above if above and self.waits(above) else None, max(now, parent.known_at))
        parent.closed_by, parent.retained_from = closed_by, self.clock
        missing = parent.missing()
        missing = missing and missing[: 0 if parent.rest else 100]
        closing = {"closed_by": closed_by, "closed_at": instant(now), "missing_children": missing}
        self.summaries.append({"id": f"summary/{parent.id}", **parent.fields(), **closing})
