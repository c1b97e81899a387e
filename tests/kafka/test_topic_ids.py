"""The worker's Kafka client tells a topic from a later one of its name, in each version of the protocol."""

from contextlib import aclosing

import pytest

from processor.kafka.cluster import Cluster
from processor.kafka.errors import Fatal, Recreated
from processor.kafka.link import Link
from processor.settings import load_settings
from tests.support import KafkaClient
from tests.support.wire import connected, take

FETCH, METADATA, INIT_PRODUCER_ID, EPOCH_END, END_TXN = 1, 3, 22, 23, 26
KAFKA_1_1 = {FETCH: 7, METADATA: 5, INIT_PRODUCER_ID: 0, EPOCH_END: 0}
KAFKA_2_4 = {FETCH: 11, METADATA: 9, INIT_PRODUCER_ID: 2}
KAFKA_2_8 = {FETCH: 12}


@pytest.fixture
def offer(monkeypatch):
    """Makes the broker seem to offer requests only up to these versions, or not at all for None."""

    def cap(newest):
        look_up = Link._do_version_lookup

        async def capped(link):
            await look_up(link)
            link._versions = {
                key: (oldest, newest.get(key, real))
                for key, (oldest, real) in link._versions.items()
                if newest.get(key, real) is not None
            }

        monkeypatch.setattr(Link, "_do_version_lookup", capped)

    return cap


def recreate(client, topic, records):
    client.delete_topics(topic)
    client.create_topic(topic)
    client.produce(topic, [{"value": b"new"}] * records)


@pytest.mark.parametrize("newest", [{}, KAFKA_2_8])
async def test_no_record_of_a_recreated_topic_is_handed_over(kafka, offer, newest):
    offer(newest)
    client = KafkaClient(kafka.bootstrap)
    async with connected(kafka.bootstrap) as wire:
        client.create_topic(wire.name)
        old_id = await wire.topic_id()
        client.produce(wire.name, [{"value": b"old"}])
        async with aclosing(wire.follow()) as fetches:
            assert await take(fetches, 1) == [b"old"]
            recreate(client, wire.name, 5)  # This blocks the loop, so the next fetch meets a refilled topic.
            with pytest.raises(Recreated, match=wire.name):
                await take(fetches, 1)
        with pytest.raises(Recreated):
            await take(wire.follow(1, topic_id=old_id), 1)
        assert await wire.topic_id() not in (None, old_id)


async def test_no_transaction_is_left_to_commit_on_a_recreated_topic(kafka):
    client = KafkaClient(kafka.bootstrap)
    async with connected(kafka.bootstrap) as wire:
        client.create_topic(wire.name)
        own = {wire.partition: await wire.topic_id()}
        producer = await wire.fence(own)
        await wire.commit(producer, b"a")
        await wire.commit(producer, b"b")
        assert len(client.read(wire.name, 2)) == 2
        recreate(client, wire.name, 0)
        with pytest.raises(Recreated):
            await wire.commit(producer, b"c")
        with pytest.raises(Recreated):
            await wire.commit(await wire.fence(own), b"d")


@pytest.mark.parametrize("newest", [KAFKA_1_1, KAFKA_2_4])
async def test_an_old_broker_serves_without_topic_ids(kafka, offer, newest):
    offer(newest)
    async with connected(kafka.bootstrap) as wire:
        KafkaClient(kafka.bootstrap).create_topic(wire.name)
        assert await wire.topic_id() is None
        await wire.commit(await wire.fence({wire.partition: None}), b"a")
        async with aclosing(wire.follow(epoch=0)) as fetches:
            assert await take(fetches, 1) == [b"a"]


@pytest.mark.parametrize(
    ("newest", "lack"),
    [({FETCH: 6}, "Fetch v7"), ({INIT_PRODUCER_ID: None, END_TXN: None}, "InitProducerId v0, EndTxn v0")],
)
async def test_a_broker_that_is_too_old_is_refused_in_one_line(kafka, offer, newest, lack):
    offer(newest)
    cluster = Cluster(load_settings(brokers=kafka.bootstrap))
    with pytest.raises(
        Fatal, match=f"^broker {kafka.bootstrap} does not offer {lack}; use a cluster with transactions"
    ):
        await cluster.connect()
    await cluster.close()
