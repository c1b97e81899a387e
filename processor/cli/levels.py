"""Which of the parents below to show, when a file may have 100,000: a few of each level, the unfinished first."""

import time
from collections import deque
from dataclasses import dataclass, field
from itertools import islice

from processor.cli.asking import Worker
from processor.messages.lookups import Row
from processor.messages.outputs import FAILED, IN_PROGRESS, Standing

_MOST = 50
_MOST_ON_FIRST_LEVEL = 20
_MOST_UNDER_OTHERS = 5
_SEARCH_SECONDS = 5


@dataclass
class Sample:
    rows: list[Row] = field(default_factory=list)
    is_whole: bool = True


def sample_below(worker: Worker, top: Standing) -> Sample:
    sample, end = Sample(), time.monotonic() + _SEARCH_SECONDS
    uppers, seen = deque[Row | Standing]([top]), {top.parent_id}
    while uppers and len(sample.rows) < _MOST and time.monotonic() < end:
        upper = uppers.popleft()
        most = min(_MOST_ON_FIRST_LEVEL if upper is top else _MOST_UNDER_OTHERS, _MOST - len(sample.rows))
        level = _level(worker, upper, most + 1, end)
        rows = [row for row in level[:most] if row.parent_id not in seen]  # A cycle stands until it is refused.
        sample.is_whole &= len(level) <= most
        sample.rows += rows
        seen.update(row.parent_id for row in rows)
        uppers += (row for row in rows if row.totals)
    sample.is_whole &= not uppers and time.monotonic() < end
    return sample


def _level(worker: Worker, upper: Row | Standing, most: int, end: float) -> list[Row]:
    """The open ones, then the failed, then the rest. A short level needs no search."""

    def first(**wanted: str) -> dict[str, Row]:
        rows = worker.parents(most, end - time.monotonic(), reports_to=upper.parent_id, **wanted)
        return {row.parent_id: row for row in islice(rows, most)}

    if len(found := first()) == most:
        found |= (unfinished := first(state="open"))
        if len(unfinished) < most and upper.failed:
            found |= first(outcome=FAILED)
    return sorted(found.values(), key=_urgency)[:most]


def _urgency(row: Row) -> tuple[bool, bool, bool, str]:
    return not row.is_open, row.outcome != IN_PROGRESS, row.outcome != FAILED, row.parent_id
