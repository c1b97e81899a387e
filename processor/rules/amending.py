"""Amendments: the one way to change a term that is set.

Each has a revision, so one that comes twice or out of order changes nothing. The values that it replaces are
remembered, since producers go on repeating them.
"""

from decimal import Decimal

from processor.messages import limits
from processor.messages.inputs import Amend, Terms
from processor.messages.refusals import Code, Refusal, shown
from processor.messages.times import in_range
from processor.rules import terms
from processor.rules.parent import Parent

_REMEMBERED = 50  # Replaced values of each term: the first, and the latest.


class Amendment:
    """An `amend` whose values are each valid on their own."""

    def __init__(self, parent_id: str, message: Amend) -> None:
        terms.not_both("deadline", "extend_seconds", message.deadline and message.extend_seconds)
        if (seconds := message.extend_seconds) is not None and seconds > limits.TIMEOUT_SECONDS:
            raise Refusal(Code.TOO_LARGE, f"extend_seconds is {seconds}; use at most {limits.TIMEOUT_SECONDS}")
        given = Terms(
            threshold_percentage=message.threshold_percentage,
            min_successes=message.min_successes,
            deadline=message.deadline,
        )
        checked = terms.check(parent_id, given, 0)
        self._revision = message.revision
        self._expected = terms.check_expected(message.expected)
        self._percentage, self._min_successes, self._deadline = (
            checked.percentage,
            given.min_successes,
            checked.deadline,
        )
        self._extend_ms = None if seconds is None else round(seconds * 1000)
        values = self._expected, self._percentage, self._min_successes, self._deadline, self._extend_ms
        if all(value is None for value in values):
            fix = "give expected, threshold_percentage, min_successes, deadline or extend_seconds"
            raise Refusal(Code.MALFORMED, f"the amend changes nothing; {fix}")
        self._content = " ".join(map(str, (*values, message.below is not False)))

    def apply(self, parent: Parent, at_ms: int, default_percentage: int | Decimal) -> None:
        """Raises Refusal, and leaves the parent half-changed."""
        if parent.amended is not None and self._revision <= parent.amended[0]:
            if self._revision == parent.amended[0] and self._content != parent.amended[1]:
                raise Refusal(
                    Code.CONFLICTING_REGISTRATION,
                    f"revision {self._revision} was another amendment; send this one as {self._revision + 1}",
                )
            return
        if not parent.is_open or parent.is_over(at_ms):
            raise _late("has closed") if parent.closed_by == "complete" else terms.too_late(parent, "the amend")
        if (self._expected, self._percentage, self._min_successes) != (None, None, None):
            self._amend_threshold(parent, default_percentage)
        if self._deadline is not None:
            move_deadline(parent, self._deadline)
            parent.deadline_given = True
        elif self._extend_ms is not None:
            if parent.deadline is None:
                fix = "the parent has no deadline to extend; give one with deadline"
                raise Refusal(
                    Code.CONFLICTING_REGISTRATION, f"extend_seconds is {shown(self._extend_ms / 1000)}, but {fix}"
                )
            move_deadline(parent, parent.deadline + self._extend_ms)
        parent.amended = self._revision, self._content

    def _amend_threshold(self, parent: Parent, default_percentage: int | Decimal) -> None:
        if parent.outcome is not None:
            raise _late("has its outcome")
        if self._expected not in (None, parent.expected):
            if parent.closed_by is not None:
                raise _late("has closed")
            _remember(parent, "expected", parent.expected)
            parent.expected = self._expected
        if (self._percentage, self._min_successes) != (None, None):
            _remember(parent, "threshold_percentage", parent.percentage)
            _remember(parent, "min_successes", parent.min_successes)
            parent.percentage, parent.min_successes = self._percentage, self._min_successes
        if parent.expected is not None:
            terms.fix_threshold(parent, parent.expected, default_percentage)
            terms.check_fit(parent, parent.expected, "amend it to a value that fits")


def move_deadline(parent: Parent, to_ms: int) -> None:
    _remember(parent, "deadline", parent.deadline)
    parent.deadline = in_range(to_ms)


def _remember(parent: Parent, term: str, value: object) -> None:
    replaced = parent.replaced or {}
    if value is not None and str(value) not in (values := replaced.get(term, [])):
        # A new dict, since a draft shares the old one with the parent that it may not replace.
        parent.replaced = replaced | {term: [*values[:1], *values[1:][-_REMEMBERED:], str(value)]}


def _late(why: str) -> Refusal:
    return Refusal(Code.LATE, f"the amend comes too late: the parent {why}; correct its children by revision instead")
