"""Updates come after every change and across crashes, a second apart, in bounded steps."""

import json

import pytest

from processor.messages import limits
from processor.state import keys, outbox, updates
from tests.support import messages
from tests.unit.shard import DAY_MS, Shard


class Updating(Shard):
    def __init__(self, directory):
        self.now, self.steps = 0.0, []
        super().__init__(directory)

    def restart(self, wipe=False):
        super().restart(wipe)
        self.updates = updates.Updates(self.ledger, self.now)

    def seal(self):
        self.apply()
        self.updates.step(self.now)
        super().seal()

    def apply(self):
        if commit := self.sealed:
            super().apply()
            self.steps.append([value for _, value in commit.outbox.updates])
            self.due_in = self.updates.committed(self.now)

    def wait(self, seconds):
        """What is written by then."""
        self.now += seconds
        self.commit()
        while self.due_in == 0:
            self.commit()
        written, self.steps = [json.loads(value) for step in self.steps for value in step], []
        return written


@pytest.fixture
def shard(tmp_path):
    with Updating(tmp_path / "db") as shard:
        yield shard


def result(child, parent_id="p", status="success", **fields):
    return messages.result(parent_id, child, status, **fields)


def test_changes_within_a_second_give_one_update_and_a_duplicate_gives_none(shard):
    shard.send(result("a"))
    assert [each["succeeded"] for each in shard.wait(1)] == [1]
    shard.send(result("b"))
    shard.send(result("c"))
    assert (shard.wait(0.75), shard.due_in) == ([], 0.25)
    assert [each["succeeded"] for each in shard.wait(0.25)] == [3]
    shard.send(result("c"))
    assert (shard.due_in, shard.wait(1)) == (None, [])


@pytest.mark.parametrize("wipe", [False, True])
def test_an_update_that_a_crash_aborts_comes_after_the_restore(shard, wipe):
    shard.send(result("a"))
    shard.now += 1
    shard.seal()
    assert shard.sealed.outbox.updates
    shard.restart(wipe)
    assert (shard.wait(0.5), len(shard.wait(0.5))) == ([], 1)
    shard.restart(wipe)
    assert shard.wait(1) == []


def test_a_correction_of_a_reason_alone_is_a_change(shard):
    for revision, reason in enumerate(["AC04", "AM04", "AC01"]):
        shard.send(result("a", status="failure", reason=reason, revision=revision))
        assert [each["failed_children"] for each in shard.wait(1)] == [[{"child_id": "a", "reason": reason}]]
    shard.send(result("a", status="failure", reason="AC01", revision=2))
    assert shard.wait(1) == []


def test_a_round_ends_however_many_parents_come_and_a_change_within_it_is_not_lost(shard, monkeypatch):
    monkeypatch.setattr(updates, "PARENTS_PER_STEP", 2)
    shard.send(*(result("a", f"p{n}") for n in range(5)))
    shard.now += 1
    for n in range(6):
        shard.send(result(n, "p0"), *(result("a", f"q{n}-{k}") for k in range(3)))
    assert [each["parent_id"] for each in shard.wait(0)] == [f"p{n}" for n in range(5)]
    second = {each["parent_id"]: each["succeeded"] for each in shard.wait(1)}
    assert (len(second), second["p0"], shard.due_in) == (19, 7, None)


def test_the_largest_parents_fit_a_record_and_a_step(shard):
    odd, names = "\x01", [f"p{n}" for n in range(3)]
    children = [f"{n:\x01>256}" for n in range(200)]
    who = {"by": odd * 200, "reason": odd * 1000}
    for name in names:
        shard.send(
            {"type": "register", "parent_id": name, "children": children, "metadata": {"k": "x" * 4000}},
            *(result(child, name, "failure", reason=odd * 1000) for child in children[:100]),
            *({"type": "amend", "parent_id": name, "revision": n, "min_successes": n, **who} for n in range(20)),
        )
    shard.clock_ms += 1
    shard.send(*(result("x", name, "pending") for name in names))
    shard.now += 1
    for _ in names:
        shard.commit()
    sizes = [list(map(len, step)) for step in shard.steps if step]
    assert sum(map(len, sizes)) == 3
    assert all(sum(step[:-1]) < outbox.STEP_BYTES and max(step) < limits.SENT_RECORD_BYTES - 2000 for step in sizes)
    assert max(map(max, sizes)) > 1_000_000


def test_nothing_stays_behind_and_nothing_is_noted_while_updates_are_off(shard, tmp_path):
    shard.send(result("a", expected=1))
    shard.advance(500 * DAY_MS)
    shard.wait(1)
    assert shard.stored_keys() == set()
    with Shard(tmp_path / "off") as off:
        off.send(result("a"))
        assert list(off.store.scan(keys.UPDATE)) == []
