"""A parent as the outside sees it: its outcome, its summary, its roll-up, and how it stands."""

from typing import Any

from processor.messages.encoding import Verbatim, encode_input
from processor.messages.inputs import Result
from processor.messages.lookups import Stage
from processor.messages.outputs import (
    FAILED,
    IN_PROGRESS,
    PASSED_WITH_ERRORS,
    FailedChild,
    Outcome,
    Source,
    Standing,
    Summary,
)
from processor.messages.records import Record
from processor.messages.statuses import FAILURE, SUCCESS
from processor.messages.times import rfc3339
from processor.rules import rolls, totals
from processor.rules.parent import Archive, Children, Parent
from processor.rules.shelves import Shelves

Facts = tuple[Any, ...]


def metadata(parent_id: str, parent: Parent, archive: Archive | None) -> bytes | None:
    return archive.metadata(parent_id) if archive is not None and parent.metadata == b"" else parent.metadata


def facts(parent_id: str, parent: Parent, shelves: Shelves, failures: Children | None = None) -> Facts:
    """The fields that outcomes, summaries and standings share, after `id`."""
    if failures is None and parent.failed and not parent.forgotten:
        failures = rolls.first_failures(shelves, parent_id, parent)
    partition, offset = parent.source_partition, parent.source_offset
    return (
        parent_id,
        parent.outcome or IN_PROGRESS,
        parent.reason,
        parent.expected,
        parent.required if parent.count is None else totals.required(parent),
        parent.succeeded,
        parent.failed,
        None if parent.expected is None else parent.expected - parent.succeeded - parent.failed,
        parent.percentage,
        list(map(FailedChild, failures, failures.values())) if failures else [],
        parent.reports_to,
        None if parent.metadata is None else Verbatim(metadata(parent_id, parent, shelves.archive) or b""),
        parent.note,
        None if partition is None or offset is None else Source(partition, offset),
        parent.outcome and rfc3339(parent.decided_at),
        totals.totals(parent) if parent.closed_by and (parent.below or parent.count) else None,
        parent.resolved_count,
        parent.by,
    )


def outcome(parent_id: str, parent: Parent, shelves: Shelves, shared: Facts | None = None) -> Outcome:
    return Outcome("outcome/" + parent_id, *(shared or facts(parent_id, parent, shelves)))


def summary(parent_id: str, parent: Parent, shelves: Shelves, shared: Facts) -> Summary:
    return Summary(
        "summary/" + parent_id,
        *shared,
        closed_by=parent.closed_by or "complete",
        closed_at=rfc3339(parent.closed_at),
        missing_children=missing(parent_id, parent, shelves) if parent.named else None,
    )


def missing(parent_id: str, parent: Parent, shelves: Shelves) -> list[str]:
    return [] if parent.closed_by == "complete" else rolls.first_unreported(shelves.archive, parent_id, parent)


def current(parent: Parent) -> Stage:
    return decision[0] if (decision := totals.decide(parent)) else IN_PROGRESS


def standing(
    parent_id: str, parent: Parent, shelves: Shelves, failures: Children | None, missing: list[str] | None
) -> Standing:
    """The caller finds the children, because a look-up may spend only so long on that."""
    values = "summary/" + parent_id, *facts(parent_id, parent, shelves, failures)
    shared: dict[str, Any] = dict(zip(Outcome.__struct_fields__, values, strict=True))
    shared["totals"] = totals.totals(parent)
    return Standing(
        **shared,
        closed_by=parent.closed_by,
        closed_at=parent.closed_by and rfc3339(parent.closed_at),
        missing_children=missing,
        opened_at=rfc3339(parent.opened_at),
        deadline=None if parent.deadline is None else rfc3339(parent.deadline),
        children_forgotten=parent.forgotten,
        is_open=parent.is_open,
        count=parent.count or "children",
        current=current(parent),
        revision=parent.amended[0] if parent.amended else None,
        history=[repair for _, repair in shelves.history.scan(parent_id, (0, ""))] if parent.repairs else [],
    )


def roll_up(parent_id: str, parent: Parent, above: str) -> Record:
    """The outcome as a result for the parent above, with the deciding record's time and place."""
    status, reason = (FAILURE, parent.reason) if parent.outcome == FAILED else (SUCCESS, None)
    return Record(
        above.encode(),
        encode_input(Result(parent_id=above, child_id=parent_id, status=status, reason=reason)),
        max(parent.decided_at, parent.earliest_roll_up_ms),
        parent.source_offset,
        parent.source_partition,
        with_errors=parent.outcome == PASSED_WITH_ERRORS,
        untimed=parent.decided_untimed,
        rolled_up=True,
    )
