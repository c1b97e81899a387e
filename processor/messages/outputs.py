"""The messages that the worker writes."""

from collections.abc import Iterable, Iterator
from decimal import Decimal
from typing import Annotated, Any, Final, Literal

from msgspec import Meta, Struct

from processor.messages import limits
from processor.messages.inputs import Instant
from processor.messages.records import Headers

Verdict = Literal["THRESHOLD_PASSED", "THRESHOLD_PASSED_WITH_ERRORS", "THRESHOLD_FAILED"]
PASSED: Final = "THRESHOLD_PASSED"
PASSED_WITH_ERRORS: Final = "THRESHOLD_PASSED_WITH_ERRORS"
FAILED: Final = "THRESHOLD_FAILED"
IN_PROGRESS: Final = "IN_PROGRESS"

Cause = Literal["threshold_reached", "empty", "threshold_unreachable", "deadline", "cancelled"]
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


class Summary(Outcome):
    """A parent's final counts, written once when it closes."""

    closed_by: Annotated[ClosedBy, Meta(description="What closed the parent.")]
    closed_at: Annotated[Instant, Meta(description="The closing record's timestamp, or the deadline.")]
    missing_children: Annotated[list[str] | None, Meta(description=f"{_FIRST} without a result. Null if unnamed.")]


class Standing(Summary):
    """A parent as it stands, for look-ups: the summary's fields, null where it is not that far yet."""

    outcome: Verdict | Literal["IN_PROGRESS"]  # type: ignore[assignment]
    reason: Cause | None  # type: ignore[assignment]
    decided_at: str | None  # type: ignore[assignment]
    closed_by: ClosedBy | None  # type: ignore[assignment]
    closed_at: str | None  # type: ignore[assignment]
    opened_at: str
    deadline: str | None
    children_forgotten: bool


class CloudEvents:
    """Binary-mode headers for one kind of event from one app."""

    def __init__(self, app_id: str, kind: Literal["outcome", "summary"]) -> None:
        self._id_prefix = f"{kind}/".encode()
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
