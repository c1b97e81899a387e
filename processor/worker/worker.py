"""A worker: the shards that the group gives it, and what they share."""

import asyncio
import logging
import socket
from collections.abc import Callable
from contextlib import suppress

from processor.kafka.admin import Membership
from processor.kafka.cluster import Cluster
from processor.kafka.errors import Setback
from processor.kafka.tasks import persist, race
from processor.rules.policy import Policy
from processor.settings import Settings
from processor.state import sweeps
from processor.state.ledger import Commit
from processor.state.memory import Memory
from processor.worker.app import create_app
from processor.worker.group import Group
from processor.worker.horizon import Horizon
from processor.worker.shard import Shard
from processor.worker.topics import Topics

log = logging.getLogger(__name__)

_FINISH_SECONDS = 5
_FETCH_BYTES = range(128 << 10, 1 << 20)


def advertised_url(settings: Settings) -> str:
    """Where the other workers reach this one."""
    host = socket.getfqdn() if settings.http_host in ("0.0.0.0", "::") else settings.http_host
    return settings.http_advertised_url or f"http://{f'[{host}]' if ':' in host else host}:{settings.http_port}"


class Worker:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.policy = Policy.from_settings(settings)
        self.retention = sweeps.Retention(1000 * settings.retention_seconds, 1000 * settings.parent_retention_seconds)
        self.memory = Memory(settings.memory_mib)
        self.cluster = Cluster(settings)
        self.topics = Topics(settings, self.cluster)
        self.group = Group(settings, self.cluster)
        self.horizon = Horizon(settings, self.cluster, self.topics, self.group)
        self.app, self.table = create_app(settings, advertised_url(settings), self._assigned)
        self.shards: dict[int, Shard] = {}
        self.on_commit: Callable[[Commit, float], None] = lambda commit, seconds: None
        self._tasks: dict[int, asyncio.Task[None]] = {}
        self._stopping = False

    @property
    def is_ready(self) -> bool:
        """In the group, with every shard restored."""
        return self.group.membership is not None and all(shard.ledger for shard in self.shards.values())

    async def run(self) -> None:
        """Work until cancelled. Raises what must end the process."""
        await persist("reach Kafka", self.cluster.connect)
        await persist("set up the topics", self.topics.prepare)
        await race(self._join(), self.group.run(), self.horizon.run(self._needs_horizon, self._sweep_until))

    async def _join(self) -> None:
        await self.app.start()
        await asyncio.shield(self.app.failed)

    async def stop(self) -> None:
        """Commit what is folded, close the stores, and leave the group."""
        self._stopping = True
        for number, shard in self.shards.items():
            shard.finish()
            if shard.ledger is None:
                self._tasks[number].cancel()
        if tasks := list(self._tasks.values()):
            await asyncio.wait(tasks, timeout=_FINISH_SECONDS)
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)
        with suppress(Setback, TimeoutError):
            async with asyncio.timeout(1):
                await self.group.flush()
        await self.app.stop()
        await self.cluster.close()

    def _assigned(self, numbers: set[int], membership: Membership) -> None:
        if self._stopping:
            return
        # After a missed generation, another worker may have had any of the shards.
        before = self.group.membership
        unbroken = before is not None and before.member_id == membership.member_id
        kept = numbers & self.shards.keys() if unbroken else set()
        self.group.membership = membership
        log.info("Holding partitions %s.", sorted(numbers), extra={"kept": sorted(kept)})
        for number in self.shards.keys() - kept:
            self._tasks[number].cancel()
            self.shards.pop(number).distrust()
            self.group.withdraw(number)
        for number in sorted(numbers - kept):
            self.shards[number] = Shard(self, number)
            self._tasks[number] = asyncio.create_task(self._serve(self.shards[number], self._tasks.get(number)))

    async def _serve(self, shard: Shard, predecessor: asyncio.Task[None] | None) -> None:
        try:
            if predecessor is not None:
                await asyncio.wait([predecessor])
            await shard.run()
        except Exception as error:
            self.app.fail(error)
        except asyncio.CancelledError as error:
            if (task := asyncio.current_task()) and task.cancelling():
                raise
            leak = RuntimeError(f"a library leaked a cancellation into partition {shard.number}")
            self.app.fail(leak.with_traceback(error.__traceback__))

    def fetch_bytes(self) -> int:
        share = self.memory.fetch_bytes // (2 * len(self.shards) or 1)
        return min(max(share, _FETCH_BYTES.start), _FETCH_BYTES.stop)

    def has_room(self) -> bool:
        return sum(shard.pending_bytes for shard in self.shards.values()) < self.memory.pending_bytes

    def _needs_horizon(self, at_ms: int) -> bool:
        return any(shard.needs_horizon(at_ms) for shard in self.shards.values())

    def _sweep_until(self, horizon_ms: int) -> None:
        for shard in self.shards.values():
            shard.sweep_until(horizon_ms)
