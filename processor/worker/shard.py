"""A shard: input, routing and changelog partition p, with one producer and one RocksDB.

1. Fence, then restore, then process.
2. RocksDB holds only committed data.
3. The next input offsets are part of the state.
4. After an error, or a commit of unknown result, nothing in memory is trusted: back to 1.
"""

import asyncio
import gc
import logging
import time
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING

from processor.kafka.cluster import Partition
from processor.kafka.errors import Fatal, Setback
from processor.kafka.producer import Producer
from processor.kafka.tasks import now_ms, persist, race, wait_for
from processor.state import sweeps
from processor.state.ledger import Ledger
from processor.state.position import Mark, Position
from processor.state.store import Store, StoreDamaged, StoreError, StoreLocked, open_rocksdb
from processor.worker.intake import Intake
from processor.worker.outgoing import records_of
from processor.worker.restore import restore

if TYPE_CHECKING:
    from processor.worker.worker import Worker

log = logging.getLogger(__name__)

# Output is committed at once. Counting that nobody waits for is gathered for a while, and longer in a backlog.
_LINGER_SECONDS = 0.1
_BACKLOG_LINGER_SECONDS = 0.5
_BACKLOG_OFFSETS = 10_000
_IDLE_COMMIT_SECONDS = 3600  # Keeps the group's offsets, the producer and the disk's mark from expiring.


