"""What a look-up asks and what it answers. `schemas/openapi.json` is generated from these."""

from datetime import datetime
from decimal import Decimal
from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Struct

from processor.messages import limits
from processor.messages.inputs import Counting, Instant
from processor.messages.outputs import IN_PROGRESS, Cause, ClosedBy, Outcome, Standing, Totals, Verdict
from processor.messages.text import duration

MOST_PER_PAGE = 500
MOST_WAIT_SECONDS = 3600
SUMMARY_WAITS = "summary waits for levels below"

State = Literal["open", "closed", "all"]
Stage = Literal[Verdict, "IN_PROGRESS"]
ChildStatus = Literal["failed", "missing", "succeeded"]
Trouble = Literal["bad_request", "unauthorized", "forbidden", "not_found", "incomplete", "unavailable"]
EXPORT_TYPES = {"csv": "text/csv", "json": "application/x-ndjson"}

_CURSOR = "The next_cursor of the page before. Keep the other parameters the same."
Limit = Annotated[int, Meta(ge=1, le=MOST_PER_PAGE, description="The most entries to return.")]
NextCursor = Annotated[str | None, Meta(description="Null on the last page. Any other may be short, or empty.")]

decode_standing = msgspec.json.Decoder(Standing, float_hook=Decimal).decode


class ParentsQuery(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    state: Annotated[State | None, Meta(description="Default: all with reports_to or outcome, else open.")] = None
    outcome: Annotated[Stage | None, Meta(description="Only parents with this outcome.")] = None
    older_than_seconds: Annotated[
        Annotated[int, Meta(ge=0, le=limits.TIMEOUT_SECONDS)] | None,
        Meta(description="Only parents whose first record is at least this old."),
    ] = None
    overdue: Annotated[bool, Meta(description="Only open parents whose deadline has passed.")] = False
    reports_to: Annotated[str | None, Meta(description="Only parents that report to this one.")] = None
    limit: Limit = limits.LISTED_CHILDREN
    cursor: Annotated[
        Annotated[str, Meta(pattern="^([0-9a-f]{2})+$", max_length=600)] | None, Meta(description=_CURSOR)
    ] = None

    @property
    def wanted_state(self) -> State:
        if self.state in (None, "all") and self.outcome == IN_PROGRESS:
            return "open"
        return self.state or ("open" if self.reports_to is None and self.outcome is None else "all")


class ChildrenQuery(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    status: Annotated[ChildStatus, Meta(description="Which children to list.")]
    limit: Limit = limits.LISTED_CHILDREN
    cursor: Annotated[
        Annotated[str, Meta(pattern="^[01]-[0-9]{1,9}-[0-9]{1,4}$")] | None, Meta(description=_CURSOR)
    ] = None
    leaves: Annotated[bool, Meta(description="Leave out the children that are parents reporting here.")] = False


class ExportQuery(Struct, frozen=True, forbid_unknown_fields=True):
    status: Annotated[ChildStatus, Meta(description="Which leaves to list.")]
    format: Annotated[Literal["csv", "json"], Meta(description="CSV, or one JSON object a line.")] = "csv"
    wait_seconds: Annotated[
        float, Meta(ge=0, le=MOST_WAIT_SECONDS, description="How long to wait for an owner that is away.")
    ] = 15


class Row(Struct, gc=False):
    """A parent in a list: its standing, without children and metadata."""

    parent_id: str
    outcome: Stage
    reason: Cause | None
    expected: int | None
    required: int | None
    succeeded: int
    failed: int
    pending: int | None
    reports_to: str | None
    opened_at: Instant
    deadline: Instant | None
    closed_by: ClosedBy | None
    closed_at: Instant | None
    is_open: bool
    count: Counting
    current: Stage
    totals: Totals | None
    resolved: int | None
    by: str | None


class ParentsPage(Struct):
    """Some of the parents that match."""

    parents: list[Row]
    next_cursor: NextCursor


class Child(Struct, gc=False):
    """A child, with the reason that came with its failure."""

    child_id: str
    reason: str | None


class ChildrenPage(Struct):
    """Some of a parent's children."""

    children: list[Child]
    total: Annotated[int | None, Meta(description="Children with this status, named or not. Null without expected.")]
    next_cursor: NextCursor


class Leaf(Struct, gc=False):
    """A row of an export: a child that is not itself a parent."""

    parent_id: Annotated[str, Meta(description="The parent directly above it.")]
    child_id: str
    status: ChildStatus
    reason: str | None


class Problem(Struct):
    """Why there is no answer."""

    error: Trouble
    message: str


def age(parent: Row | Standing, now: datetime) -> str:
    return duration((now - datetime.fromisoformat(parent.opened_at)).total_seconds())


def timing(parent: Row | Standing, now: datetime) -> str:
    """When the parent closed, and when it is due if it is open."""
    parts = []
    if parent.closed_at is not None:
        since = duration((now - datetime.fromisoformat(parent.closed_at)).total_seconds())
        parts.append(f"{parent.closed_by} {since} ago" + (f", {SUMMARY_WAITS}" if parent.is_open else ""))
    if parent.is_open and parent.deadline is not None:
        left = (datetime.fromisoformat(parent.deadline) - now).total_seconds()
        parts.append(f"due in {duration(left)}" if left >= 0 else f"overdue by {duration(-left)}")
    return ", ".join(parts)


def leaves_of(parent: Row | Outcome) -> Totals:
    """With no level below, a parent's leaves are its children."""
    return parent.totals or Totals(parent.expected, parent.succeeded, parent.failed, parent.pending)


def count_of(counts: Totals | Outcome, status: str) -> int | None:
    return {"missing": counts.pending, "failed": counts.failed, "succeeded": counts.succeeded}[status]


def reported(parent: Row | Outcome, whole: int) -> int | None:
    """The share of the leaves that have a result. Rounded down, so that only a complete parent gets the whole."""
    leaves = leaves_of(parent)
    if leaves.expected is None:
        return None
    return whole * (leaves.succeeded + leaves.failed) // leaves.expected if leaves.expected else whole


def differing(parent: Row | Standing) -> Stage | None:
    """`current`, where it is news. That a deadline or cancel left the counts undecided is none."""
    cut_short = parent.current == IN_PROGRESS and parent.reason in ("deadline", "cancelled")
    return None if cut_short or parent.current == parent.outcome else parent.current


def why_unnamed(parent: Standing) -> str:
    """Why a list of children is shorter than their count."""
    if parent.children_forgotten:
        return "The retention of this parent's children has ended."
    return "A child without a result of its own has a name only if the parent declares children or numbered_from."
