"""Look-ups, probes and metrics while something is wrong."""

import json
import time

import pytest

from processor.localkafka import free_port
from processor.messages.partitioning import partition_of
from tests.support import Deployment, wait_until
from tests.support.relay import Relay
from tests.web.site import TOKEN, ask, follow, path_of, register, results, samples, threshold, total, wait_shared

NAMES = [f"parent-{number}" for number in range(12)]


@pytest.fixture
def relay():
    """It outlives the worker behind it, whose death therefore takes a session to notice."""
    with Relay() as relay:
        yield relay


def test_an_owner_that_is_away_is_never_a_missing_parent(deployment, relay):
    deployment.create_topics(internal=True)
    deployment.send(*(register(name, expected=2, children=["a", "b"]) for name in NAMES))
    deployment.settings |= {"session_timeout_seconds": 15}
    stays = deployment.start_worker(wait=False)
    goes = deployment.start_worker(wait=False, http_port=relay.target_port, http_advertised_url=relay.url)
    wait_shared([stays, goes])
    deployment.wait_drained()
    [away] = [int(sample.labels["partition"]) for sample in samples([goes], "partition_restored")]
    lost = next(name for name in NAMES if partition_of(name.encode(), 2) == away)
    kept = next(name for name in NAMES if partition_of(name.encode(), 2) != away)
    assert ask(stays, path_of(lost))[0] == 200

    goes.kill()
    status, problem = ask(stays, path_of(lost))
    assert (status, problem["error"]) == (503, "unavailable")
    assert relay.url in problem["message"]
    assert ask(stays, "/v1/parents")[0] == 503
    assert ask(stays, path_of(lost, "/export"), status="missing", wait_seconds=0)[0] == 503
    assert ask(stays, path_of(kept))[0] == 200
    status, page = stays.get("/")
    assert status == 503
    assert f"the owner of partition {away}" in page

    # The dead owner's partition holds up a deadline on the live one, until it moves.
    deployment.send(results(lost, "a"), register(kept, timeout_seconds=1))
    wait_until(lambda: samples([stays], "deadline_held_offsets", topic=deployment.input_topic, partition=str(away)))
    assert total([stays], "overdue_parents") == 1
    assert total([stays], "deadline_wait_seconds") > 0
    assert threshold(deployment, "status", lost, "--wait", "0").returncode == 3

    seen = set()
    wait_until(lambda: seen.add(ask(stays, path_of(lost))[0]) or 200 in seen, "the partition to move", interval=0.005)
    assert seen == {200, 503}
    assert deployment.outcomes(1)[0]["reason"] == "deadline"
    wait_until(lambda: not samples([stays], "deadline_held_offsets") and not total([stays], "overdue_parents"))
    assert len(follow([stays], "/v1/parents", "parents")) == len(NAMES) - 1


def test_the_drill_finds_and_settles_a_stuck_parent(deployment):
    deployment.create_topics(internal=True)
    terms = register("batch", expected=3, children=["a", "b", "c"])
    deployment.send(terms, results("batch", "ab"), timestamp=int(1000 * (time.time() - 3600)))
    deployment.send(register("fresh", expected=1))
    worker = deployment.start_worker()
    deployment.wait_drained()

    [row] = threshold(deployment, "list", "--outcome", "in_progress", "--older-than", "30m").stdout.splitlines()[2:]
    assert "Missing: 1\n  c\n" in threshold(deployment, "status", row.split()[0]).stdout
    assert threshold(deployment, "resolve", "batch", "--status", "success", "--reason", "by phone").returncode == 0
    wait_until(lambda: ask(worker, path_of("batch"))[1]["outcome"] == "THRESHOLD_PASSED")

    # With no token, only this machine's own names are served.
    for host, status in (("localhost:80", 200), ("[::1]", 200), ("127.0.0.1.example.com", 403), ("[", 403)):
        assert worker.get("/v1/parents", {"Host": host})[0] == status
    assert worker.get("/metrics", {"Host": "prometheus.example.com"})[0] == 200


def test_probes_with_no_broker_no_token_and_a_port_in_use():
    with Deployment(f"127.0.0.1:{free_port()}") as deployment:
        exposed = deployment.start_worker(wait=False, http_host="0.0.0.0")
        guarded = deployment.start_worker(wait=False, http_host="0.0.0.0", http_token=TOKEN)
        for worker in (exposed, guarded):
            wait_until(lambda worker=worker: "Retrying" in worker.log(), "a complaint about Kafka")
            assert worker.get("/healthz")[0] == 200
            assert worker.get("/readyz")[0] == 503
            assert total([worker], "kafka_retries_total") > total([worker], "ready") == 0

        status, problem = ask(exposed, "/v1/parents")
        assert status == 403
        assert "THRESHOLD_HTTP_TOKEN" in problem["message"]
        assert "THRESHOLD_HTTP_TOKEN" in exposed.log()
        assert guarded.get("/v1/parents")[0] == 401
        assert ask(guarded, path_of("any"))[0] == 503

        second = deployment.start_worker(wait=False, http_port=exposed.settings["http_port"])
        assert second.wait_exit() == 1
        assert "http_port to a free port" in json.loads(second.log().splitlines()[0])["message"]
