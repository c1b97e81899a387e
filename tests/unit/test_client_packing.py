import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from processor.client import packing
from processor.messages import limits
from processor.messages.inputs import Register
from processor.messages.records import Record
from processor.rules import Simulator


def apply(values):
    rules = Simulator()
    rules.feed([Record(b"p", value, 0, 0, 0) for value in values])
    return rules


@settings(derandomize=True, max_examples=150, deadline=None)
@given(st.integers(0, 20), st.integers(0, 20), st.integers(0, 100), st.integers(1, 9), st.integers(110, 200))
def test_where_results_are_cut_changes_neither_the_verdict_nor_the_summary(good, bad, percentage, entries, room):
    register = packing.checked(Register(parent_id="p", expected=good + bad, threshold_percentage=percentage))
    children = [f"s{n}" for n in range(good)], {f"f{n}": "why" for n in range(bad)}
    whole = apply([register, *packing.pack_results("p", *children)])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(packing, "ENTRIES_A_RECORD", entries)
        patch.setattr(limits, "VALUE_BYTES", room)
        values = list(packing.pack_results("p", *children))
    cut = apply([register, *values])
    assert len(values) >= (good + bad) / entries
    assert all(len(value) <= room for value in values)
    assert cut.summaries == whole.summaries != []
    assert not cut.rejects


def test_the_longest_ids_and_reasons_still_fit_in_records():
    ids = [f"{n:\x01>256}" for n in range(3000)]
    values = [
        *packing.pack_register(Register(parent_id="p", expected=3000), ids),
        *packing.pack_results("p", ids[1000:], dict.fromkeys(ids[:1000], "x" * 5000)),
    ]
    rules = apply(values)
    assert max(map(len, values)) <= limits.VALUE_BYTES
    assert not rules.rejects
    assert [(summary.succeeded, summary.failed) for summary in rules.summaries] == [(2000, 1000)]
    assert rules.parents["p"].declared_count == 3000


def test_the_client_does_not_load_faust():
    code = "import sys, processor.client; print({'faust', 'rocksdict', 'aiokafka'} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "{'aiokafka'}\n"
