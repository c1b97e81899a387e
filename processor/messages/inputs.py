"""The messages that users send. Decoding checks their types; the rules check what the values mean."""

from decimal import Decimal
from typing import Annotated, Literal

from msgspec import Meta, Raw, Struct

from processor.messages import limits
from processor.messages.refusals import Code, Refusal, shown


def _quotable(kind: str, pattern: str = r"^\d+(\.\d+)?([eE][+-]?\d+)?$", **bounds: int) -> Meta:
    """For the schema alone: a number that may come quoted. The rules check the bounds, with a better message."""
    return Meta(extra_json_schema={"wire_type": [kind, "string"], "pattern": pattern, **bounds})


Id = Annotated[str, Meta(extra_json_schema={"minLength": 1, "maxLength": limits.ID_BYTES})] | int
ParentId = Annotated[Id | None, Meta(description="Names the parent. Without it, the record's key does.")]
ChildId = Annotated[Id, Meta(description='Unique within the parent. 7 and "7" are the same ID.')]
Count = Annotated[int, Meta(ge=0), _quotable("integer", maximum=limits.CHILDREN)]
Percentage = Annotated[Decimal, _quotable("number", minimum=0, maximum=100)]
Seconds = Annotated[float, Meta(ge=0), _quotable("number", maximum=limits.TIMEOUT_SECONDS)]
FirstNumber = Annotated[int, Meta(ge=0, le=1), _quotable("integer", "^[01]$")]
Instant = Annotated[str, Meta(extra_json_schema={"format": "date-time"})]
Metadata = Annotated[Raw, Meta(extra_json_schema={"type": ["object", "null"]})]
Reason = Annotated[str | int | None, Meta(description=f"Why. Cut to {limits.REASON_CHARACTERS} characters.")]
Decide = Literal["early", "when_complete"]
Counting = Literal["children", "leaves"]
Revision = Annotated[int, Meta(ge=0, le=limits.REVISION), _quotable("integer")]
By = Annotated[str | int | None, Meta(description=f"Who does this. Cut to {limits.BY_CHARACTERS} characters.")]
MustExist = Annotated[bool | None, Meta(description="Refuse it if the parent is unknown. The default is false.")]
Below = Annotated[bool | None, Meta(description="Whether it concerns the levels below too. The default is true.")]

NO_METADATA = Raw(b"null")


class Terms(Struct, kw_only=True, omit_defaults=True, gc=False):
    """The terms that both a result and a register may carry."""

    parent_id: ParentId = None
    expected: Annotated[Count | None, Meta(description="The number of children.")] = None
    threshold_percentage: Annotated[Percentage | None, Meta(description="The share that must succeed.")] = None
    min_successes: Annotated[Count | None, Meta(description="A count, instead of threshold_percentage.")] = None
    decide: Annotated[Decide | None, Meta(description="when_complete holds the outcome until closing.")] = None
    deadline: Annotated[Instant | None, Meta(description="When the parent closes at the latest.")] = None
    timeout_seconds: Annotated[Seconds | None, Meta(description="A deadline, from the record's timestamp.")] = None
    reports_to: Annotated[Id | None, Meta(description="The parent above, which counts this one as a child.")] = None
    numbered_from: Annotated[FirstNumber | None, Meta(description="Child IDs count up from this number.")] = None
    count: Annotated[Counting | None, Meta(description="With leaves, the threshold applies to the totals.")] = None


# `decoding` judges the other fields' names before it passes over them.
class Result(Terms, kw_only=True, forbid_unknown_fields=True):
    """One child's result. Other fields are ignored, but another spelling of a term is refused."""

    child_id: ChildId
    status: Annotated[str, Meta(description="success, failure, pending or a word from the settings, in any case.")]
    reason: Reason = None
    revision: Annotated[Revision | None, Meta(description="A higher one replaces the child's final result.")] = None
    type: Literal["result"] | None = None


class ResultWithExtras(Result, kw_only=True):
    """A result as it was decoded, with fields that mean nothing to the rules."""


class RollUp(Result, kw_only=True):
    """A parent's outcome, as a result for the parent above. Users cannot send one."""


