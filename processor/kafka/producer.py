"""A transactional producer: three round trips for a commit, and a retry for whatever is safe to repeat.

1. A batch is sent again with its sequence number, so the partition holds it once, however late a copy arrives.
2. A commit is asked for only when every batch is acknowledged, and again until the coordinator gives its result.
3. A request that the coordinator did not answer may still reach it, and a late commit would take half of the next
   transaction. So the next one then has a new epoch, which voids all that is still on the wire.
4. Any other failure ends the producer. The next one's fence settles the transaction.

aiokafka's own producer breaks 2 and 3, retries for ever, and wraps its sequence numbers wrongly.
"""

import asyncio
import math
import time
from collections import defaultdict, deque
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping
from functools import partial
from itertools import islice, zip_longest
from typing import Any, NamedTuple, Self

from aiokafka import errors
from aiokafka.protocol.produce import ProduceRequest
from aiokafka.protocol.transaction import AddPartitionsToTxnRequest, EndTxnRequest, InitProducerIdRequest
from aiokafka.record.default_records import DefaultRecordBatchBuilder

from processor.clock import now_ms
from processor.kafka import admin
from processor.kafka.cluster import REQUEST_TIMEOUT_MS, TRANSACTION, Cluster, Partition, by_topic, numbers_by_topic
from processor.kafka.errors import Setback, Unanswered
from processor.kafka.link import throttled_ms
from processor.kafka.protocol import NextEpochRequest
from processor.kafka.tasks import Stall, T, persist
from processor.messages import limits
from processor.messages.records import Headers

Outgoing = tuple[bytes | None, bytes | None, Headers]

TRANSACTION_TIMEOUT_MS = 30_000
_ALL_REPLICAS = -1
_SEQUENCES = 1 << 31
_IN_FLIGHT = 5  # A partition knows a producer's last five batches when they come again.
_BUSY = errors.ConcurrentTransactions.errno  # The last transaction's markers are still being written.
_BUSY_SECONDS = 1
_NOT_TRIED = errors.OperationNotAttempted.errno
# Causes that a retry within the epoch cannot mend.
_FINAL = {
    "InvalidProducerEpoch",
    "ProducerFenced",
    "InvalidProducerIdMapping",
    "UnknownProducerId",
    "InvalidTxnState",
    "OutOfOrderSequenceNumber",
    "DuplicateSequenceNumber",
    "InvalidTimestamp",
    "InvalidRecord",
}


class _Batch(NamedTuple):
    data: bytearray
    records: int


