"""What a look-up asks and what it answers. `schemas/openapi.json` is generated from these."""

from datetime import datetime
from decimal import Decimal
from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Struct

from processor.messages import limits
from processor.messages.inputs import Instant
from processor.messages.outputs import IN_PROGRESS, Cause, ClosedBy, Standing, Totals, Verdict
from processor.messages.text import duration

MOST_PER_PAGE = 500

State = Literal["open", "closed", "all"]
Stage = Literal[Verdict, "IN_PROGRESS"]
ChildStatus = Literal["failed", "missing", "succeeded"]
Trouble = Literal["bad_request", "unauthorized", "forbidden", "not_found", "unavailable"]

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


class Problem(Struct):
    """Why there is no answer."""

    error: Trouble
    message: str


def age(parent: Row | Standing, now: datetime) -> str:
    return duration((now - datetime.fromisoformat(parent.opened_at)).total_seconds())


def timing(parent: Row | Standing, now: datetime) -> str:
    """When the parent closed, or when it is due."""
    if parent.closed_at is not None:
        return f"{parent.closed_by} {duration((now - datetime.fromisoformat(parent.closed_at)).total_seconds())} ago"
    if parent.deadline is None:
        return ""
    left = (datetime.fromisoformat(parent.deadline) - now).total_seconds()
    return f"due in {duration(left)}" if left >= 0 else f"overdue by {duration(-left)}"


def why_unnamed(parent: Standing) -> str:
    """Why a list of children is shorter than their count."""
    if parent.children_forgotten:
        return "The retention of this parent's children has ended."
    return "A child without a result of its own has a name only if the parent declares children or numbered_from."
