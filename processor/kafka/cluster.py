"""Who leads and coordinates what. No request is retried here: the caller knows what is safe to repeat."""

import asyncio
from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable
from contextlib import suppress
from typing import Any, NamedTuple

from aiokafka import errors
from aiokafka.protocol.coordination import FindCoordinatorRequest
from aiokafka.protocol.offset import OffsetRequest

from processor.kafka.brokers import CONTROL, Brokers, silence
from processor.kafka.errors import Fatal, Recreated, Setback, refusal
from processor.kafka.link import Address
from processor.kafka.protocol import NO_EPOCH, MetadataRequest
from processor.kafka.tasks import persist, stop_all, wait_for
from processor.settings import Settings

REQUEST_TIMEOUT_MS = 15_000
METADATA_AGE_MS = 10_000
GROUP, TRANSACTION = 0, 1
_EARLIEST, _LATEST = -2, -1
_INSPECTION_SECONDS = 0.5
_REFRESH_GAP_SECONDS = 0.1
_MISSING = errors.UnknownTopicOrPartitionError.errno


class Partition(NamedTuple):
    topic: str
    number: int

    def __str__(self) -> str:
        return f"{self.topic}[{self.number}]"


class Leadership(NamedTuple):
    node: int
    epoch: int
    in_sync: int
    replicas: int


class TopicView(NamedTuple):
    error_code: int
    id: str | None
    partitions: dict[int, Leadership]


def by_topic(rows: Iterable[tuple[Partition, tuple[Any, ...]]]) -> list[tuple[str, list[tuple[Any, ...]]]]:
    """Rows of a request, grouped as the protocol wants them."""
    topics = defaultdict(list)
    for partition, row in rows:
        topics[partition.topic].append((partition.number, *row))
    return list(topics.items())


def numbers_by_topic(partitions: Iterable[Partition]) -> list[tuple[str, list[int]]]:
    return [(topic, [number for (number,) in rows]) for topic, rows in by_topic((each, ()) for each in partitions)]


