import asyncio
import itertools
import json
from contextlib import aclosing
from datetime import UTC, datetime
from decimal import Decimal

import pytest

from processor.client import Client, ClientError, searching, waiting
from processor.localkafka import LocalKafka, free_port
from processor.messages.encoding import encode_output
from processor.rules import Simulator
from processor.settings import load_settings
from tests.support import Deployment

PATIENCE = 90


def connect(deployment, **options):
    return Client(load_settings(**deployment.settings), **options)


def outcome_record(parent_id, **fields):
    rules = Simulator()
    rules.send({"type": "register", "parent_id": parent_id, "expected": 0})
    return {"key": parent_id, "value": encode_output(rules.outcomes[0]), **fields}


def write_outcomes(deployment, *parent_ids, **fields):
    deployment.client.produce(deployment.outcomes_topic, [outcome_record(each, **fields) for each in parent_ids])


async def take(outcomes, count):
    async with asyncio.timeout(PATIENCE):
        return [(await anext(outcomes)).parent_id for _ in range(count)]


@pytest.fixture
async def client(deployment):
    deployment.create_topics(partitions=3)
    async with connect(deployment) as client:
        yield client


@pytest.fixture
def scans(monkeypatch):
    """The name of each pass that waiting makes through a topic."""
    started = []

    def noted(read):
        return lambda *arguments: started.append(read.__name__) or read(*arguments)

    for name in ("search", "read_stored"):
        monkeypatch.setattr(waiting, name, noted(getattr(waiting, name)))
    return started


async def test_every_kind_of_message_reaches_a_worker(deployment, client):
    deployment.start_worker()
    await client.register("file", children=["batch", 7, "gone"], expected=3, min_successes=2, decide="when_complete")
    await client.register("batch", expected=1000, threshold_percentage=99.9, reports_to="file", metadata={"é": 1})
    await client.report("batch", 0, "failure", reason="AC04")
    await client.report_many("batch", succeeded=range(1, 1000))
    await client.register(7, expected=30_000, numbered_from=1, reports_to="file", timeout_seconds=3600)
    await client.report_many(7, succeeded=range(1, 25_000))
    await client.resolve(7, "success", reason="settled")
    await client.register("gone", reports_to="file", deadline=datetime(2999, 1, 1, tzinfo=UTC))
    await client.cancel("gone", reason="refused")
    await client.report("batch", 0, "success")

    batch, seven, gone, file = await asyncio.gather(
        *(client.outcome(parent, timeout=PATIENCE) for parent in ("batch", 7, "gone", "file"))
    )
    assert (batch.outcome, batch.threshold_percentage) == ("THRESHOLD_PASSED_WITH_ERRORS", Decimal("99.9"))
    assert (batch.failed_children[0].reason, batch.metadata) == ("AC04", {"é": 1})
    assert (seven.outcome, seven.succeeded, seven.note) == ("THRESHOLD_PASSED", 30_000, "settled")
    assert (gone.reason, gone.note) == ("cancelled", "refused")
    assert (file.outcome, file.succeeded, file.failed) == ("THRESHOLD_PASSED_WITH_ERRORS", 2, 1)
    assert (await client.summary("file", timeout=PATIENCE)).closed_by == "complete"
    assert deployment.rejects(1)
    [reject] = [reject async for reject in client.rejects(follow=False)]
    assert (reject.code, reject.key, reject.topic) == ("conflicting_result", b"batch", deployment.input_topic)
    assert len([summary async for summary in client.summaries(follow=False)]) == 4


async def test_records_go_where_java_puts_them_and_keep_their_order(deployment, client):
    parents = [f"parent-é{n}" for n in range(40)]

    async def report(parent):
        for child in range(1500):
            await client.report(parent, child, "success", reason="x" * 100)
        await client.send_encoded([parent] * 2, [b'{"child_id": 1500}', b'{"child_id": 1501}'])

    await asyncio.gather(*map(report, parents))
    await client.send_encoded(parents, [b'{"child_id": 1502}'] * 40)
    await client.flush()
    deployment.client.produce(deployment.input_topic, [{"key": key, "value": '{"child_id": 1503}'} for key in parents])

    seen = {}
    for record in deployment.client.read(deployment.input_topic):
        seen.setdefault((record.key(), record.partition()), []).append(int(json.loads(record.value())["child_id"]))
    assert list(seen.values()) == [list(range(1504))] * 40


async def test_a_record_goes_out_without_a_flush(deployment, client):
    await client.report("p", "a", "success")
    assert len(await asyncio.to_thread(deployment.client.read, deployment.input_topic, 1)) == 1


async def test_what_was_reported_before_the_callers_error_is_sent(deployment):
    async def report_and_fail():
        async with connect(deployment) as client:
            await client.report("p", "a", "success")
            raise KeyError

    deployment.create_topics()
    with pytest.raises(KeyError):
        await report_and_fail()
    assert len(deployment.client.read(deployment.input_topic)) == 1


