"""What time does to a shard: deadlines and held records, then both stages of retention, in bounded steps.

A step runs just before a seal, with no commit in flight, so the store and the working set hold the whole truth.
The horizon is a time before which every record sent, and all that it set off, has been committed.
"""

import heapq
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice, takewhile

from processor.rules.parent import Roll
from processor.state import formats, keys, retelling
from processor.state.ledger import Ledger
from processor.state.store import Store

PARENTS_PER_STEP = 512  # Results wait for a few steps of every shard.
PAGES_PER_STEP = 2048
BYTES_PER_STEP = 4 << 20
_PARENTS_PER_LOAD = 64


@dataclass(frozen=True)
class Retention:
    children_ms: int
    parent_ms: int


def due_times_ms(store: Store, retention: Retention) -> list[int]:
    """For each kind of work: nothing is due until the horizon is past this time."""
    waits = {keys.DEADLINE: 0, keys.WAKE: 0, keys.CLOSED: retention.children_ms, keys.FORGOTTEN: retention.parent_ms}
    return [at + wait for kind, wait in waits.items() if (at := store.earliest_ms(kind)) is not None]


def sweep(ledger: Ledger, horizon_ms: int, retention: Retention) -> bool:
    """Take one step. False if nothing was due. A horizon of 0 is none."""
    if retelling.step(ledger):
        return True
    return bool(horizon_ms) and (
        _wake(ledger, horizon_ms)
        | _forget_children(ledger, horizon_ms - retention.children_ms)
        | _drop_parents(ledger, horizon_ms - retention.parent_ms)
    )


def _due(store: Store, kind: bytes, before_ms: int) -> Iterator[tuple[bytes, bytes]]:
    return takewhile(lambda item: keys.time_of(item[0]) < before_ms, store.scan(kind))


def _wake(ledger: Ledger, horizon_ms: int) -> bool:
    lists = [(key[1:] for key, _ in _due(ledger.store, kind, horizon_ms)) for kind in (keys.DEADLINE, keys.WAKE)]
    due = [keys.place_of(rest)[1] for rest in islice(heapq.merge(*lists), PARENTS_PER_STEP)]
    del lists  # Their iterators would keep the store from closing.
    full_bytes = ledger.pending_bytes + BYTES_PER_STEP
    ledger.begin_step()
    for number, parent_id in enumerate(due):
        if number % _PARENTS_PER_LOAD == 0:
            ledger.load(due[number : number + _PARENTS_PER_LOAD])
        if not ledger.wake(parent_id, horizon_ms) or ledger.pending_bytes > full_bytes:
            break
    return bool(due)


def _closed_groups(ledger: Ledger, kind: bytes, before_ms: int) -> list[tuple[bytes, list[str]]]:
    """Due groups of closed parents, loaded."""
    groups, size = [], 0
    for key, value in _due(ledger.store, kind, before_ms):
        groups.append((key, formats.decode_ids(value)))
        if (size := size + len(groups[-1][1])) >= PARENTS_PER_STEP:
            break
    ledger.load(parent_id for _, parent_ids in groups for parent_id in parent_ids)
    return groups


def _forget_children(ledger: Ledger, before_ms: int) -> bool:
    # The parent's own record stays: a redelivered child would otherwise reopen it.
    groups, pages = _closed_groups(ledger, keys.CLOSED, before_ms), PAGES_PER_STEP
    for key, parent_ids in groups:
        for parent_id in parent_ids:
            parent = ledger.parents[parent_id]
            parent.forget_children()
            if parent.revised and (pages := pages - ledger.overlay.clear((keys.REVISED,), parent_id, pages + 1)) < 0:
                return True
            parent.revised = parent.corrected = False
            if parent.archived is None:
                continue
            ledger.archive.release(parent_id)
            for roll in Roll:
                while parent.archived[roll]:
                    if (pages := pages - 1) < 0:
                        return True  # The group stays due, and the next step goes on from here.
                    parent.archived[roll] -= 1
                    ledger.changes[keys.page(parent_id, roll, parent.archived[roll])] = None
            parent.archived = None
        ledger.changes[key] = None
        ledger.filing.put(keys.FORGOTTEN + key[1:], formats.encode(parent_ids))
    return bool(groups)


def _drop_parents(ledger: Ledger, before_ms: int) -> bool:
    groups, room = _closed_groups(ledger, keys.FORGOTTEN, before_ms), PAGES_PER_STEP
    for key, parent_ids in groups:
        for parent_id in parent_ids:
            if (parent := ledger.parents[parent_id]).below or parent.repairs:
                room -= ledger.overlay.clear((keys.HISTORY, keys.DUE, keys.JOINED), parent_id, room + 1)
                if room < 0:
                    return True  # As above.
                parent.below, parent.repairs, parent.passing = None, 0, None
        for parent_id in parent_ids:
            ledger.drop(parent_id)
        ledger.changes[key] = None
    return bool(groups)
