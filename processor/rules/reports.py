"""A parent as the outside sees it: its outcome, its summary, its roll-up, and how it stands."""

from typing import Any

from processor.messages.encoding import Verbatim, encode_input
from processor.messages.inputs import Result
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
from processor.messages.records import Incoming, Record
from processor.messages.statuses import FAILURE, SUCCESS
from processor.messages.times import rfc3339
from processor.rules import rolls
from processor.rules.parent import Archive, Parent


def metadata(parent_id: str, parent: Parent, archive: Archive | None) -> bytes | None:
    return archive.metadata(parent_id) if archive is not None and parent.metadata == b"" else parent.metadata


def facts(parent_id: str, parent: Parent, archive: Archive | None) -> tuple[Any, ...]:
    """The fields that outcomes, summaries and standings share, after `id`."""
    failures = rolls.first_failures(archive, parent_id, parent) if parent.failed and not parent.forgotten else None
    partition, offset = parent.source_partition, parent.source_offset
    return (
        parent_id,
        parent.outcome or IN_PROGRESS,
        parent.reason,
        parent.expected,
        parent.required,
        parent.succeeded,
        parent.failed,
        None if parent.expected is None else parent.expected - parent.succeeded - parent.failed,
        parent.percentage,
        list(map(FailedChild, failures, failures.values())) if failures else [],
        parent.reports_to,
        None if parent.metadata is None else Verbatim(metadata(parent_id, parent, archive) or b""),
        parent.note,
        None if partition is None or offset is None else Source(partition, offset),
        parent.outcome and rfc3339(parent.decided_at),
    )


def outcome(parent_id: str, shared: tuple[Any, ...]) -> Outcome:
    return Outcome("outcome/" + parent_id, *shared)


def summary(parent_id: str, parent: Parent, archive: Archive | None, shared: tuple[Any, ...]) -> Summary:
    missing = _missing(parent_id, parent, archive) if parent.named else None
    fields: tuple[Any, ...] = (*shared, parent.closed_by, rfc3339(parent.closed_at), missing)
    return Summary("summary/" + parent_id, *fields)


def standing(parent_id: str, parent: Parent, archive: Archive | None, missing: list[str] | None) -> Standing:
    """The caller finds the missing children, because a look-up may spend only so long on that."""
    fields: tuple[Any, ...] = (
        *facts(parent_id, parent, archive),
        parent.closed_by,
        parent.closed_by and rfc3339(parent.closed_at),
        missing,
        rfc3339(parent.opened_at),
        None if parent.deadline is None else rfc3339(parent.deadline),
        parent.forgotten,
    )
    return Standing("summary/" + parent_id, *fields)


def _missing(parent_id: str, parent: Parent, archive: Archive | None) -> list[str]:
    return [] if parent.closed_by == "complete" else rolls.first_unreported(archive, parent_id, parent)


def roll_up(parent_id: str, parent: Parent, cause: Incoming) -> Record:
    """The outcome as a result for the parent above, with the deciding record's time and place."""
    above = parent.reports_to or ""
    status, reason = (FAILURE, parent.reason) if parent.outcome == FAILED else (SUCCESS, None)
    return Record(
        above.encode(),
        encode_input(Result(parent_id=above, child_id=parent_id, status=status, reason=reason)),
        max(parent.decided_at, parent.earliest_roll_up_ms),
        parent.source_offset,
        parent.source_partition,
        cause.hops + 1 if type(cause) is Record else 1,
        with_errors=parent.outcome == PASSED_WITH_ERRORS,
        untimed=parent.decided_untimed,
        rolled_up=True,
    )
