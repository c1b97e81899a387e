"""A worker: the shards that the group gives it, and what they share."""

import asyncio
import logging
import socket
from collections.abc import Callable

from processor.kafka.admin import Membership
from processor.kafka.cluster import Cluster
from processor.kafka.tasks import persist, race
from processor.settings import Settings
from processor.state.ledger import Commit
from processor.state.memory import Memory
from processor.worker.app import create_app
from processor.worker.disk import Disk
from processor.worker.group import Group
from processor.worker.horizon import Horizon
from processor.worker.shards import Shards
from processor.worker.shared import Shared
from processor.worker.topics import Topics

log = logging.getLogger(__name__)


def advertised_url(settings: Settings) -> str:
    """Where the other workers reach this one."""
    host = socket.getfqdn() if settings.http_host in ("0.0.0.0", "::") else settings.http_host
    return settings.http_advertised_url or f"http://{f'[{host}]' if ':' in host else host}:{settings.http_port}"


class Worker:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.memory = Memory(settings.memory_mib)
        self.cluster = Cluster(settings)
        self.topics = Topics(settings, self.cluster)
        self.group = Group(settings, self.cluster)
        self.horizon = Horizon(settings, self.cluster, self.topics, self.group)
        self.app, self.table = create_app(settings, advertised_url(settings), self._assigned)
        self.on_commit: Callable[[Commit, float], None] = lambda commit, seconds: None
        disk = Disk(settings.data_dir.absolute() / settings.app_id, self.table, self.memory)
        shared = Shared(
            settings, self.memory, self.cluster, self.topics, self.group, disk, self.app.deliver, self._committed
        )
        self.shards = Shards(shared)

    @property
    def is_ready(self) -> bool:
        """In the group, with every shard restored."""
        return self.group.membership is not None and all(shard.leader for shard in self.shards.leading.values())

    async def run(self) -> None:
        """Work until cancelled. Raises what must end the process."""
        await persist("reach Kafka", self.cluster.connect)
        await persist("set up the topics", self.topics.prepare)
        await self.shards.open()
        horizon = self.horizon.run(self._needs_horizon, self._sweep_until)
        await race(self._join(), self.shards.run(), self.group.run(), horizon)

    async def _join(self) -> None:
        await self.app.start()
        await asyncio.shield(self.app.failed)

    async def stop(self) -> None:
        """Commit what is folded, close the stores, and leave the group."""
        await self.shards.stop()
        await self.app.stop()
        await self.cluster.close()

    def _assigned(self, numbers: set[int], membership: Membership) -> None:
        before, self.group.membership = self.group.membership, membership
        if before is None or before.member_id != membership.member_id:
            # After a missed generation, another worker may have had any of the shards.
            self.shards.assign(set(), numbers)
        kept = numbers & self.shards.leading.keys()
        log.info("Holding partitions %s.", sorted(numbers), extra={"kept": sorted(kept)})
        self.shards.assign(numbers, set())

    def _committed(self, commit: Commit, seconds: float) -> None:
        self.on_commit(commit, seconds)

    def _needs_horizon(self, at_ms: int) -> bool:
        return any(leader.needs_horizon(at_ms) for leader in self.shards.serving)

    def _sweep_until(self, horizon_ms: int) -> None:
        for leader in self.shards.serving:
            leader.sweep_until(horizon_ms)
