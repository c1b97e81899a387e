"""The messages that the worker writes."""

from decimal import Decimal
from typing import Any, Final, Literal

from msgspec import Struct

from processor.messages.records import Headers

Verdict = Literal["THRESHOLD_PASSED", "THRESHOLD_PASSED_WITH_ERRORS", "THRESHOLD_FAILED"]
PASSED: Final = "THRESHOLD_PASSED"
PASSED_WITH_ERRORS: Final = "THRESHOLD_PASSED_WITH_ERRORS"
FAILED: Final = "THRESHOLD_FAILED"
IN_PROGRESS: Final = "IN_PROGRESS"

Cause = Literal["threshold_reached", "empty", "threshold_unreachable", "deadline", "cancelled"]
ClosedBy = Literal["complete", "deadline", "cancelled"]


class FailedChild(Struct, gc=False):
    """A child that failed."""

    child_id: str
    reason: str | None


class Source(Struct, gc=False):
    """The deciding record's place in the input."""

    partition: int
    offset: int


class Outcome(Struct, gc=False):
    """A parent's one outcome, with the counts at the deciding record."""

    id: str
    parent_id: str
    outcome: Verdict
    reason: Cause
    expected: int | None
    required: int | None
    succeeded: int
    failed: int
    pending: int | None
    threshold_percentage: int | Decimal | None
    failed_children: list[FailedChild]
    reports_to: str | None
    metadata: dict[str, Any] | None
    note: str | None
    source: Source | None
    decided_at: str


class Summary(Outcome):
    """A parent's final counts, written once when it closes."""

    closed_by: ClosedBy
    closed_at: str
    missing_children: list[str] | None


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

    def headers(self, parent_id: bytes) -> Headers:
        return [*self._fixed, ("ce_id", self._id_prefix + parent_id), ("ce_subject", parent_id)]
