"""Messages to JSON, and outcomes back from it."""

from decimal import Decimal
from typing import Any

import msgspec
from msgspec.structs import replace

from processor.messages.inputs import Message
from processor.messages.outputs import Outcome, Summary

decode_outcome = msgspec.json.Decoder(Outcome).decode
decode_summary = msgspec.json.Decoder(Summary).decode


class Verbatim(dict[str, Any]):
    """A JSON object that is written as it was read, so that an amount such as 10.10 keeps its digits."""

    def __init__(self, text: bytes) -> None:
        super().__init__(msgspec.json.decode(text))
        self.text = text


_encode = msgspec.json.Encoder(decimal_format="number").encode


def encode_output(value: object) -> bytes:
    """An outcome, a summary, a look-up's answer, or a list of them."""
    return _encode(_as_written(value))


def _as_written(value: object) -> object:
    """With its metadata as it was read, and a small percentage without an exponent."""
    if not isinstance(value, Outcome):
        return list(map(_as_written, value)) if isinstance(value, list) else value
    if isinstance(percentage := value.threshold_percentage, Decimal):
        value = replace(value, threshold_percentage=msgspec.Raw(f"{percentage:f}"))
    if isinstance(value.metadata, Verbatim):
        value = replace(value, metadata=msgspec.Raw(value.metadata.text))
    return value


def encode_input(message: Message) -> bytes:
    """An input message with its `type`, and without the fields that are unset."""
    return _encode(message)
