"""What the rules have emitted since the last commit, ready to send."""

from collections import Counter

from processor.messages.encoding import encode_output
from processor.messages.outputs import Outcome, Summary
from processor.messages.records import Headers, Incoming, Record
from processor.messages.refusals import Refusal, reject

_RECORD_BYTES = 400  # Python's overhead for a record that waits here.


class Outbox:
    def __init__(self, input_topic: str, partition: int) -> None:
        self.outcomes: list[tuple[bytes, bytes]] = []
        self.summaries: list[tuple[bytes, bytes]] = []
        self.rejects: list[tuple[bytes | None, bytes | None, Headers]] = []
        self.roll_ups: list[Record] = []
        self.forwards: dict[int, list[Record]] = {}
        self.verdicts: list[str] = []
        self.codes: Counter[str] = Counter()
        self.size_bytes = 0
        self._input_topic = input_topic
        self._partition = partition

    def outcome(self, outcome: Outcome) -> None:
        value = encode_output(outcome)
        self.outcomes.append((outcome.parent_id.encode(), value))
        self.verdicts.append(outcome.outcome)
        self.size_bytes += len(value) + _RECORD_BYTES

    def summary(self, summary: Summary) -> None:
        value = encode_output(summary)
        self.summaries.append((summary.parent_id.encode(), value))
        self.size_bytes += len(value) + _RECORD_BYTES

    def roll_up(self, record: Record) -> None:
        self.roll_ups.append(record)
        self.size_bytes += _RECORD_BYTES

    def refuse(self, record: Incoming, refusal: Refusal, topic: str = "") -> None:
        partition = record.partition if type(record) is Record else self._partition
        self.rejects.append(reject(record, refusal, topic or self._input_topic, partition))
        self.codes[refusal.code] += 1
        self.size_bytes += len(record.value or b"") + 3 * _RECORD_BYTES

    def deadline_set(self, parent_id: str, deadline_ms: int) -> None:
        """The ledger files deadlines when it seals."""

    def forward(self, records: list[Incoming], home: int) -> None:
        partition = self._partition
        self.forwards.setdefault(home, []).extend(
            [Record(each.key, each.value, each.timestamp, each.offset, partition, 1, each.headers) for each in records]
        )
        self.size_bytes += _RECORD_BYTES * len(records)
