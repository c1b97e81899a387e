"""Kafka loses records. The worker recovers them or stops, and each remedy that it prints is followed to the letter."""

import re
import shutil

import pytest
from confluent_kafka import TopicPartition
from confluent_kafka.admin import AlterConfigOpType, ConfigEntry, ConfigResource

from processor.messages.times import rfc3339
from tests.support import Deployment, wait_until
from tests.support.messages import homed, now_ms, record, register, result, verdicts
from tests.support.released import install_release
from tests.support.stops import last_words, stopped_with_state
from tests.support.worker import THRESHOLD

P = homed(0)
PASSED = [(P, "PASSED", "threshold_reached")]


def delete_records(deployment, topic, partition=0):
    end = deployment.client.end_offsets(topic)[partition]
    for deletion in deployment.client.admin.delete_records([TopicPartition(topic, partition, end)]).values():
        deletion.result()


def recreate(deployment, topic, config=None):
    deployment.client.delete_topics(topic)
    deployment.client.create_topic(topic, 2, config)


def trim_changelog(deployment):
    def set_policy(policy):
        entry = ConfigEntry("cleanup.policy", policy, incremental_operation=AlterConfigOpType.SET)
        resource = ConfigResource("topic", deployment.changelog_topic, incremental_configs=[entry])
        admin = deployment.client.admin
        admin.incremental_alter_configs([resource])[resource].result()
        wait_until(lambda: admin.describe_configs([resource])[resource].result()["cleanup.policy"].value == policy)

    set_policy("delete")
    delete_records(deployment, deployment.changelog_topic)
    set_policy("compact")


def send_again(deployment, worker, message, lost):
    """Starts with the settings that the message names, sends, and at a lag of 0 restarts without them."""
    named = {name.lower(): True for name in re.findall(r"THRESHOLD_(\w+)=true", message)}
    worker.settings |= named
    worker.start()
    assert "Deadlines are on hold" in worker.get("/")[1]
    deployment.send(*lost)
    deployment.wait_drained()
    assert worker.stop() == 0
    worker.settings |= dict.fromkeys(named)
    worker.start()


def test_expired_input_is_sent_again_after_its_deadline_and_counts(deployment):
    worker = stopped_with_state(deployment)
    lost, deadline_ms = result(P, "b"), now_ms() + 300
    deployment.send(
        register(P, 2, deadline=rfc3339(deadline_ms)),
        register("unfinished", 2, deadline=rfc3339(deadline_ms)),
        partition=1,
    )
    deployment.send(lost)
    delete_records(deployment, deployment.input_topic)
    message = last_words(worker.start(wait=False))
    assert f"offsets 1 to 1 of {deployment.input_topic}[0] expired" in message
    send_again(deployment, worker, message, [lost])
    assert verdicts(deployment.outcomes(2)) == [*PASSED, ("unfinished", "FAILED", "deadline")]


@pytest.mark.parametrize("away", ["down", "paused"])
def test_an_input_that_was_recreated_and_refilled_stops_the_worker(deployment, away):
    worker = deployment.start_worker()
    deployment.send(result(P, "a", expected=4))
    deployment.wait_drained()
    worker.stop() if away == "down" else worker.pause()
    recreate(deployment, deployment.input_topic)
    deployment.send(result(P, "b"), result(P, "c"))
    worker.start(wait=False) if away == "down" else worker.resume()
    message = last_words(worker)
    assert f"topic {deployment.input_topic} was recreated" in message
    send_again(deployment, worker, message, [result(P, "d")])
    assert verdicts(deployment.outcomes(1)) == PASSED


@pytest.mark.parametrize("writer", ["this release", "0.1.0"])
def test_a_changelog_that_lost_its_oldest_records_is_written_again_from_a_disk(deployment, tmp_path, writer):
    done = homed(0, prefix="done")
    deployment.create_topics()
    deployment.send(result(done, "a", expected=1))
    command = install_release(tmp_path) if writer == "0.1.0" else [THRESHOLD]
    warm = stopped_with_state(deployment, command=[*command, "worker"])
    trim_changelog(deployment)
    cold = deployment.start_worker(wait=False)
    message = last_words(cold)
    assert "has lost its oldest records" in message

    [name] = re.findall(r"copy its (\S+) into", message)
    shutil.copytree(*(each.data_dir / deployment.app_id / name for each in (warm, cold)), dirs_exist_ok=True)
    assert cold.start().stop() == 0
    cold.wipe()
    cold.start()
    deployment.send(result(done, "a", expected=1), result(P, "b"))
    deployment.wait_drained()
    assert verdicts(deployment.outcomes()) == [(done, "PASSED", "threshold_reached"), *PASSED]


