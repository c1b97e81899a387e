"""Deadlines, levels and retention on a real broker."""

import itertools
import signal

from processor.messages.times import rfc3339
from tests.support import wait_until
from tests.support.messages import homed, now_ms, record, register, result, verdicts


def test_a_deadline_fires_on_an_idle_topic_and_after_a_restart_on_an_empty_disk(deployment):
    worker = deployment.start_worker()
    terms = register("idle", 3, children=["a", "b", "c"], timeout_seconds=1)
    deployment.send(terms, result("idle", "a"), result("idle", "b"), timestamp=now_ms())
    [summary] = deployment.summaries(1)
    assert (summary["closed_by"], summary["missing_children"], summary["source"]) == ("deadline", ["c"], None)

    # The open transaction holds the deadline up until this worker is gone.
    blocker = open_transaction(deployment, record(result("other", 1), partition=1))
    parent = homed(0, prefix="restart")
    deployment.send(result(parent, "a", expected=2, timeout_seconds=1))
    wait_until(lambda: worker.get(f"/v1/parents/{parent}")[0] == 200)
    worker.kill()
    worker.wipe()
    blocker.abort_transaction()
    assert len(deployment.outcomes()) == 1
    worker.start()
    assert verdicts(deployment.outcomes(2)) == [("idle", "FAILED", "deadline"), (parent, "FAILED", "deadline")]


def open_transaction(deployment, *records):
    producer = deployment.client.producer({"transactional.id": f"{deployment.app_id}-upstream"})
    producer.init_transactions()
    producer.begin_transaction()
    for each in records:
        producer.produce(deployment.input_topic, **each)
    producer.flush()
    return producer


def test_a_deadline_waits_for_an_unread_result_and_its_roll_ups_through_every_level(deployment):
    worker = deployment.start_worker()
    levels = [homed(level % 2, prefix=f"level{level}-") for level in range(6)]
    past = now_ms() - 60_000
    deployment.send(*(register(low, 1, reports_to=high) for high, low in itertools.pairwise(levels)))
    deployment.wait_drained()
    unread = open_transaction(deployment, record(result(levels[-1], "leaf"), partition=1, timestamp=past))
    deployment.send(register(levels[0], 1, deadline=rfc3339(past + 1)), timestamp=past)
    wait_until(lambda: any(is_held(line, deployment.input_topic) for line in worker.get("/metrics")[1].splitlines()))
    assert deployment.outcomes() == []
    unread.commit_transaction()
    assert verdicts(deployment.outcomes(6)) == [(level, "PASSED", "threshold_reached") for level in levels]


def is_held(metric, topic):
    return "deadline" in metric and f'topic="{topic}"' in metric and 'partition="1"' in metric


def test_a_deadline_moves_with_its_partition_and_a_late_result_is_refused(deployment):
    first, second = deployment.start_worker(), deployment.start_worker()
    parents = [homed(0), homed(1)]
    deadline = now_ms() + 4000
    deployment.send(*(register(parent, 1, deadline=rfc3339(deadline)) for parent in parents))
    deployment.wait_drained()
    first.process.send_signal(signal.SIGTERM)
    wait_until(lambda: now_ms() > deadline)
    deployment.send(result(parents[0], "late"))
    assert verdicts(deployment.outcomes(2)) == [(parent, "FAILED", "deadline") for parent in sorted(parents)]
    assert [reject["code"] for reject in deployment.rejects(1)] == ["late"]
    assert (first.wait_exit(), second.running) == (0, True)


def test_files_that_share_a_cut_off_with_their_batches_pass_also_after_an_outage(deployment):
    worker = deployment.start_worker(partitions=4)

    def send_files(prefix):
        sent_ms, held = now_ms(), {"decide": "when_complete"}
        for file in (f"{prefix}{number}" for number in range(40)):
            terms = {"deadline": rfc3339(sent_ms + 3000)}
            yield register(file, 1, **terms)
            yield register(f"{file}/group", 1, reports_to=file)
            yield result(f"{file}/batch", "a", expected=2, min_successes=1, reports_to=f"{file}/group", **held, **terms)

    deployment.send(*send_files("up-"), timestamp=now_ms())
    deployment.outcomes(120)
    worker.kill()
    deployment.send(*send_files("down-"), timestamp=now_ms())
    cut_off_ms = now_ms() + 3000
    wait_until(lambda: now_ms() > cut_off_ms)
    worker.start()
    assert {outcome["outcome"] for outcome in deployment.outcomes(240)} == {"THRESHOLD_PASSED_WITH_ERRORS"}
    assert deployment.rejects() == []


def test_no_clock_makes_a_parent_fail_also_through_a_forward(deployment):
    deployment.start_worker()
    stamps = {"unset": -1, "early": 1, "seconds": now_ms() // 1000, "fast": now_ms() + 900_000}
    records = []
    for (name, stamp), partition in itertools.product(stamps.items(), (0, 1)):
        parent = homed(0, prefix=f"{name}-{partition}-")
        records += [
            record(register(parent, 2, timeout_seconds=600), partition=partition, timestamp=min(stamp, now_ms())),
            record(result(parent, "a"), partition=partition, timestamp=stamp),
            record(result(parent, "b"), partition=partition),
        ]
    deployment.client.produce(deployment.input_topic, records)
    assert [outcome["outcome"] for outcome in deployment.outcomes(8)] == ["THRESHOLD_PASSED"] * 8
    assert deployment.rejects() == []


def live_keys(deployment):
    """What compaction leaves of the changelog."""
    latest = {
        (each.partition(), each.key()): each.value() for each in deployment.client.read(deployment.changelog_topic)
    }
    return {key for (_, key), value in latest.items() if value is not None} - {b"^"}  # The birth key stays.


def test_a_straggler_is_late_once_the_children_are_forgotten_and_then_no_key_remains(deployment):
    worker = deployment.start_worker(retention_seconds=1)
    deployment.send(result("p", "a", "failure", expected=2), result("p", "b", "failure"))
    deployment.send(*(result("large", child, expected=500, reports_to="p2") for child in range(500)), register("p2", 1))
    deployment.summaries(3)
    kept = {b"!", b"p", b"b", b"f", b"j"}
    wait_until(lambda: {key[:1] for key in live_keys(deployment)} == kept, "the first stage")
    deployment.send(result("p", "b", "failure"))
    assert [reject["code"] for reject in deployment.rejects(1)] == ["late"]

    assert worker.stop() == 0
    worker.settings["parent_retention_seconds"] = 1
    worker.start()
    wait_until(lambda: live_keys(deployment) == {b"!"}, "the second stage")
    assert len(deployment.outcomes()) == 3
