"""A parent's terms.

A term is set once. Repeating it changes nothing, and a contradiction is refused. The record that makes
`expected` known freezes the threshold, `decide` and `count`, defaults included. Only a deadline moves, and only later.
Any other change needs an amendment.
"""

import json
from datetime import datetime
from decimal import Decimal
from itertools import chain
from operator import attrgetter
from typing import Annotated, Any

import msgspec

from processor.messages import limits
from processor.messages.inputs import Register, Terms, checked_id
from processor.messages.records import Incoming, lateness_ms
from processor.messages.refusals import Code, Refusal, shown
from processor.messages.times import PLAUSIBLE_FROM_MS, in_range, rfc3339, to_ms
from processor.rules import reports, totals
from processor.rules.parent import Archive, Parent

_SET_ONCE = "a term is set once, so repeat it, amend it or use a new parent ID"
_Instant = Annotated[datetime, msgspec.Meta(tz=True)]
_exact_json = msgspec.json.Decoder(float_hook=Decimal).decode
_all_terms = attrgetter(*(name for name in Terms.__struct_fields__ if name != "parent_id"))


def same_terms(one: Terms, other: Terms) -> bool:
    try:
        return bool(_all_terms(one) == _all_terms(other))
    except ArithmeticError:  # A percentage of "sNaN".
        return False


def set_terms(
    parent_id: str,
    parent: Parent,
    terms: Terms,
    only_count: bool,
    record: Incoming,
    default: int | Decimal,
    archive: Archive | None,
) -> bool:
    """Apply a message's terms, or raise and leave the parent half-changed. True if it extends a deadline too late."""
    if parent.replaced is not None:
        terms = _without_replaced(parent_id, terms, parent.replaced)
    expected = check_expected(terms.expected)
    is_open = parent.closed_by is None and (parent.deadline is None or lateness_ms(record) <= parent.deadline)
    late = False
    if not only_count:
        checked = check(parent_id, terms, record.timestamp)
        late = _set_others(parent_id, parent, checked, is_open, lateness_ms(record), archive)
    if expected is not None and expected != parent.expected:
        _agree("expected", expected, parent.expected)
        if is_open:
            parent.expected = expected
            fix_threshold(parent, expected, default)
    if is_open and parent.expected is not None:
        check_fit(parent, parent.expected)
    return late


def _without_replaced(parent_id: str, terms: Terms, replaced: dict[str, list[str]]) -> Terms:
    """Producers go on repeating what an amendment has replaced."""
    checked = check(parent_id, terms, 0)
    given = {
        "expected": terms.expected,
        "threshold_percentage": checked.percentage,
        "min_successes": terms.min_successes,
        "deadline": checked.deadline,
    }
    return msgspec.structs.replace(terms, **{term: None for term in replaced if str(given[term]) in replaced[term]})


def check_expected(expected: int | None) -> int | None:
    if expected is not None and expected > limits.CHILDREN:
        raise Refusal(Code.TOO_LARGE, f"expected is {shown(expected)}; use at most {limits.CHILDREN}")
    return expected


def fix_threshold(parent: Parent, expected: int, default: int | Decimal) -> None:
    if parent.min_successes is None and parent.percentage is None:
        parent.percentage = default
    parent.required = totals.required_of(parent, expected)


def exact_percentage(value: int | Decimal) -> int | Decimal:
    """The percentage in its shortest exact form."""
    value = Decimal(value)
    if not value.is_finite() or not 0 <= value <= 100:
        raise Refusal(Code.MALFORMED, f"threshold_percentage is {shown(value)}; use 0 to 100")
    if value == value.to_integral_value():
        return int(value)
    _, digits, exponent = value.as_tuple()
    trailing_zeros = len(digits) - len(bytes(digits).rstrip(b"\0"))
    if -int(exponent) - trailing_zeros > limits.PERCENTAGE_DECIMALS:
        raise Refusal(
            Code.TOO_LARGE, f"threshold_percentage is {shown(value)}; use at most {limits.PERCENTAGE_DECIMALS} decimals"
        )
    return Decimal(f"{value:f}".rstrip("0"))


def after_timeout(at_ms: int, seconds: float) -> int:
    return in_range(at_ms + round(seconds * 1000))


