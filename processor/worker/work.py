"""A leader's uncommitted work: whether there is room for more, and when to commit it."""

import asyncio
import time

from processor.kafka.tasks import wait_for
from processor.state.ledger import Commit, Ledger
from processor.worker.budget import Budget

# Output is committed at once. Counting that nobody waits for is gathered for a while, and longer in a backlog.
_LINGER_SECONDS = 0.1
_BACKLOG_LINGER_SECONDS = 0.5
_BACKLOG_OFFSETS = 10_000
_IDLE_COMMIT_SECONDS = 3600  # Keeps the group's offsets, the producer and the disk's mark from expiring.


class Work:
    def __init__(self, ledger: Ledger, budget: Budget) -> None:
        self.ledger = ledger
        self.trusted = True
        self._budget = budget
        self._folded_bytes = 0
        self._unread: dict[str, int] = {}  # Offsets, by topic.
        self._commit_at = time.monotonic() + _IDLE_COMMIT_SECONDS
        self._wake = asyncio.Event()
        self._sealed = asyncio.Event()

    def distrust(self) -> None:
        """Nothing more is folded, committed or shown."""
        self.trusted = False
        self._budget.pending_bytes.pop(self, None)

    def has_room(self) -> bool:
        """A shard with nothing pending always has room, so that one stuck commit cannot starve the others."""
        return self.trusted and (self not in self._budget.pending_bytes or self._budget.has_room())

    async def wait_for_room(self) -> None:
        while not self.has_room():
            self.commit_within(0)
            self._sealed.clear()
            await self._sealed.wait()

    def folded(self, size_bytes: int, topic: str, unread: int) -> None:
        """The ledger has taken more records of a topic, on which so many offsets still wait."""
        self._folded_bytes += size_bytes
        self._unread[topic] = unread
        self._budget.pending_bytes[self] = self.ledger.pending_bytes + self._folded_bytes // 2
        if max(self._unread.values()) > _BACKLOG_OFFSETS:
            self._budget.leader_is_busy()
            self.commit_within(_BACKLOG_LINGER_SECONDS)
        else:
            self.commit_within(0 if self.ledger.outbox.size_bytes else _LINGER_SECONDS)

    def commit_within(self, seconds: float) -> None:
        if (at := time.monotonic() + seconds) < self._commit_at:
            self._commit_at = at
            self.wake()

    def wake(self) -> None:
        self._wake.set()

    @property
    def is_due(self) -> bool:
        return time.monotonic() >= self._commit_at

    async def wait(self) -> None:
        """Until a commit is due, or somebody wakes the leader."""
        await wait_for(self._wake, self._commit_at - time.monotonic())

    def seal(self, now_ms: int) -> Commit:
        commit = self.ledger.seal(now_ms)
        self._budget.pending_bytes.pop(self, None)
        self._folded_bytes, self._commit_at = 0, time.monotonic() + _IDLE_COMMIT_SECONDS
        self._sealed.set()
        return commit
