"""The messages that users send. Decoding checks their types; the rules check what the values mean."""

from decimal import Decimal
from typing import Annotated, Literal

from msgspec import Meta, Raw, Struct

from processor.messages import limits
from processor.messages.refusals import Code, Refusal, shown

Id = Annotated[str, Meta(extra_json_schema={"minLength": 1, "maxLength": limits.ID_BYTES})] | int
Count = Annotated[int, Meta(ge=0)]
Reason = str | int | None
Decide = Literal["early", "when_complete"]

NO_METADATA = Raw(b"null")


class Terms(Struct, kw_only=True, omit_defaults=True, gc=False):
    """The terms that both a result and a register may carry."""

    parent_id: Id | None = None
    expected: Count | None = None
    threshold_percentage: Decimal | None = None
    min_successes: Count | None = None
    decide: Decide | None = None
    deadline: Annotated[str, Meta(extra_json_schema={"format": "date-time"})] | None = None
    timeout_seconds: Annotated[float, Meta(ge=0)] | None = None
    reports_to: Id | None = None
    numbered_from: Annotated[int, Meta(ge=0, le=1)] | None = None


class Result(Terms, kw_only=True):
    """One child's result. Other fields are ignored."""

    child_id: Id
    status: str
    reason: Reason = None
    type: Literal["result"] | None = None


class SuccessWithErrors(Result, kw_only=True):
    """The roll-up of a parent that passed with errors. Users cannot send one."""


class Register(Terms, kw_only=True, tag="register", forbid_unknown_fields=True):
    """A parent's terms."""

    children: list[Id] | None = None
    metadata: Raw = NO_METADATA


class Entry(Struct, omit_defaults=True, forbid_unknown_fields=True, gc=False):
    """A child in a list, with a reason."""

    child_id: Id
    reason: Reason = None


class Lists(Struct, kw_only=True, omit_defaults=True, forbid_unknown_fields=True, gc=False):
    """The lists of children that `results` and `resolve_remaining` carry."""

    parent_id: Id | None = None
    succeeded: list[Id | Entry] | None = None
    failed: list[Id | Entry] | None = None


class Results(Lists, kw_only=True, tag="results"):
    """Many results in one record. Failures apply before successes."""


class ResolveRemaining(Lists, kw_only=True, tag="resolve_remaining"):
    """Applies its lists, then gives `status` to every child still without a final result."""

    status: str
    reason: Reason = None


class Cancel(Struct, kw_only=True, omit_defaults=True, tag="cancel", forbid_unknown_fields=True, gc=False):
    """Closes the parent. With no outcome yet, it fails."""

    parent_id: Id | None = None
    reason: Reason = None


Message = Result | Register | Results | ResolveRemaining | Cancel


def checked_id(value: Id, field: str) -> str:
    """The ID as text, so that 7 and "7" are the same."""
    text = str(value)
    if not text:
        raise Refusal(Code.MALFORMED, f"{field} is empty; use a non-empty string or an integer")
    if (size := len(text.encode())) > limits.ID_BYTES:
        raise Refusal(Code.TOO_LARGE, f"{field} {shown(text)} has {size} bytes; use at most {limits.ID_BYTES}")
    return text


def kept_reason(reason: Reason) -> str | None:
    """A long reason is cut, not refused: the result that it explains must still count."""
    if reason is None:
        return None
    text = str(reason)
    return text if len(text) <= limits.REASON_CHARACTERS else text[: limits.REASON_CHARACTERS - 1] + "…"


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
