"""The benchmarks' check can fail, and their answers are those of the product's rules."""

# ruff: noqa: RUF001
import subprocess
from dataclasses import replace
from pathlib import Path

import msgspec
import pytest

from tests.benchmarks.audit import Answers, WrongRunError, decode_answer, judge
from tests.benchmarks.contenders import THRESHOLD
from tests.benchmarks.page import with_tables
from tests.benchmarks.results import Results
from tests.benchmarks.workloads import FAILED, KINDS, PASSED, SHAPES, Workload

RIGHT = Workload(SHAPES["small"], results=100, seed=1).answers()


def altered(answer, **fields):
    return msgspec.structs.replace(answer, **fields)


def test_right_output_passes_in_any_order():
    judge(RIGHT, Answers(RIGHT.outcomes[::-1], RIGHT.summaries[::-1]))


@pytest.mark.parametrize("kind", ["outcomes", "summaries"])
@pytest.mark.parametrize(
    ("fault", "spoil"),
    [
        ("lost", lambda first, second: [second]),
        ("lost", lambda first, second: [second, second]),
        ("repeated", lambda first, second: [first, second, first]),
        ("wrong", lambda first, second: [altered(first, succeeded=first.succeeded + 1), second]),
        (
            "wrong",
            lambda first, second: [altered(first, outcome=FAILED if first.outcome == PASSED else PASSED), second],
        ),
        ("wrong", lambda first, second: [first, second, altered(first, parent_id="stranger")]),
    ],
)
def test_names_each_fault(kind, fault, spoil):
    right = getattr(RIGHT, kind)
    with pytest.raises(WrongRunError, match=f"1 {fault} {kind}"):
        judge(RIGHT, replace(RIGHT, **{kind: spoil(*right[:2]) + right[2:]}))


def test_a_reject_is_a_fault():
    with pytest.raises(WrongRunError, match="1 rejects, not 0"):
        judge(RIGHT, replace(RIGHT, rejects=1))


def test_a_wrong_run_takes_the_speed_of_its_test_away(tmp_path):
    results = Results(tmp_path / "performance.json")
    results.tests = {"files": {"threshold": [{"rate": 600.0}], "streams": [{"rate": 100.0}]}}
    assert "| ≥ 5× | ≥ 10× | 6× | needed |" in with_tables("<!-- table: targets -->\n", results)
    results.tests["files"]["threshold"].append({"error": "1 lost outcomes"})
    assert "files | ≥ 5× | ≥ 10× | not measured |" in with_tables("<!-- table: targets -->\n", results)


def test_the_page_shows_the_stored_figures():
    docs = Path(__file__).parents[2] / "docs"
    page = (docs / "performance.md").read_text(encoding="utf-8")
    assert page == with_tables(page, Results(docs / "performance.json")), "run: make bench ARGS='report --publish'"


def test_replay_agrees_with_the_answers():
    mixed = replace(KINDS["mixed"], children=20)
    shapes = [*SHAPES.values(), mixed, replace(mixed, pack=5), replace(mixed, fan_outs=(4, 3))]
    workloads = [Workload(shape, results=2000, seed=seed) for seed, shape in enumerate(shapes)]
    lines = b"\n".join(value for workload in workloads for _, value in workload.records())
    output = subprocess.run([THRESHOLD, "replay", "--json", "-"], input=lines, capture_output=True, check=True).stdout
    expected = sum((workload.answers() for workload in workloads), Answers())
    judge(Answers(expected.outcomes), Answers(list(map(decode_answer, output.splitlines()))))
