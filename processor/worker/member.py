"""This worker's place in the consumer group. It has a thread and connections of its own, so no fold delays it."""

import asyncio
import logging
import uuid
from collections.abc import Callable
from contextlib import suppress

import uvloop

from processor.kafka.cluster import Cluster
from processor.kafka.errors import Setback
from processor.kafka.membership import Coordinator, Dismissed, Membership, Outdated
from processor.kafka.tasks import persist, race
from processor.settings import Settings
from processor.worker import protocol
from processor.worker.assignment import Claim, Share
from processor.worker.lifelines import Lifelines
from processor.worker.protocol import Peer, Plan

log = logging.getLogger(__name__)

_HEARTBEAT_SECONDS = 0.2  # A member hears of a rebalance at its next heartbeat.
_ROLL_CALL_SECONDS = 0.5
_GROWTH_CHECK_SECONDS = 5
_LEAVE_SECONDS = 2
_PATIENCE_SECONDS = 10  # On top of the two sessions that silent members can make a rebalance last.


class Member:
    """`behind` and `leaving` are set from the worker's thread, and the callbacks run there."""

    def __init__(
        self, settings: Settings, url: str, on_plan: Callable[[Membership, Plan], None], on_dropped: Callable[[], None]
    ) -> None:
        self.behind: dict[int, int] = {}
        self.leaving = False
        self.is_out_of_touch = False
        self.loop: asyncio.AbstractEventLoop | None = None
        self._settings = settings
        self._url = url
        self._on_plan = on_plan
        self._on_dropped = on_dropped
        self._process = uuid.uuid4().hex
        self._id = ""
        self._was_away = False
        self._generation, self._share = 0, Share()
        self._assigned_partitions: int | None = None  # Set while this member leads the group.
        self._removed: set[str] = set()
        self._rejoin, self._rejoined, self._quit = asyncio.Event(), asyncio.Event(), asyncio.Event()
        self._thread: asyncio.Task[None] | None = None

    async def run(self) -> None:
        """Raises what must end the process. If this is cancelled, the membership still lasts until `leave`."""
        self._worker_loop, self.loop = asyncio.get_running_loop(), uvloop.new_event_loop()
        self._thread = asyncio.create_task(asyncio.to_thread(self.loop.run_until_complete, self._attend()))
        await asyncio.shield(self._thread)

    async def leave(self) -> None:
        if self.loop and self._thread:
            self.loop.call_soon_threadsafe(self._quit.set)
            await asyncio.wait([self._thread])
            self.loop.close()

    async def _attend(self) -> None:
        patience_seconds = 2 * self._settings.session_timeout_seconds + _PATIENCE_SECONDS
        while not self._quit.is_set():
            self._cluster = Cluster(self._settings)
            self._coordinator = Coordinator(self._cluster, self._settings.app_id)
            self._in_touch = asyncio.Event()
            try:
                await race(self._take_part(), self._until_out_of_touch(patience_seconds), self._quit.wait())
            finally:
                await self._resign()
                await self._cluster.close()

    async def _until_out_of_touch(self, seconds: float) -> None:
        with suppress(TimeoutError):
            while True:
                async with asyncio.timeout(seconds):
                    await self._in_touch.wait()
                self._in_touch.clear()
        self.is_out_of_touch = True
        log.error("Out of touch with group %s for %s s. Joining afresh.", self._settings.app_id, seconds)

    async def _resign(self) -> None:
        """In an outage the ID is kept, so that its ghost holds up no rebalance afterwards."""
        if self._id:
            with suppress(Setback, TimeoutError):
                async with asyncio.timeout(_LEAVE_SECONDS):
                    await self._coordinator.remove(self._id)
                self._dropped()

    def _dropped(self) -> None:
        self._id, self._was_away = "", True
        self._worker_loop.call_soon_threadsafe(self._on_dropped)

    async def _take_part(self) -> None:
        await persist("reach Kafka", self._cluster.connect)
        lifelines = Lifelines(self._suspect)
        await race(self._rebalances(lifelines), lifelines.run(), self._notice_growth())

    async def _rebalances(self, lifelines: Lifelines) -> None:
        while True:
            if joined := await persist("join the group", self._join):
                membership, plan, leaving = joined
                self._generation, self._share, self._was_away = membership.generation, plan.share, False
                self._worker_loop.call_soon_threadsafe(self._on_plan, membership, plan)
                lifelines.watch(plan.peers, self._id)
                self._rejoin.clear()
                self._rejoined.set()
                await self._heartbeats(membership, leaving)

    async def _join(self) -> tuple[Membership, Plan, bool] | None:
        """None if the group wants to be asked again."""
        settings, topic = self._settings, self._settings.input_topic
        # Whatever had caught up before an absence may be far behind now.
        behind = {number: max(offsets, 1) for number, offsets in self.behind.items()} if self._was_away else self.behind
        claim = Claim(self._generation, self._share, behind, self.leaving)
        # The generation makes each greeting differ from the last, and a changed greeting starts a rebalance.
        greeting = protocol.greeting(topic, self._url, self._process, claim)
        try:
            membership, greetings = await self._coordinator.join(
                self._id, settings.session_timeout_seconds, protocol.NAME, greeting
            )
            self._id, self._assigned_partitions, assignments = membership.member_id, None, {}
            if membership.generation < 0:
                return None
            if greetings:
                self._assigned_partitions = partitions = await self._partitions()
                assignments = protocol.assignments(topic, greetings, partitions, settings.standby_replicas)
            assignment = await self._coordinator.sync(membership, settings.session_timeout_seconds, assignments)
        except Outdated:
            return None
        except Dismissed:
            log.warning("Group %s has dropped this worker. Joining afresh.", settings.app_id)
            self._dropped()
            return None
        return membership, protocol.plan(topic, assignment), claim.leaving

    async def _heartbeats(self, membership: Membership, leaving: bool) -> None:
        """Until the group, or this worker, wants a rebalance."""

        async def is_over() -> bool:
            try:
                return await self._coordinator.heartbeat(membership)
            except (Outdated, Dismissed):  # Joining sorts out which.
                return True

        while True:
            self._in_touch.set()
            self.is_out_of_touch = False
            with suppress(TimeoutError):
                async with asyncio.timeout(_HEARTBEAT_SECONDS):
                    await self._rejoin.wait()
                return
            if self.leaving != leaving or any(self.behind.get(number) == 0 for number in self._share.awaited):
                return
            if await persist("send a heartbeat", is_over):
                return

    async def _partitions(self) -> int:
        topic = self._settings.input_topic
        return (await self._cluster.partition_counts([topic]))[topic]

    async def _notice_growth(self) -> None:
        while True:
            await asyncio.sleep(_GROWTH_CHECK_SECONDS)
            with suppress(Setback):
                if self._assigned_partitions is not None and self._assigned_partitions != await self._partitions():
                    self._rejoin.set()

    async def _suspect(self, member_id: str, peer: Peer) -> None:
        """Remove a member whose port has gone, unless it answers a roll call. Fencing makes a mistake harmless."""
        # A process that came back was not dead, and is left to Kafka: no two workers remove each other in turn.
        if peer.process in self._removed or await self._all_answer():
            return
        with suppress(Setback):  # Another worker was first, or else the session runs out.
            await self._coordinator.remove(member_id)
            self._removed.add(peer.process)
            why = "its port has closed, and it does not rejoin"
            log.warning("Removed the worker at %s from the group: %s.", peer.url, why, extra={"cause": "PortClosed"})

    async def _all_answer(self) -> bool:
        """A rebalance ends only once every member has joined it. The first may have been joined before a death."""
        try:
            for _ in range(2):
                self._rejoined.clear()
                self._rejoin.set()
                async with asyncio.timeout(_ROLL_CALL_SECONDS):
                    await self._rejoined.wait()
        except TimeoutError:
            return False
        return True