class Register(Terms, kw_only=True, tag="register", forbid_unknown_fields=True):
    """A parent's terms."""

    children: Annotated[list[Id] | None, Meta(description="Child IDs. Several messages add up.")] = None
    metadata: Annotated[Metadata, Meta(description="Echoed in the outcome and the summary.")] = NO_METADATA


class Entry(Struct, omit_defaults=True, forbid_unknown_fields=True, gc=False):
    """A child in a list, with a reason."""

    child_id: ChildId
    reason: Reason = None


class Lists(Struct, kw_only=True, omit_defaults=True, forbid_unknown_fields=True, gc=False):
    """The lists of children that `results` and `resolve_remaining` carry."""

    parent_id: ParentId = None
    succeeded: Annotated[list[Id | Entry] | None, Meta(description="Children that succeeded.")] = None
    failed: Annotated[list[Id | Entry] | None, Meta(description="Children that failed.")] = None


class Results(Lists, kw_only=True, tag="results"):
    """Many results in one record. Failures apply before successes."""


class ResolveRemaining(Lists, kw_only=True, tag="resolve_remaining"):
    """Applies its lists, then gives `status` to every child still without a final result."""

    status: Annotated[str, Meta(description="A word for success or failure.")]
    reason: Reason = None
    by: By = None
    must_exist: MustExist = None
    below: Below = None


class Cancel(Struct, kw_only=True, omit_defaults=True, tag="cancel", forbid_unknown_fields=True, gc=False):
    """Closes the parent, and the open ones below it. With no outcome yet, each fails."""

    parent_id: ParentId = None
    reason: Reason = None
    by: By = None
    must_exist: MustExist = None
    below: Below = None


class Amend(Struct, kw_only=True, omit_defaults=True, tag="amend", forbid_unknown_fields=True, gc=False):
    """Changes the terms of an open parent. The deadlines below move with its own."""

    parent_id: ParentId = None
    revision: Annotated[Revision, Meta(description="Higher than that of the amendment before.")]
    expected: Annotated[Count | None, Meta(description="The new number of children.")] = None
    threshold_percentage: Annotated[Percentage | None, Meta(description="The new share that must succeed.")] = None
    min_successes: Annotated[Count | None, Meta(description="A count, instead of threshold_percentage.")] = None
    deadline: Annotated[Instant | None, Meta(description="The new deadline, earlier or later.")] = None
    extend_seconds: Annotated[Seconds | None, Meta(description="Moves the deadline, instead of naming one.")] = None
    reason: Reason = None
    by: By = None
    must_exist: Annotated[bool | None, Meta(description="Has no effect: an unknown parent is always refused.")] = None
    below: Below = None


Repair = ResolveRemaining | Cancel | Amend
Message = Result | Register | Results | Repair


def checked_id(value: Id, field: str) -> str:
    """The ID as text, so that 7 and "7" are the same."""
    text = str(value)
    if text.isascii() and 0 < len(text) <= limits.ID_BYTES:
        return text
    if not text:
        raise Refusal(Code.MALFORMED, f"{field} is empty; use a non-empty string or an integer")
    if (size := len(text.encode())) > limits.ID_BYTES:
        raise Refusal(Code.TOO_LARGE, f"{field} {shown(text)} has {size} bytes; use at most {limits.ID_BYTES}")
    return text


def kept_reason(reason: Reason, characters: int = limits.REASON_CHARACTERS) -> str | None:
    """A long reason is cut, not refused: the result that it explains must still count."""
    if reason is None:
        return None
    text = str(reason)
    return text if len(text) <= characters else text[: characters - 1] + "…"


def named_children(message: Message | Refusal) -> list[str]:
    """Every child ID that a message mentions."""
    if isinstance(message, Result):
        return [str(message.child_id)]
    if isinstance(message, Register):
        return list(map(str, message.children or ()))
    if isinstance(message, Lists):
        entries = (*(message.failed or ()), *(message.succeeded or ()))
        return [str(entry.child_id if type(entry) is Entry else entry) for entry in entries]
    return []
