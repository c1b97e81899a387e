"""Following one partition, read-committed, with the next fetch always on its way.

aiokafka's consumer has one fetch in flight for each broker, so an idle partition's long poll holds up a busy one.
"""

import asyncio
from collections.abc import AsyncGenerator, Callable
from functools import partial

from aiokafka import errors
from aiokafka.protocol.fetch import FetchRequest

from processor.kafka.batches import Fetched
from processor.kafka.cluster import Cluster, Partition
from processor.kafka.errors import OutOfRange
from processor.kafka.tasks import persist

_POLL_MS = 5000
_READ_COMMITTED = 1


async def follow(
    cluster: Cluster, partition: Partition, offset: int, fetch_bytes: Callable[[], int]
) -> AsyncGenerator[Fetched]:
    """Every fetch from the offset on, empty ones too. An outage is waited out. Raises OutOfRange."""
    lane = object()

    async def fetch(offset: int) -> Fetched:
        size = fetch_bytes()
        request = FetchRequest(
            _POLL_MS, 1, size, _READ_COMMITTED, [(partition.topic, [(partition.number, offset, size)])]
        )
        answer = await cluster.send(cluster.leader(partition), request, lane)
        cluster.check(answer.error_code, partition)
        [(_, [(_, code, _, stable_end, _, aborted, *_, data)])] = answer.topics
        if code == errors.OffsetOutOfRangeError.errno:
            raise OutOfRange
        cluster.check(code, partition)
        return Fetched(partition, offset, data or b"", aborted or [], stable_end)

    def start(offset: int) -> asyncio.Task[Fetched]:
        return asyncio.create_task(persist(f"read {partition}", partial(fetch, offset)))

    coming = start(offset)
    try:
        while True:
            fetched = await coming
            coming = start(fetched.next_offset)
            yield fetched
    finally:
        if not coming.cancel() and not coming.cancelled():
            coming.exception()  # Seen, so that asyncio does not report it.
        cluster.close_lane(lane)
