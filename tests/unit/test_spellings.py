"""What serializers, bridges, databases and data frames write is read rightly, or refused with its cause."""

import base64
import gzip
import io
import json
import pickle
import struct
import uuid
from codecs import BOM_UTF8

import pytest

from processor.client import Client, Reject
from processor.files import read
from processor.messages import keys, limits
from processor.messages.decoding import decode
from processor.messages.outputs import PASSED
from processor.messages.records import Record
from processor.messages.refusals import Code, Refusal
from processor.rules import Simulator
from processor.state import formats

RESULT = {"child_id": "a", "status": "success"}
VALUE = json.dumps(RESULT).encode()
UUID = uuid.UUID("f81d4fae-7dec-11d0-a765-00a0c91e6bf6")


def record(key, value=VALUE):
    return Record(key, value if isinstance(value, bytes) else json.dumps(value).encode(), 0, 0, 0)


def read_one(key, value=VALUE):
    """The parent and the message, which must be the same alone, in a run, and among other records."""
    one, other = record(key, value), record(b"other", RESULT | {"trace": 1})
    [parent], [message] = decode([one])
    for batch in ([one] * 3, [other, one, one], [record(None, RESULT | {"parent_id": 7}), one]):
        parents, messages = decode(batch)
        assert (parents[-1], getattr(messages[-1], "message", None)) == (parent, getattr(message, "message", None))
    return parent, message


def cause(key, value=VALUE):
    parent, refusal = read_one(key, value)
    assert (parent, refusal.code) == ("", Code.MALFORMED)
    return refusal.message


BAD_KEYS = [
    (struct.pack(">q", 42), "LongSerializer"),
    (struct.pack(">q", -42), "LongSerializer"),
    (struct.pack(">d", 42), "DoubleSerializer"),
    (struct.pack(">i", 42), "IntegerSerializer"),
    (struct.pack(">h", 42), "ShortSerializer"),
    (UUID.bytes, "UUID in binary"),
    (b"\0\0\0\0\7\6q-1", "schema registry"),
    (b'\0\0\0\0\7"q-1"', "schema registry"),
    (b"\x0ebatch-1", "Avro"),
    (b"H" + str(UUID).encode(), "Avro"),
    (b"\n\3q-1", "Protobuf"),
    ("batch".encode("utf-16-le"), "another encoding"),
    (b"q-1\r\n", "line end"),
    (b"q\x7f1", "control character"),
    ("q\x851".encode(), "control character"),
    (rb'"q\u0000"', "control character"),
    (BOM_UTF8 + b"q-1", "byte-order mark"),
    (b"null", "missing value"),
    (b'"null"', "missing value"),
    (b"None", "Python's missing value"),
    (b"nan", "data frame"),
    (b"undefined", "JavaScript"),
    (b'{"id":42}', "JSON object"),
    (b'{"schema":{"type":"string"},"payload":"q-1"}', "Connect"),
    (b'["q-1"]', "JSON object or array"),
    (b"Struct{id=42}", "StringConverter"),
    (b"b'q-1'", "Python"),
    (b"{'id': 42}", "Python"),
    (b"[B@1b6d3586", "Java"),
    (b"[object Object]", "JavaScript"),
    (b'""', "is empty"),
]


@pytest.mark.parametrize(("key", "named"), BAD_KEYS)
def test_a_serialized_key_is_refused_by_name_unless_the_value_names_the_parent(key, named):
    assert named in cause(key)
    assert read_one(key, RESULT | {"parent_id": "p"})[0] == "p"


@pytest.mark.parametrize(
    "text",
    ["007", "3.0", "NULL", "NA", "none", " a b ", "O'Neil", '5" disk', '"', "[7]", "£é😀", "H" * 37, f"{{{UUID}}}"],
)
def test_any_other_key_is_its_own_text_bare_or_in_json_quotes(text):
    assert read_one(text.encode())[0] == read_one(json.dumps(text).encode())[0] == text


def test_the_glance_at_a_batch_s_keys_misses_no_character():
    for key in (f"a{chr(point)}".encode()[::step] for point in [*range(0x200), 0xFEFF] for step in (1, -1)):
        if plain := keys.plain_ids([key]):
            assert plain == [keys.parent_of(key)]


def test_a_quoted_key_reaches_the_parent_of_the_bare_one():
    rules = Simulator()
    rules.feed([record(b"q-1", {"type": "register", "expected": 1}), record(b'"q-1"')])
    assert [(each.parent_id, each.outcome) for each in rules.outcomes] == [("q-1", PASSED)]


