"""One fetch on its way from a leader's intake through the agent, a slice at a time."""

import asyncio
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager

from processor.kafka.batches import Fetched, Slice
from processor.messages.records import Incoming
from processor.state.batches import Batch
from processor.worker.shared import Shared
from processor.worker.work import Work

TURN_SECONDS = 0.05  # A probe waits for a few turns.


class Gate:
    """Says when a slice may be folded. This one is always open."""

    def admits(self, part: Slice) -> bool:
        return True

    async def wait(self, part: Slice) -> None:
        """Until it admits the slice."""


class Reader(ABC):
    """Hands fetches to the agent, and knows what their records mean."""

    def __init__(self, shared: Shared, work: Work, shard: int) -> None:
        self.work = work
        self._shared = shared
        self._shard = shard

    @abstractmethod
    def decode(self, records: list[Incoming]) -> Batch: ...

    @abstractmethod
    def advance(self, part: Slice, fetched: Fetched) -> None:
        """Note in the position that the slice is folded."""

    def advance_into(self, part: Slice, batch: Batch, fetched: Fetched) -> None:
        """Note that the slice is folded only as far as its batch says."""
        self.advance(Slice([], 0, batch.records[batch.folded].offset or 0), fetched)

    def slices(self, fetched: Fetched) -> Iterator[Slice]:
        return fetched.slices()

    async def _deliver(self, fetched: Fetched, gate: Gate) -> None:
        # The agent serves every shard, so it never waits: what it cannot fold yet is handed to it again.
        delivery = Delivery(self, fetched, gate)
        while part := delivery.waiting():
            await gate.wait(part)
            await self.work.wait_for_room()
            delivery.turn_over = asyncio.get_running_loop().create_future()
            try:
                await self._shared.deliver(self._shard, delivery)
                await delivery.turn_over
            finally:
                delivery.turn_over.cancel()


class Delivery:
    turn_over: asyncio.Future[None]
    _turn_ends_at: float

    def __init__(self, reader: Reader, fetched: Fetched, gate: Gate) -> None:
        self._reader = reader
        self._fetched = fetched
        self._gate = gate
        self._slices = reader.slices(fetched)
        self._part: Slice | None = None
        self._batch: Batch | None = None

    def waiting(self) -> Slice | None:
        """The first slice that is not folded."""
        self._part = self._part or next(self._slices, None)
        return self._part

    @contextmanager
    def turn(self) -> Iterator[None]:
        """The agent's work on it. An error goes to the leader alone, which then trusts nothing in memory."""
        self._turn_ends_at = time.monotonic() + TURN_SECONDS
        try:
            yield
        except Exception as error:
            self._reader.work.distrust()
            self.turn_over.set_exception(error)
        if not self.turn_over.done():
            self.turn_over.set_result(None)

    def next_slice(self) -> Slice | None:
        """None at the end, once the turn's time is spent, and while the leader cannot take more."""
        if self.turn_over.done() or time.monotonic() > self._turn_ends_at or not self._reader.work.has_room():
            return None
        return part if (part := self.waiting()) and self._gate.admits(part) else None

    def decode(self, part: Slice) -> Batch:
        self._batch = self._batch or self._reader.decode(part.records)
        return self._batch

    def fold(self, batch: Batch) -> bool:
        """False if the ledger needs another turn for it."""
        if not (is_whole := batch.fold_into(self._reader.work.ledger)) and self._part:
            self._reader.advance_into(self._part, batch, self._fetched)
        return is_whole

    def advance(self, part: Slice) -> None:
        self._part = self._batch = None
        self._reader.advance(part, self._fetched)
