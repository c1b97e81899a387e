"""Counting children. Each is counted once, and its first final result stands."""

from processor.messages import limits
from processor.messages.inputs import Id, Reason, checked_id, kept_reason
from processor.messages.refusals import Code, Refusal, shown
from processor.messages.statuses import FAILURE, PENDING, SUCCESS, Status
from processor.rules import rolls
from processor.rules.parent import Parent
from processor.rules.terms import too_late

_SHORT = limits.SURELY_SHORT_ID_CHARACTERS


def count(parent: Parent, child: Id, status: Status, reason: Reason, at_ms: int) -> bool:
    """Count a child's result. False if it counts nothing; a refusal changes nothing."""
    if type(child) is not str or not child or len(child) > _SHORT:
        child = checked_id(child, "child_id")
    if parent.packed and child in parent.packed:
        parent.unpack()
    if child in parent.successes:
        return _repeat(child, status, SUCCESS)
    if child in parent.failures:
        return _repeat(child, status, FAILURE)
    if (
        parent.closed_by is not None
        or parent.named
        or (parent.deadline is not None and at_ms > parent.deadline)
        or parent.succeeded + parent.failed == parent.expected
    ) and not _admit(parent, child, status, at_ms):
        return False
    if status is SUCCESS:
        parent.successes[child] = None
        parent.succeeded += 1
    elif status is FAILURE:
        parent.failures[child] = kept_reason(reason)
        parent.failed += 1
    else:
        return False
    return True


def _repeat(child: str, status: Status, standing: Status) -> bool:
    if status not in (standing, PENDING):
        raise Refusal(
            Code.CONFLICTING_RESULT,
            f"child {shown(child)} is reported as {status}, but is counted as {standing}; "
            "the first result stands, so report a retry under a new parent",
        )
    return False


def _admit(parent: Parent, child: str, status: Status, at_ms: int) -> bool:
    """Whether a child without a result may be counted. Notes its place among the named children."""
    if parent.forgotten:
        raise too_late(parent, f"child {shown(child)}")
    if status is PENDING:
        return False

    number, declared = None, parent.declared is not None and child in parent.declared
    if parent.numbered_from is not None:
        number = rolls.number_of(child)
        size = limits.CHILDREN if parent.expected is None else parent.expected
        stranger = number is None or not 0 <= number - parent.numbered_from < size
    else:
        stranger = parent.named and not declared and parent.declared_count == parent.expected

    if parent.resolved is not None and not stranger:
        return _repeat(child, status, parent.resolved)
    if parent.is_over(at_ms):
        raise too_late(parent, f"child {shown(child)}")
    if stranger:
        raise Refusal(Code.UNKNOWN_CHILD, f"child {shown(child)} is not one of the parent's children; check both IDs")
    if not declared and parent.known_children() == parent.expected:
        raise Refusal(
            Code.SURPLUS_CHILD,
            f"child {shown(child)} is one more than expected ({parent.expected}) leaves room for; check the count",
        )

    if number is not None:
        parent.highest_number = max(parent.highest_number, number)
    elif parent.named and not declared:
        parent.undeclared_count += 1
    return True
