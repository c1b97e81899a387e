import json

from tests.support.schemas import errors, load

INPUT = [
    {"type": "register", "parent_id": "batch", "expected": 2, "threshold_percentage": 49.5, "reports_to": "file"},
    {"type": "register", "parent_id": "batch", "metadata": {"amount": 1.5}},
    {"type": "results", "parent_id": "batch", "succeeded": [1], "failed": [{"child_id": 2, "reason": "AC04"}]},
    {"type": "register", "parent_id": "file", "expected": 1},
    {"type": "register", "parent_id": "overdue", "expected": 1, "children": ["a"], "timeout_seconds": 0.1},
    {"type": "cancel", "parent_id": 7, "reason": "withdrawn"},
    {"parent_id": 7, "child_id": "a", "status": "success"},
]


def headers_of(record):
    return {name: value.decode() for name, value in record.headers()}


def test_what_a_worker_writes_fits_the_schemas(deployment):
    deployment.create_topics()
    deployment.send(*INPUT)
    deployment.start_worker()
    channels = load("asyncapi")["channels"]

    for name, channel in (("outcome", "outcomes"), ("summary", "summaries")):
        records = deployment.client.read(deployment.settings[f"{channel}_topic"], 4)
        assert sorted(record.key() for record in records) == [b"7", b"batch", b"file", b"overdue"]
        for record in records:
            value, headers = json.loads(record.value()), headers_of(record)
            assert errors(name, value) == []
            assert value.keys() == load(name)["properties"].keys()
            assert errors(channels[channel]["messages"][name]["headers"], headers) == []
            assert (headers["ce_id"], headers["ce_subject"]) == (value["id"], value["parent_id"])

    [reject] = deployment.client.read(deployment.rejects_topic, 1)
    assert errors("reject-headers", headers_of(reject)) == []
    assert headers_of(reject).keys() == load("reject-headers")["properties"].keys()