class Shard:
    def __init__(self, worker: "Worker", number: int) -> None:
        settings = worker.settings
        self.worker = worker
        self.number = number
        self.input = Partition(settings.input_topic, number)
        self.routing = Partition(settings.routing_topic, number)
        self.changelog = Partition(settings.changelog_topic, number)
        self.ledger: Ledger | None = None  # Set only while the shard is restored and trusted.
        self.committed: Position | None = None
        self.intakes: list[Intake] = []
        self.restore_remaining = 0
        self.pending_bytes = 0
        self._transactional_id = f"{settings.app_id}-{number}"
        self._wake = asyncio.Event()
        self._sealed = asyncio.Event()
        self._folded_bytes = 0
        self._horizon_ms = 0
        self._commit_at: float | None = None
        self._finishing = False
        self._log = logging.LoggerAdapter(log, {"partition": number})

    async def run(self) -> None:
        """Serve until cancelled or finished. Raises only what must end the process."""
        while not self._finishing:
            try:
                await self._open_and_serve()
            except Setback as setback:
                self._log.warning("%s. Fencing and restoring again.", setback)
                await asyncio.sleep(0.1)
            except StoreLocked:
                log.warning("Another process holds partition %s in the data directory. Waiting.", self.number)
                await asyncio.sleep(0.5)
            except StoreDamaged as damage:
                self._log.warning("Wiping the disk and restoring from the changelog: %s.", damage)
                self.worker.table.wipe_partition(self.number)
            except (StoreError, OSError) as error:
                raise Fatal(f"the data directory cannot be used ({error}); make room, or fix its permissions") from None

    def finish(self) -> None:
        """Commit what is folded, then end."""
        self._finishing = True
        self._wake.set()

    async def _open_and_serve(self) -> None:
        worker = self.worker
        await worker.topics.reach(self.number)
        producer = await persist(f"take over {self.input}", self._fence)
        store = Store(
            worker.table.open_partition(self.number, partial(open_rocksdb, memory=worker.memory)), worker.memory
        )
        try:
            started = time.monotonic()
            position = await restore(self, store)
            ledger = Ledger(store, position, self.number, worker.policy, worker.memory)
            await self._commit(ledger, producer)
            self.ledger, self.intakes = ledger, [Intake(self, ledger, self.input), Intake(self, ledger, self.routing)]
            self._log.info(
                "Restored in %.1f s, with %s open parents.", time.monotonic() - started, position.open_parents
            )
            await race(self._commit_loop(ledger, producer), *(intake.run() for intake in self.intakes))
        finally:
            self.distrust()
            worker.cluster.close_lane(self._transactional_id)
            worker.table.forget_partition(self.number)
            with suppress(StoreError):  # What could not be flushed is replayed.
                store.close()
            asyncio.get_running_loop().call_soon(gc.collect)

    async def _fence(self) -> Producer:
        # The newest producer always wins, so without the group's word two workers would fence each other for ever.
        await self.worker.group.confirm()
        return await Producer.fence(self.worker.cluster, self._transactional_id)

    def distrust(self) -> None:
        self.ledger, self.intakes = None, []
        self.pending_bytes = self._folded_bytes = 0

    async def _commit_loop(self, ledger: Ledger, producer: Producer) -> None:
        while not self._finishing:
            idle_until = time.monotonic() + _IDLE_COMMIT_SECONDS
            while not (self._finishing or self._sweep(ledger)):
                if (wait := (self._commit_at or idle_until) - time.monotonic()) <= 0:
                    break
                await wait_for(self._wake, wait)
            if self.ledger is not ledger:
                await asyncio.Future()  # A fold failed halfway. Its intake is about to raise.
            await self._commit(ledger, producer)

    async def _commit(self, ledger: Ledger, producer: Producer) -> None:
        worker, started = self.worker, time.monotonic()
        # 1. Seal what is folded. Folding goes on meanwhile, into the next commit.
        commit = ledger.seal(now_ms())
        self.pending_bytes, self._folded_bytes, self._commit_at = 0, 0, None
        self._sealed.set()
        # 2. Write the outputs, the changed state and the position, and await every send.
        offsets = await producer.send(records_of(commit, self.number, worker.settings, worker.cluster))
        mark, before = Mark(offsets[self.changelog], now_ms()), ledger.store.mark()
        if before is not None and mark.offset - len(commit.changes) < before.offset:
            raise Setback(f"{self.changelog} has gone back in time")
        # 3. Commit. A crash before this loses only work that is done again.
        await producer.commit()
        # 4. Write RocksDB. A crash before this is healed by the next restore.
        ledger.store.apply(commit.changes, mark, commit.timed)
        ledger.applied()
        # 5. Tell the group. Its offsets may trail the state, but never lead it.
        self.committed = commit.position
        worker.group.report(self.number, commit.position)
        worker.on_commit(commit, time.monotonic() - started)

    def _sweep(self, ledger: Ledger) -> bool:
        if self._horizon_ms and sweeps.sweep(ledger, self._horizon_ms, self.worker.retention):
            return True
        # Spent, so that an old horizon does not fire a deadline that arrives overdue later on.
        self._horizon_ms = 0
        return False

    def needs_horizon(self, at_ms: int) -> bool:
        """Whether something is due by this time that the horizon at hand does not cover."""
        due_times_ms = sweeps.due_times_ms(self.ledger.store, self.worker.retention) if self.ledger else ()
        return any(self._horizon_ms <= due_ms < at_ms for due_ms in due_times_ms)

    def sweep_until(self, horizon_ms: int) -> None:
        if self.needs_horizon(horizon_ms):
            self._horizon_ms = horizon_ms
            self._wake.set()

    def folded(self, size_bytes: int) -> None:
        """The ledger has taken more records. Decides when to commit them."""
        if (ledger := self.ledger) is None:
            return
        self._folded_bytes += size_bytes
        self.pending_bytes = 1 + ledger.pending_bytes + self._folded_bytes // 2
        if any(intake.stable_end - intake.offset > _BACKLOG_OFFSETS for intake in self.intakes):
            self._commit_within(_BACKLOG_LINGER_SECONDS)
        else:
            self._commit_within(0 if ledger.outbox.size_bytes else _LINGER_SECONDS)

    def _commit_within(self, seconds: float) -> None:
        at = time.monotonic() + seconds
        if self._commit_at is None or at < self._commit_at:
            self._commit_at = at
            self._wake.set()

    def has_room(self) -> bool:
        """A shard with nothing pending always has room, so that one stuck commit cannot starve the others."""
        return self.ledger is not None and (not self.pending_bytes or self.worker.has_room())

    async def room(self) -> None:
        while not self.has_room():
            self._commit_within(0)
            self._sealed.clear()
            await self._sealed.wait()
