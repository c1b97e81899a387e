"""A request's parameters, checked."""

from collections.abc import Mapping
from typing import TypeVar

import msgspec

from processor.messages.inputs import checked_id
from processor.messages.refusals import Refusal
from processor.web.errors import BadRequest

T = TypeVar("T", bound=msgspec.Struct)


def parse(parameters: Mapping[str, str], kind: type[T]) -> T:
    try:
        return msgspec.convert(dict(parameters), kind, strict=False)
    except (msgspec.ValidationError, UnicodeError) as error:
        raise BadRequest(f"{error}; the parameters are {', '.join(kind.__struct_fields__)}") from None


def parse_id(text: str, name: str) -> str:
    try:
        return checked_id(text, name)
    except Refusal as refusal:
        raise BadRequest(refusal.message) from None
    except UnicodeError:
        raise BadRequest(f"{name} is not UTF-8; percent-encode its UTF-8 bytes") from None
