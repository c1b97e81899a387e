"""The reader: a file as people and spreadsheets save it gives the same messages as a clean one."""

import io
import json
import os
import time
import tracemalloc
from pathlib import Path
from zoneinfo import ZoneInfo

import pytest

from processor.files import FileError, ReadOptions, read, text, values
from processor.messages.refusals import Refusal
from tests.unit.plain import plain

EXAMPLES = Path(__file__).parents[2] / "docs" / "examples"
CSV = (EXAMPLES / "payments.csv").read_text("utf-8")
JSONL = (EXAMPLES / "payments.jsonl").read_text("utf-8")
HEADER, _, ROWS = CSV.partition("\n")
SEMICOLONS = CSV.replace(",", ";")
NINE_MS = 1_798_880_400_000  # 2027-01-02T09:00:00Z


@pytest.fixture(autouse=True, params=[7, text.BLOCK_BYTES], ids=["cut", "whole"])
def block_bytes(request, monkeypatch):
    monkeypatch.setattr(text, "BLOCK_BYTES", request.param)
    monkeypatch.setattr(values, "WORTH_AN_ARRAY", 1)


def entries(content, **options):
    data = content if isinstance(content, bytes) else content.encode()
    return [entry for batch in read(io.BytesIO(data), ReadOptions(**options), start_ms=5) for entry in batch.entries()]


def meaning(content, **options):
    """Times and messages, with a deadline in one spelling."""
    found = [(record.timestamp, parent, plain(message)) for record, parent, message in entries(content, **options)]
    for _, _, message in found:
        if getattr(message, "deadline", None):
            message.deadline = message.deadline.replace(".000", "")
    return found


def only(content, **options):
    [(record, _, message)] = entries(content, **options)
    return record, message


def value_of(content):
    [value] = [value for batch in read(io.BytesIO(content.encode())) for value in batch.values]
    return value


def refusal_of(content, **options):
    _, message = only(content, **options)
    assert isinstance(message, Refusal)
    return message.message


def each_line(content, change):
    return "".join(change(line) + "\n" for line in content.splitlines())


SAME = {
    "csv": CSV,
    "byte-order mark": "\ufeff" + CSV,
    "CRLF": CSV.replace("\n", "\r\n"),
    "CR": CSV.replace("\n", "\r"),
    "no last newline": CSV.rstrip("\n"),
    "Ctrl-Z": CSV + "\x1a",
    "tabs": CSV.replace(",", "\t"),
    "bars": CSV.replace(",", "|"),
    "decimal comma": SEMICOLONS.replace("66.5", "66,5"),
    "thousands point": SEMICOLONS.replace("1200", "1.200"),
    "thousands space": SEMICOLONS.replace("1200", "1\u00a0200,00"),
    "thousands comma": CSV.replace("1200", '"1,200"'),
    "whole number with a point": CSV.replace("1200", "1200.0"),
    "percent sign": CSV.replace("66.5", "66.5 %"),
    "headings as words": "Type,Parent ID,Child-ID,STATUS,Reason,Expected,Threshold (%),reportsTo,Deadline,Time stamp\n"
    + ROWS,
    "title": "Results by parent, January\nExported: today\n,,,\n\n" + CSV,
    "sep line": "sep=;\n" + SEMICOLONS,
    "empty rows": each_line(CSV, lambda line: line + "\n,,,,,,,,,\n\n  "),
    "all quoted": each_line(CSV, lambda line: '"' + line.replace(",", '","') + '"'),
    "spaces": CSV.replace(",", " , "),
    "trailing delimiter": each_line(CSV, lambda line: line + ","),
    "short rows": each_line(CSV, lambda line: line.rstrip(",")),
    "other column": HEADER + ",Note\n" + each_line(ROWS, lambda line: line + ',"two\nlines, ""quoted"""'),
    "reversed columns": each_line(CSV, lambda line: ",".join(reversed(line.split(",")))),
    "two files joined": CSV.replace("\n,batch-2", f"\n\ufeff{HEADER}\n,batch-2"),
    "capital type": CSV.replace("register", "Register"),
    "text formula": CSV.replace(",001,", ',"=""001""",'),
    "other zone": CSV.replace("T09:15:00Z", " 14:45:00+05:30").replace("T12:00:00Z", " 12:00 UTC"),
    "jsonl with mark, CRLF and gaps": "\ufeff\n" + JSONL.replace("\n", "\r\n \r\n"),
    "jsonl with an escaped name": JSONL.replace('"timestamp"', '"\\u0074imestamp"'),
}


@pytest.mark.parametrize("name", SAME)
def test_gives_the_same_messages_as_the_clean_file(name):
    assert meaning(SAME[name]) == meaning(JSONL)


