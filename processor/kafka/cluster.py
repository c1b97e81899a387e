"""Kafka requests over aiokafka's connections, with no retry of their own: the caller knows what is safe to repeat."""

import asyncio
from collections import defaultdict
from collections.abc import Hashable, Iterable
from typing import Any, NamedTuple

from aiokafka import TopicPartition, errors
from aiokafka.client import AIOKafkaClient
from aiokafka.protocol.coordination import FindCoordinatorRequest
from aiokafka.protocol.metadata import MetadataRequest
from aiokafka.protocol.offset import OffsetRequest

from processor.connection import check_token_accepted, connection_options
from processor.kafka.errors import Fatal, Setback
from processor.settings import Settings

REQUEST_TIMEOUT_MS = 15_000
METADATA_AGE_MS = 10_000
GROUP, TRANSACTION = 0, 1
_EARLIEST, _LATEST = -2, -1

_ACL_FIX = "grant the ACLs in docs/security.md"
_FIXES = {
    errors.TopicAuthorizationFailedError: _ACL_FIX,
    errors.GroupAuthorizationFailedError: _ACL_FIX,
    errors.ClusterAuthorizationFailedError: _ACL_FIX,
    errors.TransactionalIdAuthorizationFailed: _ACL_FIX,
    errors.MessageSizeTooLargeError: "set the topic's max.message.bytes to 1048588 or more",
    errors.RecordListTooLargeError: "set the topic's segment.bytes to 1048588 or more",
    errors.InvalidTransactionTimeout: "set the brokers' transaction.max.timeout.ms to 30000 or more",
    errors.InvalidSessionTimeoutError: "set session_timeout_seconds within the brokers' group.*.session.timeout.ms",
    errors.InconsistentGroupProtocolError: "another program uses this consumer group; choose another app_id",
}


class Partition(NamedTuple):
    topic: str
    number: int

    def __str__(self) -> str:
        return f"{self.topic}[{self.number}]"


def by_topic(rows: Iterable[tuple[Partition, tuple[Any, ...]]]) -> list[tuple[str, list[tuple[Any, ...]]]]:
    """Rows of a request, grouped as the protocol wants them."""
    topics = defaultdict(list)
    for partition, row in rows:
        topics[partition.topic].append((partition.number, *row))
    return list(topics.items())


def failure(error: type[Exception], subject: object) -> Fatal | Setback:
    if fix := _FIXES.get(error):
        return Fatal(f"Kafka answered {error.__name__} for {subject}; {fix}")
    return Setback(f"Kafka answered {error.__name__} for {subject}")


class Cluster:
    """A broker answers one request at a time on a connection, so each `lane` has connections of its own."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._brokers = settings.brokers
        self._client = AIOKafkaClient(
            client_id=settings.app_id,
            request_timeout_ms=REQUEST_TIMEOUT_MS,
            metadata_max_age_ms=METADATA_AGE_MS,
            **connection_options(settings),
        )
        self._coordinators: dict[tuple[int, str], int] = {}

    async def connect(self) -> None:
        try:
            await self._client.bootstrap()
            check_token_accepted(self._client, self._settings)
        except (errors.KafkaError, OSError) as error:
            fix = "check the brokers and security settings"
            raise Setback(f"no broker answers at {self._brokers} ({error}); {fix}") from error

    async def close(self) -> None:
        await self._client.close()

    def close_lane(self, lane: Hashable) -> None:
        for key in [key for key in self._client._conns if key[1] == lane]:
            self._client._conns.pop(key).close()

    async def track(self, topics: Iterable[str]) -> None:
        """Keep these topics' leaders known. They must exist: asking for them lets a broker create them."""
        await self._client.set_topics(list(topics))

    async def send(self, node: int | None, request: object, lane: Hashable = "control") -> Any:
        """Send to a broker, or to any for None."""
        try:
            return await self._client.send(
                self._client.get_random_node() if node is None else node, request, group=lane
            )
        except (errors.KafkaError, OSError) as error:
            self._doubt()
            raise Setback(f"a broker of {self._brokers} does not answer ({type(error).__name__})") from error

    def check(self, code: int, subject: object) -> None:
        if code:
            self._doubt()
            raise failure(errors.for_code(code), subject)

    def _doubt(self) -> None:
        self._coordinators.clear()
        self._client.force_metadata_update()

    def leader(self, partition: Partition) -> int:
        node = self._client.cluster.leader_for_partition(TopicPartition(*partition))
        if node is None or node < 0:
            self._doubt()
            raise Setback(f"{partition} has no leader")
        return int(node)

    def known_partitions(self, topic: str) -> int:
        if not (partitions := self._client.cluster.partitions_for_topic(topic)):
            self._doubt()
            raise Setback(f"topic {topic} is missing")
        return len(partitions)

    async def partition_counts(self, topics: Iterable[str]) -> dict[str, int]:
        """Fresh from a broker; 0 for a topic that does not exist."""
        answer = await self.send(None, MetadataRequest(list(topics), allow_auto_topic_creation=False))
        for code, topic, *_ in answer.topics:
            if code != errors.UnknownTopicOrPartitionError.errno:
                self.check(code, f"topic {topic}")
        return {topic: len(partitions) for _, topic, _, partitions in answer.topics}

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

    async def _offsets(self, partitions: Iterable[Partition], which: int) -> dict[Partition, int]:
        leaders = defaultdict(list)
        for partition in partitions:
            leaders[self.leader(partition)].append((partition, (which,)))
        requests = [self.send(node, OffsetRequest(-1, 0, by_topic(rows))) for node, rows in leaders.items()]
        offsets = {}
        for answer in await asyncio.gather(*requests):
            for topic, rows in answer.topics:
                for number, code, _, offset in rows:
                    self.check(code, Partition(topic, number))
                    offsets[Partition(topic, number)] = offset
        return offsets
