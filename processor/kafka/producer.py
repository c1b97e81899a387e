"""A shard's transactional producer: three round trips for a commit, and no write is ever sent twice.

aiokafka's own producer commits over a failed send, retries for ever, wraps its sequence numbers wrongly, and repeats
a commit within one epoch, where a delayed first try can commit half of the next transaction. Here, any failure ends
the producer. The next one has a new epoch, which settles the transaction and voids all that is still on the wire.
"""

import asyncio
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Self

from aiokafka import errors
from aiokafka.protocol.produce import ProduceRequest
from aiokafka.protocol.transaction import AddPartitionsToTxnRequest, EndTxnRequest, InitProducerIdRequest
from aiokafka.record.default_records import DefaultRecordBatchBuilder

from processor.kafka.cluster import REQUEST_TIMEOUT_MS, TRANSACTION, Cluster, Partition, by_topic
from processor.kafka.tasks import now_ms
from processor.messages import limits
from processor.messages.records import Headers

Outgoing = tuple[bytes | None, bytes | None, Headers]

TRANSACTION_TIMEOUT_MS = 30_000
_ALL_REPLICAS = -1
_SEQUENCES = 1 << 31
_BUSY = errors.ConcurrentTransactions.errno  # The last transaction's markers are still being written.
_NOT_TRIED = errors.OperationNotAttempted.errno


class Producer:
    def __init__(self, cluster: Cluster, transactional_id: str, producer_id: int, epoch: int) -> None:
        self._cluster = cluster
        self._identity = transactional_id, producer_id, epoch
        self._lane = transactional_id
        self._sequences: defaultdict[Partition, int] = defaultdict(int)

    @classmethod
    async def fence(cls, cluster: Cluster, transactional_id: str) -> Self:
        """Shut out every earlier producer with this ID, and wait until its transaction is settled."""
        cluster.close_lane(transactional_id)
        while True:
            request = InitProducerIdRequest(transactional_id, TRANSACTION_TIMEOUT_MS)
            node = await cluster.coordinator(TRANSACTION, transactional_id)
            answer = await cluster.send(node, request, transactional_id)
            if answer.error_code != _BUSY:
                cluster.check(answer.error_code, f"transactional ID {transactional_id}")
                return cls(cluster, transactional_id, answer.producer_id, answer.producer_epoch)
            await asyncio.sleep(0.01)

    async def send(self, records: Mapping[Partition, Iterable[Outgoing]]) -> dict[Partition, int]:
        """Open a transaction and write the records. Returns the offset of each partition's last one."""
        # A request holds one batch for a partition, so the nth batches go out together.
        requests: defaultdict[tuple[int, int], dict[Partition, tuple[bytearray, int]]] = defaultdict(dict)
        for partition, outgoing in records.items():
            leader = self._cluster.leader(partition)
            for nth, batch in enumerate(self._batches(partition, outgoing)):
                requests[nth, leader][partition] = batch
        await self._add(records)
        sends = [self._produce(leader, requests.pop((nth, leader))) for nth, leader in sorted(requests)]
        last_offsets: dict[Partition, int] = {}
        for offsets in [await sends[0]] if len(sends) == 1 else await asyncio.gather(*sends):
            last_offsets |= offsets
        return last_offsets

    async def commit(self) -> None:
        answer = await self._ask_coordinator(EndTxnRequest(*self._identity, True))
        self._cluster.check(answer.error_code, f"the commit of {self._lane}")

    def _batches(self, partition: Partition, records: Iterable[Outgoing]) -> Iterator[tuple[bytearray, int]]:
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
            yield builder.build(), count

    async def _add(self, partitions: Iterable[Partition]) -> None:
        topics = [(topic, [number for (number,) in rows]) for topic, rows in by_topic((p, ()) for p in partitions)]
        pause = 0.001
        while True:
            answer = await self._ask_coordinator(AddPartitionsToTxnRequest(*self._identity, topics))
            codes = [(code, Partition(topic, number)) for topic, rows in answer.errors for number, code in rows]
            if all(code != _BUSY for code, _ in codes):
                for code, partition in sorted(codes, key=lambda each: each[0] == _NOT_TRIED):
                    self._cluster.check(code, partition)
                return
            await asyncio.sleep(pause)
            pause = min(1.3 * pause, 0.1)

    async def _produce(self, leader: int, batches: dict[Partition, tuple[bytearray, int]]) -> dict[Partition, int]:
        topics = by_topic((partition, (batch,)) for partition, (batch, _) in batches.items())
        request = ProduceRequest(self._lane, _ALL_REPLICAS, REQUEST_TIMEOUT_MS, topics)
        offsets = {}
        for topic, rows in (await self._cluster.send(leader, request, self._lane)).topics:
            for number, code, first_offset, *_ in rows:
                partition = Partition(topic, number)
                self._cluster.check(code, partition)
                offsets[partition] = first_offset + batches[partition][1] - 1
        return offsets

    async def _ask_coordinator(self, request: object) -> Any:
        return await self._cluster.send(await self._cluster.coordinator(TRANSACTION, self._lane), request, self._lane)
