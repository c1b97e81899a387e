"""Why a record was refused, and the reject that says so."""

from enum import StrEnum

from processor.messages import limits
from processor.messages.records import Headers, Incoming, clip

HEADER_PREFIX = "threshold.reject."


class Code(StrEnum):
    TOO_LARGE = "too_large"
    MALFORMED = "malformed"
    UNKNOWN_PARENT = "unknown_parent"
    CONFLICTING_REGISTRATION = "conflicting_registration"
    CONFLICTING_RESULT = "conflicting_result"
    LATE = "late"
    EXPECTED_UNKNOWN = "expected_unknown"
    LEVELS_OPEN = "levels_open"
    UNKNOWN_CHILD = "unknown_child"
    SURPLUS_CHILD = "surplus_child"


class Refusal(Exception):
    """Bad input. The message names the field, the value and the fix."""

    parent_id = ""  # It stands in a batch where the message would have, and belongs to no parent.

    def __init__(self, code: Code, message: str) -> None:
        super().__init__(code, message)
        self.code = code
        self.message = message

    def __str__(self) -> str:
        return f"{self.code}: {self.message}"


def shown(value: object, characters: int = 80) -> str:
    """A user's value as a message quotes it: escaped and short."""
    text = repr(value[: characters + 1]) if isinstance(value, str | bytes) else str(value)
    return text if len(text) <= characters else text[:characters] + "..."


def reject(
    record: Incoming, refusal: Refusal, topic: str, partition: int | None
) -> tuple[bytes | None, bytes | None, Headers]:
    """The key, value and headers for the rejects topic. A roll-up from a deadline has no place to name."""
    added = {
        "code": refusal.code,
        "message": refusal.message,
        "topic": topic,
        "partition": partition,
        "offset": record.offset,
    }
    ours: Headers = [(HEADER_PREFIX + name, str(value).encode()) for name, value in added.items() if value is not None]
    key, value, headers = clip(record, limits.SENT_RECORD_BYTES - 4096)
    return key, value, headers + ours
