"""A replica follows the changelog, resumes, and goes only when nothing is lost with it. No broker."""

import asyncio

import pytest

from processor.kafka.cluster import Partition
from processor.kafka.errors import Fatal
from processor.state import keys
from processor.state.memory import Memory
from processor.worker import budget, replica, shard, work
from tests.support.messages import homed, result
from tests.unit.rig import FETCH_RECORDS, NAMES, Kafka, drained, until, worker

CHANGELOG = Partition(NAMES.changelog_topic, 0)
PARENTS = [homed(0, prefix=f"p{number}-") for number in range(20)]


@pytest.fixture
async def kafka(tmp_path, monkeypatch):
    """Twenty parents that each lack one child, in a few commits, and the disk "old" that led them."""
    monkeypatch.setattr(work, "_LINGER_SECONDS", 0.005)
    kafka = Kafka()
    kafka.send(0, *(result(parent, "a", expected=2) for parent in PARENTS))
    async with worker(kafka, tmp_path / "old", leaders={0}) as shards:
        await drained(kafka, shards)
    return kafka


def content(shards):
    return {key: value for key, value in shards[0].replica.open().scan(b"") if key != keys.MARK}


async def finish_all(kafka, shards):
    kafka.send(0, *(result(parent, "b") for parent in PARENTS))
    await drained(kafka, shards)
    assert sorted(each["parent_id"] for each in kafka.outcomes()) == sorted(PARENTS)


async def followed(kafka, shards):
    await until(lambda: shards[0].replica.offset == len(kafka.logs[CHANGELOG]))


async def test_a_standby_holds_what_its_leader_holds_and_is_promoted_without_a_restore(kafka, tmp_path):
    async with worker(kafka, tmp_path / "old", {0}) as old, worker(kafka, tmp_path / "new", standbys={0}) as new:
        kafka.send(0, result(homed(0), "a", expected=5))
        await drained(kafka, old)
        await old[0].step_down()
        await followed(kafka, new)
        assert content(new) == content(old)
        assert new[0].replica.caught_up
        store, end = new[0].replica.open(), len(kafka.logs[CHANGELOG])

        new.assign({0}, set())
        await finish_all(kafka, new)
        assert new[0].leader.ledger.store is store
        assert kafka.fetched_from[CHANGELOG][-1] >= end - 2
        await followed(kafka, old)
        assert content(old) == content(new)


async def test_a_restore_resumes_inside_a_commit(kafka, tmp_path, caplog):
    log = kafka.logs[CHANGELOG]
    inside = next(each.offset for each in log if each and each.key.startswith(keys.PARENT)) + 1
    kafka.readable[CHANGELOG] = inside
    async with worker(kafka, tmp_path / "new", {0}) as shards:
        await until(lambda: shards[0].replica.offset == inside)
        assert shards[0].leader is None
    kafka.readable.clear()
    async with worker(kafka, tmp_path / "new") as shards:
        assert shards[0].replica.offset == inside  # Of a closed directory.
        shards.assign({0}, set())
        await finish_all(kafka, shards)
    assert kafka.fetched_from[CHANGELOG][-1] == inside - 1
    assert "Wiping" not in caplog.text


@pytest.mark.parametrize(("tombstone_ms", "is_wiped"), [(None, False), (86_400_000, True)])
async def test_an_old_disk_is_wiped_unless_deletions_are_kept_for_ever(
    kafka, tmp_path, caplog, monkeypatch, tombstone_ms, is_wiped
):
    next_day = replica.now_ms() + 86_400_000
    monkeypatch.setattr(replica, "now_ms", lambda: next_day)
    kafka.tombstone_ms = tombstone_ms
    async with worker(kafka, tmp_path / "old", {0}) as shards:
        await finish_all(kafka, shards)
    assert ("Wiping" in caplog.text) == is_wiped


@pytest.mark.parametrize("role", ["leaders", "standbys"])
@pytest.mark.parametrize("loss", ["recreated", "cut short"])
async def test_the_only_copy_is_kept_even_when_the_group_has_forgotten(kafka, tmp_path, loss, role):
    if loss == "recreated":
        kafka.recreate(CHANGELOG.topic)
    else:
        del kafka.logs[CHANGELOG][kafka.logs[CHANGELOG].index(None) + 1 :]
    kafka.offsets.clear()
    async with worker(kafka, tmp_path / "old", **{role: {0}}) as shards:
        with pytest.raises(Fatal, match="the disk is kept"):
            await shards.failure
        assert keys.parent(PARENTS[0]) in content(shards)


