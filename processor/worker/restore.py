"""Bringing a shard's disk up to the end of its changelog."""

import uuid
from contextlib import aclosing
from typing import TYPE_CHECKING

from processor.kafka.admin import GroupOffset
from processor.kafka.cluster import Partition
from processor.kafka.errors import Fatal, OutOfRange, Setback
from processor.kafka.fetching import follow
from processor.kafka.tasks import now_ms
from processor.state import keys
from processor.state.position import Mark, Position, decode_position
from processor.state.store import Changes, Store, StoreDamaged
from processor.worker.group import note_of

if TYPE_CHECKING:
    from processor.worker.shard import Shard


async def restore(shard: "Shard", store: Store) -> Position:
    """Replay the changelog, once the shard is fenced. Raises StoreDamaged for a disk that must be wiped first."""
    worker, changelog = shard.worker, shard.changelog
    mark, held = store.mark(), store.position()
    reported = await worker.group.offsets([shard.input, shard.routing])  # First, so that they cannot be newer.
    start, end = (
        (await worker.cluster.starts([changelog]))[changelog],
        (await worker.cluster.ends([changelog]))[changelog],
    )
    if end == 0:
        _check_nothing_lost(shard, reported, None)  # Before the wipe below: the disk may be the only copy left.

    if mark is None or held is None:
        if not store.is_empty():
            raise StoreDamaged("its last restore was cut short")
    elif not start <= mark.offset < end:
        raise StoreDamaged("it belongs to another changelog")
    elif now_ms() - mark.at_ms > worker.topics.tombstone_ms // 2:
        raise StoreDamaged("it is so old that the changelog may have dropped deletions that it lacks")
    else:
        start = mark.offset  # The position there, or a later one, shows whose changelog this is.

    position, offset = await _replay(shard, store, start, end, held)
    if position is None and held is not None:  # Only the changelog's tail was read, which proves no loss.
        raise StoreDamaged("it belongs to another changelog")
    _check_nothing_lost(shard, reported, position)
    if position is None:
        return await _first_position(shard)
    store.apply({}, Mark(offset, now_ms()))
    await _check_input(shard, position)
    return position


async def _replay(
    shard: "Shard", store: Store, start: int, end: int, held: Position | None
) -> tuple[Position | None, int]:
    """The last position in the changelog, and its offset. The disk has no mark until the replay is whole."""
    position, offset = None, 0
    shard.restore_remaining = end - start
    if start == end:
        return position, offset
    async with aclosing(follow(shard.worker.cluster, shard.changelog, start, shard.worker.fetch_bytes)) as fetches:
        try:
            async for fetched in fetches:
                for records, _, _ in fetched.slices():
                    changes: Changes = {record.key or b"": record.value for record in records}
                    if value := changes.get(keys.POSITION):
                        position = decode_position(value)
                        if held and (position.lineage != held.lineage or position.commits < held.commits):
                            raise StoreDamaged("it belongs to another changelog")
                        offset = next(each.offset or 0 for each in reversed(records) if each.key == keys.POSITION)
                    store.apply(changes, None)
                shard.restore_remaining = max(0, end - fetched.next_offset)
                if fetched.next_offset >= end:
                    break
        except OutOfRange:
            raise Setback(f"{shard.changelog} changed under the restore") from None
    return position, offset


def _check_nothing_lost(shard: "Shard", reported: dict[Partition, GroupOffset], position: Position | None) -> None:
    """The group's offsets never lead the state, so if they do, the changelog has lost commits."""
    notes = filter(None, map(note_of, reported.values()))
    if reported and (position is None or any(note.commits > position.commits for note in notes)):
        raise Fatal(
            f"group {shard.worker.settings.app_id} has read {shard.input} further than {shard.changelog} shows: the "
            "changelog was deleted or recreated, or lost records, and outcomes would repeat; start over with a new "
            "THRESHOLD_APP_ID and new output topics"
        )


async def _first_position(shard: "Shard") -> Position:
    worker = shard.worker
    # Shard 0 fixes the number of homes, so that shards which start around a growth of the input agree.
    homes = await worker.topics.input_partitions() if shard.number == 0 else await worker.group.homes()
    starts = await worker.cluster.starts([shard.input, shard.routing])
    return Position(uuid.uuid4().hex, homes, shard.input.topic, starts[shard.input], starts[shard.routing])


async def _check_input(shard: "Shard", position: Position) -> None:
    fix = "set it back, or start over with a new THRESHOLD_APP_ID"
    if position.input_topic != shard.input.topic:
        raise Fatal(f"the state is that of input topic {position.input_topic}, not {shard.input.topic}; {fix}")
    if (partitions := await shard.worker.topics.input_partitions()) < position.homes:
        missing = Partition(shard.input.topic, partitions)
        raise Fatal(f"the input had {position.homes} partitions, and now {missing} is gone; {fix}")
