"""The benchmarks' check can fail, and their answers are those of the product's rules."""

import subprocess
from dataclasses import replace

import msgspec
import pytest

from tests.benchmarks.audit import Answers, WrongRunError, decode_answer, judge
from tests.benchmarks.contenders import THRESHOLD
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


def test_replay_agrees_with_the_answers():
    mixed = replace(KINDS["mixed"], children=20)
    shapes = [*SHAPES.values(), mixed, replace(mixed, pack=5), replace(mixed, fan_outs=(4, 3))]
    workloads = [Workload(shape, results=2000, seed=seed) for seed, shape in enumerate(shapes)]
    lines = b"\n".join(value for workload in workloads for _, value in workload.records())
    output = subprocess.run([THRESHOLD, "replay", "--json", "-"], input=lines, capture_output=True, check=True).stdout
    expected = sum((workload.answers() for workload in workloads), Answers())
    judge(Answers(expected.outcomes), Answers(list(map(decode_answer, output.splitlines()))))
