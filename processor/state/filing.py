"""The ordered lists that a parent is on: by age, by deadline, by its time to wake, by the one above, and by closing."""

from itertools import islice

from processor.rules import timing
from processor.rules.parent import Parent
from processor.state import formats, keys
from processor.state.store import Changes, Store

AS_OPEN, AS_CLOSED, AS_BELOW, AS_WAITING = 1, 2, 4, 8
CLOSED_PER_KEY = 256  # A key for each closed parent would double the writes for small ones.


class Filing:
    """Collects one commit's changes to the lists."""

    def __init__(self, changes: Changes) -> None:
        self.timed: list[bytes] = []
        self.closed: list[str] = []
        self.opened = 0
        self.has_moved_orders = False
        self._changes = changes

    def put(self, key: bytes, value: bytes = b"") -> None:
        self._changes[key] = value
        self.timed.append(key)

    def file(self, parent_id: str, parent: Parent) -> None:
        deadline = None
        if parent.is_open:
            deadline = parent.deadline
            if not parent.filed & AS_OPEN and not parent.unborn:
                self.put(keys.timed(keys.OPEN, parent.opened_at, parent_id))
                parent.filed |= AS_OPEN
                self.opened += 1
        elif not parent.filed & AS_CLOSED:
            if parent.filed & AS_OPEN:
                self._changes[keys.timed(keys.OPEN, parent.opened_at, parent_id)] = None
                self.opened -= 1
            parent.filed = parent.filed & ~AS_OPEN | AS_CLOSED
            self.closed.append(parent_id)
        if deadline != parent.filed_deadline or parent.filed & AS_WAITING or parent.held or parent.below:
            self._file_times(parent_id, parent, deadline)
        if (parent.below or parent.filed_order is not None) and (
            order := timing.order_ms(parent)
        ) != parent.filed_order:
            if parent.filed_order is not None:
                self._changes[keys.timed(keys.ORDER, parent.filed_order, parent_id)] = None
            if order is not None:
                self.put(keys.timed(keys.ORDER, order, parent_id))
            parent.filed_order, self.has_moved_orders = order, True
        if parent.reports_to is not None and not parent.filed & AS_BELOW:
            self._changes[keys.below(parent.reports_to, parent_id)] = b""
            parent.filed |= AS_BELOW

    def unlink(self, parent_id: str, parent: Parent, above: str) -> None:
        self._changes[keys.below(above, parent_id)] = None
        parent.filed &= ~AS_BELOW

    def _file_times(self, parent_id: str, parent: Parent, deadline: int | None) -> None:
        """A parent that wakes at its deadline is on one list. Any other keeps its deadline where no sweep looks."""
        wake = timing.wake_ms(parent)
        before = self._time_keys(parent_id, parent)
        parent.filed_deadline, parent.filed_wake = deadline, None if wake == deadline else wake
        parent.filed = parent.filed & ~AS_WAITING | (0 if wake == deadline else AS_WAITING)
        after = self._time_keys(parent_id, parent)
        self._changes.update({key: None for key in before if key not in after})
        for key in after:
            if key not in before:
                self.put(key)

    @staticmethod
    def _time_keys(parent_id: str, parent: Parent) -> list[bytes]:
        kind = keys.WAITING if parent.filed & AS_WAITING else keys.DEADLINE
        times = (kind, parent.filed_deadline), (keys.WAKE, parent.filed_wake)
        return [keys.timed(kind, at_ms, parent_id) for kind, at_ms in times if at_ms is not None]

    def first_order_ms(self, store: Store) -> int | None:
        """As of this commit. The one before must have been applied."""
        stored = islice((key for key, _ in store.scan(keys.ORDER) if key not in self._changes), 1)
        return min(map(keys.time_of, [*stored, *(key for key in self.timed if key[:1] == keys.ORDER)]), default=None)

    def finish(self, now_ms: int, commit: int) -> None:
        # Retention counts from the worker's clock: an old record timestamp must not cut it short.
        for number, start in enumerate(range(0, len(self.closed), CLOSED_PER_KEY)):
            self.put(keys.closed(now_ms, commit, number), formats.encode(self.closed[start : start + CLOSED_PER_KEY]))
