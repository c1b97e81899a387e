"""Whatever a record holds, it is valid or gives one reject, and all that it causes fits in a Kafka record.

For a longer run: FUZZ_SEEDS=5000 pytest tests/unit/test_bad_input.py
"""

import json
import os
import sys
import tracemalloc

import pytest

from processor.messages import limits
from processor.messages.decoding import decode
from processor.messages.encoding import decode_outcome, decode_summary, encode_output
from processor.messages.records import Record
from processor.messages.refusals import Code, Refusal
from processor.rules import Policy, Simulator
from processor.state import formats
from tests.unit.check import Check, register, result
from tests.unit.logs import START_MS, random_log, seeded
from tests.unit.model import FIELDS
from tests.unit.plain import plain

SEEDS = range(int(os.environ.get("FUZZ_SEEDS", 60)))
MB = 1_000_000
GOOD = b'{"child_id":"a","status":"success","expected":1}'


def field(name, text, kind="register"):
    return b'{"type":"%s","%s":%s}' % (kind.encode(), name.encode(), text)


def child(text):
    return b'{"child_id":%s,"status":"failure","expected":1}' % text


def nested(depth):
    return b"[" * depth + b"]" * depth


RECORDS = {
    "a tombstone": (b"p", None, "malformed"),
    "an empty value": (b"p", b"", "malformed"),
    "not an object": (b"p", b"[1]", "malformed"),
    "two objects": (b"p", GOOD + GOOD, "malformed"),
    "UTF-16": (b"p", GOOD.decode().encode("utf-16"), "malformed"),
    "no key and no parent_id": (None, GOOD, "malformed"),
    "a key that is not UTF-8": (b"\xff\xfe", GOOD, "malformed"),
    "a surrogate in the key": (b"\xed\xa0\x80", GOOD, "malformed"),
    "a key that disagrees": (b"p", b'{"type":"cancel","parent_id":"q"}', None),
    "a quoted key": (b'"p"', b'{"type":"cancel","parent_id":"p"}', None),
    "a key for an integer": (b"7", b'{"type":"cancel","parent_id":7}', None),
    "an empty key": (b"", b'{"type":"cancel","parent_id":"p"}', None),
    "the longest key": (b"k" * 256, GOOD, None),
    "a longer key": (b"k" * 257, GOOD, "too_large"),
    "a key of megabytes": (b"k" * 3 * MB, GOOD, "too_large"),
    "NUL in IDs": (b"p", child(rb'"\u0000","parent_id":"p\u0000"'), None),
    "an ID that is not UTF-8": (b"p", child(b'"\xff"'), "malformed"),
    "a lone surrogate": (b"p", child(rb'"\ud800"'), "malformed"),
    "a fraction as an ID": (b"p", child(b"1.5"), "malformed"),
    "true as an ID": (b"p", child(b"true"), "malformed"),
    "an ID of 300 digits": (b"p", child(b"9" * 300), "too_large"),
    "a number of 900,000 digits": (b"p", child(b"9" * 900_000), "malformed"),
    "a huge count": (b"p", field("expected", b"1e999999999"), "malformed"),
    "a huge percentage": (b"p", field("threshold_percentage", b"1e999999999"), "malformed"),
    "a tiny percentage": (b"p", field("threshold_percentage", b"1e-999999999"), "too_large"),
    "a long percentage": (b"p", field("threshold_percentage", b"1." + b"1" * 900_000), "too_large"),
    "NaN": (b"p", field("threshold_percentage", b'"NaN"'), "malformed"),
    "an endless timeout": (b"p", field("timeout_seconds", b'"inf"'), "too_large"),
    "the last instant": (b"p", field("deadline", b'"9999-12-31T23:59:59-23:59"'), None),
    "deep nesting": (b"p", child(b'"a","x":' + nested(400_000)), "too_large"),
    "the deepest metadata": (b"p", field("metadata", b'{"a":%s}' % nested(31)), None),
    "deeper metadata": (b"p", field("metadata", b'{"a":%s}' % nested(32)), "too_large"),
    "depth under a repeated key": (b"p", field("metadata", b'{"a":%s,"a":1}' % nested(500)), "too_large"),
    "a huge number in metadata": (b"p", field("metadata", b'{"a":1e999}'), "malformed"),
    "the largest value": (b"p", GOOD.ljust(limits.VALUE_BYTES), None),
    "a larger value": (b"p", GOOD.ljust(limits.VALUE_BYTES + 1), "too_large"),
    "a value of megabytes": (b"p", GOOD.ljust(20 * MB), "too_large"),
    "a long unknown field": (b"p", field("\\u001b" * 100_000, b"1"), "malformed"),
    "a list of bad entries": (b"p", field("failed", b"[%s]" % b",".join([b'""'] * 30_000), "results"), "malformed"),
}


