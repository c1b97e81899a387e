"""Starting, stopping, growing, and refusing to go on where that could lose or repeat an outcome."""

import json

import msgspec
import psutil
import pytest
from confluent_kafka import ConsumerGroupTopicPartitions, TopicPartition
from confluent_kafka.admin import ConfigResource

from processor.localkafka import LocalKafka, free_port
from processor.state import formats, keys
from tests.support import Deployment, wait_until
from tests.support.messages import homed, register, result, verdicts
from tests.support.stops import last_words, stopped_with_state
from tests.support.worker import THRESHOLD


def test_a_worker_creates_its_topics_listens_on_loopback_and_leaves_the_group_on_sigterm(deployment):
    worker = deployment.start_worker(partitions=3)
    client = deployment.client
    topics = [topic for topic in client.topics() if topic.startswith(deployment.app_id)]
    assert [len(client.partitions(topic)) for topic in topics] == [3] * 6
    [config] = client.admin.describe_configs([ConfigResource("topic", deployment.changelog_topic)]).values()
    assert [config.result()[name].value for name in ("cleanup.policy", "segment.bytes")] == ["compact", str(64 << 20)]
    listening = [
        each.laddr.ip for each in psutil.Process(worker.process.pid).net_connections() if each.status == "LISTEN"
    ]
    assert listening == ["127.0.0.1"]
    assert worker.get("/table/")[0] == worker.get("/router/")[0] == 404

    deployment.send(register("p", 2), result("p", "a"), result("p", "b"))
    deployment.outcomes(1)
    assert worker.stop() == 0
    assert client.lag(deployment.app_id, deployment.input_topic) == 0
    assert client.admin.describe_consumer_groups([deployment.app_id])[deployment.app_id].result().members == []

    worker.start()
    deployment.send(result("p", "b"))
    deployment.wait_drained()
    assert (len(deployment.outcomes()), len(deployment.summaries()), deployment.rejects()) == (1, 1, [])
    assert "Wiping" not in worker.log()


@pytest.mark.parametrize(
    ("topic", "config", "fix"),
    [
        ("changelog_topic", {"cleanup.policy": "compact,delete"}, "set cleanup.policy=compact"),
        ("input_topic", {"cleanup.policy": "compact"}, "set cleanup.policy=delete"),
        ("outcomes_topic", {"max.message.bytes": "5000"}, "set it to 1048588 or more"),
    ],
)
def test_a_topic_that_does_not_fit_is_named_with_its_fix(deployment, topic, config, fix):
    deployment.client.create_topic(getattr(deployment, topic), 2, config)
    message = last_words(deployment.start_worker(wait=False))
    assert getattr(deployment, topic) in message
    assert fix in message


def test_an_unreachable_broker_gets_a_clear_line_and_is_waited_for(kafka_version):
    port = free_port()
    with Deployment(f"127.0.0.1:{port}") as deployment:
        waiting, stopped = deployment.start_worker(wait=False), deployment.start_worker(wait=False)
        for worker in (waiting, stopped):
            wait_until(lambda worker=worker: f"no broker answers at 127.0.0.1:{port}" in worker.log())
        assert (waiting.get("/healthz")[0], waiting.get("/readyz")[0], stopped.stop()) == (200, 503, 0)
        with LocalKafka(version=kafka_version, port=port):
            waiting.wait_ready()
            deployment.send(result("p", 1, expected=1))
            assert len(deployment.outcomes(1)) == 1
        assert waiting.stop() == 0


def test_added_partitions_split_no_parent_and_warm_shards_stay_warm(deployment):
    worker = deployment.start_worker()
    parents = [f"p{number}" for number in range(40)]
    deployment.send(*(result(parent, "before", expected=2) for parent in parents))
    deployment.client.grow_topic(deployment.input_topic, 5)
    deployment.send(*(result(parent, "after", expected=2) for parent in parents))
    outcomes = deployment.outcomes(40)
    assert {outcome["source"]["partition"] for outcome in outcomes} == set(range(5))
    assert verdicts(outcomes) == [(parent, "PASSED", "threshold_reached") for parent in sorted(parents)]
    lines = [json.loads(line) for line in worker.log().splitlines()]
    assert sorted(line["partition"] for line in lines if line["message"].startswith("Restored")) == list(range(5))


def test_another_input_topic_or_a_newer_format_stops_the_worker(deployment):
    worker = stopped_with_state(deployment)
    worker.settings["input_topic"] = f"{deployment.app_id}-other"
    assert f"that of input topic {deployment.input_topic}" in last_words(worker.start(wait=False))

    worker.settings["input_topic"] = deployment.input_topic
    newer = msgspec.msgpack.encode({"version": formats.VERSION + 1})
    deployment.client.produce(deployment.changelog_topic, [{"key": keys.POSITION, "value": newer, "partition": 0}])
    assert f"has format {formats.VERSION + 1}" in last_words(worker.start(wait=False))


def test_a_disk_from_another_changelog_is_wiped(deployment, kafka):
    with Deployment(kafka.bootstrap) as other:
        foreign = stopped_with_state(other)
        worker = deployment.start_worker()
        for child in range(5):  # Takes the changelog past the foreign disk's offset.
            deployment.send(result(homed(0, prefix="filler"), child))
            deployment.wait_drained()
        assert worker.stop() == 0
        worker.wipe()
        worker.data_dir.mkdir()
        (foreign.data_dir / other.app_id).rename(worker.data_dir / deployment.app_id)
    worker.start()
    deployment.send(result(homed(0), "b", expected=2))
    deployment.wait_drained()
    assert deployment.outcomes() == []
    assert "belongs to another changelog" in worker.log()


def test_a_first_start_with_offsets_that_a_tool_has_set(deployment):
    deployment.create_topics()
    offsets = [TopicPartition(deployment.input_topic, number, 0) for number in (0, 1)]
    wanted = ConsumerGroupTopicPartitions(deployment.app_id, offsets)
    deployment.client.admin.alter_consumer_group_offsets([wanted])[deployment.app_id].result()
    deployment.send(result("p", "a", expected=1))
    deployment.start_worker()
    assert len(deployment.outcomes(1)) == 1


def test_128_partitions_work_under_a_soft_limit_of_1024_files(deployment):
    limited = ("sh", "-c", f'ulimit -S -n 1024 && exec "{THRESHOLD}" worker')
    worker = deployment.start_worker(command=limited, partitions=128)
    deployment.send(*(result(f"p{number}", "a", expected=1) for number in range(500)))
    assert len(deployment.outcomes(500)) == 500
    assert psutil.Process(worker.process.pid).num_fds() > 1024
    assert worker.stop() == 0
    deployment.client.delete_topics(*(each for each in deployment.client.topics() if deployment.app_id in each))


def test_two_workers_may_share_a_data_directory(deployment):
    first = deployment.start_worker()
    deployment.send(*(result(homed(partition), "a", expected=2) for partition in (0, 1)))
    second = deployment.start_worker(data_dir=first.data_dir)
    wait_until(lambda: list(first.data_dir.glob("*/worker-2/*.db")), "a directory of its own")
    assert first.stop() == 0
    deployment.send(*(result(homed(partition), "b") for partition in (0, 1)))
    assert len(deployment.outcomes(2)) == 2
    assert "Wiping" not in first.log() + second.log()
