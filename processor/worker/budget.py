"""How the shards of one worker share its memory and its one thread."""

import asyncio
import time
from collections.abc import Hashable
from contextlib import AbstractContextManager

from processor.kafka.pace import Pace
from processor.state.memory import Memory

_FETCH_BYTES = range(128 << 10, 1 << 20)
_FOLLOWER_BYTES = 2 << 20  # Two fetches, each of which holds a whole batch however little was asked for.
_STANDBYS_SHARE = 0.2  # Of the time, while a leader has a backlog.
_BUSY_SECONDS = 0.1
_SHORTEST_PAUSE_SECONDS = 0.02


class Budget:
    def __init__(self, memory: Memory) -> None:
        self.followed = 0  # Partitions that are being fetched.
        self.pending_bytes: dict[Hashable, int] = {}  # Folded but not sealed, by leader.
        self.standbys_catching_up = asyncio.Semaphore(max(1, memory.fetch_bytes // _FOLLOWER_BYTES))
        self._pace = Pace()
        self._memory = memory
        self._busy_until = 0.0
        self._standbys_resume_at = 0.0

    def fetch_bytes(self) -> int:
        return min(max(self._memory.fetch_bytes // (self.followed or 1), _FETCH_BYTES.start), _FETCH_BYTES.stop)

    def has_room(self) -> bool:
        return sum(self.pending_bytes.values()) < min(self._memory.pending_bytes, self._pace.commit_bytes)

    def committing(self) -> AbstractContextManager[None]:
        return self._pace.committing(sum(self.pending_bytes.values()))

    def leader_is_busy(self) -> None:
        self._busy_until = time.monotonic() + _BUSY_SECONDS

    async def give_way(self, spent_seconds: float) -> None:
        """Pause a standby that has just worked for so long, to keep all standbys together within their share."""
        now = time.monotonic()
        if now < self._busy_until:
            self._standbys_resume_at = (
                max(self._standbys_resume_at, now - spent_seconds) + spent_seconds / _STANDBYS_SHARE
            )
        pause = self._standbys_resume_at - now
        await asyncio.sleep(pause if pause > _SHORTEST_PAUSE_SECONDS else 0)
