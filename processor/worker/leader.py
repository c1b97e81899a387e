"""A leader: the producer, the intakes and the working set of one shard, on its replica.

1. Fence, then restore, then process.
2. RocksDB holds only committed data.
3. The next input offsets are part of the state.
4. After an error, or a commit of unknown result, the whole leader is thrown away. The replica stays.
"""

import asyncio
import gc
import logging
import time
import uuid

from processor.kafka.cluster import Partition
from processor.kafka.errors import Fatal, Setback
from processor.kafka.producer import Producer
from processor.kafka.tasks import now_ms, persist, race
from processor.state import sweeps
from processor.state.ledger import Ledger
from processor.state.position import Position
from processor.worker.intake import Intake
from processor.worker.outgoing import records_of
from processor.worker.replica import Replica
from processor.worker.shared import Shared
from processor.worker.work import Work

log = logging.getLogger(__name__)

_COLLECT_AFTER_SECONDS = 1  # A ledger holds cycles, and is garbage once its tasks have ended.


class Leader:
    committed: Position
    _producer: Producer
    _work: Work

    def __init__(self, shared: Shared, replica: Replica) -> None:
        self.number = number = replica.number
        self.input = Partition(shared.settings.input_topic, number)
        self.routing = Partition(shared.settings.routing_topic, number)
        self._shared = shared
        self._replica = replica
        self._transactional_id = f"{shared.settings.app_id}-{number}"
        self._intakes: list[Intake] = []
        self._horizon_ms = 0
        self._finishing = False

    @property
    def is_serving(self) -> bool:
        """Restored, and trusted."""
        return bool(self._intakes) and self._work.trusted

    @property
    def ledger(self) -> Ledger:
        return self._work.ledger

    def lag(self) -> dict[str, int]:
        """Readable offsets that are not committed, by topic."""
        done = {self.input: self.committed.input_offset, self.routing: self.committed.routing_offset}
        return {each.partition.topic: max(0, each.stable_end - done[each.partition]) for each in self._intakes}

    async def run(self) -> None:
        """Serve until cancelled or finished."""
        shared = self._shared
        try:
            self._producer = await persist(f"take over {self.input}", lambda: shared.fence(self._transactional_id))
            started = time.monotonic()
            position = await self._replica.catch_up() or await self._first_position()
            await self._check_input(position)
            ledger = Ledger(self._replica.open(), position, self.number, shared.policy, shared.memory)
            self._work = Work(ledger, shared.budget)
            await self._commit()
            self._intakes = [Intake(shared, self._work, self.input), Intake(shared, self._work, self.routing)]
            seconds, where = time.monotonic() - started, {"partition": self.number}
            log.info("Restored in %.1f s, with %s open parents.", seconds, position.open_parents, extra=where)
            await race(self._commit_loop(), *(intake.run() for intake in self._intakes))
        finally:
            self.distrust()
            shared.cluster.close_lane(self._transactional_id)

    def finish(self) -> None:
        """Commit what is folded, then end. Only for a leader that is serving."""
        self._finishing = True
        self._work.commit_within(0)

    def distrust(self) -> None:
        if self._intakes:
            self._intakes = []
            self._work.distrust()
            asyncio.get_running_loop().call_later(_COLLECT_AFTER_SECONDS, gc.collect)

    async def _first_position(self) -> Position:
        shared = self._shared
        # Shard 0 fixes the number of homes, so that shards which start around a growth of the input agree.
        homes = await shared.topics.input_partitions() if self.number == 0 else await shared.group.homes()
        starts = await shared.cluster.starts([self.input, self.routing])
        return Position(uuid.uuid4().hex, homes, self.input.topic, starts[self.input], starts[self.routing])

    async def _check_input(self, position: Position) -> None:
        fix = "set it back, or start over with a new THRESHOLD_APP_ID"
        if position.input_topic != self.input.topic:
            raise Fatal(f"the state is that of input topic {position.input_topic}, not {self.input.topic}; {fix}")
        if (partitions := await self._shared.topics.input_partitions()) < position.homes:
            missing = Partition(self.input.topic, partitions)
            raise Fatal(f"the input had {position.homes} partitions, and now {missing} is gone; {fix}")

    async def _commit_loop(self) -> None:
        work, last = self._work, False
        while not last:
            while work.trusted and not (self._finishing or self._sweep() or work.is_due):
                await work.wait()
            if not work.trusted:
                await asyncio.Future()  # A fold failed halfway. Its intake is about to raise.
            last = self._finishing
            with self._shared.budget.committing():
                await self._commit()

    async def _commit(self) -> None:
        shared, replica, started = self._shared, self._replica, time.monotonic()
        # 1. Seal what is folded. Folding goes on meanwhile, into the next commit.
        commit = self._work.seal(now_ms())
        # 2. Write the outputs, the changed state and the position, and await every send.
        offsets = await self._producer.send(records_of(commit, self.number, shared.settings, shared.cluster))
        offset = offsets[replica.changelog.partition]
        if offset - len(commit.changes) + 1 < replica.offset:
            raise Setback(f"{replica.changelog.partition} has gone back in time")
        # 3. Commit. A crash before this loses only work that is done again.
        await self._producer.commit()
        # 4. Write RocksDB. A crash before this is healed by the next restore.
        replica.apply(commit, offset)
        self.ledger.applied()
        # 5. Tell the group. Its offsets may trail the state, but never lead it.
        self.committed = commit.position
        shared.group.report(self.number, commit.position)
        shared.on_commit(commit, time.monotonic() - started)

    def _sweep(self) -> bool:
        if self._horizon_ms and sweeps.sweep(self.ledger, self._horizon_ms, self._shared.retention):
            return True
        # Spent, so that an old horizon does not fire a deadline that arrives overdue later on.
        self._horizon_ms = 0
        return False

    def needs_horizon(self, at_ms: int) -> bool:
        """Whether something is due by this time that the horizon at hand does not cover."""
        if self._shared.settings.hold_deadlines:
            return False
        due_times_ms = sweeps.due_times_ms(self.ledger.store, self._shared.retention)
        return any(self._horizon_ms <= due_ms < at_ms for due_ms in due_times_ms)

    def sweep_until(self, horizon_ms: int) -> None:
        if self.needs_horizon(horizon_ms):
            self._horizon_ms = horizon_ms
            self._work.wake()