async def test_a_disk_from_before_all_topics_were_made_anew_is_wiped(kafka, tmp_path):
    for topic in (NAMES.input_topic, NAMES.routing_topic, NAMES.changelog_topic):
        kafka.recreate(topic)
    async with worker(kafka, tmp_path / "old", {0}) as shards:
        await drained(kafka, shards)
        assert shards[0].leader.committed.open_parents == 0


async def test_a_running_leader_writes_a_trimmed_changelog_again_while_a_standby_waits(kafka, tmp_path, monkeypatch):
    monkeypatch.setattr("processor.worker.leader._WATCH_SECONDS", 0.02)
    monkeypatch.setattr("processor.worker.leader._STEP_BYTES", 500)
    async with worker(kafka, tmp_path / "old", {0}) as old:
        await drained(kafka, old)
        kafka.first[CHANGELOG] = len(kafka.logs[CHANGELOG])
        async with worker(kafka, tmp_path / "new", standbys={0}) as new:
            await until(lambda: old[0].leader and old[0].leader.committed.whole_from)
            await old[0].step_down()
            await followed(kafka, new)
            assert content(new) == content(old)
            new.assign({0}, set())
            await finish_all(kafka, new)


async def test_the_directory_of_a_partition_that_moved_away_goes_after_a_while(kafka, tmp_path, monkeypatch):
    monkeypatch.setattr(shard, "KEEP_SECONDS", 0.05)
    async with worker(kafka, tmp_path / "old") as shards:
        assert shards.on_disk == {0}
        await until(lambda: not shards.on_disk)
    assert not list(tmp_path.rglob("*.db"))


async def test_so_does_one_that_another_process_has_left_in_the_same_data_directory(kafka, tmp_path, monkeypatch):
    monkeypatch.setattr("processor.worker.shards.KEEP_SECONDS", 0.02)
    async with worker(kafka, tmp_path / "old", standbys={0}):
        async with worker(kafka, tmp_path / "old", standbys={0}) as second:
            await followed(kafka, second)
            assert len(list(tmp_path.rglob("*.db"))) == 2
        await until(lambda: not list(tmp_path.glob("old/*/worker-2/*.db")))
    assert len(list(tmp_path.rglob("*.db"))) == 1


async def test_it_stays_if_the_changelog_cannot_replace_it(kafka, tmp_path, monkeypatch):
    monkeypatch.setattr(shard, "KEEP_SECONDS", 0)
    kafka.first[CHANGELOG] = 5
    async with worker(kafka, tmp_path / "old") as shards:
        await until(lambda: len(kafka.fetched_from[CHANGELOG]) > 2)
        assert not shards.failure.done()
    assert list(tmp_path.rglob("*.db"))


async def test_standbys_together_take_a_fifth_of_the_time_of_a_busy_leader(monkeypatch):
    pauses, shares = [], budget.Budget(Memory(512))
    monkeypatch.setattr(budget, "time", type("Clock", (), {"monotonic": lambda: 100.0}))

    async def sleep(seconds):
        pauses.append(seconds)

    with monkeypatch.context() as patch:
        patch.setattr(asyncio, "sleep", sleep)
        await shares.give_way(0.01)
        shares.leader_is_busy()
        await shares.give_way(0.01)
        await shares.give_way(0.01)
    assert pauses == pytest.approx([0, 0.04, 0.09])


async def test_a_standby_outlasts_the_compaction_of_every_position_that_it_set_out_to_read(kafka, tmp_path, caplog):
    log = kafka.logs[CHANGELOG]
    kafka.readable[CHANGELOG], last = 1, log[-2]
    async with worker(kafka, tmp_path / "new", standbys={0}) as shards:
        await until(lambda: shards[0].replica.offset)
        log[:] = [None if each and each.key == keys.POSITION else each for each in log] + [None] * 2 * FETCH_RECORDS
        kafka.append(CHANGELOG, last.key, last.value)
        log.append(None)
        kafka.readable.clear()
        await until(lambda: shards.failure.done() or shards[0].replica.offset == len(log))
        shards.assign({0}, set())
        await finish_all(kafka, shards)
    assert "Wiping" not in caplog.text