def test_the_clean_file_keeps_leading_zeros_and_carries_time_forward():
    found = meaning(JSONL)
    assert [(at_ms - NINE_MS) // 60_000 for at_ms, _, _ in found] == [0, 0, 0, 0, 15, 15, 15, 30, 30]
    assert [message.child_id for _, parent, message in found[4:7]] == ["001", "002", "003"]


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
@pytest.mark.parametrize("content", [CSV, JSONL], ids=["csv", "jsonl"])
def test_another_encoding_is_read_when_it_is_named(content, encoding):
    assert meaning(content.encode(encoding), encoding=encoding) == meaning(JSONL)


def test_bytes_that_are_not_utf8_spoil_only_a_cell_that_is_used():
    content = "parent_id,child_id,status,name\np,a,success,Zoë\np,é,success,Al\n".encode("cp1252")
    (_, _, taken), (record, _, refused) = entries(content)
    assert taken.child_id == "a"
    assert (record.offset, "--encoding" in refused.message) == (3, True)


def test_line_numbers_count_titles_empty_rows_and_lines_inside_quotes():
    content = 'Title\n\nparent_id,child_id,status,reason\np,a,failure,"one\ntwo"\n\np,b,success,\n'
    assert [(record.offset, message.reason) for record, _, message in entries(content)] == [(4, "one\ntwo"), (7, None)]


def test_lists_and_metadata_are_json_in_a_cell():
    value = value_of('type,parent_id,children,metadata\nregister,p,"[""a"",\n 2]","{""sum"": 10.10}"\n')
    assert value == b'{"type":"register","parent_id":"p","children":["a",2],"metadata":{"sum":10.10}}'


def test_a_timestamp_leaves_the_rest_of_a_register_as_it_was():
    line = '{"type":"register","timestamp":1798880400,"parent_id":7,"metadata":{"sum":10.10}}'
    assert only(line)[0].timestamp == NINE_MS
    assert value_of(line) == b'{"type":"register","parent_id":7,"metadata":{"sum":10.10}}'


@pytest.mark.parametrize(
    ("row", "said"),
    [
        ("p;1,23E+17;success;;", "child_id is '1,23E+17', a long number that a spreadsheet has rounded"),
        ("1.23457E+17;a;success;;", "parent_id is '1.23457E+17'"),
        ("p;a;success;1.000;", "expected is '1.000', which could be 1000 or 1;"),
        ("p;a;success;1,2E+06;", "expected is '1,2E+06'"),
        ("p;a;success;2,5;", 'expected is "2.5"'),
        ("p;a;success;#N/A;", 'expected is "#N/A"'),
        ("p;a;success;;02/01/2027 09:00", "timestamp is '02/01/2027 09:00'; use RFC 3339"),
        ("p;a;success;;2027-01-02 09:00", "with no zone"),
        ("p;a;success;;2027-01-02", "timestamp is '2027-01-02'"),
        ("p;a;success;;2027-02-29T00:00:00Z", "timestamp is '2027-02-29T00:00:00Z'"),
        ("p;a;success;;2027-01-02T09:60:00Z", "timestamp is '2027-01-02T09:60:00Z'"),
        ("p;a;success;;46389,375", "timestamp is '46389,375'"),
        ("p;a;success;;1,79888E+12", "timestamp is '1,79888E+12'"),
        ("p;a;success;;0001-01-01T00:00:00Z", "the years 1970 to 9999"),
        ("p;a;success;;;x", "'x' is past the last heading"),
        (";a;success;;", "parent_id is missing"),
        ("p;;success;;", "child_id"),
        ("p" * 257 + ";a;success;;", "257 bytes"),
    ],
)
def test_a_doubtful_cell_refuses_its_row(row, said):
    assert said in refusal_of(f"parent_id;child_id;status;expected;timestamp\n{row}\n")


@pytest.mark.parametrize("child", ["12E34", "1e5", "+4917012345", "0.10", "00", "E+1"])
def test_an_id_that_only_resembles_a_number_stays(child):
    assert only(f"parent_id,child_id,status\np,{child},success\n")[1].child_id == child


def stamped(timestamp):
    return json.dumps({"parent_id": "p", "child_id": "a", "status": "success", "timestamp": timestamp})


@pytest.mark.parametrize(
    ("timestamp", "options", "expected_ms"),
    [
        (NINE_MS + 1, {}, NINE_MS + 1),
        (str(NINE_MS), {}, NINE_MS),
        (NINE_MS / 1000 + 0.25, {}, NINE_MS + 250),
        ("2027-01-02T09:00:00.0019999Z", {}, NINE_MS + 1),
        ("2027-01-02 10:00", {"timezone": ZoneInfo("Europe/Paris")}, NINE_MS),
        ("02/01/2027 09:00", {"timezone": ZoneInfo("UTC"), "time_format": "%d/%m/%Y %H:%M"}, NINE_MS),
        ("1970-01-01T00:00:00Z", {}, 0),
        (None, {}, 5),
        ("whenever", {"ignore_timestamps": True}, 5),
        ({"seconds": 1}, {"ignore_timestamps": True}, 5),
    ],
)
def test_timestamps(timestamp, options, expected_ms):
    record, message = only(stamped(timestamp), **options)
    assert (record.timestamp, message.child_id) == (expected_ms, "a")


@pytest.mark.parametrize("timestamp", [0, 1000, -1, True, [], {"seconds": 1}, "2027-10-31 02:30", "2027-03-28 02:30"])
def test_a_timestamp_that_names_no_single_instant_is_refused(timestamp):
    assert refusal_of(stamped(timestamp), timezone=ZoneInfo("Europe/Paris")).startswith("timestamp is")


@pytest.mark.parametrize(
    ("content", "said"),
    [
        (CSV.encode("utf-16"), "line 1: this is not utf-8 text"),
        (b"PK\x03\x04\x14\x00\x06\x00", "line 1: this is not utf-8 text"),
        ('[{"parent_id": "p"}]', "line 1: this is JSON, but not JSON Lines"),
        ('\n{\n "parent_id": "p"\n}', "line 2: this is JSON, but not JSON Lines"),
        ("p,a,success\n", "line 1: 'p,a,success' is neither a JSON object nor a header"),
        ("title\n" * 101 + CSV, "within 100 lines"),
        ("parent_id,child_id,status,expectd\n", "line 1: the heading 'expectd' is not a field; call it expected"),
        ("parent_id,child_id,Child ID\n", "line 1: both 'child_id' and 'Child ID' hold child_id"),
        ("parent_id,timeout (minutes)\n", "line 1: the heading 'timeout \\(minutes\\)'"),
        ("parent_id,status" + "," * 999, "line 1: the header has 1001 columns"),
        ('parent_id,child_id,status\np,a,success\np,"b,success\np,c,success\n', "line 3: a quoted cell"),
        ('parent_id,child_id,status\np,"b,success\np,"c",success\n', "line 2: a quoted cell"),
    ],
    ids=range(12),
)
def test_a_file_that_cannot_be_read_names_the_line_and_the_cause(content, said):
    with pytest.raises(FileError, match=said):
        entries(content)


def test_an_ignored_column_is_reported():
    warnings = []
    list(read(io.BytesIO(b"parent_id,child_id,status,Amount\n"), warn=warnings.append))
    assert warnings == ["line 1: ignoring 'Amount'"]


def test_a_huge_line_is_refused_without_being_held(monkeypatch):
    monkeypatch.setattr(text, "BLOCK_BYTES", 65536)
    content = f"{stamped(None)}\n{stamped('x' * 30_000_000)}\n{stamped(None)}\n".encode()
    tracemalloc.start()
    try:
        codes = [getattr(message, "code", None) for _, _, message in entries(content)]
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert codes == [None, "too_large", None]
    assert peak_bytes < 15_000_000


@pytest.mark.parametrize("row", ["p,a," + "x" * 3_000_000, 'p,a,"' + "x\n" * 1_500_000], ids=["long", "unclosed"])
def test_a_huge_row_stops_a_table(row, monkeypatch):
    monkeypatch.setattr(text, "BLOCK_BYTES", 262144)
    with pytest.raises(FileError, match=r"line 2: .* 1000000 characters"):
        entries(f"parent_id,child_id,status\n{row}\n")


def test_a_pipe_gives_each_line_as_it_comes_with_the_time_of_reading():
    reading, writing = os.pipe()
    with open(reading, "rb") as source, open(writing, "wb", buffering=0) as sink:
        before_ms = time.time_ns() // 1_000_000
        sink.write(stamped(None).encode() + b"\n")
        batch = next(read(source))
    assert before_ms <= batch.timestamps[0] <= time.time_ns() // 1_000_000


def test_repairs_and_corrections_mean_the_same_in_both_formats():
    table = """Type,Parent,Child,Status,Count,Revision,Extend Seconds,By,Must Exist,Below
Register,p,,,Leaves,,,,,
,p,a,success,,2.0,,,,
Amend,p,,,,1,"1,800",ops-3,,No
cancel,p,,,,,,ops-3,TRUE,
"""
    lines = [
        {"type": "register", "count": "leaves"},
        {"child_id": "a", "status": "success", "revision": 2},
        {"type": "amend", "revision": 1, "extend_seconds": 1800, "by": "ops-3", "below": False, "timestamp": None},
        {"type": "cancel", "by": "ops-3", "must_exist": True},
    ]
    from_table = meaning(table)
    assert from_table == meaning("".join(json.dumps({"parent_id": "p"} | line) + "\n" for line in lines))
    assert [parent for _, parent, _ in from_table] == ["p"] * 4


def test_an_export_s_own_columns_do_not_spoil_its_other_rows():
    _, message = only("type,parent,expected,By,Below,County\nregister,p,3,Ann,100,Kent\n")
    assert message.expected == 3


def test_a_switch_or_a_heading_that_could_be_misread_is_refused():
    assert refusal_of("type,parent,below\ncancel,p,maybe\n") == "below is 'maybe'; use true or false"
    for heading, fix in (("Extend seconds (min)", "give extend_seconds"), ("Revison", "call it revision")):
        with pytest.raises(FileError, match=fix):
            entries(f"type,parent,{heading}\namend,p,1\n")
