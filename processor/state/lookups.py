"""Look-ups over committed data. Each stops when its budget is spent, and says where to go on.

Nothing here awaits, so one call sees one commit, and holds up results for no longer than its budget.
"""

import heapq
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing
from itertools import islice, repeat, takewhile
from operator import itemgetter

from msgspec import Struct

from processor.messages.lookups import Child, ChildrenPage, ChildrenQuery, ParentsPage, ParentsQuery, Row
from processor.messages.outputs import IN_PROGRESS, Standing
from processor.messages.times import LATEST_MS, rfc3339
from processor.rules import reports, rolls, totals
from processor.rules.parent import Parent, Roll
from processor.state import archive as paged
from processor.state import formats, keys
from processor.state.ledger import Ledger
from processor.state.missing import Spent
from processor.state.store import Store

_Step = tuple[tuple[int, int], Iterable[tuple[int, str, str | None]]]  # Phase and page; each index, child and reason.

_BUDGET_SECONDS = 0.008
_CLOSED_KEY_BYTES = len(keys.closed(0, 0, 0))
_INVERTED = bytes(range(255, -1, -1))
_REPORTED, _UNREPORTED = 0, 1


def budget() -> Spent:
    return paged.budget(_BUDGET_SECONDS)


def load(store: Store, parent_id: str) -> Parent | None:
    value = store.get(keys.parent(parent_id))
    return None if value is None or (parent := formats.decode_parent(value)).unborn else parent


def oldest_open_ms(store: Store) -> int | None:
    return next((keys.time_of(key) for key, _ in store.scan(keys.OPEN)), None)


def count_overdue(store: Store, now_ms: int, most: int) -> int:
    return sum(1 for _ in islice(_until(store, keys.DEADLINE, b"", now_ms - 1), most))


def _until(store: Store, order: bytes, after: bytes, last_ms: int) -> Iterator[bytes]:
    """The places on a list by time. Deadlines are under two kinds of key."""
    kinds = (order, keys.WAITING) if order == keys.DEADLINE else (order,)
    scans = [(order + key[1:] for key, _ in store.scan(kind, kind + after[1:] + b"\0")) for kind in kinds]
    return takewhile(lambda place: keys.time_of(place) <= last_ms, heapq.merge(*scans))


# Lists of parents. Each parent has a place in the list's order, the same on every shard, so one cursor serves all.


class Stretch(Struct):
    """The matches among some shards' parents up to `reached`, or to the end if that is None. Places are in hex."""

    rows: list[tuple[str, Row]]
    reached: str | None


def order_of(query: ParentsQuery) -> bytes:
    """The kind of key that the list follows. Every place starts with it."""
    if query.reports_to is not None:
        return keys.BELOW
    if query.overdue:
        return keys.DEADLINE
    return {"open": keys.OPEN, "closed": keys.CLOSED, "all": keys.PARENT}[query.wanted_state]


def parents(stores: Sequence[Store], query: ParentsQuery, now_ms: int, spent: Spent) -> Stretch:
    rows: list[tuple[str, Row]] = []
    reached = None
    with ExitStack() as stack:  # An open iterator would keep its store from closing.
        streams = [stack.enter_context(closing(_candidates(store, query, now_ms))) for store in stores]
        for place, parent_id, store in heapq.merge(*streams, key=itemgetter(0)):
            if reached is not None and (len(rows) == query.limit or spent()):
                return Stretch(rows, reached.hex())
            reached = place
            if (parent := load(store, parent_id)) and _matches(parent, query, now_ms):
                rows.append((place.hex(), _row(parent_id, parent)))
    return Stretch(rows, None)


def merge(stretches: Sequence[Stretch], limit: int) -> ParentsPage:
    """The page ends where the first stretch does: beyond that, its shards may hold earlier matches."""
    cursor = min((stretch.reached for stretch in stretches if stretch.reached), default=None)
    merged = heapq.merge(*(stretch.rows for stretch in stretches), key=itemgetter(0))
    rows = [(place, row) for place, row in merged if cursor is None or place <= cursor]
    return ParentsPage([row for _, row in rows[:limit]], rows[limit - 1][0] if len(rows) > limit else cursor)


def _candidates(store: Store, query: ParentsQuery, now_ms: int) -> Generator[tuple[bytes, str, Store]]:
    order, after = order_of(query), bytes.fromhex(query.cursor or "")
    if order == keys.CLOSED:
        yield from ((place, parent_id, store) for place, parent_id in _closed(store, after) if place > after)
    elif order in keys.TIMED:
        last_ms = now_ms - 1 if query.overdue else _opened_by_ms(query, now_ms)
        yield from ((place, keys.parent_of(place), store) for place in _until(store, order, after, last_ms))
    else:
        prefix = order if query.reports_to is None else keys.below(query.reports_to)
        for key, _ in store.scan(prefix, prefix + after[1:] + b"\0" if after else b""):
            yield order + key[len(prefix) :], key[len(prefix) :].decode(), store


