"""One fetch on its way from a leader's intake through the agent, a slice at a time."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from processor.kafka.batches import Fetched, Slice
from processor.messages.decoding import Decoded
from processor.messages.records import Incoming
from processor.worker.shared import Shared
from processor.worker.work import Work


class Batch(NamedTuple):
    records: Sequence[Incoming]
    parent_ids: list[str]
    messages: list[Decoded]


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

    def __init__(self, reader: Reader, fetched: Fetched, gate: Gate) -> None:
        self._reader = reader
        self._fetched = fetched
        self._gate = gate
        self._slices = fetched.slices()
        self._part: Slice | None = None
        self._batch: Batch | None = None

    def waiting(self) -> Slice | None:
        """The first slice that is not folded."""
        self._part = self._part or next(self._slices, None)
        return self._part

    @contextmanager
    def turn(self) -> Iterator[None]:
        """The agent's work on it. An error goes to the leader alone, which then trusts nothing in memory."""
        try:
            yield
        except Exception as error:
            self._reader.work.distrust()
            self.turn_over.set_exception(error)
        if not self.turn_over.done():
            self.turn_over.set_result(None)

    def next_slice(self) -> Slice | None:
        """None at the end, and while the leader cannot take more."""
        if self.turn_over.done() or not self._reader.work.has_room():
            return None
        return part if (part := self.waiting()) and self._gate.admits(part) else None

    def decode(self, part: Slice) -> Batch:
        self._batch = self._batch or self._reader.decode(part.records)
        return self._batch

    def fold(self, batch: Batch) -> bool:
        """False if the ledger needs another turn for it."""
        return self._reader.work.ledger.fold(*batch)

    def advance(self, part: Slice) -> None:
        self._part = self._batch = None
        self._reader.advance(part, self._fetched)
