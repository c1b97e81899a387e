"""The counts over all leaves below a parent, and what the threshold makes of a parent's counts."""

from processor.messages.notices import Share
from processor.messages.outputs import FAILED, PASSED, PASSED_WITH_ERRORS, Cause, Totals, Verdict
from processor.messages.statuses import SUCCESS
from processor.rules.parent import Below, Parent

Decision = tuple[Verdict, Cause]

_NOTHING_BELOW = Below()


def own_leaves(parent: Parent) -> tuple[int, int, int | None]:
    """Of the children that are no parents: how many succeeded, failed, and have not been heard of."""
    below = parent.below or _NOTHING_BELOW
    succeeded, failed = parent.succeeded - below.successes, parent.failed - below.failures
    uncounted = max(0, below.sums.parents - below.successes - below.failures)
    resolved = min(uncounted, parent.resolved_count or 0)
    succeeded, failed = (succeeded - resolved, failed) if parent.resolved == SUCCESS else (succeeded, failed - resolved)
    if parent.expected is None:
        return succeeded, failed, None
    return succeeded, failed, max(0, parent.expected - parent.succeeded - parent.failed - uncounted)


def totals(parent: Parent) -> Totals | None:
    sums = (parent.below or _NOTHING_BELOW).sums
    if not sums.parents and parent.count != "leaves":
        return None
    own_succeeded, own_failed, unheard = own_leaves(parent)
    succeeded, failed = own_succeeded + sums.succeeded, own_failed + sums.failed
    if unheard != 0 or sums.unknown:  # A child that is unheard of may be a leaf, or a parent of any size.
        return Totals(None, succeeded, failed, None)
    expected = own_succeeded + own_failed + sums.expected
    return Totals(expected, succeeded, failed, expected - succeeded - failed)


def share(parent: Parent) -> Share:
    leaves, is_open = totals(parent) or parent, parent.is_open
    return Share(
        1,
        int(is_open),
        int(is_open and parent.deadline is not None),
        int(parent.outcome is None or (parent.below or _NOTHING_BELOW).sums.undecided > 0),
        int(leaves.expected is None),
        leaves.expected or 0,
        leaves.succeeded,
        leaves.failed,
    )


def required_of(parent: Parent, expected: int) -> int:
    """Rounded once, so that the check compares integers."""
    if parent.min_successes is not None:
        return parent.min_successes
    numerator, denominator = (parent.percentage or 0).as_integer_ratio()
    return -(-expected * numerator // (denominator * 100))


def required(parent: Parent) -> int | None:
    """The successes needed, of children or of leaves."""
    if parent.count != "leaves":
        return parent.required
    leaves = totals(parent)
    return None if leaves is None or leaves.expected is None else required_of(parent, leaves.expected)


def decide(parent: Parent) -> Decision | None:
    """What the threshold gives on the present counts."""
    leaves = totals(parent) if parent.count == "leaves" else None
    counts = leaves or parent
    needed = parent.required if leaves is None else required(parent)
    if counts.expected is None or needed is None:
        return None
    if counts.succeeded >= needed:
        has_errors = counts.failed or (leaves.pending if leaves else parent.errors_below)
        return PASSED_WITH_ERRORS if has_errors else PASSED, "threshold_reached" if counts.expected else "empty"
    if counts.failed > counts.expected - needed:
        return FAILED, "threshold_unreachable"
    return None
