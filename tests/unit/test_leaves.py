"""An export's steps, over a real store."""

import pytest

from processor.state import leaves
from tests.unit.shard import DAY_MS, Shard


@pytest.fixture
def shard(tmp_path):
    """The batch `old` closes long before its file."""
    with Shard(tmp_path / "shard") as shard:
        shard.send({"type": "register", "parent_id": "file", "expected": 2})
        for name, expected in (("old", 300), ("open", 400)):
            terms = {"expected": expected, "numbered_from": 0, "reports_to": "file"}
            shard.send(
                {"type": "register", "parent_id": name, **terms},
                {"type": "results", "parent_id": name, "failed": list(range(300))},
            )
        shard.deliver()
        yield shard


def step(shard, visits, status):
    return leaves.harvest({0: shard.ledger}, visits, status, lambda: True)


def walk(shard, status, between=lambda: None):
    visits, found = [leaves.Visit("file", 0)], []
    while visits:
        step(shard, visits, status)  # Its answer is lost, and it is asked again.
        harvest = step(shard, visits, status)
        found += [(parent, child.child_id) for parent, children in harvest.leaves for child in children]
        visits = [leaves.Visit(parent, 0) for parent in harvest.below] + harvest.unfinished
        between()
    return found


def test_the_smallest_steps_give_each_leaf_once(shard):
    assert walk(shard, "failed") == [(name, str(number)) for name in ("old", "open") for number in range(300)]
    assert walk(shard, "missing") == [("open", str(number)) for number in range(300, 400)]


def test_results_that_arrive_meanwhile_are_no_gap(shard):
    numbers = iter(range(300, 400))
    found = walk(
        shard, "failed", lambda: shard.send({"parent_id": "open", "child_id": next(numbers), "status": "failure"})
    )
    assert len(set(found)) == len(found) >= 600


@pytest.mark.parametrize(("days", "said"), [(20, "of 'old' are forgotten"), (500, "no record of the parent 'old'")])
def test_a_batch_past_its_retention_is_a_gap(shard, days, said):
    shard.advance(days * DAY_MS)
    with pytest.raises(leaves.Gap, match=said):
        walk(shard, "failed")