def test_a_parent_whose_id_has_quotes_is_reached_through_the_value():
    assert read_one(b'"q-1"', RESULT | {"parent_id": '"q-1"'})[0] == '"q-1"'


def test_a_record_with_a_huge_key_beside_parent_id_can_be_forwarded():
    huge = record(b"k" * 10**6, json.dumps(RESULT | {"parent_id": "p"}).encode().ljust(limits.VALUE_BYTES))
    [parcel] = formats.parcels([huge])
    assert len(parcel) <= limits.SENT_RECORD_BYTES
    assert decode([huge])[0] == decode(formats.decode_parcel(parcel))[0] == ["p"]


@pytest.mark.parametrize(
    ("key", "value", "parent"),
    [
        (b'"q"', b"junk", "q"),
        (b"tx", BOM_UTF8 + b'{"parent_id":7.0}', "7"),
        (b"\xff", VALUE, "\\xff"),
        (None, b"", None),
    ],
)
def test_a_reject_names_the_parent_as_the_worker_would(key, value, parent):
    assert Reject("malformed", "", "input", 0, 0, key, value).parent_id == parent


@pytest.mark.parametrize(
    ("value", "named"),
    [
        (b"\0\0\0\0\7" + VALUE, "schema registry's prefix"),
        (b"\3\0" + UUID.bytes + VALUE, "Glue"),
        ({"schema": {"type": "struct"}, "payload": RESULT}, "Connect envelope"),
        ({"before": None, "after": RESULT, "op": "c", "source": {}}, "Debezium envelope"),
        ({"specversion": "1.0", "type": "com.acme.paid", "data": RESULT}, "structured CloudEvent"),
        ({"specversion": "1.0", "type": "result", "data": RESULT}, "structured CloudEvent"),
        ({"specversion": "1.0", "type": "cancel", "data": {}}, "structured CloudEvent"),
        (b"Struct{child_id=a,status=success}", "StringConverter"),
        (str(RESULT).encode(), "json.dumps"),
        (str(VALUE).encode(), "json.dumps"),
        (json.dumps(VALUE.decode()).encode(), "once, not twice"),
        (base64.b64encode(VALUE), "Base64"),
        (gzip.compress(VALUE, mtime=0), "gzip"),
        (pickle.dumps(RESULT), "pickle"),
        (VALUE.decode().encode("utf-16"), "UTF-16"),
        ([RESULT], "JSON array"),
        (RESULT | {"child_id": float("nan")}, "NaN, which is not JSON"),
        (RESULT | {"child_id": 1.2345678901234567e18}, "child_id is 1.2345678901234568e+18"),
        ({"childId": "a", "status": "success"}, "spell it child_id"),
        ({"Type": "register", "expected": 1}, "spell it type"),
        ({"type": "register", "thresholdPercentage": 50}, "spell it threshold_percentage"),
    ],
)
def test_a_value_that_is_no_message_is_refused_by_name(value, named):
    assert named in cause(b"p", value)


def test_a_byte_order_mark_before_a_value_is_ignored():
    assert read_one(b"p", BOM_UTF8 + VALUE) == read_one(b"p")
    assert read_one(b"p", BOM_UTF8 + b'{"type":"register","expected":2}')[1].expected == 2


def test_an_id_that_a_data_frame_wrote_as_a_json_decimal_is_the_integer():
    parent, message = read_one(None, {"parent_id": 7.0, "child_id": 101.0, "status": "success"})
    assert (parent, str(message.child_id)) == ("7", "101")


@pytest.mark.parametrize(
    ("name", "term"),
    [
        *((name, "threshold_percentage") for name in ("thresholdPercentage", "Threshold Percentage", "threshold_pct")),
        *((name, "expected") for name in ("Expected", "EXPECTED", "expected ", '"expected"')),
        ("min-successes", "min_successes"),
        ("Decide", "decide"),
        ("DeadLine", "deadline"),
        ("timeout.seconds", "timeout_seconds"),
        ("ReportsTo", "reports_to"),
        ("NUMBERED_FROM", "numbered_from"),
        ("Count", "count"),
        *((name, "revision") for name in ("Revision", "REVISION", "_revision")),
    ],
)
def test_another_spelling_of_a_term_is_refused_unless_it_is_null(name, term):
    assert f"spell it {term}" in cause(b"p", RESULT | {name: 1})
    _, messages = decode([record(b"p", RESULT | {name: given}) for given in (None, None, 1, None)])
    assert [type(message) is Refusal for message in messages] == [False, False, True, False]


