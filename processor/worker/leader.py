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
from collections.abc import Iterable, Mapping
from itertools import repeat

from msgspec.structs import replace

from processor.clock import now_ms
from processor.kafka.cluster import Partition
from processor.kafka.errors import Fatal, Recreated, Setback
from processor.kafka.producer import Outgoing, Producer
from processor.kafka.tasks import persist, race
from processor.state import keys, sweeps
from processor.state.ledger import Ledger
from processor.state.position import Position
from processor.state.store import Changes
from processor.state.updates import Updates
from processor.worker.agreement import check_topics, outputs_of
from processor.worker.changelog import Extent
from processor.worker.intake import InputIntake, Intake
from processor.worker.outgoing import records_of
from processor.worker.replica import Replica
from processor.worker.routing import RoutingIntake, note_forwards
from processor.worker.shared import Shared
from processor.worker.work import Work

log = logging.getLogger(__name__)

_WATCH_SECONDS = 30
_STEP_BYTES = 1 << 20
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
        self._updates: Updates | None = None
        self._horizon_ms = 0
        self._finishing = False
        self._restored_until: int | None = None  # The changelog offset at which its first write belongs.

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
        try:
            await self._take_over()
            await race(self._commit_loop(), self._watch_changelog(), *(intake.run() for intake in self._intakes))
        except Recreated as error:  # The next restore says what that means.
            raise Setback(f"topic {error.topic} was recreated", "TopicRecreated") from None
        finally:
            self.distrust()
            self._shared.cluster.close_lane(self._transactional_id)

    async def _take_over(self) -> None:
        shared = self._shared
        self._producer = await persist(f"take over {self.input}", self._fence)
        started = time.monotonic()
        position, extent = await self._replica.catch_up()
        is_new, self._restored_until = position is None, extent.end
        position = position or await self._first_position(extent)
        await self._check_topics(position)
        if extent.start > position.whole_from:
            await self._write_changelog_again(position)
            position = replace(position, whole_from=extent.end)

        ledger = Ledger(self._replica.open(), position, self.number, shared.policy, shared.memory)
        self._work = Work(ledger, shared.budget)
        if shared.settings.updates_topic:
            self._updates = Updates(ledger, time.monotonic())
        if is_new:
            ledger.changes[keys.BIRTH] = b""
        own_input = InputIntake(shared, self._work, self.input)
        intakes = [own_input, RoutingIntake(shared, own_input, self.routing)]
        for intake in intakes:
            await intake.check()
        ledger.position.outputs = outputs_of(shared.settings)
        await self._commit()
        self._intakes = intakes
        seconds, where = time.monotonic() - started, {"partition": self.number}
        log.info("Restored in %.1f s, with %s open parents.", seconds, position.open_parents, extra=where)

    async def _fence(self) -> Producer:
        changelog = self._replica.changelog
        return await self._shared.fence(self._transactional_id, changelog.partition, await changelog.topic_id())

    def finish(self) -> None:
        """Commit what is folded, then end. Only for a leader that is serving."""
        self._finishing = True
        self._work.commit_within(0)

    def distrust(self) -> None:
        if self._intakes:
            self._intakes = []
            self._work.distrust()
            asyncio.get_running_loop().call_later(_COLLECT_AFTER_SECONDS, gc.collect)

    async def _first_position(self, extent: Extent) -> Position:
        shared = self._shared
        # Shard 0 fixes the number of homes, so that shards which start around a growth of the input agree.
        homes = await shared.topics.input_partitions() if self.number == 0 else await shared.group.homes()
        starts = await shared.cluster.starts([self.input, self.routing])
        if self.number:  # It fixes the output topics too.
            await shared.agreement.check()
        offsets = starts[self.input], starts[self.routing]
        return Position(uuid.uuid4().hex, homes, self.input.topic, *offsets, whole_from=extent.end, outputs={})

    async def _check_topics(self, position: Position) -> None:
        check_topics(self._shared.settings, {"input_topic": position.input_topic, **(position.outputs or {})})
        if (partitions := await self._shared.topics.input_partitions()) < position.homes:
            missing = Partition(self.input.topic, partitions)
            raise Fatal(
                f"the input had {position.homes} partitions, and now {missing} is gone; "
                "set it back, or start over with a new THRESHOLD_APP_ID"
            )

    async def _watch_changelog(self) -> None:
        """Lost records show only to a restore, and by then the disk that had them may be gone."""
        cluster, changelog = self._shared.cluster, self._replica.changelog.partition
        while True:
            await asyncio.sleep(_WATCH_SECONDS)
            starts = await persist(f"read {changelog}", lambda: cluster.starts([changelog]))
            if starts[changelog] > self.committed.whole_from:
                raise Setback(f"{changelog} has lost its oldest records", "ChangelogTrimmed")

    async def _write_changelog_again(self, position: Position) -> None:
        """Log every key of the disk, in steps. They change nothing, so they are safe to interrupt."""
        store, changelog = self._replica.open(), self._replica.changelog.partition
        where = {"partition": self.number}
        log.error("%s has lost its oldest records. Writing them again from the disk.", changelog, extra=where)
        changes: Changes = {keys.BIRTH: b""}
        start = b""
        while True:
            read = store.read_from(start, _STEP_BYTES)
            changes |= {key: value for key, value in read.items() if key not in (keys.MARK, keys.POSITION)}
            changes[keys.POSITION] = store.get(keys.POSITION)
            offset = await self._transact({changelog: zip(changes, changes.values(), repeat([]))}, len(changes))
            self._replica.apply({}, [], position, offset)
            if not read:
                return
            changes, start = {}, next(reversed(read)) + b"\0"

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
        shared, started = self._shared, time.monotonic()
        # 1. Seal what is folded. Folding goes on meanwhile, into the next commit.
        if self._updates:
            self._updates.step(started)
        note_forwards(self.ledger.position, self.ledger.outbox)
        commit = self._work.seal(now_ms())
        # 2. Write the outputs, the changed state and the position, and await every send.
        # 3. Commit. A crash before this loses only work that is done again.
        records = records_of(commit, self.number, shared.settings, shared.cluster)
        offset = await self._transact(records, len(commit.changes))
        # 4. Write RocksDB. A crash before this is healed by the next restore.
        self._replica.apply(commit.changes, commit.timed, commit.position, offset)
        self.ledger.applied()
        if self._updates and (seconds := self._updates.committed(time.monotonic())) is not None:
            self._work.commit_within(seconds)
        # 5. Tell the group. Its offsets may trail the state, but never lead it.
        self.committed = commit.position
        shared.group.report(self.number, commit.position)
        shared.on_commit(commit, time.monotonic() - started)

    async def _transact(self, records: Mapping[Partition, Iterable[Outgoing]], changes: int) -> int:
        """Returns the changelog offset of the last of the changes."""
        changelog = self._replica.changelog.partition
        offset = (await self._producer.send(records))[changelog]
        if offset - changes + 1 < self._replica.offset:
            raise Setback(f"{changelog} has gone back in time", "ChangelogChanged")
        # A broker that has just returned may name too early an end. The restore would then lack the last commits.
        if self._restored_until not in (None, offset - changes + 1):
            raise Setback(f"{changelog} goes on past the end that the restore was given", "ChangelogChanged")
        self._restored_until = None
        await self._producer.commit()
        return offset

    def _sweep(self) -> bool:
        if sweeps.sweep(self.ledger, self._horizon_ms, self._shared.retention):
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
