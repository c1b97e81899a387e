"""One fault at a time on one broker, under a load with roll-ups and deadlines."""

import pytest

from tests.faults import evidence, faults
from tests.faults.fleet import launch
from tests.faults.proxy import Point
from tests.faults.trial import HANG_SECONDS, Trial


def strike_while_deciding(trial, member, point):
    """At that point of a transaction that holds an outcome."""
    topic = trial.deployment.outcomes_topic
    return faults.Strike(trial, member, trial.rng, point, topic, patience_seconds=HANG_SECONDS)


def die(trial, fault, point):
    [member] = trial.fleet.members
    strike = strike_while_deciding(trial, member, point)
    with member.busy:
        fault(strike)
    assert strike.landed_in_transaction == bool(point)
    trial.wait_working(member)


def pause_until_replaced(trial):
    [zombie] = trial.fleet.members
    heir = trial.fleet.join()
    trial.wait_working(heir)
    strike = strike_while_deciding(trial, zombie, Point.BEGUN)
    # The heir commits for both partitions only once the group has dropped the zombie.
    faults.pause(strike, until=lambda: len(heir.proxy.commits) == 2 and min(heir.proxy.commits.values()) > 3)
    assert strike.landed_in_transaction
    trial.wait_working(zombie)


def judged_right(trial):
    verdict = trial.judge()
    assert verdict.problems == [], trial.deployment.logs()
    outcomes = [output.value for output in verdict.history.outcomes if "probe" not in output.value["parent_id"]]
    assert any(outcome["reports_to"] for outcome in outcomes)
    assert any(outcome["reason"] == "deadline" for outcome in outcomes)
    return verdict


def test_kill_with_the_disk_kept_and_then_wiped(kafka):
    with Trial(kafka, seed=1) as trial:
        die(trial, faults.kill, point=None)
        die(trial, faults.wipe, point=None)
        judged_right(trial)


def test_death_just_before_the_commit(kafka):
    with Trial(kafka, seed=2) as trial:
        die(trial, faults.kill, Point.COMMITTING)
        assert judged_right(trial).aborted_outputs > 0


def test_death_between_the_commit_and_rocksdb(kafka):
    with Trial(kafka, seed=3) as trial:
        die(trial, faults.kill, Point.COMMITTED)
        judged_right(trial)


def test_workers_down_across_deadlines(kafka):
    with Trial(kafka, seed=7) as trial:
        trial.wait_recovered()
        die(trial, faults.kill_all, point=None)
        judged_right(trial)


def test_a_second_worker_joins_and_leaves(kafka):
    with Trial(kafka, seed=4) as trial:
        [first] = trial.fleet.members
        second = trial.fleet.join()
        trial.wait_working(second)
        trial.fleet.leave(second)
        trial.wait_working(first)
        judged_right(trial)


def test_a_worker_paused_past_its_group_timeout_resumes(kafka):
    with Trial(kafka, seed=5) as trial:
        pause_until_replaced(trial)
        judged_right(trial)


@pytest.mark.parametrize(
    ("mutation", "harm", "anomaly"),
    [
        ("no-fencing", pause_until_replaced, "repeated"),
        ("early-rocksdb", lambda trial: die(trial, faults.kill, Point.COMMITTING), "lost"),
    ],
    ids=["no-fencing", "early-rocksdb"],
)
def test_a_broken_worker_is_caught_and_the_evidence_kept(kafka, mutation, harm, anomaly, monkeypatch, tmp_path):
    monkeypatch.setattr(evidence, "KEPT", tmp_path)
    with Trial(kafka, seed=6, command=launch(mutation)) as trial:
        harm(trial)
        verdict = trial.judge(patience_seconds=15)  # Two workers without fencing may never drain.
        assert (anomaly, "outcome") in {(found.kind, found.subject) for found in verdict.anomalies}
    [kept] = tmp_path.iterdir()
    assert f"{anomaly} outcome" in (kept / "problems.log").read_text()
    assert len((kept / "outcomes.jsonl").read_text().splitlines()) == len(verdict.history.outcomes)
    assert "Stacks of all" in (kept / "worker-0.log").read_text()
