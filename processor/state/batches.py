"""Decoded records on their way into the ledger. It may take them in several steps, with commits between."""

from collections.abc import Sequence
from dataclasses import dataclass

from processor.messages.decoding import Decoded
from processor.messages.notices import Notice
from processor.messages.records import Incoming
from processor.state.ledger import Ledger

RECORDS_PER_STEP = 1024


@dataclass
class Batch:
    records: Sequence[Incoming]
    parent_ids: list[str]
    messages: Sequence[Decoded | Notice]
    folded: int = 0

    def fold_into(self, ledger: Ledger) -> bool:
        """Take one step. True once all is folded."""
        step = slice(self.folded, self.folded + RECORDS_PER_STEP)
        self.folded += ledger.fold(self.records[step], self.parent_ids[step], self.messages[step])
        return self.folded == len(self.records)
