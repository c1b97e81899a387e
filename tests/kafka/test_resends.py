"""What the worker's producer sends again counts once, however late the first try reaches the broker."""

import pytest
from aiokafka import errors
from aiokafka.protocol.produce import ProduceRequest
from aiokafka.protocol.transaction import AddPartitionsToTxnRequest, EndTxnRequest

from processor.kafka.cluster import Cluster
from processor.kafka.errors import Setback, Unanswered
from processor.kafka.link import Link
from tests.support import KafkaClient
from tests.support.wire import connected


@pytest.fixture
async def wire(kafka):
    async with connected(kafka.bootstrap) as wire:
        wire.client = KafkaClient(kafka.bootstrap)
        wire.client.create_topic(wire.name)
        await wire.topic_id()
        yield wire


@pytest.fixture
def lose(monkeypatch):
    """Breaks the connection at the next request of a kind, before or after the broker has it. Gives that request."""

    def arm(kind, arrives):
        lost, ask = [], Link.ask

        async def failing(link, request, *arguments):
            if lost or not isinstance(request, kind):
                return await ask(link, request, *arguments)
            lost.append(request)
            if arrives:
                await ask(link, request, *arguments)
            link.fail(failure := Unanswered("lost", "Disconnected"))
            raise failure

        monkeypatch.setattr(Link, "ask", failing)
        return lost

    return arm


def committed(wire, count):
    return [record.value() for record in wire.client.read(wire.name, count)]


@pytest.mark.parametrize("arrives", [False, True])
@pytest.mark.parametrize("kind", [AddPartitionsToTxnRequest, ProduceRequest, EndTxnRequest])
async def test_a_lost_request_or_answer_costs_a_retry(wire, lose, kind, arrives):
    values = [bytes([letter]) * 600_000 for letter in b"abcdefg"]  # A batch each, and more than go out at once.
    producer = await wire.fence()
    await wire.commit(producer, b"first")
    lost = lose(kind, arrives)
    offsets = await producer.send({wire.partition: [(None, value, []) for value in values]})
    await producer.commit()
    await wire.commit(producer, b"last")
    assert lost
    assert offsets == {wire.partition: 1 + len(values)}
    assert committed(wire, 9) == [b"first", *values, b"last"]


async def test_a_commit_that_arrives_late_cannot_commit_half_of_the_next_transaction(wire, lose):
    producer = await wire.fence()
    lost = lose(EndTxnRequest, arrives=False)
    await wire.commit(producer, b"whole")
    await producer.send({wire.partition: [(None, b"half", [])]})
    assert (await wire.cluster.send(0, *lost)).error_code == errors.InvalidProducerEpoch.errno
    await wire.commit(await wire.fence(), b"next")
    assert committed(wire, 2) == [b"whole", b"next"]


async def test_a_batch_that_arrives_late_is_not_written_again(wire, lose):
    producer = await wire.fence()
    lost = lose(ProduceRequest, arrives=False)
    await wire.commit(producer, b"a")
    await producer.send({wire.partition: [(None, b"b", [])]})
    await wire.cluster.send(0, *lost)
    await producer.commit()
    assert committed(wire, 2) == [b"a", b"b"]


async def test_a_producer_that_was_fenced_gets_no_next_epoch(wire, lose):
    old = await wire.fence()
    lose(EndTxnRequest, arrives=True)
    await wire.commit(old, b"a")
    new = await wire.fence()
    with pytest.raises(Setback, match="InvalidProducerEpoch"):
        await wire.commit(old, b"zombie")
    await wire.commit(new, b"b")
    assert committed(wire, 2) == [b"a", b"b"]


async def test_a_commit_takes_three_requests(wire, monkeypatch):
    producer = await wire.fence({wire.partition: await wire.topic_id()})
    await wire.commit(producer, b"a")
    kinds, send = set(), Cluster.send

    def noting(cluster, node, request, *arguments):
        if node is not None:
            kinds.add(type(request))
        return send(cluster, node, request, *arguments)

    monkeypatch.setattr(Cluster, "send", noting)
    await wire.commit(producer, b"b", b"c")
    assert kinds == {AddPartitionsToTxnRequest, ProduceRequest, EndTxnRequest}