async def test_bad_arguments_raise_and_send_nothing(deployment, client):
    for call, error, message in [
        (client.register("p", threshold_percentage=120), ValueError, "threshold_percentage is 120; use 0 to 100"),
        (client.register("p", threshold_percentage=float("nan")), ValueError, "use 0 to 100"),
        (client.register("p", expected=1, min_successes=2), ValueError, "min_successes is 2, but expected is 1"),
        (client.register("p", deadline=datetime.fromisoformat("2030-01-01")), ValueError, "with a zone"),
        (client.register("p", reports_to="p"), ValueError, "the parent itself"),
        (client.register("p", children="abc"), TypeError, "children is one string"),
        (client.report(None, "a", "success"), TypeError, "parent_id is NoneType"),
        (client.report("p", "", "success"), ValueError, "child_id is empty"),
        (client.report("p" * 257, "a", "success"), ValueError, "has 257 bytes"),
        (client.report_many("p", succeeded=["a", None]), ValueError, r"succeeded\[1\]"),
        (client.report("p", "a", "success", revision=-1), ValueError, "revision is -1"),
        (client.register("p", count="all"), ValueError, "use children or leaves"),
        (client.amend("p", revision=1), ValueError, "changes nothing"),
        (client.amend("p", revision=1, threshold_percentage=120), ValueError, "use 0 to 100"),
        (client.amend("p", revision=1, expected=2, extend_seconds=float("inf")), ValueError, "finite"),
        (client.cancel("p", below="no"), TypeError, "below is str"),
        (client.resolve("p", "pending"), ValueError, "not final"),
        (client.resolve("p", "success", failed=range(10**6)), ValueError, "has over 1000000 bytes"),
    ]:
        with pytest.raises(error, match=message):
            await call
    await client.flush()
    assert deployment.client.read(deployment.input_topic) == []


async def test_a_refused_send_raises_and_nothing_is_sent_after_it(deployment):
    deployment.client.create_topic(deployment.input_topic, config={"max.message.bytes": "2000"})
    client = await connect(deployment).__aenter__()
    await client.report_many("p", succeeded=range(1000))
    for call in (client.flush(), client.cancel("p"), client.outcome("p"), client.__aexit__(None)):
        with pytest.raises(ClientError, match=f"Cannot send to {deployment.input_topic}.*MessageSizeTooLarge"):
            await call
    assert deployment.client.read(deployment.input_topic) == []


async def test_an_outage_is_waited_out_up_to_the_timeout_and_then_raises(kafka_version):
    with LocalKafka(version=kafka_version) as kafka, Deployment(kafka.bootstrap) as deployment:
        deployment.create_topics()
        write_outcomes(deployment, "before")
        hasty = await connect(deployment, request_timeout_seconds=3).__aenter__()
        async with asyncio.timeout(3 * PATIENCE), connect(deployment, request_timeout_seconds=PATIENCE) as patient:
            wait = asyncio.create_task(patient.outcome("after"))
            await patient.outcome("before")
            for client in (hasty, patient):
                await client.report("p", "a", "success")
                await client.flush()

            kafka.kill(0)
            await patient.report("p", "kept", "success")
            await hasty.report("p", "lost", "success")
            with pytest.raises(ClientError):
                await anext(hasty.outcomes(follow=False))
            with pytest.raises(ClientError, match="Cannot send"):
                await hasty.__aexit__(None)

            await asyncio.to_thread(kafka.start, 0)
            await patient.flush()
            write_outcomes(deployment, "after")
            assert (await wait).parent_id == "after"
        sent = {json.loads(record.value())["child_id"] for record in deployment.client.read(deployment.input_topic)}
        assert sent == {"a", "kept"}


async def test_an_absent_broker_or_topic_is_named(deployment):
    with pytest.raises(ClientError, match=r"Cannot connect to Kafka at 127\.0\.0\.1"):
        await Client(load_settings(brokers=f"127.0.0.1:{free_port()}")).__aenter__()
    async with connect(deployment) as client:
        for call in (client.cancel("p"), client.outcome("p")):
            with pytest.raises(ClientError, match=f"Topic {deployment.app_id}-.* does not exist"):
                await call


async def test_many_waits_share_one_pass_over_earlier_outcomes(deployment, client, scans):
    earlier, later = [f"e{n}" for n in range(300)], [f"l{n}" for n in range(300)]
    write_outcomes(deployment, *earlier)
    deployment.client.grow_topic(deployment.outcomes_topic, 7)
    waits = [asyncio.create_task(client.outcome(parent, timeout=PATIENCE)) for parent in later + later]
    found = await asyncio.gather(*(client.outcome(parent, timeout=PATIENCE) for parent in earlier))
    assert [outcome.parent_id for outcome in found] == earlier

    deployment.client.grow_topic(deployment.outcomes_topic, 11)
    write_outcomes(deployment, *later)
    assert [outcome.parent_id for outcome in await asyncio.gather(*waits)] == later + later
    assert scans == ["search"]


