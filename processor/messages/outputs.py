"""The messages that the worker writes."""

from collections.abc import Iterable, Iterator
from decimal import Decimal
from typing import Annotated, Any, Final, Literal

from msgspec import Meta, Struct

from processor.messages import limits
from processor.messages.inputs import Counting, Instant
from processor.messages.records import Headers

Verdict = Literal["THRESHOLD_PASSED", "THRESHOLD_PASSED_WITH_ERRORS", "THRESHOLD_FAILED"]
PASSED: Final = "THRESHOLD_PASSED"
PASSED_WITH_ERRORS: Final = "THRESHOLD_PASSED_WITH_ERRORS"
FAILED: Final = "THRESHOLD_FAILED"
IN_PROGRESS: Final = "IN_PROGRESS"

Cause = Literal["threshold_reached", "empty", "threshold_unreachable", "deadline", "cancelled"]
Event = Literal["outcome", "summary", "update"]
ClosedBy = Literal["complete", "deadline", "cancelled"]
Percentage = int | Annotated[Decimal, Meta(extra_json_schema={"wire_type": "number"})]

_FIRST = f"The first {limits.LISTED_CHILDREN}"


class FailedChild(Struct, gc=False):
    """A child that failed."""

    child_id: Annotated[str, Meta(description="The child's ID, as text.")]
    reason: Annotated[str | None, Meta(description="The reason that came with its result.")]


class Source(Struct, gc=False):
    """The deciding record's place in the input."""

    partition: Annotated[int, Meta(description="The partition of the input topic.")]
    offset: Annotated[int, Meta(description="The offset in that partition.")]


class Totals(Struct, gc=False):
    """The counts over all leaves below. A leaf is a child that is not itself a parent."""

    expected: Annotated[int | None, Meta(description="Null while a count below is unknown, or a child is unheard of.")]
    succeeded: Annotated[int, Meta(description="Leaves counted as a success.")]
    failed: Annotated[int, Meta(description="Leaves counted as a failure.")]
    pending: Annotated[int | None, Meta(description="Leaves without a final result, once expected is known.")]


class Repaired(Struct, gc=False):
    """A repair that took effect."""

    type: Annotated[Literal["cancel", "resolve_remaining", "amend"], Meta(description="The repair's message.")]
    at: Annotated[Instant, Meta(description="The time of its record.")]
    by: Annotated[str | None, Meta(description="Who sent it.")]
    reason: Annotated[str | None, Meta(description="Why.")]
    changes: Annotated[dict[str, tuple[Any, Any]], Meta(description="Each field that changed: before, then after.")]
    via: Annotated[str | None, Meta(description="The parent above, if the repair came down from there.")] = None


class Outcome(Struct, gc=False):
    """A parent's one outcome, with the counts at the deciding record."""

    id: Annotated[str, Meta(description="outcome/ or summary/, then the parent's ID.")]
    parent_id: Annotated[str, Meta(description="The parent's ID, as text. Also the record's key.")]
    outcome: Annotated[Verdict, Meta(description="The decision. It never changes.")]
    reason: Annotated[Cause, Meta(description="What led to the decision.")]
    expected: Annotated[int | None, Meta(description="The number of children, if known.")]
    required: Annotated[int | None, Meta(description="The successes needed to pass, once expected is known.")]
    succeeded: Annotated[int, Meta(description="Children counted as a success.")]
    failed: Annotated[int, Meta(description="Children counted as a failure.")]
    pending: Annotated[int | None, Meta(description="Children without a final result, once expected is known.")]
    threshold_percentage: Annotated[Percentage | None, Meta(description="The percentage that applies, if one does.")]
    failed_children: Annotated[list[FailedChild], Meta(description=f"{_FIRST} failures, in the order counted.")]
    reports_to: Annotated[str | None, Meta(description="The parent above.")]
    metadata: Annotated[dict[str, Any] | None, Meta(description="As registered.")]
    note: Annotated[str | None, Meta(description="The reason of a cancel or resolve_remaining.")]
    source: Annotated[Source | None, Meta(description="The deciding record. Null when a deadline decided.")]
    decided_at: Annotated[Instant, Meta(description="The deciding record's timestamp, or the deadline.")]
    # With defaults, so that what release 0.1.0 wrote can still be read.
    totals: Annotated[Totals | None, Meta(description="At closing, with levels below or count: leaves.")] = None
    resolved: Annotated[int | None, Meta(description="Children that resolve_remaining settled, if one did.")] = None
    by: Annotated[str | None, Meta(description="Who sent the cancel or resolve_remaining that settled it.")] = None


class Summary(Outcome, kw_only=True):
    """A parent's final counts, written once when it closes."""

    closed_by: Annotated[ClosedBy, Meta(description="What closed the parent.")]
    closed_at: Annotated[Instant, Meta(description="The closing record's timestamp, or the deadline.")]
    missing_children: Annotated[list[str] | None, Meta(description=f"{_FIRST} without a result. Null if unnamed.")]


class Standing(Summary, kw_only=True):
    """A parent as it stands, for look-ups and updates: the summary's fields, null where it is not that far yet."""

    outcome: Annotated[Verdict | Literal["IN_PROGRESS"], Meta(description="The decision.")]  # type: ignore[assignment]
    reason: Annotated[Cause | None, Meta(description="What led to the decision.")]  # type: ignore[assignment]
    decided_at: Annotated[Instant | None, Meta(description="When it was decided.")]  # type: ignore[assignment]
    closed_by: Annotated[ClosedBy | None, Meta(description="What closed the parent.")]  # type: ignore[assignment]
    closed_at: Annotated[Instant | None, Meta(description="When it closed.")]  # type: ignore[assignment]
    opened_at: Annotated[Instant, Meta(description="The timestamp of its first record.")]
    deadline: Annotated[Instant | None, Meta(description="When it closes at the latest.")]
    children_forgotten: Annotated[bool, Meta(description="The retention of its children has ended.")]
    is_open: Annotated[bool, Meta(description="No summary yet, though it may have closed and wait for those below.")]
    count: Annotated[Counting, Meta(description="What the threshold applies to.")]
    current: Annotated[Verdict | Literal["IN_PROGRESS"], Meta(description="What the threshold gives on these counts.")]
    revision: Annotated[int | None, Meta(description="That of the last amend.")]
    history: Annotated[list[Repaired], Meta(description=f"The last {limits.HISTORY} repairs, the oldest first.")]


class CloudEvents:
    """Binary-mode headers for one kind of event from one app."""

    def __init__(self, app_id: str, kind: Event, commit: int | str = "") -> None:
        # A parent has many updates, but at most one in each commit of its shard.
        self._id_prefix = (f"{kind}/{commit}/" if kind == "update" else f"{kind}/").encode()
        self._fixed: Headers = [
            ("ce_specversion", b"1.0"),
            ("ce_source", f"/threshold-processor/{app_id}".encode()),
            ("ce_type", f"threshold.{kind}".encode()),
            ("content-type", b"application/json"),
        ]

    def records(self, events: Iterable[tuple[bytes, bytes]]) -> Iterator[tuple[bytes, bytes, Headers]]:
        """Each pair of parent ID and value, with its headers."""
        fixed, prefix = self._fixed, self._id_prefix
        return ((key, value, [*fixed, ("ce_id", prefix + key), ("ce_subject", key)]) for key, value in events)
