"""A naive model of the documented rules. It imports nothing from the product, and keeps no counters.

Each message works on a deep copy of its parent, which replaces the parent unless the message is refused.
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
    need(len(json.dumps(terms.get("metadata"))) <= 4096, "too_large")
    for pair in (
        {"threshold_percentage", "min_successes"},
        {"deadline", "timeout_seconds"},
        {"children", "numbered_from"},
    ):
        need(not pair <= terms.keys())
    if "deadline" in terms:
        terms["deadline"] = (datetime.fromisoformat(terms["deadline"]) - EPOCH) // timedelta(milliseconds=1)
    if "timeout_seconds" in terms:
        terms["timeout_seconds"] = now + math.ceil(terms["timeout_seconds"] * 1000)
    if "reports_to" in terms:
        terms["reports_to"] = read_id(terms["reports_to"])
        need(terms["reports_to"] != parent_id)
    if "children" in terms:
        terms["children"] = [read_id(child) for child in terms["children"]]
    return terms


def read_entries(message):
    """The (child, status, reason) entries of a message's lists, failures first."""
    entries = []
    for name, status in (("failed", "failure"), ("succeeded", "success")):
        for entry in message.get(name, []):
            entry = entry if type(entry) is dict else {"child_id": entry}
            entries.append((read_id(entry.get("child_id")), status, entry.get("reason")))
    return entries


@dataclass
class Parent:
    id: str
    default_deadline: int | None
    terms: dict = field(default_factory=dict)
    declared: list = field(default_factory=list)
    results: dict = field(default_factory=dict)  # child: (status, reason), in order of arrival
    errors_below: bool = False
    rest: str | None = None  # the status that resolve_remaining gave
    note: str | None = None
    outcome: dict | None = None
    closed_by: str | None = None
    closed_at: int | None = None
    forgotten: bool = False

    @property
    def expected(self):
        return self.terms.get("expected")

    @property
    def deadline(self):
        return self.terms.get("deadline", self.default_deadline)

    @property
    def required(self):
        if "min_successes" in self.terms or self.expected is None:
            return self.terms.get("min_successes")
        return math.ceil(self.expected * Fraction(self.terms["threshold_percentage"]) / 100)

    def total(self, status):
        named = sum(1 for given, _ in self.results.values() if given == status)
        return named + (self.expected - len(self.results) if self.rest == status else 0)

    def roll(self):
        """The children that are known by name."""
        if "numbered_from" in self.terms and self.expected is not None:
            return [str(self.terms["numbered_from"] + n) for n in range(self.expected)]
        return self.declared

    def misfit(self):
        """Why the children declared and counted do not fit `expected`, if they do not."""
        if self.expected is None:
            return None
        roll = self.roll()
        if len({*roll, *self.results}) <= self.expected:
            return None
        return "unknown_child" if roll and len(roll) == self.expected else "surplus_child"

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
        failures = [{"child_id": c, "reason": why} for c, (status, why) in self.results.items() if status == "failure"]
        return {
            "parent_id": self.id,
            "expected": self.expected,
            "required": self.required,
            "succeeded": succeeded,
            "failed": failed,
            "pending": None if self.expected is None else self.expected - succeeded - failed,
            "threshold_percentage": self.terms.get("threshold_percentage"),
            "failed_children": failures[:100],
            "reports_to": self.terms.get("reports_to"),
            "metadata": self.terms.get("metadata"),
            "note": self.note,
        }


