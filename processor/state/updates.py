"""The look-up values of the parents that have changed, for the updates topic.

A commit that changes a parent also stores a key that says so, under the number of a round. A later commit deletes that
key and writes the parent's committed value, so no crash loses an update. A round has each parent once, takes no more
parents once it has begun, and begins a second after the one before has ended.
"""

from itertools import islice

from processor.messages import limits
from processor.messages.encoding import encode_output
from processor.rules.parent import Parent
from processor.state import archive, keys, lookups
from processor.state.ledger import Ledger

GAP_SECONDS = 1.0
PARENTS_PER_STEP = 2048
_SECONDS_PER_STEP = 0.03
_REMEMBERED_PARENTS = 4096
_VALUE_BYTES = limits.SENT_RECORD_BYTES - 4096  # The key and the headers have the rest.


class Updates:
    def __init__(self, ledger: Ledger, now: float) -> None:
        self._ledger = ledger
        self._round: int | None = None  # The one under way.
        self._has_ended = False  # In the commit at hand.
        self._next_round_at = now + GAP_SECONDS  # The leader before may have written one just now.
        self._written: dict[str, int] = {}  # Hashes. Much of what a parent stores does not show in its value.
        self._open_round()

    def step(self, now: float) -> None:
        """Add a bounded part of what is due to the outbox. Only just before a seal, with no commit in flight."""
        ledger = self._ledger
        if self._round is None and now < self._next_round_at:
            return
        if not (marks := [key for key, _ in islice(ledger.store.scan(keys.UPDATE), PARENTS_PER_STEP + 1)]):
            return
        self._round = keys.time_of(marks[0])
        if self._round == ledger.update_round:
            self._open_round()
        ledger.outbox.begin_step()
        spent = archive.budget(_SECONDS_PER_STEP)
        for taken, key in enumerate(marks):
            if keys.time_of(key) != self._round:
                break
            if taken == PARENTS_PER_STEP or ledger.outbox.is_full or (taken and spent()):
                return
            ledger.changes[key] = None
            self._write(keys.parent_of(key))
        self._round, self._has_ended = None, True

    def committed(self, now: float) -> float | None:
        """Follows each commit. Returns the seconds until the next step is due, or None if no update waits."""
        if self._has_ended:
            self._has_ended, self._next_round_at = False, now + GAP_SECONDS
        if next(self._ledger.store.scan(keys.UPDATE), None) is None:
            return None
        return 0 if self._round is not None else max(0, self._next_round_at - now)

    def _open_round(self) -> None:
        """Its number is above all that are stored, since each of those was fixed before its own commit."""
        self._ledger.update_round = self._ledger.position.commits + 1

    def _write(self, parent_id: str) -> None:
        before = self._written.pop(parent_id, None)
        if (parent := lookups.load(self._ledger.store, parent_id)) is None:
            return
        value = self._value(parent_id, parent)
        if hash(value) != before:
            self._ledger.outbox.update(parent_id, value)
        if len(self._written) == _REMEMBERED_PARENTS:
            self._written.clear()
        self._written[parent_id] = hash(value)

    def _value(self, parent_id: str, parent: Parent) -> bytes:
        standing = lookups.standing(self._ledger, parent_id, parent, lookups.budget())
        # Only with a full history and both lists at their longest, in characters that JSON escapes.
        while len(value := encode_output(standing)) > _VALUE_BYTES:
            standing.failed_children.pop()
        return value
