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
from processor.messages.inputs import Amend, Cancel, Repair, RollUp, Terms
from processor.messages.notices import Change, Notice, Order
from processor.messages.records import Record
from processor.messages.times import in_range
from processor.rules.parent import Below, Held, Parent, Place
from processor.rules.shelves import Joined, Kept, Shelf

AT_ONCE_MS = 0

_KEPT_ORDERS = 1000
_KEPT_PER_STEP = 512
_KEPT_BYTES_PER_STEP = 1 << 20


def is_settled(parent: Parent, at_ms: int, horizon_ms: float) -> bool:
    return at_ms < horizon_ms and not _is_due_below(parent, at_ms)


def _due_below_ms(parent: Parent) -> int | None:
    return None if parent.below is None or parent.below.first_due is None else parent.below.first_due[0]


def _is_due_below(parent: Parent, at_ms: int) -> bool:
    return parent.is_open and (below_ms := _due_below_ms(parent)) is not None and below_ms <= at_ms


def is_past_deadline(parent: Parent, at_ms: float) -> bool:
    return parent.is_open and parent.deadline is not None and at_ms > parent.deadline


def waits_for_below(parent: Parent) -> bool:
    return not parent.deadline_given and parent.below is not None and parent.below.sums.timed > 0


def may_apply(parent: Parent, message: Decoded | Notice, at_ms: int, horizon_ms: float) -> bool:
    if not parent.is_open:
        return True
    if is_past_deadline(parent, at_ms):
        return False
    return not _order_matters(parent, message) or is_settled(parent, at_ms - 1, horizon_ms)


def _order_matters(parent: Parent, message: Decoded | Notice) -> bool:
    if type(message) is Change:
        # A verdict by leaves, here or above, takes the totals as they were at the last summary below.
        return parent.unborn or (message.is_closed and (parent.count == "leaves" or parent.reports_to is not None))
    if type(message) is not RollUp:
        return isinstance(message, Repair)
    if parent.expected is None:  # Its terms, the deadline among them, may still be on their way.
        return True
    if (
        parent.outcome is not None
        or parent.count == "leaves"
        or parent.expected - parent.succeeded - parent.failed == 1
    ):
        return False
    # The order decides whether an early pass has errors, and the time with which the outcome rolls up.
    return (parent.required != parent.expected and parent.decide != "when_complete") or parent.reports_to is not None


def next_ms(parent: Parent) -> int | None:
    """The earliest time that the parent must settle before it acts again."""
    deadline = None if not parent.is_open or waits_for_below(parent) else parent.deadline
    passing_ms = parent.passing[0].record.timestamp - 1 if parent.passing else None
    return _earliest(_earliest(deadline, passing_ms), None if parent.held is None else parent.held.first[0] - 1)


def order_ms(parent: Parent) -> int | None:
    """While a repair has yet to be sent down, no horizon may pass this time: a deadline below would outrun it."""
    times_ms = [*(parent.held.orders_ms if parent.held else ()), *(it.record.timestamp for it in parent.passing or ())]
    below_ms = _due_below_ms(parent)
    return max(min(times_ms), below_ms) if times_ms and below_ms is not None else None


def wake_ms(parent: Parent) -> int | None:
    """The parent has work once the horizon is past this time. None while it waits for a report from below."""
    at_ms = next_ms(parent)
    return None if at_ms is None or _is_due_below(parent, at_ms) else at_ms


def due_ms(parent: Parent) -> int | None:
    """The earliest time on which the parent, or any below it, has yet to act."""
    at_ms = _earliest(next_ms(parent), _due_below_ms(parent))
    return None if at_ms is None else in_range(at_ms)


def set_due(shelf: Shelf[bool], parent_id: str, below: Below, child: str, joined: Joined, due_ms: int | None) -> None:
    """Note when a parent below is next due."""
    before_ms, joined.due_ms = joined.due_ms, due_ms
    if before_ms == due_ms:
        return
    if before_ms is not None:
        shelf.remove(parent_id, (before_ms, child))
        if below.first_due == (before_ms, child):
            below.first_due = shelf.first(parent_id, (before_ms, child))
    if due_ms is not None:
        shelf.put(parent_id, (due_ms, child), True)
        below.first_due = min(below.first_due or (due_ms, child), (due_ms, child))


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
        # A change below commutes with all but the users' own records.
        if at_ms >= held.first[0] and (held.floors_ms or type(message) is not Change):
            return at_ms
    return None if may_apply(parent, message, at_ms, -math.inf) else at_ms


def hold(shelf: Shelf[Kept], parent_id: str, parent: Parent, kept: Kept, at_ms: int) -> None:
    record, message = kept
    # Within a millisecond, by the offset of the record behind it. Deadlines have none, and come last.
    offset = "" if type(message) is Change else "~" if record.offset is None else f"{record.offset:016x}"
    place = at_ms, f"{offset} {parent.held.serial if parent.held else 0:012x}"
    held = parent.held = parent.held or Held(place)
    held.first, held.serial = min(held.first, place), held.serial + 1
    if record.is_input and not is_past_deadline(parent, at_ms):
        held.floors_ms[record.partition or 0] = at_ms
    if held.above is None and isinstance(message, Terms) and message.reports_to not in (None, "", parent_id):
        held.above = str(message.reports_to)[:256]
    if isinstance(message, Cancel | Amend | Order):
        held.orders_ms = sorted([*held.orders_ms, at_ms])[:_KEPT_ORDERS]
    parent.tied = True
    shelf.put(parent_id, place, kept)


def release(shelf: Shelf[Kept], parent_id: str, parent: Parent, place: Place, message: Decoded | Notice) -> None:
    """The record has been applied. After the last of a step, call `find_first_held`."""
    shelf.remove(parent_id, place)
    if parent.held and isinstance(message, Cancel | Amend | Order) and place[0] in parent.held.orders_ms:
        parent.held.orders_ms.remove(place[0])


def find_first_held(shelf: Shelf[Kept], parent_id: str, parent: Parent) -> None:
    if parent.held is not None:
        if first := shelf.first(parent_id, parent.held.first):
            parent.held.first = first
        else:
            parent.held = None
            parent.tied = bool(parent.link or parent.unborn or parent.below or parent.revised)


def first_held(shelf: Shelf[Kept], parent_id: str, parent: Parent) -> list[tuple[Place, Kept]]:
    """A step's worth of the parent's held records."""
    found, size_bytes = [], 0
    for place, kept in shelf.scan(parent_id, parent.held.first) if parent.held else ():
        found.append((place, kept))
        size_bytes += len(kept[0].value or b"") + sum(len(value or b"") for _, value in kept[0].headers)
        if len(found) == _KEPT_PER_STEP or size_bytes > _KEPT_BYTES_PER_STEP:
            break
    return found
