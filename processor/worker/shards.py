"""All shards that a worker has a replica of."""

import asyncio
import shutil
from collections.abc import Set
from contextlib import suppress

from processor.kafka.errors import Setback
from processor.kafka.tasks import race
from processor.worker.changelog import Changelog
from processor.worker.disk import unusable
from processor.worker.leader import Leader
from processor.worker.shard import KEEP_SECONDS, Role, Shard
from processor.worker.shared import Shared


class Shards:
    def __init__(self, shared: Shared) -> None:
        self._shared = shared
        self._all: dict[int, Shard] = {}
        self._failed: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._stopping = False

    def __getitem__(self, number: int) -> Shard:
        return self._all[number]

    @property
    def leading(self) -> dict[int, Shard]:
        return {number: shard for number, shard in self._all.items() if shard.role is Role.LEADER}

    @property
    def standing_by(self) -> dict[int, Shard]:
        return {number: shard for number, shard in self._all.items() if shard.role is Role.STANDBY}

    @property
    def serving(self) -> list[Leader]:
        return [leader for shard in self._all.values() if (leader := shard.leader)]

    @property
    def on_disk(self) -> set[int]:
        """The partitions of which the disk holds something, open or closed."""
        return {number for number, shard in self._all.items() if shard.replica.offset}

    async def open(self) -> None:
        """Claim the data directory, and find the replicas that earlier runs left there."""
        try:
            numbers = self._shared.disk.claim()
        except OSError as error:
            raise unusable(error) from None
        for number in numbers:
            self._shard(number).become(Role.UNWANTED)
            await asyncio.sleep(0)  # It reads its mark.

    def assign(self, leaders: Set[int], standbys: Set[int]) -> None:
        """Give every shard its role. Those that are not named become unwanted."""
        if self._stopping:
            return
        for number in sorted({*self._all, *leaders, *standbys}):
            role = Role.LEADER if number in leaders else Role.STANDBY if number in standbys else Role.UNWANTED
            self._shard(number).become(role)
        self._shared.budget.followed = 2 * len(leaders) + len(standbys)

    def _shard(self, number: int) -> Shard:
        if number not in self._all:
            self._all[number] = Shard(self._shared, number, self._failed)
        return self._all[number]

    async def run(self) -> None:
        """Raises what must end the process."""
        await race(self._raise_failure(), self._remove_abandoned())

    async def _raise_failure(self) -> None:
        await asyncio.shield(self._failed)

    async def _remove_abandoned(self) -> None:
        while True:
            await asyncio.sleep(KEEP_SECONDS)
            with suppress(Setback, OSError):  # The next round tries again.
                for number, path in self._shared.disk.abandoned(KEEP_SECONDS):
                    if await Changelog(self._shared, number).can_replace(None):
                        shutil.rmtree(path)

    async def stop(self) -> None:
        """Commit what is folded, and close the stores."""
        self._stopping = True
        await asyncio.gather(*map(_stop, self._all.values()))
        self._shared.disk.release()


async def _stop(shard: Shard) -> None:
    await shard.step_down()
    await shard.close()
