"""Results with a revision. A higher one replaces a child's final result, so the order of arrival cannot matter.

The rolls only grow: a corrected child is on both, and its entry on the shelf of revisions says which one holds.
"""

from processor.messages.inputs import Reason, kept_reason
from processor.messages.refusals import Code
from processor.messages.statuses import FAILURE, PENDING, SUCCESS, Status
from processor.rules.counting import count
from processor.rules.parent import Parent
from processor.rules.shelves import Revised, Shelf


class Corrections:
    def __init__(self, shelf: Shelf[Revised]) -> None:
        self._shelf = shelf

    def status_of(self, parent_id: str, parent: Parent, child: str) -> Status | None:
        """The child's own final result, as it stands."""
        parent.unpack()
        if parent.corrected and (revised := self._revised(parent_id, parent, child)):
            return revised.status
        return SUCCESS if child in parent.successes else FAILURE if child in parent.failures else None

    def may_replace(self, parent_id: str, parent: Parent, child: str, revision: int) -> bool:
        """Whether the revision is higher than any that the child has."""
        return revision > (revised.revision if (revised := self._revised(parent_id, parent, child)) else 0)

    def count(
        self, parent_id: str, parent: Parent, child: str, status: Status, reason: Reason, at_ms: int, revision: int = 0
    ) -> bool | Code:
        """Like `counting.count`, for a parent that is not packed. With a revision, True cannot be undone."""
        revised = self._revised(parent_id, parent, child)
        if status is PENDING or parent.forgotten or not (revision or revised):
            return count(parent, child, status, reason, at_ms)
        if revised and revision <= revised.revision:
            return Code.CONFLICTING_RESULT if revision == revised.revision and status != revised.status else False

        if (before := revised.status if revised else self.status_of(parent_id, parent, child)) is not None:
            parent.corrected = True
            _move(parent, child, before, status, reason)
        elif parent.resolved is None:
            if (counted := count(parent, child, status, reason, at_ms)) is not True:
                return counted
        elif refused := _take_from_resolved(parent, child, parent.resolved, at_ms):
            return refused
        else:
            _move(parent, child, parent.resolved, status, reason)
        parent.revised = parent.tied = True
        self._shelf.put(
            parent_id, (0, child), Revised(revision, status, kept_reason(reason) if status is FAILURE else None)
        )
        return True

    def _revised(self, parent_id: str, parent: Parent, child: str) -> Revised | None:
        return self._shelf.get(parent_id, (0, child)) if parent.revised and parent.holds_result(child) else None


def _take_from_resolved(parent: Parent, child: str, status: Status, at_ms: int) -> Code | None:
    """The child is one of those that `resolve_remaining` settled, unless this says why it cannot be."""
    if isinstance(refused := count(parent, child, status, None, at_ms), Code):
        return refused
    is_undeclared = parent.declared is not None and child not in parent.declared
    # Format 1 did not count the resolved children, so there the side that they are on bounds them.
    if 0 in (parent.resolved_count, parent.succeeded if status == SUCCESS else parent.failed) or (
        is_undeclared and parent.known_children() == parent.expected
    ):
        return Code.SURPLUS_CHILD
    parent.undeclared_count += is_undeclared
    parent.resolved_count = parent.resolved_count and parent.resolved_count - 1
    return None


def _move(parent: Parent, child: str, before: Status, after: Status, reason: Reason) -> None:
    gain = (after == SUCCESS) - (before == SUCCESS)
    parent.succeeded += gain
    parent.failed -= gain
    if after is SUCCESS:
        parent.successes.setdefault(child)
    else:
        parent.failures.setdefault(child, kept_reason(reason))
