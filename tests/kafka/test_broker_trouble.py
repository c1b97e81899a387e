"""Brokers that go silent, fall short of replicas, move, or lose records."""

import asyncio
from contextlib import aclosing

import pytest
from confluent_kafka.admin import NewTopic

from processor.client import Client
from processor.kafka import tasks
from processor.kafka.cluster import TRANSACTION, Partition
from processor.kafka.errors import LostTail, Setback
from processor.kafka.producer import Producer
from processor.localkafka import Listener, LocalKafka, free_port
from processor.settings import load_settings
from tests.support import Deployment, KafkaClient, wait_until
from tests.support.waiting import TIMEOUT_SECONDS
from tests.support.wire import connected, take, until
from tests.web.site import samples, total


@pytest.fixture(scope="module")
def three(kafka_version):
    with LocalKafka(3, kafka_version) as kafka:
        yield kafka


@pytest.fixture(scope="module")
def one(kafka_version):
    properties = {"broker.session.timeout.ms": 2000}  # A node that comes back waits for this.
    with LocalKafka(1, kafka_version, properties=properties, listeners={"CLIENT": Listener()}) as kafka:
        yield kafka


@pytest.fixture
def deployment(three):
    with Deployment(three.bootstrap) as deployment:
        yield deployment


def result(parent_id):
    return {"parent_id": parent_id, "child_id": "c", "status": "success", "expected": 1}


async def test_only_the_partitions_of_a_silent_broker_wait_and_their_producer_goes_on(three):
    client = KafkaClient(three.bootstrap)
    async with connected(three.bootstrap) as wire:
        cluster, healthy = wire.cluster, Partition(wire.name, 1)
        producer = await wire.fence()
        silent = await cluster.coordinator(TRANSACTION, wire.name)
        others = [node for node in three.nodes if node != silent]
        topic = NewTopic(
            wire.name, 2, replica_assignment=[[silent, others[0]], others], config={"min.insync.replicas": 1}
        )
        client.admin.create_topics([topic])[wire.name].result()
        await wire.topic_id()
        await wire.commit(producer, b"healthy", partition=healthy)
        await wire.commit(producer, b"a")
        async with aclosing(wire.follow()) as fetches:
            assert await take(fetches, 1) == [b"a"]
            await producer.send({wire.partition: [(None, b"b", [])]})
            three.pause(silent)
            try:
                waiting = [asyncio.create_task(each) for each in (producer.commit(), take(wire.follow(), 1))]
                async with aclosing(wire.follow(partition=healthy)) as others_fetches:
                    assert await take(others_fetches, 1) == [b"healthy"]
                for _ in range(10):
                    assert await cluster.partition_counts([wire.name]) == {wire.name: 2}
                assert cluster.leader(wire.partition).node == silent
                assert not any(each.done() for each in waiting)

                await until(lambda: any(stall.cause == "Silent" for stall in tasks.stalls))
                await asyncio.gather(*waiting)
                await wire.commit(producer, b"c")
                assert await take(fetches, 2) == [b"b", b"c"]
            finally:
                three.resume(silent)


async def test_too_few_replicas_in_sync_are_named_in_the_log_and_the_metrics(three, deployment):
    client = deployment.client
    wait_until(lambda: len(client.admin.list_topics(timeout=30).brokers) == 3, "every broker")
    client.create_topic(deployment.outcomes_topic, 1, {"min.insync.replicas": "3"})
    worker = deployment.start_worker()
    three.kill(2)
    try:
        deployment.send(result("p"))
        wait_until(lambda: samples([worker], "stalled_seconds", cause="NotEnoughReplicas"), "the stall")
        assert total([worker], "kafka_retries_total") > 0
        assert f"NotEnoughReplicas for {deployment.outcomes_topic}[0]" in worker.log()

        # The next owner's fence waits for the same replicas, and Kafka tells it only that it is busy.
        async with connected(three.bootstrap) as wire:
            outcomes = Partition(deployment.outcomes_topic, 0)
            await wire.cluster.describe([outcomes.topic])
            writing = asyncio.create_task(wire.commit(await wire.fence(), b"{}", partition=outcomes))
            await until(lambda: any(stall.cause == "NotEnoughReplicas" for stall in tasks.stalls))
            writing.cancel()
            with pytest.raises(Setback, match=r"\[0\] has 2 in-sync replicas, and min.insync.replicas=3"):
                await Producer.fence(wire.cluster, wire.name)
    finally:
        three.start(2)
    deployment.client = KafkaClient(three.bootstrap)  # librdkafka's admin client may hang on to a broker that died.
    assert [outcome["parent_id"] for outcome in deployment.outcomes(1)] == ["p"]
    wait_until(lambda: not samples([worker], "stalled_seconds"), "the stall to end")


async def test_a_new_leader_that_lacks_records_which_were_read_is_noticed(one):
    client = KafkaClient(one.bootstrap)
    async with connected(one.bootstrap) as wire:
        client.create_topic(wire.name)
        client.produce(wire.name, [{"value": b"kept"}])
        segment = one.directory / "node-0.data" / f"{wire.name}-0" / f"{0:020}.log"
        kept_bytes = segment.stat().st_size
        client.produce(wire.name, [{"value": b"lost"}] * 2)
        async with aclosing(wire.follow()) as fetches:
            epoch = (await anext(fetches)).epoch_before(3)
            # A lone node of Kafka 3.9 starts a new leader epoch only after an orderly stop.
            one.processes[0].terminate()
            one.processes[0].wait()
            (segment.parents[1] / ".kafka_cleanshutdown").unlink()
            with segment.open("r+b") as file:
                file.truncate(kept_bytes)
            one.start(0)
            client.produce(wire.name, [{"value": b"new"}] * 5)  # The loop is blocked until the gap is filled.
            with pytest.raises(LostTail, match="from offset 1 on"):
                await take(fetches, 1)
        with pytest.raises(LostTail):
            await take(wire.follow(3, epoch=epoch), 1)
        async with aclosing(wire.follow(1, epoch=epoch)) as fetches:
            assert await take(fetches, 5) == [b"new"] * 5


async def test_a_worker_and_a_client_find_brokers_that_all_come_back_at_other_addresses(one):
    port = free_port()
    with Deployment(one.bootstrap, brokers=f"{one.address('CLIENT')},127.0.0.1:{port}") as deployment:
        worker = deployment.start_worker()
        async with Client(load_settings(**deployment.settings)) as client, aclosing(client.outcomes()) as outcomes:

            async def decide(parent_id):
                await client.register(parent_id, expected=1)
                await client.report(parent_id, "c", "success")
                await client.flush()
                return (await asyncio.wait_for(anext(outcomes), TIMEOUT_SECONDS)).parent_id

            assert await decide("before") == "before"
            one.kill(0)
            wait_until(lambda: samples([worker], "stalled_seconds", cause="Unreachable"), "the stall")
            one.move("CLIENT", [port])
            one.start(0)
            assert await decide("after") == "after"
        worker.wait_ready()


async def test_a_broker_of_another_cluster_at_a_known_address_is_not_followed(one, kafka):
    async with connected(one.bootstrap) as wire:
        async with connected(kafka.bootstrap) as other:
            wire.cluster.brokers.addresses[7] = other.cluster.brokers.addresses[0]
        with pytest.raises(Setback, match="belongs to cluster"):
            await wire.cluster.describe([], 7)
