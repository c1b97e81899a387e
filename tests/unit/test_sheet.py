"""The CSV that an export writes."""

import csv
import io

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from processor.files import read, sheet
from processor.messages.lookups import Leaf


def cells(parent="p", child="c", reason=None):
    [row] = csv.reader(io.StringIO(sheet.rows([Leaf(parent, child, "failed", reason)]).decode(), newline=""))
    return row


def read_back(*ids):
    text = sheet.HEADER + sheet.rows([Leaf(name, name, "failed", None) for name in ids])
    results = [
        entry[2] for batch in read(io.BytesIO(text.replace(b",failed,", b",failure,"))) for entry in batch.entries()
    ]
    return [(result.parent_id, result.child_id) for result in results]


MISREAD = ["=1+1", "+1", "-1", "@a", "\t=1", "\uff1d1", '=HYPERLINK("x","y")', '="a"', "'a", " a", "a ", "#N/A", "TRUE"]
MISREAD += ["007", "101.0", "123456789012", "1e5", "1.2E+17", "5%", "$5", "1/2", "2027-01-02T10:00:00Z", "MAR1", "3 pm"]
MISREAD += ["NULL", "\\N", "nan"]
PLAIN = ["0", "17", "12345678901", "tx-4", "t1", "e1", "550e8400-e29b-41d4-a716-446655440000", "acme/0001/JAN", "é"]
PLAIN += ["a,b", 'say "a"', "a\nb", "a;b", "may"]


@pytest.mark.parametrize("text", MISREAD)
def test_an_id_that_a_spreadsheet_would_change_or_run_becomes_a_text_constant(text):
    constant = '="' + text.replace('"', '""') + '"'
    assert cells(text, text) == [constant, constant, "failed", ""]


@pytest.mark.parametrize("text", PLAIN)
def test_any_other_text_stays_as_it_is(text):
    assert cells(text, text, text) == [text, text, "failed", text]


@pytest.mark.parametrize(
    ("reason", "cell"), [("=1+1", "'=1+1"), ("\r@a", "'\r@a"), ("-" * 1000, "'" + "-" * 1000), ("0012", '="0012"')]
)
def test_a_reason_stays_text(reason, cell):
    assert cells(reason=reason)[3] == cell


def test_the_reader_gives_the_ids_back():
    assert read_back(*MISREAD, *PLAIN) == [(name, name) for name in (*MISREAD, *PLAIN)]


@settings(max_examples=200, deadline=None)
@given(st.text("=\"',;+-.01eE \t\n\xa0aN#\\", min_size=1, max_size=8))
def test_the_reader_gives_any_id_back(name):
    assert read_back(name) == [(name, name)]
