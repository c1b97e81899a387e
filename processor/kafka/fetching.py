"""Following one partition, read-committed, with the next fetch always on its way.

aiokafka's consumer has one fetch in flight for each broker, so an idle partition's long poll holds up a busy one.
"""

import asyncio
from collections.abc import AsyncGenerator, Callable

from aiokafka import errors

from processor.kafka.batches import Fetched
from processor.kafka.cluster import Cluster, Leadership, Partition
from processor.kafka.errors import LostTail, OutOfRange, Setback
from processor.kafka.protocol import FETCH_BY_ID, NO_EPOCH, FetchRequest, OffsetForLeaderEpochRequest
from processor.kafka.tasks import abandon, persist

_POLL_MS = 5000


async def follow(
    cluster: Cluster,
    partition: Partition,
    offset: int,
    fetch_bytes: Callable[[], int],
    topic_id: str | None = None,
    epoch: int = NO_EPOCH,
) -> AsyncGenerator[Fetched]:
    """Every fetch from the offset on, empty ones too. An outage is waited out. Raises OutOfRange.

    All come from the topic with this ID, or else from the one that is there at first; otherwise it raises Recreated.
    `epoch` is that of the record before the offset, if known. It raises LostTail for a leader that lacks what was read.
    """
    reader = _Reader(cluster, partition, offset, fetch_bytes, topic_id, epoch)

    def start() -> asyncio.Task[Fetched]:
        return asyncio.create_task(persist(f"read {partition}", reader.fetch))

    coming = start()
    try:
        while True:
            fetched = await coming
            coming = start()
            yield fetched
    finally:
        abandon(coming)
        cluster.close_lane(reader)


class _Reader:
    def __init__(
        self,
        cluster: Cluster,
        partition: Partition,
        offset: int,
        fetch_bytes: Callable[[], int],
        topic_id: str | None,
        epoch: int,
    ) -> None:
        self._cluster = cluster
        self._partition = partition
        self._offset = offset
        self._fetch_bytes = fetch_bytes
        self._topic_id = topic_id
        self._epoch = epoch
        self._wait_ms = _POLL_MS
        self._leader_epoch: int | None = None  # Of the leader whose log is known to hold all that was read.

    async def fetch(self) -> Fetched:
        cluster, partition = self._cluster, self._partition
        wait_ms, self._wait_ms = self._wait_ms, 0  # A retry is no long poll, so that a stall ends with its cause.
        while True:
            leader = cluster.leader(partition, self._topic_id)
            if leader.epoch != self._leader_epoch:
                await self._check_log(leader)
            # A broker refuses another epoch than its own, so no change of leader goes unchecked.
            request = FetchRequest(partition, self._topic_id, leader.epoch, self._offset, self._fetch_bytes(), wait_ms)
            answer = await cluster.send(leader.node, request, self, wait_ms / 1000)
            cluster.check(answer.error_code, partition)
            if answer.topics:  # A fetch that is over the quota has none.
                break
        [(_, code, _, stable_end, _, aborted, *rest)] = answer.topics[0][1]
        data = rest[1] if answer.API_VERSION == FETCH_BY_ID else rest[0]
        is_out_of_range = code == errors.OffsetOutOfRangeError.errno
        if answer.API_VERSION != FETCH_BY_ID and self._topic_id and (data or is_out_of_range):
            await self._check_topic(leader)
        if is_out_of_range:
            raise OutOfRange
        cluster.check(code, partition)
        transactions = [(producer, first) for producer, first, *_ in aborted or ()]
        fetched = Fetched(partition, self._offset, data or b"", transactions, stable_end, self._epoch)
        self._offset, self._epoch = fetched.next_offset, fetched.epoch_before(fetched.next_offset)
        self._wait_ms = _POLL_MS
        return fetched

    async def _check_topic(self, leader: Leadership) -> None:
        """For an answer that went by the topic's name: its broker must still know the same topic afterwards."""
        found = await self._cluster.confirm_topic(self._partition.topic, self._topic_id, leader.node)
        self._topic_id = self._topic_id or found

    async def _check_log(self, leader: Leadership) -> None:
        """Ask a new leader where the last epoch that was read ends in its log (KIP-320)."""
        partition, end = self._partition, self._offset
        if NO_EPOCH not in (self._epoch, leader.epoch):
            request = OffsetForLeaderEpochRequest(partition, leader.epoch, self._epoch)
            if answer := await self._cluster.send(leader.node, request, self):
                [(_, [(code, _, _, end)])] = answer.topics
                self._cluster.check(code, partition)
        await self._check_topic(leader)
        if end < 0:
            raise Setback(f"the leader of {partition} does not know epoch {self._epoch}", "UnknownLeaderEpoch")
        if end < self._offset:
            raise LostTail(partition, end)
        self._leader_epoch = leader.epoch
