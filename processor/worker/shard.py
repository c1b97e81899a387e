"""A shard on one worker: the replica of partition p, and a leader on it while the group says so."""

import asyncio
import logging
from contextlib import suppress
from enum import Enum

from processor.kafka.errors import Setback
from processor.kafka.tasks import Stall
from processor.state.store import StoreDamaged, StoreError, StoreLocked
from processor.worker.disk import unusable
from processor.worker.leader import Leader
from processor.worker.replica import Replica
from processor.worker.shared import Shared

log = logging.getLogger(__name__)

KEEP_SECONDS = 1800  # A partition that comes back within this time, as in a rolling restart, finds its disk.
_FINISH_SECONDS = 5
_STEADY_SECONDS = 5  # A role that has lasted so long is over its last setback.


class Role(Enum):
    """Each value completes "Cannot ... partition 3"."""

    LEADER = "lead"
    STANDBY = "stand by for"
    UNWANTED = "tidy up"


class Shard:
    def __init__(self, shared: Shared, number: int, failed: asyncio.Future[None]) -> None:
        self.number = number
        self.role = Role.UNWANTED
        self.replica = Replica(shared, number)
        self._shared = shared
        self._failed = failed
        self._leader: Leader | None = None
        self._task: asyncio.Task[None] | None = None
        self._turn = asyncio.Lock()  # A role begins once the one before has ended.
        self._log = logging.LoggerAdapter(log, {"partition": number})

    @property
    def leader(self) -> Leader | None:
        """Only while it is restored and trusted."""
        return self._leader if self._leader is not None and self._leader.is_serving else None

    def become(self, role: Role) -> None:
        """Takes effect at once. A leader that loses its role drops what it has not committed."""
        if role is self.role and self._task is not None:
            return
        self._end_role()
        self.role, self._task = role, asyncio.create_task(self._play(role))

    async def step_down(self) -> None:
        """Let the leader commit what it has folded, and go on as a standby."""
        task = self._task
        if (leader := self.leader) is not None and task is not None:
            leader.finish()
            await asyncio.wait([task], timeout=_FINISH_SECONDS)
            with suppress(Setback, TimeoutError):  # The next owner reports the same offsets.
                async with asyncio.timeout(1):
                    await self._shared.group.flush()
        if self.role is Role.LEADER and self._task is task:
            self.become(Role.STANDBY)

    async def close(self) -> None:
        self._end_role()
        async with self._turn:
            self.replica.close()

    def _end_role(self) -> None:
        if self._task is not None:
            self._task.cancel()
        if self._leader is not None:
            self._leader.distrust()
        if self.role is Role.LEADER:
            self._shared.group.withdraw(self.number)
        self._task = self._leader = None

    async def _play(self, role: Role) -> None:
        try:
            async with self._turn:
                await self._persist(role)
        except Exception as error:
            self._fail(error)
        except asyncio.CancelledError as error:
            if (task := asyncio.current_task()) and task.cancelling():
                raise
            leak = RuntimeError(f"a library leaked a cancellation into partition {self.number}")
            self._fail(leak.with_traceback(error.__traceback__))

    def _fail(self, error: BaseException) -> None:
        if not self._failed.done():
            self._failed.set_exception(error)

    async def _persist(self, role: Role) -> None:
        """Raises only what must end the process."""
        attempt = {Role.LEADER: self._lead, Role.STANDBY: self._stand_by, Role.UNWANTED: self._fade}[role]
        with Stall(f"{role.value} partition {self.number}", patience_seconds=0) as stall:
            while True:
                recovery = asyncio.get_running_loop().call_later(_STEADY_SECONDS, stall.clear)
                try:
                    return await attempt()
                except Setback as setback:
                    trouble = setback
                except StoreLocked:
                    trouble = Setback("another process holds it in the data directory", "DirectoryLocked")
                except StoreDamaged as damage:
                    self.replica.wipe(damage)
                    continue
                except (StoreError, OSError) as error:
                    raise unusable(error) from None
                finally:
                    recovery.cancel()
                self.replica.behind = None
                await stall.back_off(trouble)

    async def _lead(self) -> None:
        await self._shared.topics.reach(self.number)
        self._leader = Leader(self._shared, self.replica)
        await self._leader.run()

    async def _stand_by(self) -> None:
        await self._shared.topics.reach(self.number)
        await self.replica.stand_by()

    async def _fade(self) -> None:
        self.replica.open()  # Learns how far a directory from an earlier run has got.
        self.replica.close()
        await asyncio.sleep(KEEP_SECONDS)
        while not await self.replica.changelog.can_replace(self.replica.position):
            await asyncio.sleep(KEEP_SECONDS)
        self.replica.remove()
        self._log.info("Removed the directory of a partition that has moved away.")
