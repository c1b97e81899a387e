import json

import pytest
from jsonschema import Draft7Validator

from processor.messages import schemas
from processor.messages.encoding import encode_output
from processor.rules import Simulator
from tests.support.schemas import SCHEMAS, errors, load
from tests.unit.check import register, result
from tests.unit.logs import random_log, seeded
from tests.unit.test_model import as_records

MESSAGES = [*schemas.INPUTS, *schemas.OUTPUTS]


def test_the_files_match_the_types():
    stale = [name for name, content in schemas.documents().items() if (SCHEMAS / name).read_bytes() != content]
    assert stale == [], "run: make schemas"


@pytest.mark.parametrize("name", [*MESSAGES, "reject-headers"])
def test_a_schema_is_valid_and_describes_each_field(name):
    schema = load(name)
    Draft7Validator.check_schema(schema)
    for part in (schema, *schema.get("definitions", {}).values()):
        assert {field for field, rule in part["properties"].items() if "description" not in rule} <= {"type"}


def test_every_field_of_an_output_is_required():
    parts = [*map(load, schemas.OUTPUTS), *load("summary")["definitions"].values()]
    for part in (*parts, *load("openapi")["components"]["schemas"].values()):
        assert part["required"] == list(part["properties"])


def test_the_asyncapi_document_refers_to_each_schema():
    messages = [each for channel in load("asyncapi")["channels"].values() for each in channel["messages"].values()]
    targets = [each["payload"]["schema"]["$ref"] if "payload" in each else each["headers"]["$ref"] for each in messages]
    assert sorted(targets) == sorted(f"./{name}.json" for name in [*MESSAGES, "reject-headers"])


@pytest.mark.parametrize(
    ("message", "valid"),
    [
        (result("a-", reason="AC04", expected=5, anything=[1]), True),
        ({"type": None, "child_id": 7, "status": "success"}, True),
        (register("5", "99.9", timeout_seconds="1.5", numbered_from="0", reports_to=9), True),
        (register(5, 99.9, metadata={"k": [1]}, children=["a", 2], min_successes=None), True),
        ({"type": "results", "succeeded": ["a", 1], "failed": [{"child_id": "b", "reason": 4}]}, True),
        ({"type": "resolve_remaining", "status": "success", "failed": None, "reason": "rejects only"}, True),
        ({"type": "cancel", "reason": "refused"}, True),
        ({"type": "cancel", "by": "ops-3", "must_exist": True, "below": False}, True),
        ({"type": "amend", "revision": "1", "expected": 9, "extend_seconds": 1.5, "by": 7}, True),
        (result("a+", revision=2, count="leaves"), True),
        (result("a+", revision=-1), False),
        (register(count="all"), False),
        ({"type": "amend", "expected": 9}, False),
        ({"type": "amend", "revision": 1, "deadline": "2027-01-02T16:00:00Z", "extend_seconds": 1}, False),
        ({"child_id": "a"}, False),
        ({"child_id": "", "status": "success"}, False),
        (register("many"), False),
        (register(-1), False),
        (register(10**11), False),
        (register(5, 101), False),
        (register(5, 80, min_successes=1), False),
        (register(children=["a"], numbered_from=0), False),
        (register(metadata=[1]), False),
        (register(decide="late"), False),
        (register(expeted=5), False),
        ({"type": "results", "failed": [{"child_id": "b", "amount": 4}]}, False),
        ({"type": "resolve_remaining"}, False),
    ],
)
def test_the_schemas_and_the_rules_agree_on_what_is_valid(message, valid):
    simulator = Simulator()
    simulator.send({"parent_id": "p", **message})
    assert (not errors(message.get("type") or "result", message)) == valid
    assert all(refusal.code not in ("malformed", "too_large") for _, refusal in simulator.rejects) == valid


def test_the_output_of_random_logs_fits():
    checked = 0
    for seed in range(15):
        with seeded(seed) as rng:
            simulator = Simulator()
            simulator.feed(as_records([record for log, _ in random_log(rng) for record in log], 0))
            for name, outputs in (("outcome", simulator.outcomes), ("summary", simulator.summaries)):
                assert [error for each in json.loads(encode_output(outputs)) for error in errors(name, each)] == []
                checked += len(outputs)
    assert checked > 50
