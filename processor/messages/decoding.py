"""Records to typed messages, a batch at a time. A bad record becomes a `Refusal` in its place."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import msgspec

from processor.messages import limits
from processor.messages.inputs import (
    Cancel,
    Id,
    Message,
    Register,
    ResolveRemaining,
    Result,
    Results,
    SuccessWithErrors,
    checked_id,
)
from processor.messages.records import Incoming, Record
from processor.messages.refusals import Code, Refusal, shown

Decoded = Message | Refusal

_SHORT = limits.SURELY_SHORT_ID_CHARACTERS


class _Envelope(msgspec.Struct):
    type: str | None = None


# Not strict, so that a number may come quoted.
_decode_result = msgspec.json.Decoder(Result, strict=False).decode
_decode_envelope = msgspec.json.Decoder(_Envelope).decode
_DECODERS: dict[object, Callable[[bytes], Any]] = {None: _decode_result, "result": _decode_result} | {
    kind.__struct_config__.tag: msgspec.json.Decoder(kind, strict=False).decode
    for kind in (Register, Results, ResolveRemaining, Cancel)
}
_FIXES = {"decide": "use early or when_complete", "threshold_percentage": "use a number from 0 to 100"}
_UNREADABLE = (ValueError, RecursionError)  # msgspec's errors and UnicodeDecodeError are ValueErrors.


def decode(records: Sequence[Incoming]) -> tuple[list[str], list[Decoded]]:
    """Each record's parent ID and message. A refused record has the parent ID ""."""
    messages = _messages([record.value or b"" for record in records])
    try:
        keys = list(map(bytes.decode, [record.key or b"" for record in records]))
    except UnicodeDecodeError:
        keys = [""] * len(records)
    unusual = {key for key in set(keys) if not 0 < len(key) <= _SHORT and not 0 < len(key.encode()) <= limits.ID_BYTES}
    stated = [message.parent_id for message in messages]
    if not unusual and (stated == keys or stated.count(None) == len(stated)):
        return keys, messages
    for index, key in enumerate(keys):
        if (stated[index] != key and stated[index] is not None) or key in unusual:
            message = messages[index]
            try:
                keys[index] = "" if type(message) is Refusal else _parent_of(records[index].key, message.parent_id)
            except Refusal as refusal:
                keys[index], messages[index] = "", refusal.with_traceback(None)
    return keys, messages


def decode_routed(records: Sequence[Record]) -> tuple[list[str], list[Decoded]]:
    """Like `decode`, for forwards and roll-ups."""
    parent_ids, messages = decode(records)
    for index in [index for index, record in enumerate(records) if record.with_errors]:
        messages[index] = msgspec.convert(messages[index], SuccessWithErrors, from_attributes=True)
    return parent_ids, messages


def decode_unkeyed(values: list[bytes]) -> tuple[list[str], list[Decoded]]:
    """Like `decode`, for the lines of a file, where only the value names the parent."""
    messages = _messages(values)
    stated: list[Any] = [message.parent_id for message in messages]
    if unusual := {given for given in set(stated) if type(given) is not str or not 0 < len(given) <= _SHORT}:
        for index in [index for index, given in enumerate(stated) if given in unusual]:
            try:
                if stated[index] is None:
                    raise Refusal(Code.MALFORMED, "parent_id is missing; set it to the parent's ID")
                if type(messages[index]) is not Refusal:
                    stated[index] = checked_id(stated[index], "parent_id")
            except Refusal as refusal:
                stated[index], messages[index] = "", refusal.with_traceback(None)
    return stated, messages


def _messages(values: list[bytes]) -> list[Decoded]:
    if max(map(len, values), default=0) > limits.VALUE_BYTES:
        return list(map(_message, values))
    messages: list[Decoded] = []
    results = map(_decode_result, values)
    while len(messages) < len(values):
        try:
            messages.extend(results)  # Keeps what came before an error, and goes on after it.
        except _UNREADABLE:
            messages.append(_message(values[len(messages)]))
    return messages


def _message(value: bytes) -> Decoded:
    if len(value) > limits.VALUE_BYTES:
        return Refusal(Code.TOO_LARGE, f"the value has over {limits.VALUE_BYTES} bytes; split it into smaller records")
    if not value:
        return Refusal(Code.MALFORMED, "the value is empty; send a JSON object")
    try:
        kind = _decode_envelope(value).type
        if kind not in _DECODERS:
            known = ", ".join(str(name) for name in _DECODERS if name)
            return Refusal(Code.MALFORMED, f"type is {shown(kind)}; use one of {known}")
        message: Message = _DECODERS[kind](value)
    except RecursionError:
        return Refusal(Code.TOO_LARGE, "the value is nested too deeply; flatten it")
    except ValueError as error:
        text = _explain(error, value)  # It quotes the record, which may hold control characters.
        return Refusal(Code.MALFORMED, "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text))
    return message


def _explain(error: ValueError, value: bytes) -> str:
    if not isinstance(error, msgspec.ValidationError):
        return f"the value is not UTF-8 JSON ({str(error)[:200]}); send one JSON object"
    problem, _, path = str(error).partition(" - at `$.")
    problem, field = problem[:200], path.rstrip("`")[:200]
    with suppress(KeyError, *_UNREADABLE):
        given = bytes(msgspec.json.decode(value, type=dict[str, msgspec.Raw])[field])
        return f"{field} is {given[:80].decode(errors='replace')}: {_FIXES.get(field, problem)}"
    return f"{field}: {problem}" if field else f"{problem}; see the message's schema"


def _parent_of(key: bytes | None, stated: Id | None) -> str:
    if not key:
        if stated is None:
            raise Refusal(Code.MALFORMED, "the record has no key and no parent_id; set either to the parent's ID")
        return checked_id(stated, "parent_id")
    if len(key) > limits.KEY_BYTES:
        raise Refusal(
            Code.TOO_LARGE, f"the key has {len(key)} bytes; use the parent's ID, of at most {limits.ID_BYTES}"
        )
    try:
        text = key.decode()
    except UnicodeDecodeError:
        raise Refusal(Code.MALFORMED, f"the key {shown(key)} is not UTF-8; use the parent's ID as text") from None
    if stated is None:
        return checked_id(text, "the key")
    parent_id = checked_id(stated, "parent_id")
    if parent_id != text and parent_id != _unquoted(key):
        raise Refusal(Code.MALFORMED, f"the key is {shown(text)} but parent_id is {shown(parent_id)}; make them agree")
    return parent_id


def _unquoted(key: bytes) -> str | None:
    with suppress(*_UNREADABLE):
        return msgspec.json.decode(key, type=str)
    return None
