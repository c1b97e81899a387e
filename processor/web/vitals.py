"""How a worker is doing. Read when somebody asks, so that an idle worker does nothing."""

import time
from collections import Counter
from contextlib import suppress

from msgspec import Struct

from processor.clock import now_ms
from processor.state import lookups
from processor.state.store import StoreError
from processor.worker import Worker
from processor.worker.shard import Shard

MOST_OVERDUE = 1000  # Counted for each partition.
SLOT_SECONDS = 5
SLOTS = 60


class ShardVitals(Struct):
    """All but the restore's progress is unknown until the shard is restored."""

    partition: int
    restored: bool = False
    restore_remaining: int = 0
    open_parents: int = 0
    oldest_seconds: float = 0
    overdue: int = 0
    lag: dict[str, int] = {}  # By topic.


class StandbyVitals(Struct):
    partition: int
    caught_up: bool
    behind: int | None  # Changelog offsets; None until it has heard from Kafka.


class Vitals(Struct):
    shards: list[ShardVitals]
    results: dict[int, int]  # By slot of time.
    deadline_wait_seconds: float
    deadline_held_by: list[tuple[str, int, int]]  # Topic, partition, and offsets to go.
    standbys: list[StandbyVitals] = []
    differing_settings: list[str] = []
    deadlines_on_hold: bool = False


def slot_now() -> int:
    return int(time.time()) // SLOT_SECONDS


class Monitor:
    def __init__(self, worker: Worker) -> None:
        self._worker = worker
        self._results: Counter[int] = Counter()

    def count(self, results: int) -> None:
        self._results[slot_now()] += results
        if len(self._results) > SLOTS + 1:
            del self._results[min(self._results)]

    def read(self) -> Vitals:
        horizon = self._worker.horizon
        return Vitals(
            [_read(shard) for _, shard in sorted(self._worker.shards.leading.items())],
            dict(self._results),
            0 if horizon.waiting_since is None else time.monotonic() - horizon.waiting_since,
            [(*partition, offsets) for partition, offsets in horizon.held_by.items()],
            [
                StandbyVitals(number, shard.replica.caught_up, shard.replica.behind)
                for number, shard in sorted(self._worker.shards.standing_by.items())
            ],
            differing_settings=self._worker.agreement.differing,
            deadlines_on_hold=self._worker.settings.hold_deadlines,
        )


def _read(shard: Shard) -> ShardVitals:
    if (leader := shard.leader) is not None:
        ledger, position = leader.ledger, leader.committed
        with suppress(StoreError):  # The shard meets the same error, and deals with it.
            now, oldest = now_ms(), lookups.oldest_open_ms(ledger.store)
            return ShardVitals(
                shard.number,
                restored=True,
                open_parents=position.open_parents,
                oldest_seconds=0 if oldest is None else max(0, now - oldest) / 1000,
                overdue=lookups.count_overdue(ledger.store, now, MOST_OVERDUE),
                lag=leader.lag(),
            )
    return ShardVitals(shard.number, restore_remaining=shard.replica.behind or 0)
