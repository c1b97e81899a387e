"""The parent that a record's key names. What a serializer or bridge made of an ID is undone, or refused by name."""

import re
from contextlib import suppress

import msgspec

from processor.messages import limits
from processor.messages.inputs import checked_id
from processor.messages.refusals import Code, Refusal, shown

_FIX = "send the parent's ID as plain UTF-8 text, as StringSerializer does, or put parent_id in the value"

NO_VALUE = {
    "null": "JSON's or Java's missing value",
    "None": "Python's missing value",
    "undefined": "JavaScript's missing value",
    "<nil>": "Go's missing value",
    **dict.fromkeys(("nan", "NaN", "<NA>"), "a data frame's missing value"),
}
_NO_VALUE_KEYS = frozenset(map(str.encode, NO_VALUE))
_PRINTED = {
    r'\{\s*"[^"]*"\s*:.*\}|\[\s*"[^"]*"\s*(,.*)?\]': "a JSON object or array, as JsonSerializer or Connect writes one",
    r"Struct\{.*\}": "a struct, as Connect's StringConverter prints one",
    r"""b'.*'|b".*"|bytearray\(b.*\)|\{'[^']*': .*\}|\('[^']*',\)""": "an object, as Python's str() prints one",
    r"\[B@[0-9a-f]+|Optional\[.*\]": "an object, as Java's toString() prints one",
    r"\[object \w+\]": "an object, as JavaScript's String() prints one",
    r"H[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}": "a UUID behind the length that Avro writes",
    "\ufeff.*": "text behind a byte-order mark",
}
_is_printed = re.compile("|".join(_PRINTED)).fullmatch
_has_control = re.compile(r"[\x00-\x1f\x7f-\x9f]").search
_BINARY_BY_BYTES = {
    2: "a number, as ShortSerializer writes one",
    4: "a number, as IntegerSerializer writes one",
    8: "a number, as LongSerializer or DoubleSerializer writes one",
    16: "a UUID in binary",
}
_AVRO_UUID_BYTES = 37
# Each key that needs a closer look has a byte that is not among these. The last two start U+0080 and U+FEFF.
_PLAIN_BYTES = bytes(set(range(0x20, 0x100)) - set(b"\"'[{\x7f\xc2\xef"))


def plain_ids(keys: list[bytes]) -> list[str] | None:
    """`parent_of` each key, if it can be seen at a glance that each is its own ID. Most are."""
    distinct = set(keys)
    lengths = set(map(len, distinct))
    if (
        not min(lengths, default=0)
        or max(lengths) > limits.ID_BYTES
        or not distinct.isdisjoint(_NO_VALUE_KEYS)
        or (joined := b"".join(distinct)).translate(None, _PLAIN_BYTES)
        or (_AVRO_UUID_BYTES in lengths and b"H" in joined)
    ):
        return None
    try:
        return list(map(bytes.decode, keys))
    except UnicodeDecodeError:
        return None


def parent_of(key: bytes | None) -> str:
    """For a record whose value has no `parent_id`."""
    if not key:
        raise Refusal(Code.MALFORMED, "the record has no key and no parent_id; set either to the parent's ID")
    if len(key) > limits.KEY_BYTES:
        raise Refusal(
            Code.TOO_LARGE, f"the key has {len(key)} bytes; use the parent's ID, of at most {limits.ID_BYTES}"
        )
    try:
        text = key.decode()
    except UnicodeDecodeError:
        raise _refusal(key, f"is not UTF-8, so it may be {_binary(key)}") from None
    if '"' in text:
        with suppress(ValueError):
            text = msgspec.json.decode(key, type=str)
    if _has_control(text):
        raise _refusal(key, f"holds a control character, so it may be {_binary(text.encode())}")
    if missing := NO_VALUE.get(text):
        raise _refusal(text, f"is {missing}, which a serializer wrote as text")
    if _is_printed(text):
        raise _refusal(text, "is " + next(what for form, what in _PRINTED.items() if re.fullmatch(form, text)))
    return checked_id(text, "the key")


def _binary(key: bytes) -> str:
    if re.fullmatch(rb"[ -~]+[\r\n]+", key):
        return "a line of text with its line end"
    if len(key) > 1 and key[0] == 2 * (len(key) - 1):
        return "a string behind the length that Avro writes"
    by_size = _BINARY_BY_BYTES.get(len(key))
    if key[0] == 0 and len(key) > 5:
        registry = "Avro, Protobuf or JSON behind a schema registry's prefix"
        return f"{by_size}, or {registry}" if by_size else registry
    return by_size or "Avro, Protobuf or text in another encoding"


def _refusal(key: bytes | str, what: str) -> Refusal:
    return Refusal(Code.MALFORMED, f"the key {shown(key)} {what}; {_FIX}")
