"""The updates topic, as workers write it."""

import json
from itertools import count, pairwise

from processor.client import Client
from processor.settings import load_settings
from tests.support import wait_until
from tests.support.messages import result
from tests.support.schemas import errors, load
from tests.support.stops import last_words


def updates(deployment, parent_id):
    return [each for each in deployment.client.read(deployment.updates_topic) if each.key() == parent_id.encode()]


def last(deployment, parent_id):
    return next((json.loads(each.value()) for each in reversed(updates(deployment, parent_id))), None)


async def test_the_last_update_is_the_look_up_also_after_a_crash_and_the_topic_cannot_be_left_out(deployment):
    worker = deployment.start_worker()
    deployment.send({"type": "register", "parent_id": "file", "expected": 1})
    deployment.wait_drained()
    assert (worker.stop(), deployment.updates_topic in deployment.client.topics()) == (0, False)

    worker.settings["updates_topic"] = deployment.updates_topic
    worker.start()
    deployment.send({"type": "register", "parent_id": "batch", "expected": 10**6, "reports_to": "file"})
    children = count()
    wait_until(lambda: deployment.send(result("batch", next(children))) or len(updates(deployment, "batch")) >= 3)
    deployment.send(result("batch", 0) | {"status": "failure", "revision": 1})
    wait_until(lambda: '"failed":1' in worker.get("/v1/parents/batch")[1], interval=0.01)
    worker.kill()
    worker.wipe()
    worker.start()

    totals = {"expected": 10**6, "succeeded": next(children) - 1, "failed": 1}
    wait_until(lambda: totals.items() <= ((last(deployment, "file") or {}).get("totals") or {}).items())
    for name in ("batch", "file"):
        wait_until(lambda name=name: last(deployment, name) == json.loads(worker.get(f"/v1/parents/{name}")[1]))
        records = updates(deployment, name)
        assert min((b.timestamp()[1] - a.timestamp()[1] for a, b in pairwise(records)), default=1000) >= 1000
        headers = [{key: value.decode() for key, value in each.headers()} for each in records]
        assert len({each["ce_id"] for each in headers}) == len(records)
        assert errors(load("asyncapi")["channels"]["updates"]["messages"]["update"]["headers"], headers[0]) == []
        assert errors("update", last(deployment, name)) == []
    async with Client(load_settings(**deployment.settings, updates_topic=deployment.updates_topic)) as client:
        assert {each.parent_id async for each in client.updates(follow=False)} == {"batch", "file"}

    assert "updates_topic is unset, but group" in last_words(deployment.start_worker(wait=False))
