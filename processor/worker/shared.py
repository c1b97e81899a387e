"""What the shards of one worker have in common."""

from collections.abc import AsyncGenerator, Awaitable, Callable
from dataclasses import dataclass
from typing import Any

from processor.kafka.batches import Fetched
from processor.kafka.cluster import Cluster, Partition
from processor.kafka.fetching import follow
from processor.kafka.producer import Producer
from processor.kafka.protocol import NO_EPOCH
from processor.rules.policy import Policy
from processor.settings import Settings
from processor.state.ledger import Commit
from processor.state.memory import Memory
from processor.state.sweeps import Retention
from processor.worker.agreement import Agreement
from processor.worker.budget import Budget
from processor.worker.disk import Disk
from processor.worker.group import Group
from processor.worker.topics import Topics


@dataclass
class Shared:
    settings: Settings
    memory: Memory
    cluster: Cluster
    topics: Topics
    group: Group
    disk: Disk
    deliver: Callable[[int, Any], Awaitable[None]]  # Hands a partition's fetch to the agent.
    on_commit: Callable[[Commit, float], None]

    def __post_init__(self) -> None:
        settings = self.settings
        self.policy = Policy.from_settings(settings)
        self.retention = Retention(1000 * settings.retention_seconds, 1000 * settings.parent_retention_seconds)
        self.agreement = Agreement(settings, self.cluster, self.group)
        self.budget = Budget(self.memory)

    def follow(
        self, partition: Partition, offset: int, topic_id: str | None, epoch: int = NO_EPOCH
    ) -> AsyncGenerator[Fetched]:
        return follow(self.cluster, partition, offset, self.budget.fetch_bytes, topic_id, epoch)

    async def fence(self, transactional_id: str, changelog: Partition, topic_id: str | None) -> Producer:
        # The newest producer always wins, so without the group's word two workers would fence each other for ever.
        await self.group.confirm()
        return await Producer.fence(self.cluster, transactional_id, {changelog: topic_id})
