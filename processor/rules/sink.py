"""What the rules emit."""

from typing import Protocol

from processor.messages.outputs import Outcome, Summary
from processor.messages.records import Incoming, Record
from processor.messages.refusals import Refusal


class Sink(Protocol):
    @property
    def is_full(self) -> bool:
        """The rules stop after the record at hand, so that the caller can pass on what they have emitted."""

    def outcome(self, outcome: Outcome) -> None: ...
    def summary(self, summary: Summary) -> None: ...
    def refuse(self, record: Incoming, refusal: Refusal) -> None: ...
    def route(self, record: Record) -> None:
        """A roll-up or a notice, for the parent that its key names."""

    def changed(self, parent_id: str) -> None:
        """The parent may have another time to wake."""

    def unlinked(self, parent_id: str, above: str) -> None: ...
