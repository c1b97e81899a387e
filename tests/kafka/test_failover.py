"""Workers come and go. Their sessions outlast any wait of these tests, so no takeover here is Kafka's doing."""

import json
import time

import pytest

from processor.localkafka import free_port
from tests.support import install_release, wait_until
from tests.support.relay import Relay
from tests.web.site import samples, wait_shared

PARENTS = [f"parent-{number}" for number in range(20)]


@pytest.fixture(autouse=True)
def open_parents(deployment):
    deployment.settings |= {"session_timeout_seconds": 600}
    deployment.create_topics(internal=True)
    report(deployment, "first")


def report(deployment, child):
    deployment.send(*({"parent_id": each, "child_id": child, "status": "success", "expected": 2} for each in PARENTS))


def assert_each_parent_passes_once(deployment):
    report(deployment, "second")
    deployment.wait_drained()
    outcomes = [(each["parent_id"], each["outcome"]) for each in deployment.outcomes(len(PARENTS))]
    assert sorted(outcomes) == [(each, "THRESHOLD_PASSED") for each in sorted(PARENTS)]


def partitions(worker, metric):
    return {int(sample.labels["partition"]) for sample in samples([worker], metric) if sample.value}


def owned(worker):
    return partitions(worker, "partition_restored")


def holdings(worker):
    """What it owned and stood by for, after each rebalance that changed either."""
    lines = [json.loads(line) for line in worker.log().splitlines() if "Holding partitions" in line]
    return [(json.loads(line["message"].split(maxsplit=2)[2][:-1]), line["standbys"]) for line in lines]


def test_a_newcomer_stands_by_before_it_owns_and_takes_over_from_a_killed_worker(deployment):
    first = deployment.start_worker()
    second = deployment.start_worker()
    assert holdings(second)[0] == ([], [0, 1])
    wait_shared([first, second])
    wait_until(lambda: partitions(first, "standby_caught_up") == owned(second), "the first to stand by")
    assert partitions(second, "standby_caught_up") == owned(first)
    assert second.get("/")[1].count(">Standby<") == 2

    first.kill()
    assert_each_parent_passes_once(deployment)
    assert f"Removed the worker at {first.url}" in second.log()
    assert not samples([second], "standby_caught_up")


def test_a_worker_that_is_told_to_stop_works_on_until_another_has_caught_up(deployment):
    deployment.settings |= {"standby_replicas": 0}
    workers = goes, stays = [deployment.start_worker(wait=False) for _ in range(2)]
    wait_shared(workers)
    before = len(holdings(stays))
    [mine], [theirs] = owned(stays), owned(goes)
    assert goes.stop() == 0
    assert holdings(stays)[before:] == [([mine], [theirs]), ([0, 1], [])]
    assert holdings(goes)[-1] == ([], [])
    assert_each_parent_passes_once(deployment)


def test_a_worker_that_cannot_hand_over_says_so_and_stops(deployment):
    workers = goes, paused = [deployment.start_worker(wait=False, handover_seconds=1) for _ in range(2)]
    wait_shared(workers)
    paused.pause()
    assert goes.stop() == 0
    assert "Stopping before another worker can take over" in goes.log()
    paused.resume()
    assert_each_parent_passes_once(deployment)


def test_only_a_closed_port_together_with_silence_removes_a_worker_and_only_once(deployment):
    relay = Relay()
    judge = deployment.start_worker(wait=False, http_advertised_url=f"http://127.0.0.1:{free_port()}")
    suspect = deployment.start_worker(wait=False, http_port=relay.target_port, http_advertised_url=relay.url)
    wait_shared([judge, suspect])

    def removals():
        return (judge.log() + suspect.log()).count("Removed the worker")

    def pause_briefly(worker):
        worker.pause()
        time.sleep(1.5)  # Three roll calls long.
        worker.resume()

    wait_until(lambda: "Cannot reach the worker" in suspect.log(), "a complaint about the wrong URL")
    pause_briefly(judge)
    with relay:
        wait_until(lambda: relay.accepted, "the judge to connect")
        pause_briefly(suspect)
        assert removals() == 0
        suspect.pause()
    wait_until(lambda: owned(judge) == {0, 1}, "the judge to take over")
    before = len(holdings(suspect))
    suspect.resume()
    assert_each_parent_passes_once(deployment)
    assert wait_until(lambda: holdings(suspect)[before:])[0] == ([], [0, 1])

    with relay:
        wait_until(lambda: relay.accepted and len(owned(judge)) == 1, "the suspect to return")
        suspect.pause()
    pause_briefly(suspect)
    assert len(owned(judge)) == 1
    assert removals() == 1


@pytest.mark.parametrize("leader", ["old", "new"])
def test_a_new_worker_shares_a_group_with_the_last_release(deployment, tmp_path, leader):
    def start_old():
        return deployment.start_worker(wait=False, command=[*install_release(tmp_path), "worker"])

    if leader == "old":
        old = start_old()
        old.wait_ready()
        new = deployment.start_worker()
        assert owned(new)
    else:
        new = deployment.start_worker()
        old = start_old()
        old.wait_ready()
        assert (owned(new), owned(old)) == ({0, 1}, set())
    old.stop()
    assert_each_parent_passes_once(deployment)
    assert new.running
