"""One parent of the naive model. Every figure is worked out anew, from its results and those below."""

import math
from dataclasses import dataclass, field
from fractions import Fraction
from typing import NamedTuple

from tests.unit.model_messages import Repair, instant

PASSED, WITH_ERRORS, FAILED = "THRESHOLD_PASSED", "THRESHOLD_PASSED_WITH_ERRORS", "THRESHOLD_FAILED"
IN_PROGRESS = "IN_PROGRESS"


class Final(NamedTuple):
    status: str
    reason: str | None
    revision: int


def counts(expected, succeeded, failed):
    pending = None if expected is None else expected - succeeded - failed
    return {"expected": expected, "succeeded": succeeded, "failed": failed, "pending": pending}


@dataclass(eq=False)
class Parent:
    """Where a method takes `totals`, they are this parent's, which only the whole model knows."""

    id: str
    default_deadline: int | None
    terms: dict = field(default_factory=dict)
    replaced: set = field(default_factory=set)  # Each (term, value) that an amend has put out of force.
    amendment: tuple | None = None  # The revision and the content of the last amend.
    declared: list = field(default_factory=list)
    results: dict = field(default_factory=dict)  # child: Final
    given: list = field(default_factory=list)  # Each (child, status) that has ever stood, in order.
    departed: dict = field(default_factory=dict)  # The last counts of each parent below whose retention has ended.
    errors_below: bool = False
    rest: Final | None = None  # What resolve_remaining gave.
    leaves_below_open: bool = False
    settled_by: Repair | None = None
    cancel_below: Repair | None = None
    history: list = field(default_factory=list)
    outcome: dict | None = None
    decided_at: int | None = None
    link: tuple | None = None  # The time and the source of the record that set reports_to.
    known_at: int = 0  # The level above cannot count its outcome before this time.
    moved_at: int = 0  # When its counts last changed.
    closed_by: str | None = None
    closed_at: int | None = None
    is_open: bool = True  # It has no summary yet.
    retained_from: int | None = None
    forgotten: bool = False

    @property
    def expected(self):
        return self.terms.get("expected")

    @property
    def deadline(self):
        return self.terms.get("deadline", self.default_deadline)

    @property
    def counts_leaves(self):
        return self.terms.get("count") == "leaves"

    @property
    def resolved(self):
        return self.rest and self.expected - len(self.results)

    def over(self, now):
        return self.closed_by in ("deadline", "cancelled") or (self.deadline is not None and now > self.deadline)

    def total(self, status, but=frozenset()):
        named = sum(1 for child, final in self.results.items() if final.status == status and child not in but)
        if self.rest and self.rest.status == status:
            return named + max(self.expected - len({*self.results, *but}), 0)
        return named

    def counts(self):
        return counts(self.expected, self.total("success"), self.total("failure"))

    def totals(self, below):
        """Over its own leaves, and the counts that each parent directly below gives."""
        succeeded = self.total("success", below.keys()) + sum(each["succeeded"] for each in below.values())
        failed = self.total("failure", below.keys()) + sum(each["failed"] for each in below.values())
        is_unheard = self.expected is None or (not self.rest and len({*self.results, *below}) < self.expected)
        if is_unheard or any(each["expected"] is None for each in below.values()):
            return counts(None, succeeded, failed)
        own = self.total("success", below.keys()) + self.total("failure", below.keys())
        return counts(own + sum(each["expected"] for each in below.values()), succeeded, failed)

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

    def fits(self):
        too_many = self.expected is not None and self.terms.get("min_successes", 0) > self.expected
        return not (
            any(map(self.is_stranger, self.results)) or self.overflows() or (too_many and not self.counts_leaves)
        )

    def judged(self, totals):
        """The counts to which the threshold applies."""
        return totals if self.counts_leaves else self.counts()

    def required(self, totals):
        if (expected := self.judged(totals)["expected"]) is None:
            return None
        if "min_successes" in self.terms:
            return self.terms["min_successes"]
        return math.ceil(expected * Fraction(self.terms["threshold_percentage"]) / 100)

    def verdict(self, totals):
        judged, required = self.judged(totals), self.required(totals)
        if required is None:
            return None
        if judged["succeeded"] >= required:
            errors = judged["failed"] or (judged["pending"] if self.counts_leaves else self.errors_below)
            return WITH_ERRORS if errors else PASSED, "threshold_reached" if judged["expected"] else "empty"
        if judged["failed"] > judged["expected"] - required:
            return FAILED, "threshold_unreachable"
        return None

    def note(self, repair, **changes):
        entry = {"type": repair.type, "at": instant(repair.at), "by": repair.by, "reason": repair.reason}
        self.history = [*self.history, entry | {"via": repair.via, "changes": changes}][-20:]

    def fields(self, totals):
        """What an outcome, a summary and a look-up share."""
        finals = [(child, self.results[child]) for child, status in self.given if status == "failure"]
        failures = [(child, final.reason) for child, final in finals if final.status == "failure"]
        if self.rest and self.rest.status == "failure":
            failures += [(child, self.rest.reason) for child in self.missing() or []]
        return {
            "parent_id": self.id,
            **self.counts(),
            "required": self.required(totals),
            "threshold_percentage": self.terms.get("threshold_percentage"),
            "failed_children": [{"child_id": child, "reason": reason} for child, reason in failures[:100]],
            "reports_to": self.terms.get("reports_to"),
            "metadata": self.terms.get("metadata"),
            "note": self.settled_by and self.settled_by.reason,
            "by": self.settled_by and self.settled_by.by,
            "resolved": self.resolved,
            "totals": totals,
            **(self.outcome or {"outcome": IN_PROGRESS}),
        }

    def summary(self, totals):
        missing = self.missing()
        missing = missing and missing[: 0 if self.rest else 100]
        closing = {"closed_by": self.closed_by, "closed_at": instant(self.closed_at), "missing_children": missing}
        return {"id": f"summary/{self.id}", **self.fields(totals), **closing}

    def standing(self, totals):
        """The part of a look-up that the rules decide."""
        standing = self.fields(totals) | {
            "closed_by": self.closed_by,
            "is_open": self.is_open,
            "count": self.terms.get("count", "children"),
            "current": (self.verdict(totals) or [IN_PROGRESS])[0],
            "revision": self.amendment and self.amendment[0],
            "history": self.history,
        }
        if self.forgotten:
            del standing["failed_children"]
        return standing