def test_another_spelling_of_parent_id_must_agree_with_the_key():
    assert read_one(b'"7"', RESULT | {"parentId": 7})[0] == read_one(b"7", RESULT | {"ParentID": 7})[0] == "7"
    assert "'PARENT_ID'" in cause(b"7", RESULT | {"parentId": 7, "PARENT_ID": 8})
    assert read_one(b"tx", RESULT | {"parentId": "other", "parent_id": "p"})[0] == "p"
    for key in (b"tx-1", None):
        assert "spell it parent_id" in cause(key, RESULT | {"parentId": "p"})


def test_other_fields_are_ignored_however_many_and_odd_their_names():
    extras = [{"expected_at": 1, "Metadata": {"Expected": 1}, "Type": "SEPA", "children": [1], "extra_0": 1, "": 1}] * 2
    extras += [{name: [1]} for name in ('a"b', "a\n", "é", "n" * 5000, *map(str, range(20)))]
    extras += [dict.fromkeys(map(str, range(1000)))] * 2
    for some in (extras, extras[::-1], extras[4:]):
        rules = Simulator()
        terms = {"status": "success", "expected": len(some)}
        rules.feed([record(b"p", {"child_id": number, **extra, **terms}) for number, extra in enumerate(some)])
        assert ([each.outcome for each in rules.outcomes], rules.rejects) == ([PASSED], [])


def test_type_and_status_words_take_any_case_and_outer_spaces():
    rules = Simulator()
    rules.send({"type": " Register ", "parent_id": "p", "expected": 3, "metadata": {"k": 1}})
    rules.send({"type": "RESULT", "parent_id": "p", "child_id": "a", "status": " Success\t"})
    rules.send({"type": "Resolve_Remaining", "parent_id": "p", "status": "SUCCESS  "})
    assert ([(each.outcome, each.metadata) for each in rules.outcomes], rules.rejects) == ([(PASSED, {"k": 1})], [])


def rows(text):
    return [message for batch in read(io.BytesIO(text.encode())) for message in batch.messages]


@pytest.mark.parametrize("null", ["NULL", "\\N"])
def test_a_database_s_null_is_an_empty_cell(null):
    table = "type,parent_id,child_id,status,reason,expected,reports_to,timestamp\n"
    table += "register,p,~,~,~,1,~,~\n~,p,a,failed,~,~,~,~\n"
    assert rows(table.replace("~", null)) == rows(table.replace("~", ""))
    assert "child_id" in rows(f"parent_id,child_id,status\np,{null},success\n")[0].message


@pytest.mark.parametrize("column", ["parent_id", "child_id", "reports_to"])
@pytest.mark.parametrize(
    ("cell", "named"),
    [
        *((cell, "data frame") for cell in ("101.0", "0.00", "101,0", "1.2345678E7", "nan", "<NA>")),
        ("None", "Python"),
        ("#N/A", "spreadsheet"),
    ],
)
def test_an_id_that_a_tool_has_spoiled_is_refused_and_a_formula_keeps_it(column, cell, named):
    def row(given):
        cells = {"parent_id": "p", "child_id": "a", "reports_to": "f", "status": "success", column: given}
        return rows(";".join(cells) + "\n" + ";".join(cells.values()))[0]

    assert named in row(cell).message
    assert getattr(row(f'="{cell}"'), column) == cell


@pytest.mark.parametrize("cell", ["1.10", "1.5", "01.0", "v1.0", "10.0.0.0", "NA", "Null", "nanny", "1E5"])
def test_other_ids_in_a_table_stay_text(cell):
    assert rows(f"parent_id,child_id,status\np,{cell},success\n")[0].child_id == cell


@pytest.mark.parametrize(
    "call",
    [
        lambda client: client.register("p", reports_to=b"file"),
        lambda client: client.register("p", children=["a", b"b"]),
        lambda client: client.report_many("p", succeeded=[bytearray(b"a")]),
        lambda client: client.resolve("p", "success", failed={b"a": "AC04"}),
    ],
)
async def test_the_client_never_sends_bytes_as_their_base64(call, monkeypatch):
    async def pack_only(_client, _parent, values):
        list(values)

    monkeypatch.setattr(Client, "_send", pack_only)
    with pytest.raises(TypeError, match="bytes for an ID"):
        await call(Client())


def test_a_percentage_that_may_be_a_fraction_gets_one_warning():
    def warnings(cell):
        said = []
        list(
            read(io.BytesIO(f"parent,type,threshold\np,register,{cell}\nq,register,{cell}".encode()), warn=said.append)
        )
        return said

    assert warnings("0.8") == ["line 2: threshold_percentage is '0.8', which is 0.8%; write 80 if you mean 80%"]
    assert warnings("0.8%") == warnings("80") == warnings("0") == warnings("0.0") == []
