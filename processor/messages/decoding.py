"""Records to typed messages, a batch at a time. A bad record becomes a `Refusal` in its place."""

from codecs import BOM_UTF8
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import msgspec

from processor.messages import keys, limits, spellings, wrappings
from processor.messages.inputs import (
    Amend,
    Cancel,
    Id,
    Message,
    Register,
    ResolveRemaining,
    Result,
    Results,
    checked_id,
)
from processor.messages.records import Incoming
from processor.messages.refusals import Code, Refusal, shown

Decoded = Message | Refusal

_Fields = dict[str, msgspec.Raw]
_SHORT = limits.SURELY_SHORT_ID_CHARACTERS
_NEW_DECODERS_A_BATCH = 4  # Each takes as long to make as a few hundred results take to decode.


class _Envelope(msgspec.Struct):
    type: str | None = None


class _Stated(msgspec.Struct):
    parent_id: Id | None = None


_decode_envelope = msgspec.json.Decoder(_Envelope).decode
_decode_fields = msgspec.json.Decoder(_Fields).decode
# Not strict, so that a number may come quoted.
_decode_stated = msgspec.json.Decoder(_Stated, strict=False).decode
_decode_result = spellings.passing_over(())
_DECODERS: dict[object, Callable[[bytes], Any]] = {"result": _decode_result} | {
    kind.__struct_config__.tag: msgspec.json.Decoder(kind, strict=False).decode
    for kind in (Register, Results, ResolveRemaining, Cancel, Amend)
}
_FIXES = {
    "decide": "use early or when_complete",
    "count": "use children or leaves, or rename the field",
    "threshold_percentage": "use a number from 0 to 100",
}
_UNREADABLE = (ValueError, RecursionError)  # msgspec's errors and UnicodeDecodeError are ValueErrors.


def decode(records: Sequence[Incoming]) -> tuple[list[str], list[Decoded]]:
    """Each record's parent ID and message. A refused record has the parent ID ""."""
    messages = _messages([record.value or b"" for record in records], lambda index: records[index].key)
    stated: list[Any] = [message.parent_id for message in messages]
    if stated and stated[0] is None and stated.count(None) == len(stated):
        given = [record.key or b"" for record in records]
        return keys.plain_ids(given) or _parent_ids(given, keys.parent_of, messages), messages
    if _are_plain(distinct := set(stated)):
        return stated, messages
    if None in distinct:
        stated = [record.key or b"" if each is None else each for each, record in zip(stated, records, strict=True)]
    return _parent_ids(stated, _parent_of, messages), messages


def decode_unkeyed(values: list[bytes]) -> tuple[list[str], list[Decoded]]:
    """Like `decode`, for the lines of a file, where only the value names the parent."""
    messages = _messages(values, lambda _: None)
    stated: list[Any] = [message.parent_id for message in messages]
    return stated if _are_plain(set(stated)) else _parent_ids(stated, _parent_of, messages), messages


def named_parent(key: bytes | None, value: bytes | None) -> str | None:
    """The parent that a record names, whatever else is wrong with it."""
    stated = None
    with suppress(*_UNREADABLE):
        stated = _decode_stated((value or b"").removeprefix(BOM_UTF8)).parent_id
    with suppress(Refusal):
        return keys.parent_of(key) if stated is None else str(stated)
    return None


def _are_plain(stated: set[Any]) -> bool:
    return not [each for each in stated if type(each) is not str or not 0 < len(each) <= _SHORT]


def _parent_of(given: Id | bytes | None) -> str:
    if given is None:
        raise Refusal(Code.MALFORMED, "parent_id is missing; set it to the parent's ID")
    return keys.parent_of(given) if isinstance(given, bytes) else checked_id(given, "parent_id")


def _parent_ids(given: list[Any], read: Callable[[Any], str], messages: list[Decoded]) -> list[str]:
    """Read each distinct name once. Where one is refused, so is the message."""
    parent_ids, refusals = {}, {}
    for each in set(given):
        try:
            parent_ids[each] = read(each)
        except Refusal as refusal:
            parent_ids[each], refusals[each] = "", refusal.with_traceback(None)
    if refusals:
        for index in [index for index, each in enumerate(given) if each in refusals]:
            if type(messages[index]) is not Refusal:
                messages[index] = refusals[given[index]]
    return list(map(parent_ids.__getitem__, given))


