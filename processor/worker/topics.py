"""Creating the topics that are missing, and checking the ones that exist."""

import asyncio
import logging
from contextlib import suppress

from processor.kafka import admin
from processor.kafka.cluster import Cluster
from processor.kafka.errors import Fatal, Setback
from processor.kafka.tasks import persist
from processor.messages import limits
from processor.settings import Settings

log = logging.getLogger(__name__)

_BATCH_BYTES = limits.SENT_RECORD_BYTES + 1000
_KAFKA_BATCH_BYTES = "1048588"
_DAY_MS = 86_400_000
_LOOK_SECONDS = 3


class Topics:
    def __init__(self, settings: Settings, cluster: Cluster) -> None:
        self.tombstone_ms: int | None = None  # How long the changelog keeps a deletion. None is for ever.
        self._settings = settings
        self._cluster = cluster
        self._internal = (settings.routing_topic, settings.changelog_topic)
        self._shards = 0
        self._growing = asyncio.Lock()
        written = {"max.message.bytes": _KAFKA_BATCH_BYTES}
        self._configs: dict[str, dict[str, str]] = {
            settings.input_topic: {"cleanup.policy": "delete"},
            settings.outcomes_topic: written,
            settings.summaries_topic: written,
            settings.rejects_topic: written | {"cleanup.policy": "delete"},
            settings.routing_topic: written | {"cleanup.policy": "delete", "retention.ms": str(14 * _DAY_MS)},
            # Only closed segments are compacted, so with Kafka's default size a cold restore reads a week of history.
            settings.changelog_topic: written | {"cleanup.policy": "compact", "segment.bytes": str(64 << 20)},
        }
        if settings.updates_topic:
            self._configs[settings.updates_topic] = written

    async def prepare(self) -> None:
        counts = await self._cluster.partition_counts(self._configs)
        shards = counts[self._settings.input_topic] or self._settings.partitions
        missing = [topic for topic, count in counts.items() if not count]
        await asyncio.gather(
            *(admin.create_topic(self._cluster, topic, shards, self._configs[topic]) for topic in missing)
        )
        if missing:
            log.info("Created %s.", ", ".join(missing))
        await persist("read the topics' configuration", self._check)
        await self._grow()
        await self._cluster.describe(self._configs)

    async def keep_routing(self) -> None:
        """Create the routing topic again if it is deleted. The shards then recover what it held."""
        routing, changelog = self._internal
        while True:
            await asyncio.sleep(_LOOK_SECONDS)
            with suppress(Setback):  # The shards meet the same trouble, and say so.
                counts = await self._cluster.partition_counts(self._internal)
                if counts[changelog] and not counts[routing]:
                    await admin.create_topic(self._cluster, routing, counts[changelog], self._configs[routing])
                elif counts[routing] < counts[changelog] <= self._shards:  # A broker has created it with its defaults.
                    await admin.grow_topic(self._cluster, routing, counts[changelog])

    async def input_partitions(self) -> int:
        topic = self._settings.input_topic
        if not (count := (await self._cluster.partition_counts([topic]))[topic]):
            raise Setback(f"topic {topic} is missing")
        return count

    async def reach(self, shard: int) -> None:
        """Wait until the internal topics have the shard's partition. The other shards work on meanwhile."""
        if shard < self._shards:
            return
        async with self._growing:
            while shard >= self._shards:
                try:
                    await persist("grow the internal topics", self._grow)
                except Fatal as denial:
                    log.error("Partition %s waits: %s.", shard, denial)
                await asyncio.sleep(0.5)

    async def _grow(self) -> None:
        shards = await self.input_partitions()
        for topic, count in (await self._cluster.partition_counts(self._internal)).items():
            if count < shards:
                await admin.grow_topic(self._cluster, topic, shards)
        self._shards = shards

    async def _check(self) -> None:
        names = ["cleanup.policy", "max.message.bytes", "delete.retention.ms"]
        configs = await admin.topic_configs(self._cluster, self._configs, names)
        for topic, wanted in self._configs.items():
            policy, size = configs[topic]["cleanup.policy"], configs[topic]["max.message.bytes"]
            if policy != wanted.get("cleanup.policy", policy):
                fix = f"set cleanup.policy={wanted['cleanup.policy']}"
                raise Fatal(f"topic {topic} has cleanup.policy={policy}, which would drop records; {fix}")
            if "max.message.bytes" in wanted and int(size) < _BATCH_BYTES:
                raise Fatal(f"topic {topic} has max.message.bytes={size}; set it to {_KAFKA_BATCH_BYTES} or more")
        kept_ms = int(configs[self._settings.changelog_topic].get("delete.retention.ms") or -1)
        self.tombstone_ms = None if kept_ms < 0 else kept_ms
