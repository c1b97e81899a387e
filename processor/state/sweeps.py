"""What time does to a shard: deadlines, then both stages of retention, in bounded steps.

A step runs just before a seal, with no commit in flight, so the store and the working set hold the whole truth.
The horizon is a time before which every record sent, and its roll-ups, has been committed.
"""

from dataclasses import dataclass
from itertools import islice, takewhile

from processor.rules.parent import Roll
from processor.state import formats, keys
from processor.state.ledger import Ledger
from processor.state.store import Store

PARENTS_PER_STEP = 512  # Results wait for a few steps of every shard.
PAGES_PER_STEP = 2048


@dataclass(frozen=True)
class Retention:
    children_ms: int
    parent_ms: int


def due_times_ms(store: Store, retention: Retention) -> list[int]:
    """For deadlines and each stage of retention: nothing is due until the horizon is past this time."""
    waits = {keys.DEADLINE: 0, keys.CLOSED: retention.children_ms, keys.FORGOTTEN: retention.parent_ms}
    return [at + wait for kind, wait in waits.items() if (at := store.earliest_ms(kind)) is not None]


def sweep(ledger: Ledger, horizon_ms: int, retention: Retention) -> bool:
    """Take one step. False if nothing was due."""
    return (
        _fire_deadlines(ledger, horizon_ms)
        | _forget_children(ledger, horizon_ms - retention.children_ms)
        | _drop_parents(ledger, horizon_ms - retention.parent_ms)
    )


def _due(store: Store, kind: bytes, before_ms: int) -> "takewhile[tuple[bytes, bytes]]":
    return takewhile(lambda item: keys.time_of(item[0]) < before_ms, store.scan(kind))


def _fire_deadlines(ledger: Ledger, horizon_ms: int) -> bool:
    due = [keys.parent_of(key) for key, _ in islice(_due(ledger.store, keys.DEADLINE, horizon_ms), PARENTS_PER_STEP)]
    ledger.load(due)
    for parent_id in due:
        ledger.engine.expire(parent_id, horizon_ms)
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
    groups = _closed_groups(ledger, keys.FORGOTTEN, before_ms)
    for key, parent_ids in groups:
        for parent_id in parent_ids:
            parent = ledger.parents.pop(parent_id)
            ledger.changes[keys.parent(parent_id)] = None
            if parent.reports_to is not None:
                ledger.changes[keys.below(parent.reports_to, parent_id)] = None
        ledger.changes[key] = None
    return bool(groups)