def _closed(store: Store, after: bytes) -> Iterator[tuple[bytes, str]]:
    """The latest first. A group keeps its place when its children are forgotten."""
    last = after[1:_CLOSED_KEY_BYTES].translate(_INVERTED) or b"\xff"
    scans = (store.scan_back(kind, kind + last) for kind in (keys.CLOSED, keys.FORGOTTEN))
    for key, value in heapq.merge(*scans, key=lambda item: item[0][1:], reverse=True):
        group = keys.CLOSED + key[1:].translate(_INVERTED)
        yield from ((group + parent_id.encode(), parent_id) for parent_id in sorted(formats.decode_ids(value)))


def _opened_by_ms(query: ParentsQuery, now_ms: int) -> int:
    return LATEST_MS if query.older_than_seconds is None else now_ms - 1000 * query.older_than_seconds


def _matches(parent: Parent, query: ParentsQuery, now_ms: int) -> bool:
    is_open = parent.is_open
    return (
        query.wanted_state in ("all", "open" if is_open else "closed")
        and query.outcome in (None, parent.outcome or IN_PROGRESS)
        and min(parent.opened_at, LATEST_MS) <= _opened_by_ms(query, now_ms)
        and (not query.overdue or (is_open and parent.is_over(now_ms)))
    )


def _row(parent_id: str, parent: Parent) -> Row:
    return Row(
        parent_id,
        parent.outcome or IN_PROGRESS,
        parent.reason,
        parent.expected,
        totals.required(parent),
        parent.succeeded,
        parent.failed,
        _pending(parent),
        parent.reports_to,
        rfc3339(parent.opened_at),
        None if parent.deadline is None else rfc3339(parent.deadline),
        parent.closed_by,
        parent.closed_by and rfc3339(parent.closed_at),
        parent.is_open,
        parent.count or "children",
        reports.current(parent),
        totals.totals(parent),
        parent.resolved_count,
        parent.by,
    )


def _pending(parent: Parent) -> int | None:
    return None if parent.expected is None else parent.expected - parent.succeeded - parent.failed


# One parent. A child's place is its phase, page and index there, which stay the same as the rolls grow.


def standing(ledger: Ledger, parent_id: str, parent: Parent, spent: Spent) -> Standing:
    """For a large parent, the lists of children may stop short of their usual length."""
    failed = children(ledger, parent_id, parent, ChildrenQuery("failed"), spent).children
    missing = None
    if parent.named and not parent.forgotten:
        page = children(ledger, parent_id, parent, ChildrenQuery("missing"), spent)
        missing = [child.child_id for child in page.children]
    failures = {child.child_id: child.reason for child in failed}
    return reports.standing(parent_id, parent, ledger.committed, failures, missing)


def children(ledger: Ledger, parent_id: str, parent: Parent, query: ChildrenQuery, spent: Spent) -> ChildrenPage:
    counts = totals.own_leaves(parent) if query.leaves else (parent.succeeded, parent.failed, _pending(parent))
    total = counts[("succeeded", "failed", "missing").index(query.status)]
    joined = ledger.committed.joined if query.leaves and parent.below else None
    found: list[Child] = []
    if parent.forgotten or total == 0:
        return ChildrenPage(found, total, None)
    phase, page, index = map(int, (query.cursor or "0-0-0").split("-"))
    start = phase, page
    for taken, (place, entries) in enumerate(_steps(ledger, parent_id, parent, query, start)):
        skipped = index if place == start else 0
        if taken and spent():
            return ChildrenPage(found, total, _cursor(*place, skipped))
        for at, child, reason in entries:
            if at >= skipped and not (joined and (it := joined.get(parent_id, (0, child))) and it.share.parents):
                if len(found) == query.limit:
                    return ChildrenPage(found, total, _cursor(*place, at))
                found.append(Child(child, reason))
        if len(found) == total:
            break
    return ChildrenPage(found, total, None)


def _cursor(phase: int, page: int, index: int) -> str:
    return f"{phase}-{page}-{index}"


def _steps(
    ledger: Ledger, parent_id: str, parent: Parent, query: ChildrenQuery, start: tuple[int, int]
) -> Iterator[_Step]:
    """Those who reported the status, then the named who did not report, if it is theirs too."""
    if query.status != "missing" and start[0] == _REPORTED:
        roll = Roll.FAILURES if query.status == "failed" else Roll.SUCCESSES
        for page, held in enumerate(rolls.pages(ledger.archive, parent_id, parent, roll, start[1]), start[1]):
            yield (_REPORTED, page), rolls.as_corrected(ledger.committed, parent_id, parent, roll, held)
    if parent.named and parent.resolved == {"failed": "failure", "succeeded": "success"}.get(query.status):
        search, reason = ledger.archive.look_up(parent_id, parent), parent.note if query.status == "failed" else None
        for step, found in search.steps(parent, start[1] if start[0] == _UNREPORTED else 0):
            yield (_UNREPORTED, step), zip(found, found.values(), repeat(reason))
