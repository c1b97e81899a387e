"""A record of the rejects topic, with its headers read."""

from typing import Self

from aiokafka import ConsumerRecord
from msgspec import Struct

from processor.messages.decoding import named_parent
from processor.messages.refusals import HEADER_PREFIX


class Reject(Struct):
    """A refused record: why, where it stood in the input, and its own key and value."""

    code: str
    message: str
    topic: str
    partition: int | None
    offset: int | None
    key: bytes | None
    value: bytes | None

    @property
    def parent_id(self) -> str | None:
        """The parent that the value names, or else the key, as far as either can be read."""
        return named_parent(self.key, self.value) or (self.key.decode(errors="backslashreplace") if self.key else None)

    @classmethod
    def from_record(cls, record: ConsumerRecord) -> Self:
        # The worker's headers come last, so they win over any that the refused record brought along.
        headers = dict(record.headers)
        code, message, topic, partition, offset = (
            (headers.get(HEADER_PREFIX + name) or b"").decode(errors="replace")
            for name in ("code", "message", "topic", "partition", "offset")
        )
        place = [int(number) if number else None for number in (partition, offset)]
        return cls(code, message, topic, place[0], place[1], record.key, record.value)