class Checked(msgspec.Struct, gc=False):
    """A message's terms, each valid on its own."""

    given: Terms
    percentage: int | Decimal | None = None
    deadline: int | None = None
    reports_to: str | None = None
    children: list[str] | None = None
    metadata: bytes | None = None


def check(parent_id: str, terms: Terms, at_ms: int) -> Checked:
    checked = Checked(terms)
    if terms.threshold_percentage is not None:
        not_both("threshold_percentage", "min_successes", terms.min_successes)
        checked.percentage = exact_percentage(terms.threshold_percentage)
    if terms.min_successes is not None and terms.min_successes > limits.CHILDREN:
        raise Refusal(Code.TOO_LARGE, f"min_successes is {shown(terms.min_successes)}; use at most {limits.CHILDREN}")
    if terms.deadline is not None:
        not_both("deadline", "timeout_seconds", terms.timeout_seconds)
        checked.deadline = _check_deadline(terms.deadline)
    elif (seconds := terms.timeout_seconds) is not None:
        if seconds > limits.TIMEOUT_SECONDS:
            raise Refusal(Code.TOO_LARGE, f"timeout_seconds is {seconds}; use at most {limits.TIMEOUT_SECONDS}")
        checked.deadline = after_timeout(at_ms, seconds)
    if terms.reports_to is not None:
        checked.reports_to = checked_id(terms.reports_to, "reports_to")
        if checked.reports_to == parent_id:
            raise Refusal(Code.MALFORMED, f"reports_to is {shown(parent_id)}, the parent itself; name the one above")
    if type(terms) is Register:
        if terms.children is not None:
            not_both("children", "numbered_from", terms.numbered_from)
            checked.children = [checked_id(child, "an entry of children") for child in terms.children]
        if (text := bytes(terms.metadata)) != b"null":
            checked.metadata = _check_metadata(text)
    return checked


def _check_deadline(text: str) -> int:
    try:
        deadline_ms = to_ms(msgspec.convert(text, _Instant))
    except msgspec.ValidationError:
        fix = "use RFC 3339 with a zone, such as 2027-01-02T16:00:00Z"
        raise Refusal(Code.MALFORMED, f"deadline is {shown(text)}; {fix}") from None
    if deadline_ms < PLAUSIBLE_FROM_MS:
        fix = "that is some language's unset value, so leave the field out or give a real instant"
        raise Refusal(Code.MALFORMED, f"deadline is {shown(text)}, before the year 2000; {fix}")
    return in_range(deadline_ms)


def not_both(given: str, other: str, other_value: object) -> None:
    if other_value is not None:
        raise Refusal(Code.MALFORMED, f"both {given} and {other} are set; use one of them")


def _check_metadata(text: bytes) -> bytes:
    too_deep = Refusal(Code.TOO_LARGE, f"metadata is nested too deeply; use at most {limits.METADATA_DEPTH} levels")
    try:
        text = msgspec.json.format(text, indent=-1)
        if len(text) > limits.METADATA_BYTES:
            raise Refusal(Code.TOO_LARGE, f"metadata has {len(text)} bytes; use at most {limits.METADATA_BYTES}")
        msgspec.json.decode(text, type=dict)
        # Objects become lists of their values: a dict would hide what is nested under a repeated key.
        level: list[Any] = [json.loads(text, object_pairs_hook=lambda pairs: [value for _, value in pairs])]
    except RecursionError:
        raise too_deep from None
    except ValueError as error:
        given = shown(text.decode(errors="replace"))
        raise Refusal(Code.MALFORMED, f"metadata is {given} ({str(error)[:100]}); use a JSON object") from None
    for _ in range(limits.METADATA_DEPTH):
        if not (level := [item for item in chain.from_iterable(level) if isinstance(item, list)]):
            return text
    raise too_deep


def _contradiction(message: str, fix: str = _SET_ONCE) -> Refusal:
    return Refusal(Code.CONFLICTING_REGISTRATION, f"{message}; {fix}")


def _agree(term: str, given: object, standing: object) -> None:
    if given is not None and standing is not None and given != standing:
        raise _contradiction(f"{term} is {shown(given)}, but the parent has {shown(standing)}")


def _exclude(term: str, given: object, other: str, standing: object) -> None:
    if given is not None and standing is not None:
        raise _contradiction(f"{term} is given, but the parent has {other}")


