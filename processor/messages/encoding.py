"""Messages to JSON, and outcomes back from it."""

from collections.abc import Callable
from decimal import Decimal
from typing import Any

import msgspec
import orjson
from msgspec.structs import asdict

from processor.messages.inputs import Message
from processor.messages.outputs import Outcome, Summary

decode_outcome = msgspec.json.Decoder(Outcome).decode
decode_summary = msgspec.json.Decoder(Summary).decode


class Verbatim(dict[str, Any]):
    """A JSON object that is written as it was read, so that an amount such as 10.10 keeps its digits."""

    def __init__(self, text: bytes) -> None:
        super().__init__(msgspec.json.decode(text))
        self.text = text


_AS_TEXT: dict[type, Callable[[Any], orjson.Fragment]] = {
    Verbatim: lambda value: orjson.Fragment(value.text),
    Decimal: lambda value: orjson.Fragment(f"{value:f}"),
}


def _plain(value: Any) -> object:
    return _AS_TEXT.get(type(value), asdict)(value)


def encode_output(value: object) -> bytes:
    """An outcome, a summary or a standing, or plain lists and dicts of them."""
    # Copied: orjson's bytes keep a buffer of 8 KiB, whatever their length, and a commit holds thousands.
    return b"%b" % orjson.dumps(value, _plain, orjson.OPT_PASSTHROUGH_SUBCLASS)


_inputs = msgspec.json.Encoder(decimal_format="number")


def encode_input(message: Message) -> bytes:
    """An input message with its `type`, and without the fields that are unset."""
    return _inputs.encode(message)
