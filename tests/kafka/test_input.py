"""Whatever a producer writes, and however, reaches its parent or the rejects topic."""

import json
import random
import subprocess

import psutil
import pytest

from processor.messages import limits
from processor.messages.partitioning import partition_of
from tests.support import Deployment, require_program, wait_until
from tests.support.messages import homed, record, register, result, verdicts

CODECS = ["none", "gzip", "snappy", "lz4", "zstd"]


@pytest.fixture(scope="module")
def app(kafka):
    with Deployment(kafka.bootstrap, partitions=3) as app:
        app.client.create_topic(app.outcomes_topic, 5)
        app.start_worker()
        yield app


def outcomes_of(app, prefix):
    app.wait_drained()
    return [outcome for outcome in app.outcomes() if outcome["parent_id"].startswith(prefix)]


def rejects_of(app, key):
    app.wait_drained()
    return [reject for reject in app.rejects() if reject["key"] == key]


@pytest.mark.parametrize("codec", CODECS)
def test_librdkafkas_default_partitioner_with_each_codec(app, codec):
    parents = [f"{codec}-{number}" for number in range(30)]
    messages = [result(parent, child, expected=20) for child in range(20) for parent in parents]
    app.send(*messages, config={"partitioner": "consistent_random", "compression.type": codec, "linger.ms": 100})
    outcomes = outcomes_of(app, f"{codec}-")
    assert verdicts(outcomes) == [(parent, "PASSED", "threshold_reached") for parent in sorted(parents)]
    assert any(each["source"]["partition"] != partition_of(each["parent_id"].encode(), 3) for each in outcomes)


def test_records_without_a_key_reach_their_parent_from_every_partition(app):
    for partition in range(3):
        app.send(result("keyless", partition, expected=3), key=None, partition=partition)
    assert verdicts(outcomes_of(app, "keyless")) == [("keyless", "PASSED", "threshold_reached")]


def test_a_forward_keeps_its_place_time_and_headers(app):
    parent = homed(0, 3, "far")
    offset = app.client.end_offsets(app.input_topic)[2]
    app.send(result(parent, "a", expected=1), partition=2, timestamp=1_700_000_000_123)
    app.send(result(parent, "a", "failure"), partition=2, headers=[("trace", b"\xff1")])
    [outcome], [reject] = outcomes_of(app, "far"), rejects_of(app, parent.encode())
    assert (outcome["source"], outcome["decided_at"]) == (
        {"partition": 2, "offset": offset},
        "2023-11-14T22:13:20.123Z",
    )
    assert json.loads(reject["value"]) == result(parent, "a", "failure")
    assert {name.removeprefix("threshold.reject."): value for name, value in reject["headers"].items()} == {
        "trace": b"\xff1",
        "code": b"conflicting_result",
        "message": reject["message"].encode(),
        "topic": app.input_topic.encode(),
        "partition": b"2",
        "offset": str(offset + 1).encode(),
    }


def test_outcomes_are_placed_as_java_would_and_carry_cloudevents_headers(app):
    app.send(*(result(f"placed-{number}", 1, expected=1) for number in range(20)))
    app.wait_drained()
    records = [each for each in app.client.read(app.outcomes_topic) if each.key().startswith(b"placed-")]
    assert len(records) == 20
    for each in records:
        assert each.partition() == partition_of(each.key(), 5)
        assert dict(each.headers()) == {
            "ce_specversion": b"1.0",
            "ce_id": b"outcome/" + each.key(),
            "ce_source": f"/threshold-processor/{app.app_id}".encode(),
            "ce_type": b"threshold.outcome",
            "ce_subject": each.key(),
            "content-type": b"application/json",
        }


def test_aborted_input_counts_nothing(app):
    producer = app.client.producer({"transactional.id": f"{app.app_id}-upstream"})
    producer.init_transactions()
    for status, finish in [("failure", producer.abort_transaction), ("success", producer.commit_transaction)] * 2:
        producer.begin_transaction()
        producer.produce(app.input_topic, **record(result("aborted", "a", status, expected=1)))
        producer.flush()
        finish()
    assert verdicts(outcomes_of(app, "aborted")) == [("aborted", "PASSED", "threshold_reached")]
    assert rejects_of(app, b"aborted") == []


def test_bad_records_are_rejected_as_they_came_and_the_partition_goes_on(app):
    key = homed(1, 3, "bad").encode()
    values = [None, b"", b"\xff\xfe", b"[]", b'{"x":' + b"[" * 100_000, b'{"child_id": 1, "status": "maybe"}']
    good = record(result(key.decode(), 1, expected=1))
    app.client.produce(app.input_topic, [*({"key": key, "value": value} for value in values), good])
    assert [reject["value"] for reject in rejects_of(app, key)] == values
    assert len(outcomes_of(app, "bad")) == 1