def _set_others(
    parent_id: str, parent: Parent, terms: Checked, is_open: bool, at_ms: int, archive: Archive | None
) -> bool:
    given = terms.given
    _agree("threshold_percentage", terms.percentage, parent.percentage)
    _agree("min_successes", given.min_successes, parent.min_successes)
    _exclude("threshold_percentage", terms.percentage, "min_successes", parent.min_successes)
    _exclude("min_successes", given.min_successes, "a threshold_percentage", parent.percentage)
    _agree("decide", given.decide, parent.decide or (None if parent.expected is None else "early"))
    _agree("count", given.count, parent.count or (None if parent.expected is None else "children"))
    _agree("reports_to", terms.reports_to, parent.reports_to)
    _agree("numbered_from", given.numbered_from, parent.numbered_from)
    _exclude("numbered_from", given.numbered_from, "declared children", parent.declared_count or None)
    _exclude("children", terms.children or None, "numbered_from", parent.numbered_from)
    metadata = terms.metadata and reports.metadata(parent_id, parent, archive)
    if terms.metadata and metadata and not _same_json(terms.metadata, metadata):
        raise _contradiction("metadata differs from the parent's")

    parent.reports_to = parent.reports_to or terms.reports_to
    extends = given.deadline is not None and parent.deadline is not None and (terms.deadline or 0) > parent.deadline
    if not is_open:
        if extends and parent.awaits_below and not parent.is_over(at_ms):  # The summary waits for that deadline.
            parent.deadline, parent.deadline_given = terms.deadline, True
        return extends and parent.closed_by != "complete" and parent.is_over(at_ms)

    if terms.percentage is not None:
        parent.percentage = terms.percentage
    if given.min_successes is not None:
        parent.min_successes = given.min_successes
    parent.decide, parent.count = parent.decide or given.decide, parent.count or given.count
    if parent.metadata is None:
        parent.metadata = terms.metadata
    if terms.deadline is not None and (extends or not parent.deadline_given):
        parent.deadline, parent.deadline_given = terms.deadline, True
    if terms.children:
        _declare(parent, terms.children)
    if given.numbered_from is not None and parent.numbered_from is None:
        _number(parent, given.numbered_from)
    return False


def _same_json(one: bytes, other: bytes) -> bool:
    try:
        return one == other or bool(_typed(_exact_json(one)) == _typed(_exact_json(other)))
    except ArithmeticError:  # An exponent that Decimal cannot hold.
        return False


def _typed(value: object) -> object:
    """A JSON value in which true is not equal to 1, as it is in Python."""
    if isinstance(value, dict):
        return {key: _typed(item) for key, item in value.items()}
    return list(map(_typed, value)) if isinstance(value, list) else (value, isinstance(value, bool))


def _declare(parent: Parent, children: list[str]) -> None:
    if parent.declared is None:
        parent.named, parent.declared = True, {}
        parent.undeclared_count = parent.succeeded + parent.failed
    for child in children:
        if child not in parent.declared:
            parent.declared[child] = None
            parent.declared_count += 1
            if parent.holds_result(child):
                parent.undeclared_count -= 1


def _number(parent: Parent, first: int) -> None:
    """The parent must be surveyed."""
    if (misfit := parent.unnumbered or ("0" if first and parent.has_zero else None)) is not None:
        raise _contradiction(f"numbered_from is {first}, but child {shown(misfit)} is already counted")
    parent.named, parent.numbered_from = True, first


def check_fit(parent: Parent, expected: int, fix: str = _SET_ONCE) -> None:
    if (known := parent.known_children()) > expected:
        raise _contradiction(f"expected is {expected}, but {known} children are counted or declared", fix)
    if parent.numbered_from is not None and parent.highest_number >= parent.numbered_from + expected:
        raise _contradiction(f"expected is {expected}, but child {parent.highest_number} is already counted", fix)
    if parent.min_successes is not None and parent.min_successes > expected and parent.count != "leaves":
        raise _contradiction(f"min_successes is {parent.min_successes}, but expected is {expected}", fix)


def too_late(parent: Parent, what: str) -> Refusal:
    if parent.forgotten:
        why = "the parent closed long ago and its children are forgotten"
    elif parent.closed_by == "cancelled":
        why = "the parent was cancelled"
    else:
        why = f"the parent's deadline was {rfc3339(parent.deadline or 0)}"
    return Refusal(Code.LATE, f"{what} comes too late: {why}; resubmit under a new parent ID")