@pytest.mark.parametrize(("key", "value", "code"), RECORDS.values(), ids=RECORDS)
def test_a_record_is_valid_or_gives_one_reject_and_the_next_one_counts(check, key, value, code):
    tracemalloc.start()
    try:
        check.fold([Record(key, value, START_MS, 0, 0), Record(b"next", GOOD, START_MS, 1, 0)])
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    check.commit()
    assert (check.reject_codes(), len(check.verdicts("next"))) == ([code] if code else [], 1)
    assert check.largest_record_bytes <= limits.SENT_RECORD_BYTES
    assert all(message.isprintable() for message in check.reject_messages())
    assert peak_bytes < 12 * MB


def test_a_reject_keeps_the_record_and_names_its_place(check):
    check.fold([Record(b"\xff", b"junk", START_MS, 41, 3, headers=[("trace", b"\xfe"), ("empty", None)])])
    check.commit()
    [(key, value, headers)] = check.rejects
    assert (key, value, headers[:2]) == (b"\xff", b"junk", [("trace", b"\xfe"), ("empty", None)])
    added = {name.removeprefix("threshold.reject."): text for name, text in headers[2:]}
    assert added.pop("message").startswith(b"the value is not UTF-8 JSON")
    assert added == {"code": b"malformed", "topic": b"input", "partition": b"3", "offset": b"41"}


@pytest.mark.parametrize("headers", [[("h", b"v" * 2 * MB)], [("h" * 2 * MB, None)], [("h", b"v")] * 100_000])
def test_headers_give_way_in_a_reject_and_in_a_forward(check, headers):
    record = Record(b"k" * 256, GOOD.replace(b"success", b"unknown").ljust(limits.VALUE_BYTES), 0, 0, 0, 1, headers)
    [parcel] = formats.parcels([record])
    assert len(parcel) <= limits.SENT_RECORD_BYTES
    assert formats.decode_parcel(parcel)[0].value == record.value
    check.fold([record])
    check.commit()
    assert check.reject_codes() == ["malformed"]
    assert check.largest_record_bytes <= limits.SENT_RECORD_BYTES