class Cluster:
    def __init__(self, settings: Settings) -> None:
        self.brokers = Brokers(settings)
        self.controller: int | None = None
        self.topics: dict[str, TopicView] = {}  # Each that was ever asked about, and is kept fresh from then on.
        self._listed = settings.brokers
        self._coordinators: dict[tuple[int, str], int] = {}
        self._doubted = asyncio.Event()
        self._upkeep: list[asyncio.Task[None]] = []

    async def connect(self) -> None:
        self._upkeep = self._upkeep or [asyncio.create_task(self._inspect())]
        try:
            await self.describe([])
        except Setback as setback:
            fix = "check the brokers and security settings"
            raise Setback(f"no broker answers at {self._listed}: {setback}; {fix}", setback.cause) from None
        self._upkeep[1:] = self._upkeep[1:] or [asyncio.create_task(self._refresh())]

    async def close(self) -> None:
        await stop_all(self._upkeep)
        self.brokers.close()

    def close_lane(self, lane: Hashable) -> None:
        self.brokers.close_lane(lane)

    async def _inspect(self) -> None:
        while True:
            await asyncio.sleep(_INSPECTION_SECONDS)
            if self.brokers.inspect(REQUEST_TIMEOUT_MS / 1000):
                self._doubt()  # So the wait for a silent broker ends as soon as Kafka has moved its partitions.

    async def _refresh(self) -> None:
        while True:
            await wait_for(self._doubted, METADATA_AGE_MS / 1000)
            with suppress(Fatal):  # The work that needs this broker meets the same error.
                await persist("reach Kafka", lambda: self.describe(self.topics))
            await asyncio.sleep(_REFRESH_GAP_SECONDS)

    def _doubt(self) -> None:
        self._coordinators.clear()
        self._doubted.set()

    async def send(
        self,
        node: int | None,
        request: object,
        lane: Hashable = CONTROL,
        wait_seconds: float = 0,
        timeout_seconds: float | None = None,
    ) -> Any:
        """Send to a broker, which may hold its answer back for `wait_seconds`. For None, to one or more of any.

        With `timeout_seconds`, it gives up sooner than usual, and closes the lane.
        """
        if node is None:
            return await self.brokers.ask_any(request)
        try:
            if (address := self.brokers.addresses.get(node)) is None:
                raise Setback(f"broker {node} is not in the cluster", "BrokerGone")
            with suppress(TimeoutError):
                async with asyncio.timeout(timeout_seconds):
                    return await self.brokers.ask(address, request, lane, wait_seconds)
            self.close_lane(lane)
            raise silence(address)
        except Setback:
            self._doubt()
            raise

    def check(self, code: int, subject: object) -> None:
        if code:
            self._doubt()
            raise refusal(code, subject)

    async def describe(self, topics: Iterable[str], node: int | None = None) -> dict[str, TopicView]:
        """Fresh from a broker. Their leaders are kept known from then on."""
        answer = (await self.send(node, MetadataRequest(list(topics)))).to_object()
        if brokers := {each["node_id"]: Address(each["host"], each["port"]) for each in answer["brokers"]}:
            self.brokers.update(brokers)
        self.controller = answer["controller_id"] if answer["controller_id"] in brokers else None
        views = {each["topic"]: _view(each, self.topics.get(each["topic"])) for each in answer["topics"]}
        self.topics |= views
        return views

    async def confirm_topic(self, topic: str, topic_id: str | None, node: int) -> str | None:
        """Its ID, fresh from this broker. Raises Recreated if that is not the one given."""
        await self.describe([topic], node)
        return self.topic(topic, topic_id).id

    async def partition_counts(self, topics: Iterable[str]) -> dict[str, int]:
        """Fresh from a broker; 0 for a topic that does not exist."""
        views = await self.describe(topics)
        for topic, view in views.items():
            if view.error_code != _MISSING:
                self.check(view.error_code, f"topic {topic}")
        return {topic: len(view.partitions) for topic, view in views.items()}

    async def topic_ids(self, topics: Iterable[str]) -> dict[str, str | None]:
        """Fresh from a broker; None from one that has no topic IDs. A missing topic is a Setback."""
        return {topic: self.topic(topic).id for topic in await self.describe(topics)}

    def topic(self, topic: str, topic_id: str | None = None) -> TopicView:
        """As last heard. Raises Recreated if it has another ID than the one given."""
        view = self.topics.setdefault(topic, TopicView(_MISSING, None, {}))
        if view.error_code == _MISSING:
            self._doubt()
            raise Setback(f"topic {topic} is missing", "TopicMissing")
        self.check(view.error_code, f"topic {topic}")
        if topic_id and view.id and view.id != topic_id:
            raise Recreated(topic)
        return view

    def known_partitions(self, topic: str) -> int:
        return len(self.topic(topic).partitions)

    def leader(self, partition: Partition, topic_id: str | None = None) -> Leadership:
        leadership = self.topic(partition.topic, topic_id).partitions.get(partition.number)
        if leadership is None or leadership.node < 0:
            self._doubt()
            raise Setback(f"{partition} has no leader", "NoLeader")
        return leadership

    async def coordinator(self, kind: int, key: str) -> int:
        if (node := self._coordinators.get((kind, key))) is None:
            answer = await self.send(None, FindCoordinatorRequest(key, kind))
            self.check(answer.error_code, f"{'group' if kind == GROUP else 'transactional ID'} {key}")
            node = self._coordinators[kind, key] = answer.coordinator_id
        return node

    async def starts(self, partitions: Iterable[Partition]) -> dict[Partition, int]:
        return await self._offsets(partitions, _EARLIEST)

    async def ends(self, partitions: Iterable[Partition]) -> dict[Partition, int]:
        """The true ends, past any open transaction."""
        return await self._offsets(partitions, _LATEST)

    async def stored(self, partitions: Collection[Partition]) -> list[range]:
        """From start to true end, for each."""
        starts, ends = await self.starts(partitions), await self.ends(partitions)
        return [range(starts[partition], ends[partition]) for partition in partitions]

    async def _offsets(self, partitions: Iterable[Partition], which: int) -> dict[Partition, int]:
        leaders = defaultdict(list)
        for partition in partitions:
            leaders[self.leader(partition).node].append((partition, (which,)))
        requests = [self.send(node, OffsetRequest(-1, 0, by_topic(rows))) for node, rows in leaders.items()]
        offsets = {}
        for answer in await asyncio.gather(*requests):
            for topic, rows in answer.topics:
                for number, code, _, offset in rows:
                    self.check(code, Partition(topic, number))
                    offsets[Partition(topic, number)] = offset
        return offsets


def _view(topic: dict[str, Any], before: TopicView | None) -> TopicView:
    partitions = {
        row["partition"]: Leadership(
            row["leader"], row.get("leader_epoch", NO_EPOCH), len(row["isr"]), len(row["replicas"])
        )
        for row in topic["partitions"]
    }
    view = TopicView(topic["error_code"], topic.get("topic_id"), partitions)
    if before and view.id and view.id == before.id:  # A broker may be behind with the news.
        for number, known in before.partitions.items():
            if number not in partitions or partitions[number].epoch < known.epoch:
                partitions[number] = known
    return view
