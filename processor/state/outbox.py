"""What the rules have emitted since the last commit, ready to send."""

from collections import Counter
from itertools import chain

from processor.messages.encoding import encode_output
from processor.messages.notices import RETELL_HOPS, Retell
from processor.messages.outputs import Outcome, Summary
from processor.messages.records import Headers, Incoming, Record, placed
from processor.messages.refusals import Refusal, reject

STEP_BYTES = 2 << 20  # The rules stop once they have emitted this much, so that the budget can be checked.
_RECORD_BYTES = 400  # Python's overhead for a record that waits here.


class Outbox:
    def __init__(self, input_topic: str, partition: int) -> None:
        self.outcomes: list[tuple[bytes, bytes]] = []
        self.summaries: list[tuple[bytes, bytes]] = []
        self.updates: list[tuple[bytes, bytes]] = []
        self.rejects: list[tuple[bytes | None, bytes | None, Headers]] = []
        self.upward: list[Record] = []  # Roll-ups and notices, each for the home of its key.
        self.forwards: dict[int, list[Record]] = {}
        self.for_all: list[Record] = []
        self.unlinks: list[tuple[str, str]] = []
        self.verdicts: list[str] = []
        self.codes: Counter[str] = Counter()
        self.size_bytes = 0
        self.is_full = False
        self._full_at_bytes = STEP_BYTES
        self._input_topic = input_topic
        self._partition = partition

    def begin_step(self) -> None:
        self._full_at_bytes, self.is_full = self.size_bytes + STEP_BYTES, False

    def _grow(self, size_bytes: int) -> None:
        self.size_bytes += size_bytes + _RECORD_BYTES
        self.is_full = self.size_bytes >= self._full_at_bytes

    def outcome(self, outcome: Outcome) -> None:
        value = encode_output(outcome)
        self.outcomes.append((outcome.parent_id.encode(), value))
        self.verdicts.append(outcome.outcome)
        self._grow(len(value))

    def summary(self, summary: Summary) -> None:
        value = encode_output(summary)
        self.summaries.append((summary.parent_id.encode(), value))
        self._grow(len(value))

    def update(self, parent_id: str, value: bytes) -> None:
        self.updates.append((parent_id.encode(), value))
        self._grow(len(value))

    def route(self, record: Record) -> None:
        self.upward.append(record)
        self._grow(0)

    def refuse(self, record: Incoming, refusal: Refusal, topic: str = "") -> None:
        partition = record.partition if type(record) is Record else self._partition
        self.rejects.append(reject(record, refusal, topic or self._input_topic, partition))
        self.codes[refusal.code] += 1
        self._grow(len(record.value or b"") + 2 * _RECORD_BYTES)

    def changed(self, parent_id: str) -> None:
        """The ledger files the times to wake when it seals."""

    def unlinked(self, parent_id: str, above: str) -> None:
        self.unlinks.append((parent_id, above))

    def forward(self, records: list[Incoming], home: int) -> None:
        partition = self._partition
        self.forwards.setdefault(home, []).extend(
            [
                placed(each, partition, each.hops + 1)
                if type(each) is Record
                else Record(each.key, each.value, each.timestamp, each.offset, partition, 1, each.headers)
                for each in records
            ]
        )
        self.size_bytes += _RECORD_BYTES * len(records)

    def ask_all_to_retell(self) -> None:
        self.for_all.append(Record(b"", None, 0, None, None, RETELL_HOPS, notice=Retell()))
        self._grow(0)

    def most_hops(self) -> int:
        """The longest way through the routing topic that anything here will have come."""
        return max((record.hops for record in chain(self.upward, self.for_all)), default=1)