@pytest.mark.parametrize("away", ["down", "running"])
def test_a_recreated_changelog_spares_the_disk_and_starting_over_decides_the_parent(deployment, kafka, away):
    worker = stopped_with_state(deployment)
    if away == "running":
        worker.start()
    recreate(deployment, deployment.changelog_topic, {"cleanup.policy": "compact"})
    deployment.send(result(P, "b"))
    message = last_words(worker if worker.running else worker.start(wait=False))
    assert "deleted or recreated" in message
    assert "Wiping" not in worker.log()
    assert list(worker.data_dir.rglob("*.sst"))
    assert deployment.outcomes() == []

    with Deployment(kafka.bootstrap, input_topic=deployment.input_topic) as anew:
        if away == "running":
            anew.start_worker()
        else:
            delete_records(deployment, deployment.input_topic)
            first = anew.start_worker()
            assert first.stop() == 0
            send_again(anew, first, message, [result(P, "a", expected=2), result(P, "b")])
        assert verdicts(anew.outcomes(1)) == PASSED


def stranded(deployment, messages, **fields):
    """Partition 1 commits what it routes to partition 0, which cannot take it: its input has a transaction open."""
    blocker = deployment.client.producer({"transactional.id": f"{deployment.app_id}-blocker"})
    blocker.init_transactions()
    blocker.begin_transaction()
    blocker.produce(deployment.input_topic, **record(result("never", "a"), partition=0))
    blocker.flush()
    deployment.send(*messages, partition=1, **fields)
    wait_until(lambda: deployment.client.lag(deployment.app_id, deployment.input_topic) == 1)
    return blocker


@pytest.mark.parametrize("loss", ["deleted", "expired"])
def test_lost_forwards_are_read_from_the_input_once_and_with_their_own_times(deployment, loss):
    worker = deployment.start_worker()
    deployment.send(result(P, "taken"), result(P, "refused", "no such status"), partition=1)
    deployment.wait_drained()
    sent_ms = now_ms() - 5000
    terms = register(P, 1001, deadline=rfc3339(sent_ms + 1))
    blocker = stranded(deployment, [terms, *(result(P, number) for number in range(1000))], timestamp=sent_ms)
    assert worker.stop() == 0
    blocker.abort_transaction()
    if loss == "deleted":
        deployment.client.delete_topics(deployment.routing_topic)
    else:
        delete_records(deployment, deployment.routing_topic)
    worker.start()
    assert verdicts(deployment.outcomes(1)) == PASSED
    deployment.wait_drained()
    assert len(deployment.rejects()) == 1
    assert 'threshold_results_total{disposition="duplicate"} 0.0' in worker.get("/metrics")[1]
    assert "Recovering forwards" in worker.log()


@pytest.mark.parametrize("routed", ["forwards", "roll-ups"])
def test_a_file_completes_before_its_deadline_when_the_routing_topic_is_deleted_under_the_worker(deployment, routed):
    worker = deployment.start_worker()
    sent_ms, names = now_ms() - 5000, [homed(1, prefix=f"batch-{number}-") for number in range(600)]
    blocker = stranded(deployment, [register(P, 600, deadline=rfc3339(sent_ms + 1))], timestamp=sent_ms)
    for wave in range(4):  # The worker holds two fetches, so the later waves are only in the topic.
        messages = [
            result(P, name) if routed == "forwards" else result(name, "a", expected=1, reports_to=P)
            for name in names[wave::4]
        ]
        deployment.send(*messages, partition=1, timestamp=sent_ms)
        wait_until(lambda: deployment.client.lag(deployment.app_id, deployment.input_topic) == 1)
    deployment.client.admin.delete_topics([deployment.routing_topic])[deployment.routing_topic].result()
    wait_until(lambda: "Recovering forwards and roll-ups" in worker.log())
    blocker.abort_transaction()
    outcomes = deployment.outcomes(1 if routed == "forwards" else 601)
    assert verdicts(each for each in outcomes if each["parent_id"] == P) == PASSED
    assert deployment.rejects() == []


def test_forwards_that_the_input_has_lost_too_stop_the_worker(deployment):
    worker = deployment.start_worker()
    lost = [result(P, "a", expected=1)]
    blocker = stranded(deployment, lost)
    assert worker.stop() == 0
    blocker.abort_transaction()
    delete_records(deployment, deployment.routing_topic)
    delete_records(deployment, deployment.input_topic, 1)
    message = last_words(worker.start(wait=False))
    assert f"forwards to partition 0 are lost, and offsets 0 to 0 of {deployment.input_topic}[1] expired" in message
    send_again(deployment, worker, message, lost)
    assert verdicts(deployment.outcomes(1)) == PASSED
