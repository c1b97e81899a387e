"""When a record or a deadline may act, so that a verdict depends on the records and not on when they were read.

The horizon is a time before which every record sent, and all that it set off, has reached its parent. A parent has
settled a time when the horizon is past it and nothing below the parent is due by then, so the lowest act first.

- A deadline fires once it is settled. One from the `timeout_seconds` setting goes on waiting while an open parent
  below has a deadline.
- A record stamped after the deadline is held until the deadline fires or moves.
- A record whose order among those of other partitions could change the verdict is held until its time is settled.
- Held records are applied in order of time, and later ones wait behind them.
"""

import math

from processor.messages.decoding import Decoded
from processor.messages.inputs import Cancel, ResolveRemaining, RollUp, Terms
from processor.messages.notices import Notice, Wait
from processor.messages.records import Record
from processor.messages.times import in_range
from processor.rules.parent import Held, Parent, Place
from processor.rules.shelves import Kept, Shelf

_KEPT_PER_STEP = 512
_KEPT_BYTES_PER_STEP = 1 << 20


def is_settled(parent: Parent, at_ms: int, horizon_ms: float) -> bool:
    return at_ms < horizon_ms and not _is_due_below(parent, at_ms)


def _due_below_ms(parent: Parent) -> int | None:
    return None if parent.below is None or parent.below.first_due is None else parent.below.first_due[0]


def _is_due_below(parent: Parent, at_ms: int) -> bool:
    return parent.closed_by is None and (below_ms := _due_below_ms(parent)) is not None and below_ms <= at_ms


def is_past_deadline(parent: Parent, at_ms: float) -> bool:
    return parent.closed_by is None and parent.deadline is not None and at_ms > parent.deadline


def waits_for_below(parent: Parent) -> bool:
    return not parent.deadline_given and parent.below is not None and parent.below.timed > 0


def may_apply(parent: Parent, message: Decoded | Notice, at_ms: int, horizon_ms: float) -> bool:
    if parent.closed_by is not None:
        return True
    if is_past_deadline(parent, at_ms):
        return False
    return not _order_matters(parent, message) or is_settled(parent, at_ms - 1, horizon_ms)


def _order_matters(parent: Parent, message: Decoded | Notice) -> bool:
    if type(message) is Wait:
        return parent.unborn
    if type(message) is not RollUp:
        return type(message) in (Cancel, ResolveRemaining)
    if parent.expected is None:  # Its terms, the deadline among them, may still be on their way.
        return True
    if parent.outcome is not None or parent.expected - parent.succeeded - parent.failed == 1:
        return False
    # The order decides whether an early pass has errors, and the time with which the outcome rolls up.
    return (parent.required != parent.expected and parent.decide != "when_complete") or parent.reports_to is not None


def next_ms(parent: Parent) -> int | None:
    """The earliest time that the parent must settle before it acts again."""
    deadline = None if parent.closed_by is not None or waits_for_below(parent) else parent.deadline
    return _earliest(deadline, None if parent.held is None else parent.held.first[0] - 1)


def wake_ms(parent: Parent) -> int | None:
    """The parent has work once the horizon is past this time. None while it waits for a report from below."""
    at_ms = next_ms(parent)
    return None if at_ms is None or _is_due_below(parent, at_ms) else at_ms


def due_ms(parent: Parent) -> int | None:
    """The earliest time on which the parent, or any below it, has yet to act."""
    at_ms = _earliest(next_ms(parent), _due_below_ms(parent))
    return None if at_ms is None else in_range(at_ms)


def _earliest(one: int | None, other: int | None) -> int | None:
    return other if one is None else one if other is None else min(one, other)


def judged_ms(parent: Parent, record: Record, at_ms: int) -> int:
    """A record with no time of its own comes before the deadline, also one that was set while it was held."""
    return min(at_ms, parent.deadline) if record.untimed and parent.deadline is not None else at_ms


def holding_time(parent: Parent, record: Record, message: Decoded | Notice) -> int | None:
    """The time under which the record must be held, or None if it applies now."""
    at_ms, held = judged_ms(parent, record, in_range(record.timestamp)), parent.held
    if held is not None:
        if record.is_input:
            at_ms = max(at_ms, held.floors_ms.get(record.partition or 0, 0))
        if at_ms >= held.first[0]:
            return at_ms
    return None if may_apply(parent, message, at_ms, -math.inf) else at_ms


def hold(shelf: Shelf[Kept], parent_id: str, parent: Parent, kept: Kept, at_ms: int) -> None:
    record, message = kept
    # Within a millisecond, by the offset of the record behind it. Deadlines have none, and come last.
    offset = "~" if record.offset is None else f"{record.offset:016x}"
    place = at_ms, f"{offset}{parent.held.serial if parent.held else 0:012x}"
    held = parent.held = parent.held or Held(place)
    held.first, held.serial = min(held.first, place), held.serial + 1
    if record.is_input and not is_past_deadline(parent, at_ms):
        held.floors_ms[record.partition or 0] = at_ms
    if held.above is None and isinstance(message, Terms) and message.reports_to not in (None, "", parent_id):
        held.above = str(message.reports_to)[:256]
    shelf.put(parent_id, place, kept)


def first_held(shelf: Shelf[Kept], parent_id: str, parent: Parent) -> list[tuple[Place, Kept]]:
    """A step's worth of the parent's held records."""
    found, size_bytes = [], 0
    for place, kept in shelf.scan(parent_id, parent.held.first) if parent.held else ():
        found.append((place, kept))
        size_bytes += len(kept[0].value or b"") + sum(len(value or b"") for _, value in kept[0].headers)
        if len(found) == _KEPT_PER_STEP or size_bytes > _KEPT_BYTES_PER_STEP:
            break
    return found