class Producer:
    def __init__(
        self,
        cluster: Cluster,
        transactional_id: str,
        producer_id: int,
        epoch: int,
        own: Mapping[Partition, str | None] | None = None,
    ) -> None:
        self._cluster = cluster
        self._identity = transactional_id, producer_id, epoch
        self._lane = transactional_id
        self._own = own or {}
        self._sequences: defaultdict[Partition, int] = defaultdict(int)
        self._last_offsets: dict[Partition, int] = {}
        self._has_strays = False  # Requests of this epoch that the coordinator may yet get.
        self._expires_at, self._throttled_ms = math.inf, 0  # Of the open transaction, and before it.

    @classmethod
    async def fence(
        cls, cluster: Cluster, transactional_id: str, own: Mapping[Partition, str | None] | None = None
    ) -> Self:
        """Shut out every earlier producer with this ID, and wait until its transaction is settled.

        `own` has the partitions that nobody else writes, with their topic IDs. `send` raises Recreated for them.
        """
        cluster.close_lane(transactional_id)
        request = InitProducerIdRequest(transactional_id, TRANSACTION_TIMEOUT_MS)
        answer = await _ask_coordinator(cluster, transactional_id, request)
        return cls(cluster, transactional_id, answer.producer_id, answer.producer_epoch, own)

    async def send(self, records: Mapping[Partition, Iterable[Outgoing]]) -> dict[Partition, int]:
        """Open a transaction and write the records. Returns the offset of each partition's last one."""
        if self._has_strays:
            await self._renew()
        unsent = {partition: deque(self._batches(partition, outgoing)) for partition, outgoing in records.items()}
        counts = {partition: sum(batch.records for batch in unsent.get(partition, ())) for partition in self._own}
        if (seconds := self._cluster.brokers.muted_seconds(self._lane)) > 0:
            await asyncio.sleep(seconds)  # Outside the transaction, which would hold readers up and might time out.
        await self._tell(AddPartitionsToTxnRequest(*self._identity, numbers_by_topic(records)))
        self._expires_at, self._throttled_ms = time.monotonic() + TRANSACTION_TIMEOUT_MS / 1000, throttled_ms["produce"]
        offsets: dict[Partition, int] = {}
        await self._retry(partial(self._write, unsent, offsets))
        for partition in self._own.keys() & offsets.keys():
            # Only a commit's marker lies between two transactions in one log. Anything else is worth a question.
            if offsets[partition] - counts[partition] - 1 != self._last_offsets.get(partition):
                await self._retry(partial(self._check_topic, partition))
            self._last_offsets[partition] = offsets[partition]
        return offsets

    async def commit(self) -> None:
        await self._tell(EndTxnRequest(*self._identity, True))
        self._expires_at = math.inf

    async def _renew(self) -> None:
        name, producer_id, epoch = self._identity
        answer = await self._tell(NextEpochRequest(*self._identity, TRANSACTION_TIMEOUT_MS))
        if answer is None or (answer.producer_id, answer.producer_epoch) != (producer_id, epoch + 1):
            raise Setback(f"transactional ID {name} did not get its next epoch", "InvalidProducerEpoch")
        self._identity, self._has_strays = (name, producer_id, epoch + 1), False
        self._sequences.clear()

    async def _check_topic(self, partition: Partition) -> None:
        await self._cluster.confirm_topic(partition.topic, self._own[partition], self._cluster.leader(partition).node)

    def _batches(self, partition: Partition, records: Iterable[Outgoing]) -> Iterator[_Batch]:
        _, producer_id, epoch = self._identity
        timestamp, rest = now_ms(), iter(records)
        record = next(rest, None)
        while record is not None:
            sequence = self._sequences[partition]
            builder = DefaultRecordBatchBuilder(2, 0, 1, producer_id, epoch, sequence, limits.SENT_RECORD_BYTES)
            append = builder.append
            append(0, timestamp, *record)  # A batch always takes its first record.
            count, record = 1, None
            for key, value, headers in rest:
                if append(count, timestamp, key, value, headers) is None:
                    record = key, value, headers
                    break
                count += 1
            self._sequences[partition] = (sequence + count) % _SEQUENCES
            yield _Batch(builder.build(), count)

    async def _write(self, unsent: dict[Partition, deque[_Batch]], offsets: dict[Partition, int]) -> None:
        """Send until nothing is left. A batch leaves `unsent` once it and all before it are acknowledged."""
        while any(unsent.values()):
            leaders: defaultdict[int, list[Partition]] = defaultdict(list)
            for partition in filter(unsent.get, unsent):
                leaders[self._cluster.leader(partition, self._own.get(partition)).node].append(partition)
            # A request holds one batch for a partition, so the nth batches go out together.
            sends = [
                self._produce(node, {each: batch for each, batch in zip(partitions, nth, strict=True) if batch})
                for node, partitions in leaders.items()
                for nth in islice(zip_longest(*map(unsent.__getitem__, partitions)), _IN_FLIGHT)
            ]
            failed: dict[Partition, int | Setback] = {}
            for results in [await sends[0]] if len(sends) == 1 else await asyncio.gather(*sends):
                for partition, code, first_offset in results:
                    if code or partition in failed:
                        failed.setdefault(partition, code)  # The batches behind it are refused for the gap.
                    else:
                        offsets[partition] = first_offset + unsent[partition].popleft().records - 1
            for partition, problem in failed.items():
                if isinstance(problem, Setback):
                    raise problem
                self._cluster.check(problem, partition)

    async def _produce(self, node: int, batches: dict[Partition, _Batch]) -> list[tuple[Partition, int | Setback, int]]:
        topics = by_topic((partition, (batch.data,)) for partition, batch in batches.items())
        request = ProduceRequest(self._lane, _ALL_REPLICAS, REQUEST_TIMEOUT_MS - 1000, topics)
        try:
            answer = await self._cluster.send(node, request, self._lane)
        except Setback as setback:
            return [(partition, setback, -1) for partition in batches]
        return [(Partition(topic, row[0]), row[1], row[2]) for topic, rows in answer.topics for row in rows]

    async def _tell(self, request: object) -> Any:
        async def attempt() -> Any:
            try:
                return await _ask_coordinator(self._cluster, self._lane, request)
            except Unanswered:
                self._has_strays = True
                raise

        return await self._retry(attempt)

    async def _retry(self, attempt: Callable[[], Awaitable[T]]) -> T:
        """Go on for as long as a transaction may last."""

        def is_hopeless(stall: Stall) -> bool:
            return stall.cause in _FINAL or stall.seconds > TRANSACTION_TIMEOUT_MS / 1000

        try:
            return await persist(f"commit as {self._lane}", attempt, is_hopeless)
        except Setback as setback:
            # Kafka answers the same to a producer that is too slow as to one that another has shut out.
            if setback.cause in _FINAL and time.monotonic() > self._expires_at:
                is_throttled = throttled_ms["produce"] > self._throttled_ms
                why, cause = (" under the produce quota", "Throttled") if is_throttled else ("", "TransactionTimedOut")
                raise Setback(f"the transaction of {self._lane} timed out{why}", cause) from setback
            raise


async def _ask_coordinator(cluster: Cluster, transactional_id: str, request: object) -> Any:
    """The answer, once the coordinator has finished the last transaction. None if it is too old for the request."""
    pause, waited = 0.001, 0.0
    while waited < _BUSY_SECONDS:
        answer = await cluster.send(await cluster.coordinator(TRANSACTION, transactional_id), request, transactional_id)
        codes: list[tuple[int, object]] = []
        if isinstance(request, AddPartitionsToTxnRequest):
            codes += [(code, Partition(topic, number)) for topic, rows in answer.errors for number, code in rows]
        elif answer is not None:
            codes += [(answer.error_code, f"transactional ID {transactional_id}")]
        if all(code != _BUSY for code, _ in codes):
            for code, subject in sorted(codes, key=lambda each: each[0] == _NOT_TRIED):
                cluster.check(code, subject)
            return answer
        await asyncio.sleep(pause)
        pause, waited = min(1.3 * pause, 0.1), waited + pause
    # The coordinator says only that it is busy. It cannot finish while a partition takes no writes.
    unsettled = f"the last transaction of {transactional_id} is not settled"
    try:
        await admin.check_writable(cluster)
    except Setback as setback:
        raise Setback(f"{unsettled}, and {setback}", setback.cause) from None
    raise Setback(unsettled, "ConcurrentTransactions")
