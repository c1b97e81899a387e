"""The client's connection to Kafka, and the one error that it raises when Kafka fails it."""

import asyncio
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from typing import Any

from aiokafka import AIOKafkaConsumer, AIOKafkaProducer
from aiokafka.errors import KafkaConnectionError, KafkaError

from processor.connection import bootstrap_again_when_lost, check_token_accepted, connection_options
from processor.kafka.cluster import Cluster as Fetcher
from processor.kafka.errors import Fatal, Setback
from processor.kafka.tasks import persist
from processor.settings import Settings

# Well below the brokers' default limit of 1 MiB; a single larger record still gets a batch of its own.
BATCH_BYTES = 512 * 1024

_METADATA_AGE_MS = 3_000
_NEW_TOPIC_SECONDS = 2


class ClientError(Exception):
    """Kafka could not be reached, or refused a request."""


@contextmanager
def explained(failure: str) -> Iterator[None]:
    try:
        yield
    except (KafkaError, TimeoutError, Fatal, Setback) as error:
        raise ClientError(f"{failure}: {str(error) or type(error).__name__}") from error


class Cluster:
    """A producer, whose metadata also serves the readers, and consumers on demand."""

    def __init__(self, settings: Settings, timeout_seconds: float) -> None:
        self.timeout_seconds = timeout_seconds
        self._settings = settings
        self._unreachable = f"Cannot connect to Kafka at {settings.brokers}"
        self._options = connection_options(settings) | {
            "client_id": "threshold-client",
            "request_timeout_ms": round(timeout_seconds * 1000),
        }
        # aiokafka's idempotent producer retries for ever and so never reports an outage. This one gives up,
        # and a record that its retry repeats is a duplicate to the rules.
        self.producer = AIOKafkaProducer(
            **self._options, acks="all", max_batch_size=BATCH_BYTES, metadata_max_age_ms=_METADATA_AGE_MS
        )
        bootstrap_again_when_lost(self.producer.client)
        self._found: set[str] = set()
        self._looking = asyncio.Lock()

    async def start(self) -> None:
        with explained(self._unreachable):
            try:
                await self.producer.start()
            except KafkaConnectionError as error:
                # aiokafka's own text only repeats the addresses, as Python tuples.
                raise ClientError(
                    f"{self._unreachable}; start it, or check the brokers and security settings"
                ) from error
            check_token_accepted(self.producer.client, self._settings)

    async def stop(self) -> None:
        await self.producer.stop()

    async def partition_count(self, topic: str) -> int:
        """At most a few seconds old."""
        with explained(f"Cannot look up topic {topic}"):
            # One at a time: a thousand first sends make one request, and go on in the order that they came.
            async with self._looking:
                if topic not in self._found:
                    await self._find(topic)
                return len(await self.producer.partitions_for(topic))

    @asynccontextmanager
    async def consumer(self, **options: Any) -> AsyncIterator[AIOKafkaConsumer]:
        consumer = AIOKafkaConsumer(
            **self._options,
            **options,
            isolation_level="read_committed",
            enable_auto_commit=False,
            metadata_max_age_ms=_METADATA_AGE_MS,
            fetch_max_bytes=8 * 2**20,
        )
        bootstrap_again_when_lost(consumer._client)
        try:
            with explained(self._unreachable):
                await consumer.start()
            yield consumer
        finally:
            # In a task of its own, because stop() can leak the CancelledError of a task that it cancels.
            await asyncio.wait([asyncio.create_task(consumer.stop())])

    @asynccontextmanager
    async def fetcher(self) -> AsyncIterator[Fetcher]:
        """The workers' own way to Kafka, which hands over batches unparsed. It waits out an outage."""
        fetcher = Fetcher(self._settings)
        try:
            with explained(self._unreachable):
                await persist("reach Kafka", fetcher.connect)
            yield fetcher
        finally:
            await fetcher.close()

    async def _find(self, topic: str) -> None:
        # Asking for the topic by name could make a broker create it, with the wrong partitions.
        give_up_at = time.monotonic() + _NEW_TOPIC_SECONDS
        while topic not in (await self.producer.client.fetch_all_metadata()).topics():
            if time.monotonic() > give_up_at:
                raise ClientError(
                    f"Topic {topic} does not exist, or this user may not see it; "
                    "check its name, or start a worker to create it"
                )
            await asyncio.sleep(0.2)
        self._found.add(topic)
