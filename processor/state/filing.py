"""The ordered lists that a parent is on: by age, by deadline, by the parent above, and by when it closed."""

from processor.rules.parent import Parent
from processor.state import formats, keys
from processor.state.store import Changes

AS_OPEN, AS_CLOSED, AS_BELOW = 1, 2, 4
CLOSED_PER_KEY = 256  # A key for each closed parent would double the writes for small ones.


class Filing:
    """Collects one commit's changes to the lists."""

    def __init__(self, changes: Changes) -> None:
        self.timed: list[bytes] = []
        self.closed: list[str] = []
        self.opened = 0
        self._changes = changes

    def put(self, key: bytes, value: bytes = b"") -> None:
        self._changes[key] = value
        self.timed.append(key)

    def file(self, parent_id: str, parent: Parent) -> None:
        deadline = None
        if parent.closed_by is None:
            deadline = parent.deadline
            if not parent.filed & AS_OPEN:
                self.put(keys.timed(keys.OPEN, parent.opened_at, parent_id))
                parent.filed |= AS_OPEN
                self.opened += 1
        elif not parent.filed & AS_CLOSED:
            if parent.filed & AS_OPEN:
                self._changes[keys.timed(keys.OPEN, parent.opened_at, parent_id)] = None
                self.opened -= 1
            parent.filed = parent.filed & ~AS_OPEN | AS_CLOSED
            self.closed.append(parent_id)
        if deadline != parent.filed_deadline:
            if parent.filed_deadline is not None:
                self._changes[keys.timed(keys.DEADLINE, parent.filed_deadline, parent_id)] = None
            if deadline is not None:
                self.put(keys.timed(keys.DEADLINE, deadline, parent_id))
            parent.filed_deadline = deadline
        if parent.reports_to is not None and not parent.filed & AS_BELOW:
            self._changes[keys.below(parent.reports_to, parent_id)] = b""
            parent.filed |= AS_BELOW

    def finish(self, now_ms: int, commit: int) -> None:
        # Retention counts from the worker's clock: an old record timestamp must not cut it short.
        for number, start in enumerate(range(0, len(self.closed), CLOSED_PER_KEY)):
            self.put(keys.closed(now_ms, commit, number), formats.encode(self.closed[start : start + CLOSED_PER_KEY]))
