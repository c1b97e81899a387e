"""Turns a caller's arguments into record values: checked, and packed into as few records as fit."""

import math
from collections.abc import Iterable, Iterator, Mapping
from datetime import datetime
from decimal import Decimal
from functools import lru_cache
from itertools import islice
from typing import Any

import msgspec

from processor.messages import limits
from processor.messages.decoding import decode
from processor.messages.encoding import encode_input
from processor.messages.inputs import (
    Entry,
    Id,
    Message,
    Reason,
    Register,
    Results,
    checked_id,
    kept_reason,
    named_children,
)
from processor.messages.records import Record
from processor.messages.refusals import Code, Refusal
from processor.rules import Policy, Simulator

Failures = Iterable[Id] | Mapping[str, Reason] | Mapping[int, Reason]

ENTRIES_A_RECORD = 10_000

_BYTES = bytes, bytearray, memoryview
_POLICY = Policy()
_ANY_PARENT = "\0"
_WRONG_FOR_ANY_PARENT = (Code.TOO_LARGE, Code.MALFORMED, Code.CONFLICTING_REGISTRATION)


def id_text(value: Id, field: str) -> str:
    if isinstance(value, bool) or not isinstance(value, str | int):
        raise TypeError(f"{field} is {type(value).__name__}; use a string or an integer")
    try:
        return checked_id(value, field)
    except Refusal as refusal:
        raise ValueError(refusal.message) from None


def not_bytes(value: Any, field: str) -> Any:
    """JSON would have their Base64, which is another ID."""
    if isinstance(value, _BYTES):
        raise TypeError(f"{field} has bytes for an ID; decode them to a string")
    return value


def percentage(value: Decimal | float | None) -> Decimal | None:
    if value is None:
        return None
    if isinstance(value, bool) or not isinstance(value, Decimal | float | int):
        raise TypeError(f"threshold_percentage is {type(value).__name__}; use a number")
    if not (exact := Decimal(str(value))).is_finite():
        raise ValueError(f"threshold_percentage is {value}; use 0 to 100")
    return exact


def instant_text(deadline: datetime | None) -> str | None:
    if deadline is not None and not isinstance(deadline, datetime):
        raise TypeError(f"deadline is {type(deadline).__name__}; use a datetime with a zone")
    return None if deadline is None else deadline.isoformat()


def finite_seconds(seconds: float | None, field: str) -> float | None:
    """JSON would have null in the place of an infinity, and the field would be lost."""
    if isinstance(seconds, float) and not math.isfinite(seconds):
        raise ValueError(f"{field} is {seconds}; use a finite number, or None")
    return seconds


def entries(children: Failures, field: str) -> Iterator[Any]:
    if isinstance(children, str | bytes):
        raise TypeError(f"{field} is one string; use a list of IDs")
    if not isinstance(children, Mapping):
        return (not_bytes(child, field) for child in children)
    if field != "failed":
        raise TypeError(f"{field} is a mapping; use a list of IDs")
    return (Entry(not_bytes(child, field), kept_reason(reason)) for child, reason in children.items())


def checked(message: Message) -> bytes:
    """The message's value, unless the rules would refuse it whatever came before."""
    value = encode_input(message)
    _check(value)
    return value


def _check(value: bytes) -> None:
    rules = Simulator(_POLICY)
    rules.feed([Record(None, value, 0, 0, 0)])
    for _, refusal in rules.rejects:
        if refusal.code in _WRONG_FOR_ANY_PARENT:
            raise ValueError(refusal.message)


# Most parents have the same terms as the one before, and checking them costs more than sending them.
_check_once = lru_cache(maxsize=256)(_check)


def pack_register(terms: Register, children: Iterable[Id] | None) -> Iterator[bytes]:
    """The terms with the first children, then the other children. Declarations add up."""
    if children is None and str(terms.reports_to) != terms.parent_id:
        _check_once(encode_input(msgspec.structs.replace(terms, parent_id=_ANY_PARENT)))
        yield encode_input(terms)
        return
    remaining = entries(() if children is None else children, "children")
    terms.children = list(islice(remaining, ENTRIES_A_RECORD))
    yield from map(checked, _halves(terms))
    while some := list(islice(remaining, ENTRIES_A_RECORD)):
        yield from map(checked, _halves(Register(parent_id=terms.parent_id, children=some)))


def pack_results(parent_id: str, succeeded: Iterable[Id], failed: Failures) -> Iterator[bytes]:
    """Every failure before any success, as one record applies them, so that a cut cannot change the verdict."""
    failures, successes = entries(failed, "failed"), entries(succeeded, "succeeded")
    while True:
        some_failures = list(islice(failures, ENTRIES_A_RECORD))
        some_successes = list(islice(successes, ENTRIES_A_RECORD - len(some_failures)))
        if not some_failures and not some_successes:
            return
        for results in _halves(
            Results(parent_id=parent_id, failed=some_failures or None, succeeded=some_successes or None)
        ):
            value = encode_input(results)
            _check_entries(value)
            yield value


def _check_entries(value: bytes) -> None:
    if isinstance(message := decode([Record(None, value, 0, 0, 0)])[1][0], Refusal):
        raise ValueError(message.message)
    for child in named_children(message):
        id_text(child, "child_id")


def _halves(message: Register | Results) -> Iterator[Register | Results]:
    """The message, halved in order until each part fits in a record."""
    if isinstance(message, Register):
        children = message.children or []
        if len(children) > 1 and _too_large(message):
            half = len(children) // 2
            yield from _halves(msgspec.structs.replace(message, children=children[:half]))
            yield from _halves(Register(parent_id=message.parent_id, children=children[half:]))
            return
    else:
        failed, succeeded = message.failed or [], message.succeeded or []
        if (half := (len(failed) + len(succeeded)) // 2) and _too_large(message):
            cut = max(0, half - len(failed))
            yield from _halves(Results(parent_id=message.parent_id, failed=failed[:half], succeeded=succeeded[:cut]))
            yield from _halves(Results(parent_id=message.parent_id, failed=failed[half:], succeeded=succeeded[cut:]))
            return
    yield message


def _too_large(message: Message) -> bool:
    return len(encode_input(message)) > limits.VALUE_BYTES