class Model:
    """Appends to `outcomes`, `summaries`, `rejects` and `roll_ups`. The caller delivers the roll-ups."""

    def __init__(self, percentage=100, timeout=None, retention=14 * 86_400_000, parent_retention=400 * 86_400_000):
        self.percentage, self.timeout = Fraction(percentage), timeout
        self.retention, self.parent_retention = retention, parent_retention
        self.parents = {}
        self.outcomes, self.summaries, self.rejects, self.roll_ups = [], [], [], []

    def send(self, key, value, now, source):
        try:
            try:
                message = json.loads(value, parse_float=Fraction)
            except ValueError:
                raise Refused("malformed") from None
            need(type(message) is dict)
            message = {name: given for name, given in message.items() if given is not None}
            parent_id = read_id(message.pop("parent_id", key))
            need(key in (None, parent_id, json.dumps(parent_id)))
            self.apply(parent_id, message, now, source)
        except Refused as refusal:
            self.rejects.append((source, str(refusal)))

    def deliver(self, roll_up):
        parent_id, child, outcome, reason, now, source = roll_up
        message = {"child_id": child, "status": "failure" if outcome == FAILED else "success", "reason": reason}
        try:
            self.apply(parent_id, message, now, source, errors_below=outcome == WITH_ERRORS)
        except Refused as refusal:
            self.rejects.append((source, str(refusal)))

    def advance(self, now):
        for parent in list(self.parents.values()):
            if not parent.closed_by and parent.deadline is not None and parent.deadline <= now:
                self.close(parent, "deadline", parent.deadline, None)
            if parent.closed_by and parent.closed_at + self.retention <= now:
                parent.forgotten = True
            if parent.closed_by and parent.closed_at + self.parent_retention <= now:
                del self.parents[parent.id]

    def apply(self, parent_id, message, now, source, errors_below=False):
        kind = message.pop("type", "result")
        need(kind == "result" or (kind in FIELDS and message.keys() <= FIELDS[kind]))
        status = WORDS.get(str(message.get("status")).lower())
        if kind == "result":
            need(status)
            message = {name: given for name, given in message.items() if name not in ("children", "metadata")}
            entries = [(read_id(message.get("child_id")), status, message.get("reason"))]
        else:
            need(kind != "resolve_remaining" or status in ("success", "failure"))
            entries = read_entries(message)
        terms = read_terms(message, parent_id, now)

        known = self.parents.get(parent_id)
        if known and not known.closed_by and known.deadline is not None and now > known.deadline:
            self.close(known, "deadline", known.deadline, None)
        parent = copy.deepcopy(known) or Parent(parent_id, None if self.timeout is None else now + self.timeout)
        self.set_terms(parent, terms)
        refused = []
        for entry in entries:
            try:
                if self.count(parent, *entry) and errors_below:
                    parent.errors_below = True
            except Refused as refusal:
                if kind != "results":
                    raise
                refused.append(str(refusal))
        if kind == "resolve_remaining":
            need(parent.closed_by in (None, "complete") and not parent.forgotten, "late")
            need(parent.expected is not None, "expected_unknown")
            if not parent.closed_by:
                parent.rest, parent.note = status, message.get("reason")

        self.parents[parent_id] = parent
        if refused:
            self.rejects.append((source, refused[0]))
        if parent.outcome and "reports_to" in parent.terms and "reports_to" not in known.terms:
            self.roll_up(parent, now, source)
        if parent.closed_by:
            return
        if kind == "cancel":
            parent.note = message.get("reason")
            self.close(parent, "cancelled", now, source)
        elif parent.total("success") + parent.total("failure") == parent.expected:
            self.close(parent, "complete", now, source)
        elif parent.terms.get("decide") == "early" and parent.verdict():
            self.decide(parent, *parent.verdict(), now, source)

    def set_terms(self, parent, terms):
        clash = "conflicting_registration"
        timeout, deadline = terms.pop("timeout_seconds", None), terms.pop("deadline", None)
        children = terms.pop("children", [])
        need(all(parent.terms.get(name, given) == given for name, given in terms.items()), clash)
        merged = parent.terms | terms
        need(not {"min_successes", "threshold_percentage"} <= merged.keys(), clash)
        extends = deadline is not None and deadline > parent.terms.get("deadline", deadline)
        if parent.closed_by:
            need(not extends or parent.closed_by == "complete", "late")
            if "reports_to" in terms:
                parent.terms["reports_to"] = terms["reports_to"]
            return
        parent.terms = merged
        parent.declared = list(dict.fromkeys(parent.declared + children))
        need(not (parent.declared and "numbered_from" in merged), clash)
        if extends or ("deadline" not in merged and (deadline, timeout) != (None, None)):
            merged["deadline"] = timeout if deadline is None else deadline
        if parent.expected is not None:
            merged.setdefault("decide", "early")
            if "min_successes" not in merged:
                merged.setdefault("threshold_percentage", self.percentage)
            need(parent.required <= parent.expected and not parent.misfit(), clash)

    def count(self, parent, child, status, reason):
        """Whether the result is new."""
        need(not parent.forgotten, "late")
        if status == "pending":
            return False
        standing = parent.results[child][0] if child in parent.results else parent.rest
        if standing:
            need(standing == status, "conflicting_result")
            return False
        need(parent.closed_by in (None, "complete"), "late")
        parent.results[child] = status, reason
        if code := parent.misfit():
            del parent.results[child]
            raise Refused(code)
        return True

    def decide(self, parent, outcome, reason, now, source):
        if parent.outcome:
            return
        parent.outcome = {"outcome": outcome, "reason": reason, "decided_at": instant(now)}
        self.outcomes.append({"id": f"outcome/{parent.id}", **parent.fields(), **parent.outcome, "source": source})
        if "reports_to" in parent.terms:
            self.roll_up(parent, now, source)

    def roll_up(self, parent, now, source):
        outcome = parent.outcome
        self.roll_ups.append(
            (parent.terms["reports_to"], parent.id, outcome["outcome"], outcome["reason"], now, source)
        )

    def close(self, parent, closed_by, now, source):
        verdict = parent.verdict()
        if closed_by == "cancelled":
            verdict = FAILED, "cancelled"
        elif closed_by == "deadline" and not verdict:
            verdict = FAILED, "deadline"
        elif closed_by == "deadline" and verdict[0] != FAILED:
            verdict = WITH_ERRORS, "deadline"
        self.decide(parent, *verdict, now, source)
        parent.closed_by, parent.closed_at = closed_by, now
        missing = [child for child in parent.roll() if child not in parent.results and not parent.rest]
        closing = {
            "closed_by": closed_by,
            "closed_at": instant(now),
            "missing_children": missing[:100] if parent.roll() else None,
        }
        self.summaries.append({"id": f"summary/{parent.id}", **parent.fields(), **parent.outcome, **closing})
