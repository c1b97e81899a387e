"""A day's parents for the look-ups to find, and ways to ask for them."""

import json
import subprocess
import time
from contextlib import contextmanager
from urllib.parse import quote, urlencode

from prometheus_client.parser import text_string_to_metric_families

from tests.support import THRESHOLD, Deployment, wait_until

TOKEN = "s3cret: with/odd=signs"
BEARER = {"Authorization": f"Bearer {TOKEN}"}
MARKUP = "\"'><img src=x onerror=alert(1)><script>alert(2)</script>{{7*7}}[bold]"
ODD_IDS = [
    *("a/b/children", "100%", "%2F", "%FF", ".", "..", "../../metrics", "a\0b", "line\nbreak", "\x1b[2J", "{x}"),
    *("a b+c", " ", "?q=1&r#f", "é😀\u202e", "\0" * 256, "w" * 256, MARKUP),
]


def register(parent_id, **terms):
    return {"type": "register", "parent_id": parent_id, **terms}


def results(parent_id, succeeded=(), failed=(), reason="AC04"):
    failures = [{"child_id": child, "reason": reason} for child in failed]
    return {"type": "results", "parent_id": parent_id, "succeeded": list(succeeded), "failed": failures}


def fill(deployment):
    def send(minutes_ago, *messages, **fields):
        deployment.send(*messages, timestamp=int(1000 * (time.time() - 60 * minutes_ago)), **fields)

    send(95, register("file", children=["stuck", "done", "unsent"], expected=3, reports_to="day"))
    send(
        90,
        register("stuck", expected=5, threshold_percentage=80, children=list("abcde"), reports_to="file"),
        results("stuck", "ab", "c"),
    )
    send(80, register("done", expected=1, reports_to="file"), results("done", "a"))
    send(30, register("nearly", expected=5000, numbered_from=1), results("nearly", range(1, 5000)))
    send(20, register("many", expected=300, numbered_from=0, threshold_percentage=10), results("many", (), range(120)))
    odd = []
    for name in ODD_IDS:
        terms = {"expected": 3, "min_successes": 1, "children": [name, MARKUP + "!", "x"], "metadata": {MARKUP: MARKUP}}
        odd += [register(name, reports_to="odd", **terms), results(name, failed=[name], reason=MARKUP + "\x1b[31m")]
    send(10, *odd)
    deployment.wait_drained()  # So that "exact" closes after "done".
    wait_until(lambda: ask(deployment.workers[0], path_of("file"))[1]["succeeded"], "the held roll-up to count")
    exact = '{"type":"register","expected":0,"threshold_percentage":99.90000000000000000001,"metadata":{"sum":10.10}}'
    deployment.send_raw(exact, key="exact")
    deployment.send({"parent_id": "stuck", "child_id": "a", "status": "success"}, key=None, partition=0)
    deployment.send({"parent_id": "stuck", "child_id": "d", "status": "pending"})
    deployment.send_raw("not JSON", key="stuck")
    deployment.wait_drained()


def path_of(parent_id, rest=""):
    return f"/v1/parents/{quote(parent_id, safe='')}{rest}"


def ask(worker, path, **parameters):
    status, body = worker.get(f"{path}?{urlencode(parameters)}", BEARER)
    return status, json.loads(body)


def follow(workers, path, field, **parameters):
    """Every entry of a list, asking the workers in turn."""
    found = []
    for turn in range(1000):
        status, page = ask(workers[turn % len(workers)], path, **parameters)
        assert status == 200, page
        found += page[field]
        if page["next_cursor"] is None:
            return found
        parameters["cursor"] = page["next_cursor"]
    raise AssertionError("the pages do not end")


def samples(workers, name, **labels):
    return [
        sample
        for worker in workers
        for family in text_string_to_metric_families(worker.get("/metrics")[1])
        for sample in family.samples
        if sample.name == f"threshold_{name}" and labels.items() <= sample.labels.items()
    ]


def total(workers, name, **labels):
    found = samples(workers, name, **labels)
    assert found, f"no sample of {name}"
    return sum(sample.value for sample in found)


def wait_shared(workers):
    """Until each worker holds as many partitions as the others, all restored."""

    def shared():
        shares = {len(samples([worker], "partition_restored")) for worker in workers}
        return len(shares) == 1 and all(worker.is_ready() for worker in workers)

    for worker in workers:
        worker.wait_ready()
    wait_until(shared, "the workers to share the partitions")


@contextmanager
def two_workers(kafka):
    with Deployment(kafka.bootstrap, partitions=4, http_token=TOKEN) as deployment:
        deployment.create_topics(internal=True)
        for _ in range(2):
            deployment.start_worker(wait=False)
        wait_shared(deployment.workers)
        yield deployment


def threshold(deployment, *arguments, **settings):
    environment = deployment.environment(http_port=deployment.workers[0].settings["http_port"], **settings)
    return subprocess.run([THRESHOLD, *arguments], env=environment, capture_output=True, text=True, timeout=90)