async def test_a_client_that_keeps_asking_reads_all_once_and_finds_what_it_no_longer_keeps(
    deployment, client, scans, monkeypatch
):
    monkeypatch.setattr(waiting, "KEPT_BYTES", 4000)
    parents = [f"p{n}" for n in range(100)]
    write_outcomes(deployment, *parents, partition=0)
    assert [(await client.outcome(parent, timeout=PATIENCE)).parent_id for parent in parents[:12]] == parents[:12]
    assert scans.count("read_stored") == 1

    async with asyncio.timeout(PATIENCE):
        for number in itertools.count():  # Until that pass has ended, a new parent still costs a search.
            searches = len(scans)
            with pytest.raises(TimeoutError):
                await client.outcome(f"new-{number}", timeout=0.2)
            if len(scans) == searches:
                break
    assert (await client.outcome("p50", timeout=PATIENCE)).parent_id == "p50"


@pytest.mark.parametrize("compression", ["none", "zstd"])
async def test_a_search_starts_at_the_end_of_the_parent_s_partition(deployment, client, monkeypatch, compression):
    parents = [*(f"p{n}" for n in range(600)), "é" * 128]
    config = {"batch.num.messages": 10, "compression.type": compression}
    deployment.client.produce(deployment.outcomes_topic, map(outcome_record, parents), config)
    reads, follow = [], searching.follow
    monkeypatch.setattr(searching, "FIRST_STEP_RECORDS", 8)
    monkeypatch.setattr(searching, "follow", lambda *arguments: reads.append(arguments[1:3]) or follow(*arguments))

    last = await client.find(deployment.outcomes_topic, parents[-1], timeout=PATIENCE)
    assert reads[0] == ((deployment.outcomes_topic, last.partition), last.offset - 7)
    assert len(reads) <= 2

    deployment.client.grow_topic(deployment.outcomes_topic, 7)
    async with connect(deployment) as later:
        found = await asyncio.gather(*(later.outcome(parent, timeout=PATIENCE) for parent in parents[:600:100]))
    assert [outcome.parent_id for outcome in found] == parents[:600:100]


async def test_only_committed_outcomes_are_seen(deployment, client):
    producer = deployment.client.producer({"transactional.id": deployment.app_id})
    producer.init_transactions()
    for parent, end in [("committed", producer.commit_transaction), ("aborted", producer.abort_transaction)]:
        producer.begin_transaction()
        producer.produce(deployment.outcomes_topic, **outcome_record(parent, partition=0))
        producer.flush()
        end()
    producer.begin_transaction()
    producer.produce(deployment.outcomes_topic, **outcome_record("open", partition=0))
    producer.flush()

    await client.outcome("committed", timeout=PATIENCE)
    assert [outcome.parent_id async for outcome in client.outcomes(follow=False)] == ["committed"]
    for parent in ("aborted", "open"):
        with pytest.raises(TimeoutError):
            await client.outcome(parent, timeout=0.3)
    producer.commit_transaction()
    assert (await client.outcome("open", timeout=PATIENCE)).parent_id == "open"


async def test_following_takes_in_new_partitions_and_repeats_nothing(deployment, client):
    write_outcomes(deployment, "old", partition=0)
    async with aclosing(client.outcomes()) as outcomes:
        assert await take(outcomes, 1) == ["old"]
        deployment.client.grow_topic(deployment.outcomes_topic, 4)
        write_outcomes(deployment, "new", partition=3)
        assert await take(outcomes, 1) == ["new"]
        write_outcomes(deployment, "last", partition=0)
        assert await take(outcomes, 1) == ["last"]


async def test_a_group_goes_on_from_the_first_outcome_that_it_did_not_finish(deployment, client):
    write_outcomes(deployment, "done", partition=0)
    async with aclosing(client.outcomes(group=f"{deployment.app_id}-billing")) as outcomes:
        assert await take(outcomes, 1) == ["done"]
        write_outcomes(deployment, "interrupted", partition=0)
        assert await take(outcomes, 1) == ["interrupted"]
    async with aclosing(client.outcomes(group=f"{deployment.app_id}-billing")) as outcomes:
        assert await take(outcomes, 1) == ["interrupted"]
    with pytest.raises(ValueError, match="the workers' own"):
        client.outcomes(group=deployment.app_id)


async def test_closing_the_client_ends_its_waits(deployment):
    deployment.create_topics()
    write_outcomes(deployment, "there")
    async with connect(deployment) as client:
        wait = asyncio.create_task(client.outcome("never"))
        await client.outcome("there", timeout=PATIENCE)
    with pytest.raises(ClientError, match="closed"):
        await wait