def test_the_largest_possible_outputs_and_state_fit_in_a_record(check):
    # JSON spends six bytes on a control character, and UTF-8 four on an emoji.
    names = [chr(14 + n // 16) + chr(14 + n % 16) + "\1" * 254 for n in range(256)]
    for parent, letter in (("\1" * 256, "\1"), ("\2" * 256, "😀")):
        terms = register(children=names, reports_to="\3" * 256, metadata={"k": "v" * 4088})
        failures = [result(name + "-", reason=letter * 2000) for name in names[:150]]
        check.send(*({"parent_id": parent, **message} for message in [terms, *failures]))
        check.send({"parent_id": parent, "type": "cancel", "reason": letter * 2000})
    assert [(len(each["failed_children"]), len(each["missing_children"])) for each in check.summaries] == [
        (100, 100)
    ] * 2
    assert 900_000 < check.largest_record_bytes < limits.SENT_RECORD_BYTES - 2000  # Headers take the rest.


def test_no_depth_near_the_recursion_limit_raises():
    limit = sys.getrecursionlimit()
    for depth in range(limit - 150, limit + 5):
        for text in (b'{"a":%s}' % nested(depth), b'{"a":%s,"a":1}' % nested(depth)):
            simulator = Simulator()
            simulator.feed([Record(b"p", field("metadata", text + b',"expected":0'), 0, 0, 0)])
            assert [refusal.code for _, refusal in simulator.rejects] == ["too_large"]


NAMES = ["type", "parent_id", "child_id", *sorted(set().union(*FIELDS.values()))]
ODD_VALUES = [
    *b'null true -1 -0 0 1 0.5 1e2 1e19 1e400 1e-400 0e999999999999 1e99999999999999999999 "" " " "0" "null"'.split(),
    *b'"NaN" "-inf" "1e3" "1_0" [] {} [[]] [null] [{}] [1,"1"] [{"child_id":1}]'.split(),
    *b'{"a":1.10} {"a":1e-999999999999999999999}'.split(),
    *b'"0001-01-01T00:00:00+23:59" "9999-12-31T23:59:59.9999999Z" "2016-12-31T23:59:60Z" "cancel" "results"'.split(),
    *(rb'"\ud800"', rb'"\u0000"', b'"\xff"', '"²"'.encode(), '"٣"'.encode(), '"İ"'.encode(), nested(40), nested(3000)),
    *(str(number).encode() for number in (2**31, 2**63, -(2**63) - 1, 2**64, 10**10, 10**10 - 1, 10**255, 10**4000)),
    *(json.dumps(text * count).encode() for text in "\0😀9" for count in (64, 65, 256, 5000)),
]
ODD_KEYS = [None, b"", b"\0", b"\xff", b'""', b'"', b'"\\ud800"', b"[" * 5000, "😀".encode() * 64, "😀".encode() * 65]
ODD_TIMES = [-1, 0, -(2**63), 2**63 - 1, 253_402_300_799_999]


def damaged(rng, value):
    at = rng.randint(0, len(value))
    if rng.random() < 0.7:
        extra = b'"%s":%s' % (rng.choice(NAMES).encode(), rng.choice(ODD_VALUES))
        return value[:-1] + b"," + extra + b"}"
    return value[:at] + rng.choice([b"", rng.randbytes(2), rng.choice(ODD_VALUES)]) + value[at + rng.randint(0, 4) :]


def fuzzed(rng, log):
    for offset, (key, value, at_ms) in enumerate(log):
        key, value = key and key.encode(), value.encode()
        for _ in range(rng.choice([0, 1, 1, 2])):
            value = damaged(rng, value)
        key = rng.choice(ODD_KEYS) if rng.random() < 0.05 else key
        yield Record(key, value, rng.choice(ODD_TIMES) if rng.random() < 0.05 else at_ms, offset, 0)


def comparable(parent_ids, messages):
    return [
        (name, str(each) if type(each) is Refusal else repr(type(plain(each))))
        for name, each in zip(parent_ids, messages, strict=True)
    ]


def fuzz(rng, check):
    simulator = Simulator(check.policy)
    for log, now_ms in random_log(rng):
        records = list(fuzzed(rng, log))
        assert comparable(*decode(records)) == [comparable(*decode([record]))[0] for record in records]
        simulator.feed(records)
        check.rejects.clear()
        check.fold(records)
        check.commit()
        places = [dict(headers)["threshold.reject.offset"] for _, _, headers in check.rejects]
        assert len(places) == len(set(places))
        check.play((now_ms - check.clock_ms) / 1000)
        yield from check.reject_codes()
    for output, read in ((simulator.outcomes, decode_outcome), (simulator.summaries, decode_summary)):
        assert [read(encode_output(each)).id for each in output] == [each.id for each in output]
    assert all(encode_output(simulator.standing(parent_id)) for parent_id in simulator.parents)
    assert check.largest_record_bytes <= limits.SENT_RECORD_BYTES


def test_damaged_logs_never_raise(tmp_path):
    codes = set()
    for seed in SEEDS:
        with seeded(seed) as rng, Check(tmp_path / "db", Policy(timeout_seconds=rng.choice([None, 3]))) as check:
            codes.update(fuzz(rng, check))
    assert codes >= set(Code) - {Code.LEVELS_OPEN}  # That one needs a tree that the damage has left whole.
