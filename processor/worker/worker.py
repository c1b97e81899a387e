"""A worker: the shards that the group gives it, and what they share."""

import asyncio
import logging
import socket
import time
from collections.abc import Callable

from processor.kafka.cluster import Cluster
from processor.kafka.membership import Membership
from processor.kafka.tasks import persist, race
from processor.settings import Settings
from processor.state.ledger import Commit
from processor.state.memory import Memory
from processor.worker.agreement import terms_of
from processor.worker.app import create_app
from processor.worker.disk import Disk
from processor.worker.group import Group
from processor.worker.horizon import Horizon
from processor.worker.member import Member
from processor.worker.protocol import Plan
from processor.worker.shards import Shards
from processor.worker.shared import Shared
from processor.worker.topics import Topics

log = logging.getLogger(__name__)

_TICK_SECONDS = 0.1
_ANNOUNCE_SECONDS = 5  # A worker that cannot even tell the group that it leaves has nothing to wait for.
_LAST_OFFSET = 2**63  # Replicas are compared by their distance from it, which takes no request for the true end.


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
        self.group = Group(settings, self.cluster, terms_of(settings))
        self.horizon = Horizon(settings, self.cluster, self.topics, self.group)
        self.app, self.table = create_app(settings)
        self.url = advertised_url(settings)
        self.member = Member(settings, self.url, self._assigned, self._dropped)
        self.plan: Plan | None = None  # Set while this worker is in the group.
        self.on_commit: Callable[[Commit, float], None] = lambda commit, seconds: None
        disk = Disk(settings.data_dir.absolute() / settings.app_id, self.table, self.memory)
        shared = Shared(
            settings, self.memory, self.cluster, self.topics, self.group, disk, self.app.deliver, self._committed
        )
        self.shards = Shards(shared)
        self._has_warmed_up = False
        self.agreement = shared.agreement

    @property
    def is_ready(self) -> bool:
        return self.waits_for is None

    @property
    def waits_for(self) -> str | None:
        """Why it is not ready. Standbys count only at the start: a worker's death must not make the others unready."""
        if self.plan is None or self.member.is_out_of_touch:
            return "joining the group"
        if not all(shard.leader for shard in self.shards.leading.values()):
            return "restoring"
        return None if self._has_warmed_up else "catching up as a standby"

    async def run(self) -> None:
        """Work until cancelled. Raises what must end the process."""
        await persist("reach Kafka", self.cluster.connect)
        await self.agreement.check()
        await persist("set up the topics", self.topics.prepare)
        await self.shards.open()
        horizon = self.horizon.run(self._needs_horizon, self._sweep_until)
        await race(
            self._run_agent(),
            self._join(),
            self._track_replicas(),
            self.shards.run(),
            self.group.run(),
            self.agreement.run(),
            self.topics.keep_routing(),
            horizon,
        )

    async def _run_agent(self) -> None:
        await self.app.start()
        await asyncio.shield(self.app.failed)

    async def _join(self) -> None:
        await self.app.listening.wait()
        await self.member.run()

    async def _track_replicas(self) -> None:
        while True:
            held = self.shards.leading | self.shards.standing_by
            caught_up = {number for number, shard in held.items() if shard.leader or shard.replica.caught_up}
            behind = {number: _LAST_OFFSET - self.shards[number].replica.offset for number in self.shards.on_disk}
            self.member.behind = behind | dict.fromkeys(caught_up, 0)
            if share := self.plan and self.plan.share:
                self._has_warmed_up |= caught_up >= share.followed and share.owned >= share.goal_owned
            await asyncio.sleep(_TICK_SECONDS)

    async def hand_over(self) -> None:
        """Work on until other workers have caught up and taken every partition, if any stays."""
        self.member.leaving, started = True, time.monotonic()
        while (plan := self.plan) and (membership := self.group.membership) and plan.share.owned:
            others = dict(plan.peers)
            own = others.pop(membership.member_id, None)
            if own is None or all(peer.leaving for peer in others.values()):
                return
            waited = time.monotonic() - started
            if waited >= self.settings.handover_seconds or (waited >= _ANNOUNCE_SECONDS and not own.leaving):
                log.warning("Stopping before another worker can take over partitions %s.", sorted(plan.share.owned))
                return
            await asyncio.sleep(_TICK_SECONDS)

    async def stop(self) -> None:
        """Commit what is folded, close the stores, and leave the group."""
        await self.shards.stop()
        await self.member.leave()
        await self.app.stop()
        await self.cluster.close()

    def _assigned(self, membership: Membership, plan: Plan) -> None:
        before, self.group.membership, self.plan, share = self.plan, membership, plan, plan.share
        # A leader starts anew if another worker has had its partition in a generation that this one missed.
        kept = share.kept & self.shards.leading.keys()
        if before is None or (before.share.owned, before.share.followed) != (share.owned, share.followed):
            extra = {"kept": sorted(kept), "standbys": sorted(share.followed)}
            log.info("Holding partitions %s.", sorted(share.owned), extra=extra)
        self.app.assigned(share.owned)
        if stale := (share.owned & self.shards.leading.keys()) - kept:
            self.shards.assign(kept, share.followed | stale)
        self.shards.assign(share.owned, share.followed)

    def _dropped(self) -> None:
        """Others may hold its partitions by now, and its replicas must learn anew how far behind they are."""
        self.group.membership = self.plan = None
        self.shards.assign(set(), set())

    def _committed(self, commit: Commit, seconds: float) -> None:
        self.on_commit(commit, seconds)

    def _needs_horizon(self, at_ms: int) -> bool:
        return any(leader.needs_horizon(at_ms) for leader in self.shards.serving)

    def _sweep_until(self, horizon_ms: int) -> None:
        for leader in self.shards.serving:
            leader.sweep_until(horizon_ms)
