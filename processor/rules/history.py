"""The last repairs of a parent: who made each, why, and what it changed."""

from typing import Any, Literal

from processor.messages import limits
from processor.messages.outputs import Repaired
from processor.messages.times import rfc3339
from processor.rules.parent import Parent
from processor.rules.shelves import Shelf

Kind = Literal["cancel", "resolve_remaining", "amend"]


def snapshot(parent: Parent) -> dict[str, Any]:
    """What a repair may change, under the names and in the forms of a look-up."""
    return {
        "expected": parent.expected,
        "threshold_percentage": parent.percentage
        if type(parent.percentage) in (int, type(None))
        else str(parent.percentage),
        "min_successes": parent.min_successes,
        "deadline": None if parent.deadline is None else rfc3339(parent.deadline),
        "revision": parent.amended[0] if parent.amended else None,
        "succeeded": parent.succeeded,
        "failed": parent.failed,
        "outcome": parent.outcome,
        "closed_by": parent.closed_by,
        "is_open": parent.is_open,
        "cancels_below": parent.cancelled_by is not None and bool(parent.below and parent.below.joined),
    }


def note(shelf: Shelf[Repaired], parent_id: str, parent: Parent, before: dict[str, Any], repair: Repaired) -> None:
    """Keep the repair, if it has changed anything."""
    repair.changes = {name: (before[name], value) for name, value in snapshot(parent).items() if value != before[name]}
    if repair.changes:
        shelf.put(parent_id, (parent.repairs, ""), repair)
        if parent.repairs >= limits.HISTORY:
            shelf.remove(parent_id, (parent.repairs - limits.HISTORY, ""))
        parent.repairs += 1
