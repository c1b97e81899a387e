"""Counting children. Each is counted once, and its first final result stands."""

from collections.abc import Callable
from typing import NamedTuple

from processor.messages import limits
from processor.messages.inputs import Entry, Id, Lists, Reason, ResolveRemaining, checked_id, kept_reason
from processor.messages.refusals import Code, Refusal, shown
from processor.messages.statuses import FAILURE, PENDING, SUCCESS, Status
from processor.rules import rolls
from processor.rules.parent import PACKED_CHILDREN, SEPARATOR, Parent
from processor.rules.terms import too_late

Count = Callable[[Parent, Id, Status, Reason, int], bool | Code]

_SHORT = limits.SURELY_SHORT_ID_CHARACTERS


def count(parent: Parent, child: Id, status: Status, reason: Reason, at_ms: int) -> bool | Code:
    """Count a child's result. False if it counts nothing; a code, which `explain` words, if it is refused."""
    if type(child) is not str or not child or len(child) > _SHORT:
        child = checked_id(child, "child_id")
    if parent.packed and child in parent.packed:
        parent.unpack()
    if child in parent.successes:
        return _repeat(status, SUCCESS)
    if child in parent.failures:
        return _repeat(status, FAILURE)
    if (
        parent.closed_by is not None
        or parent.named
        or parent.surveyed
        or (parent.deadline is not None and at_ms > parent.deadline)
        or parent.succeeded + parent.failed == parent.expected
    ) and (admitted := _admit(parent, child, status, at_ms)) is not True:
        return admitted
    if status is SUCCESS:
        if parent.packed and parent.succeeded < PACKED_CHILDREN and SEPARATOR not in child and not parent.successes:
            parent.packed += child + SEPARATOR  # While it is in the processor's cache.
        else:
            parent.successes[child] = None
        parent.succeeded += 1
    elif status is FAILURE:
        parent.failures[child] = kept_reason(reason)
        parent.failed += 1
    else:
        return False
    return True


def _repeat(status: Status, standing: Status) -> bool | Code:
    return False if status in (standing, PENDING) else Code.CONFLICTING_RESULT


def _admit(parent: Parent, child: str, status: Status, at_ms: int) -> bool | Code:
    """Whether a child without a result may be counted. Notes its place among the named children."""
    if parent.forgotten:
        return Code.LATE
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
        return _repeat(status, parent.resolved)
    if parent.is_over(at_ms):
        return Code.LATE
    if stranger:
        return Code.UNKNOWN_CHILD
    if not declared and parent.known_children() == parent.expected:
        return Code.SURPLUS_CHILD

    if number is not None:
        parent.highest_number = max(parent.highest_number, number)
    elif not parent.named:
        rolls.note_numbers(parent, [child])
    elif not declared:
        parent.undeclared_count += 1
    return True


def explain(parent: Parent, child: Id, status: Status, code: Code) -> Refusal:
    subject = f"child {shown(str(child))}"
    if code is Code.LATE:
        return too_late(parent, subject)
    if code is Code.UNKNOWN_CHILD:
        return Refusal(code, f"{subject} is not one of the parent's children; check both IDs")
    if code is Code.SURPLUS_CHILD:
        room = f"expected ({parent.expected}) leaves room for"
        return Refusal(code, f"{subject} is one more than {room}; check the count")
    return Refusal(
        code,
        f"{subject} is reported as {status}, but is counted as {FAILURE if status is SUCCESS else SUCCESS}; "
        "the first result stands, so send a correction with a higher revision",
    )


class Counted(NamedTuple):
    """What became of the entries of a message's lists."""

    counted: int
    duplicates: int
    refused: int
    refusals: list[Refusal]  # The first of each code.


def count_lists(parent: Parent, lists: Lists, at_ms: int, count: Count) -> Counted:
    counted = entries = refused = 0
    refusals: dict[Code, Refusal] = {}
    status: Status
    for status, children in ((FAILURE, lists.failed or ()), (SUCCESS, lists.succeeded or ())):
        entries += len(children)
        for entry in children:
            child, reason = (entry.child_id, entry.reason) if isinstance(entry, Entry) else (entry, None)
            try:
                if (result := count(parent, child, status, reason, at_ms)) is True:
                    counted += 1
                elif result:
                    refused += 1
                    if result not in refusals:
                        refusals[result] = explain(parent, child, status, result)
            except Refusal as refusal:  # Of the ID itself.
                refused += 1
                refusals.setdefault(refusal.code, refusal.with_traceback(None))
    return Counted(counted, entries - counted - refused, refused, list(refusals.values()))


def resolve(parent: Parent, lists: ResolveRemaining, status: Status, at_ms: int, count: Count) -> Counted:
    """Count the lists, and give the status to all other children. Raises, leaving the parent half-changed."""
    result = count_lists(parent, lists, at_ms, count)
    refusals = result.refusals
    if parent.forgotten or (parent.closed_by != "complete" and parent.is_over(at_ms)):
        refusals.append(too_late(parent, "resolve_remaining"))
    if parent.expected is None:
        refusals.append(Refusal(Code.EXPECTED_UNKNOWN, "the parent's expected is unknown; register it first"))
    if lists.below is not False and parent.closed_by is None and parent.below and parent.below.sums.undecided > 0:
        fix = "settle those first, or set below to false to count them as children with this status"
        count_below = parent.below.sums.undecided
        refusals.append(Refusal(Code.LEVELS_OPEN, f"at least {count_below} parents below have no outcome; {fix}"))
    if refusals or parent.expected is None:
        raise min(refusals, key=lambda refusal: list(Code).index(refusal.code))
    if parent.closed_by is None:
        remaining = parent.expected - parent.succeeded - parent.failed
        if status is SUCCESS:
            parent.succeeded += remaining
        else:
            parent.failed += remaining
        parent.resolved, parent.resolved_count, parent.note = status, remaining, kept_reason(lists.reason)
    parent.leaves_below_open |= lists.below is False
    return result