@pytest.mark.parametrize("codec", ["none", "zstd"])
def test_a_header_key_that_is_not_utf8_stops_nothing(app, codec):
    parent = f"header-{codec}"
    kcat = [require_program("kcat"), "-P", "-b", app.settings["brokers"], "-t", app.input_topic, "-k", parent]
    lines = "".join(json.dumps(result(parent, child, expected=3)) + "\n" for child in range(4))
    subprocess.run([*kcat, "-z", codec, "-H", b"\xff\xfe=kept"], input=lines.encode(), check=True)
    assert verdicts(outcomes_of(app, parent)) == [(parent, "PASSED", "threshold_reached")]
    [reject] = rejects_of(app, parent.encode())
    assert (reject["code"], reject["headers"]["\\xff\\xfe"]) == ("surplus_child", b"kept")


@pytest.mark.parametrize(("codec", "megabytes"), [("gzip", 150), ("zstd", 150), ("lz4", 150), ("snappy", 15)])
def test_a_compressed_record_of_many_megabytes_gives_one_reject_in_little_memory(app, codec, megabytes):
    parent, worker = f"bomb-{codec}", psutil.Process(app.workers[0].process.pid)
    before, sizes = worker.memory_info().rss, []
    records = [record(result(parent, 1, expected=2)), {"key": parent, "value": b" " * (megabytes << 20)}]
    roomy = {"compression.type": codec, "message.max.bytes": 1 << 29, "batch.size": 1 << 29, "linger.ms": 500}
    app.client.produce(app.input_topic, [*records, record(result(parent, 2))], roomy)
    wait_until(lambda: sizes.append(worker.memory_info().rss) or not app.client.lag(app.app_id, app.input_topic))
    [reject] = rejects_of(app, parent.encode())
    assert reject["code"] == "too_large"
    assert limits.VALUE_BYTES < len(reject["value"]) < limits.SENT_RECORD_BYTES
    assert len(outcomes_of(app, parent)) == 1
    assert max(sizes) - before < 100 << 20


def test_the_largest_records_can_be_forwarded_and_rejected(app):
    parent, noise = homed(0, 3, "large"), random.Random(1).randbytes(520_000).hex()
    padded = [result(parent, 1, status, expected=1, pad=noise[:999_000]) for status in ("success", "failure")]
    roomy = {"message.max.bytes": 1_048_588}
    app.send(*padded, config=roomy, partition=1, headers=[("small", b"1"), ("large", noise[:48_000])])
    app.send_raw(noise + noise[:8000], roomy, key=parent, partition=1)
    assert len(outcomes_of(app, "large")) == 1
    rejects = {reject["code"]: reject for reject in rejects_of(app, parent.encode())}
    assert rejects.keys() == {"conflicting_result", "too_large"}
    assert json.loads(rejects["conflicting_result"]["value"]) == padded[1]
    assert rejects["conflicting_result"]["headers"]["small"] == b"1"


def test_a_key_too_long_to_forward_is_rejected_unless_the_value_names_the_parent(app):
    parent = homed(0, 3, "padded")
    squeezed = {"message.max.bytes": 2_000_000, "compression.type": "gzip"}
    for stated in (None, parent):
        value = json.dumps(result(parent, "a", expected=1) | {"parent_id": stated})
        app.send_raw(value, squeezed, key=f'"{parent}"' + " " * 1_100_000, partition=1)
    assert len(outcomes_of(app, "padded")) == 1
    assert [reject["code"] for reject in app.rejects() if b"padded" in (reject["key"] or b"")] == ["too_large"]


def test_a_stray_record_on_the_routing_topic_is_rejected(app):
    app.client.produce(app.routing_topic, [{"key": "stray", "value": "hello"}])
    [reject] = rejects_of(app, b"stray")
    assert reject["headers"]["threshold.reject.topic"] == app.routing_topic.encode()


def test_a_hot_parent_does_not_starve_its_neighbour(app):
    hot, quiet = homed(0, 3, "hot"), homed(0, 3, "hot-quiet")
    flood = [result(hot, child) for child in range(100_000)]
    app.send(register(hot, 100_000), *flood[:50_000], result(quiet, 1, expected=1), *flood[50_000:-1])
    assert verdicts(outcomes_of(app, "hot")) == [(quiet, "PASSED", "threshold_reached")]
    app.send(flood[0], flood[-1])
    assert [each["succeeded"] for each in outcomes_of(app, "hot") if each["parent_id"] == hot] == [100_000]


def test_no_payload_is_logged(app):
    app.send(result("logged", "SECRET-CHILD", "SECRET-STATUS"))
    assert len(rejects_of(app, b"logged")) == 1
    assert "SECRET" not in app.logs()
    assert {json.loads(line)["level"] for line in app.workers[0].log().splitlines()} == {"info"}