def _messages(values: list[bytes], key_at: Callable[[int], bytes | None]) -> list[Decoded]:
    """Results go through one decoder, which is replaced when they bring extra fields that it has not met."""
    if max(map(len, values), default=0) > limits.VALUE_BYTES:
        return [_message(value, key_at, index, {}) for index, value in enumerate(values)]
    messages: list[Decoded] = []
    met, unread, replacements = _extras_of_first(values), iter(values), 0
    results, passed = map(spellings.passing_over(tuple(met)), unread), len(met)
    while len(messages) < len(values):
        try:
            messages.extend(results)  # Keeps what came before an error, and goes on after it.
        except _UNREADABLE:
            messages.append(_message(values[len(messages)], key_at, len(messages), met))
            if len(met) > passed and replacements < _NEW_DECODERS_A_BATCH:
                results, passed = map(spellings.passing_over(tuple(met)), unread), len(met)
                replacements += 1
    if "parent_id" in map(spellings.meant, met):
        by_key = keys.plain_ids([key_at(index) or b"" for index in range(len(values))])
        for index, message in enumerate(messages):
            given = getattr(message, spellings.MISSPELT_PARENT_ID, None)
            if given is not None and message.parent_id is None and not (by_key and by_key[index] == str(given)):
                messages[index] = _message(values[index], key_at, index, {})
    return messages


def _extras_of_first(values: list[bytes]) -> dict[str, None]:
    with suppress(IndexError, *_UNREADABLE):
        if "child_id" in (fields := _decode_fields(values[0])):
            return dict.fromkeys(spellings.extras(fields))
    return {}


def _message(value: bytes, key_at: Callable[[int], bytes | None], index: int, met: dict[str, None]) -> Decoded:
    """Any value at all. The names of a result's extra fields are added to `met`."""
    if len(value) > limits.VALUE_BYTES:
        return Refusal(Code.TOO_LARGE, f"the value has over {limits.VALUE_BYTES} bytes; split it into smaller records")
    if not (value := value.removeprefix(BOM_UTF8)):
        return Refusal(Code.MALFORMED, "the value is empty; send a JSON object")
    try:
        kind = _decode_envelope(value).type
        if kind != "result" and kind in _DECODERS:
            message: Message = _DECODERS[kind](value)
            return message
        fields = _decode_fields(value)
        kind = "result" if kind is None else kind.strip().lower()
        if kind not in _DECODERS:
            known = ", ".join(map(str, _DECODERS))
            problem = f"type is {shown(_decode_envelope(value).type)}; use one of {known}"
            return Refusal(Code.MALFORMED, wrappings.around_fields(fields) or problem)
        if kind != "result":
            return _message(msgspec.json.encode(fields | {"type": kind}), key_at, index, met)
        fields.pop("type", None)
        extras = {name: fields.pop(name) for name in spellings.extras(fields)}
        result = _decode_result(msgspec.json.encode(fields))
        met.update(dict.fromkeys(extras))
        return _misspelling(result, extras, key_at(index)) or result
    except RecursionError:
        return Refusal(Code.TOO_LARGE, "the value is nested too deeply; flatten it")
    except ValueError as error:
        text = _explain(error, value)  # It quotes the record, which may hold control characters.
        return Refusal(Code.MALFORMED, "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text))


def _misspelling(result: Result, extras: _Fields, key: bytes | None) -> Refusal | None:
    """`parentId` does no harm as long as the key names the same parent."""
    for name, given in extras.items():
        field = spellings.meant(name)
        if field in spellings.TERMS and bytes(given) != b"null":
            return Refusal(Code.MALFORMED, _respell(name, field))
        if field == "parent_id" and result.parent_id is None and bytes(given) != b"null":
            parent_id = named_parent(None, b'{"parent_id":%b}' % given)
            if parent_id is None or parent_id != named_parent(key, None):
                return Refusal(Code.MALFORMED, _respell(name, field))
    return None


def _respell(name: str, field: str | None) -> str:
    return f"{shown(name)} is not a field; spell it {field}, or give it an unlike name to have it ignored"


def _explain(error: ValueError, value: bytes) -> str:
    if not isinstance(error, msgspec.ValidationError):
        problem = f"the value is not UTF-8 JSON ({str(error)[:200]}); send one JSON object"
        return wrappings.around_bytes(value) or problem
    fields: _Fields = {}
    with suppress(*_UNREADABLE):
        fields = _decode_fields(value)
    problem, _, path = str(error).partition(" - at `$.")
    problem, field = problem[:200], path.rstrip("`")[:200]
    if field in fields:
        return f"{field} is {bytes(fields[field])[:80].decode(errors='replace')}: {_FIXES.get(field, problem)}"
    if field:
        return f"{field}: {problem}"
    if wrapping := wrappings.around_fields(fields) or wrappings.around_bytes(value):
        return wrapping
    for name in spellings.extras(fields):
        meant = spellings.meant(name)
        is_untyped = meant == "type" and "type" not in fields and "child_id" not in fields
        if meant and (is_untyped or f"`{name}`" in problem or f"`{meant}`" in problem):
            return f"{shown(name)} is not a field; spell it {meant}"
    return f"{problem}; see the message's schema"
