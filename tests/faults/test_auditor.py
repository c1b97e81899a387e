"""The auditor passes right histories, and names what is wrong with each bad one."""

import random
from collections import Counter

import pytest

from tests.faults.auditor import audit
from tests.faults.history import Fate, History, Output, Send
from tests.faults.plan import DAY_SECONDS, family, rfc3339

PASSED, WITH_ERRORS, FAILED = "THRESHOLD_PASSED", "THRESHOLD_PASSED_WITH_ERRORS", "THRESHOLD_FAILED"
DEADLINE_MS, ENDED_MS = 5000, 10_000
FAST_MS = 2 * 10**12


def sent(offset, message, *, parent="p", partition=0, at_ms=1000, acknowledged_ms=1100, skewed_ms=None):
    return Send(parent, message, at_ms, Fate.ACKNOWLEDGED, acknowledged_ms, [(partition, offset)], skewed_ms)


def register(expected, **terms):
    return {"type": "register", "expected": expected, **terms}


def success(child):
    return {"child_id": child, "status": "success"}


def failure(child):
    return {"child_id": child, "status": "failure", "reason": "AC04"}


def written(appended_ms=9000, **fields):
    """Serves as an outcome and as a summary. By default, of two children that both succeeded."""
    value = {
        "parent_id": "p",
        "outcome": PASSED,
        "reason": "threshold_reached",
        "expected": 2,
        "required": 2,
        "succeeded": 2,
        "failed": 0,
        "pending": 0,
        "failed_children": [],
        "source": {"partition": 0, "offset": 2},
        "decided_at": rfc3339(1000),
        "closed_by": "complete",
        "closed_at": rfc3339(1000),
        "missing_children": None,
    }
    return Output(value | fields, appended_ms)


def expired(**fields):
    at = rfc3339(DEADLINE_MS)
    common = {"outcome": FAILED, "reason": "deadline", "succeeded": 1, "pending": 1, "source": None}
    return written(**common | {"decided_at": at, "closed_by": "deadline", "closed_at": at} | fields)


def found(sends, outcomes, summaries):
    return [f"{anomaly.kind} {anomaly.subject}" for anomaly in audit(History(sends, outcomes, summaries, ENDED_MS))]


BOTH_SUCCEED = [sent(0, register(2)), sent(1, success("a")), sent(2, success("b"))]
ONE_IN_TIME = [sent(0, register(2, deadline=rfc3339(DEADLINE_MS))), sent(1, success("a"))]


@pytest.mark.parametrize(
    ("outcomes", "summaries", "anomalies"),
    [
        ([written()], [written()], []),
        ([], [written()], ["lost outcome"]),
        ([written()], [], ["lost summary"]),
        ([written(), written()], [written()], ["repeated outcome"]),
        ([written()], [written(), written()], ["repeated summary"]),
        ([written(outcome=WITH_ERRORS)], [written()], ["wrong outcome"]),
        ([written(source={"partition": 0, "offset": 1})], [written()], ["wrong outcome"]),
        ([written()], [written(succeeded=3)], ["wrong summary"]),
        ([written(succeeded=1, pending=1)], [written()], ["premature outcome"]),
        ([written()], [written(succeeded=1, pending=1)], ["premature summary"]),
    ],
)
def test_names_each_anomaly(outcomes, summaries, anomalies):
    assert found(BOTH_SUCCEED, outcomes, summaries) == anomalies


def test_a_repeat_counted_twice_is_premature():
    sends = [*BOTH_SUCCEED[:2], sent(2, success("a"))]
    assert found(sends, [], []) == []
    assert found(sends, [written()], [written()]) == ["premature outcome", "premature summary"]


def test_an_aborted_send_must_not_count():
    sends = [*BOTH_SUCCEED[:2], Send("p", success("b"), 1000, Fate.FAILED)]
    assert found(sends, [written()], []) == ["premature outcome"]


def test_an_unknown_send_counts_just_when_the_input_holds_it():
    absent, present = Send("p", success("b"), 1000), Send("p", success("b"), 1000, places=[(0, 2)])
    assert found([*BOTH_SUCCEED[:2], absent], [], []) == []
    assert found([*BOTH_SUCCEED[:2], present], [], []) == ["lost outcome", "lost summary"]


def test_the_input_must_agree_with_what_the_producer_was_told():
    assert found([Send("p", success("a"), 1000, Fate.ACKNOWLEDGED)], [], []) == ["lost input"]
    assert found([Send("p", success("a"), 1000, Fate.FAILED, places=[(0, 0)])], [], []) == ["wrong input"]


def test_a_deadline_must_fire_and_not_before_its_time():
    assert found(ONE_IN_TIME, [expired()], [expired()]) == []
    assert found(ONE_IN_TIME, [], []) == ["lost outcome", "lost summary"]
    early = expired(appended_ms=DEADLINE_MS - 1)
    assert found(ONE_IN_TIME, [early], [early]) == ["premature outcome", "premature summary"]


@pytest.mark.parametrize(
    ("acknowledged_ms", "anomalies"),
    [(DEADLINE_MS - 1, ["premature outcome", "premature summary"]), (DEADLINE_MS + 1, [])],
)
def test_a_deadline_must_wait_for_a_result_that_kafka_held_before_it(acknowledged_ms, anomalies):
    sends = [*ONE_IN_TIME, sent(0, success("b"), partition=1, acknowledged_ms=acknowledged_ms)]
    assert found(sends, [expired()], [expired()]) == anomalies


def test_a_result_stamped_after_the_deadline_must_not_count():
    sends = [*ONE_IN_TIME, sent(2, success("b"), at_ms=6000, acknowledged_ms=6100)]
    passed = written(decided_at=rfc3339(6000), closed_at=rfc3339(6000))
    assert found(sends, [passed], [passed]) == ["wrong outcome", "wrong summary"]


def test_a_roll_up_must_arrive_and_a_deadline_must_wait_for_it():
    below = [sent(2, register(0, reports_to="p"), parent="b")]
    empty = written(parent_id="b", reason="empty", expected=0, required=0, succeeded=0)
    assert found(BOTH_SUCCEED[:2] + below, [empty, written()], [empty, written()]) == []
    assert found(BOTH_SUCCEED[:2] + below, [empty], [empty]) == ["lost outcome", "lost summary"]
    outputs = [empty, expired()]
    assert found(ONE_IN_TIME + below, outputs, outputs) == ["premature outcome", "premature summary"]


def three_levels(middle_deadline_ms, batch_acknowledged_ms=1100):
    """A file and a batch with one cut-off, and a group between them. The batch passes at the cut-off."""
    cut_off = rfc3339(DEADLINE_MS)
    middle = {"deadline": rfc3339(middle_deadline_ms)} if middle_deadline_ms else {}
    batch = register(2, threshold_percentage=50, decide="when_complete", deadline=cut_off, reports_to="group")
    sends = [
        sent(0, register(1, deadline=cut_off)),
        sent(1, register(1, reports_to="p", **middle), parent="group"),
        sent(2, batch, parent="batch", acknowledged_ms=batch_acknowledged_ms),
        sent(3, success("a"), parent="batch"),
    ]
    return sends, [expired(parent_id="batch", outcome=WITH_ERRORS, required=1), passed_at_the_cut_off("group")]


def passed_at_the_cut_off(parent_id):
    counts = {"expected": 1, "required": 1, "pending": 0}
    return expired(parent_id=parent_id, outcome=WITH_ERRORS, reason="threshold_reached", closed_by="complete", **counts)


@pytest.mark.parametrize("middle_deadline_ms", [DEADLINE_MS, DEADLINE_MS + 1000, None])
def test_a_deadline_must_wait_for_the_deadlines_below(middle_deadline_ms):
    sends, below = three_levels(middle_deadline_ms)
    bottom_up = [*below, passed_at_the_cut_off("p")]
    assert found(sends, bottom_up, bottom_up) == []
    file_first = [*below, expired(expected=1, required=1, succeeded=0)]
    assert found(sends, file_first, file_first) == ["premature outcome", "premature summary"]


def test_a_roll_up_must_not_slip_in_ahead_of_the_deadline_that_makes_it_late():
    sends = [
        sent(0, register(1, deadline=rfc3339(DEADLINE_MS))),
        sent(0, register(0, reports_to="p"), parent="b", partition=1, at_ms=6000, acknowledged_ms=6100),
    ]
    at = {"decided_at": rfc3339(6000), "closed_at": rfc3339(6000), "source": {"partition": 1, "offset": 0}}
    empty = written(parent_id="b", reason="empty", expected=0, required=0, succeeded=0, **at)
    right = [empty, expired(expected=1, required=1, succeeded=0)]
    assert found(sends, right, right) == []
    slipped = [empty, written(expected=1, required=1, succeeded=1, source={"partition": 0, "offset": 0})]
    assert found(sends, slipped, slipped) == ["premature outcome", "premature summary"]


def test_a_result_must_not_be_late_for_overtaking_its_extension():
    extension = sent(0, {"type": "register", "deadline": rfc3339(8000)}, partition=1)
    sends = [*ONE_IN_TIME, extension, sent(2, success("b"), at_ms=6000, acknowledged_ms=6100)]
    passed = written(decided_at=rfc3339(6000), closed_at=rfc3339(6000))
    assert found(sends, [passed], [passed]) == []
    failed = expired(decided_at=rfc3339(8000), closed_at=rfc3339(8000))
    assert found(sends, [failed], [failed]) == ["premature outcome", "premature summary"]


def test_a_cancel_must_not_overtake_earlier_results():
    sends = [*BOTH_SUCCEED, sent(0, {"type": "cancel"}, partition=1, at_ms=2000, acknowledged_ms=2100)]
    assert found(sends, [written()], [written()]) == []
    at = {"decided_at": rfc3339(2000), "closed_at": rfc3339(2000), "source": {"partition": 1, "offset": 0}}
    cancelled = written(outcome=FAILED, reason="cancelled", succeeded=1, pending=1, closed_by="cancelled", **at)
    assert found(sends, [cancelled], [cancelled]) == ["premature outcome", "premature summary"]


def test_a_deadline_need_not_wait_for_a_batch_that_reached_kafka_after_it():
    sends, below = three_levels(None, batch_acknowledged_ms=DEADLINE_MS + 1)
    file_first = [*below, expired(expected=1, required=1, succeeded=0)]
    assert found(sends, file_first, file_first) == []


@pytest.mark.parametrize("skewed_ms", [-1, 1, FAST_MS])
def test_a_wrong_clock_gives_way_to_the_moment_of_reading(skewed_ms):
    sends = [
        sent(0, register(2, timeout_seconds=600)),
        sent(1, success("a")),
        sent(2, success("b"), skewed_ms=skewed_ms),
    ]
    read = written(decided_at=rfc3339(3000), closed_at=rfc3339(3000))
    assert found(sends, [read], [read]) == []
    believed = written(decided_at=rfc3339(skewed_ms), closed_at=rfc3339(skewed_ms))
    assert found(sends, [believed], [believed]) == ["wrong outcome", "wrong summary"]
    assert found(sends, [], []) == ["lost outcome", "lost summary"]
    assert found(sends[:2], [], []) == []


def test_a_stamp_from_before_2000_is_not_late_however_late_it_is_read():
    sends = [*ONE_IN_TIME, sent(2, success("b"), skewed_ms=-1)]
    read = written(decided_at=rfc3339(8000), closed_at=rfc3339(8000))
    assert found(sends, [read], [read]) == []
    assert found(sends, [expired()], [expired()]) == ["premature outcome", "premature summary"]


@pytest.mark.parametrize(
    ("kept", "anomalies"), [("é" * 999 + "…", []), ("é" * 1001, ["wrong outcome"])], ids=["cut", "whole"]
)
def test_a_long_reason_must_be_cut(kept, anomalies):
    sends = [sent(0, register(2)), sent(2, failure("a") | {"reason": "é" * 1001})]
    counts = {"succeeded": 0, "failed": 1, "pending": 1, "failed_children": [{"child_id": "a", "reason": kept}]}
    assert found(sends, [written(outcome=FAILED, reason="threshold_unreachable", **counts)], []) == anomalies


@pytest.mark.parametrize(("partition", "anomalies"), [(0, ["wrong outcome", "wrong summary"]), (1, [])])
def test_records_may_overtake_only_across_partitions(partition, anomalies):
    sends = [sent(0, register(1)), sent(1, failure("a")), sent(2, success("a"), partition=partition)]
    passed = written(expected=1, required=1, succeeded=1, source={"partition": partition, "offset": 2})
    assert found(sends, [passed], [passed]) == anomalies


def test_the_summary_must_tell_the_same_story_as_the_outcome():
    sends = [sent(0, register(1)), sent(1, failure("a")), sent(2, success("a"), partition=1)]
    one = {"expected": 1, "required": 1}
    passed = written(**one, succeeded=1, source={"partition": 1, "offset": 2})
    failed_children = [{"child_id": "a", "reason": "AC04"}]
    failed = written(
        **one, outcome=FAILED, reason="threshold_unreachable", succeeded=0, failed=1, failed_children=failed_children
    )
    assert found(sends, [passed], [failed]) == ["wrong summary"]


def test_a_seed_gives_one_plan_with_every_kind_of_message_and_route():
    def plan(seed):
        rng = random.Random(seed)
        return [step for number in range(100) for step in family(rng, f"p{number}", 0)]

    steps = plan(1)
    assert steps == plan(1) != plan(2)
    assert len(Counter(step.route for step in steps)) == 6
    kinds = {step.send.message.get("type", "result") for step in steps}
    assert kinds == {"result", "register", "results", "resolve_remaining", "cancel", "amend"}
    names = {name for step in steps for name in step.send.message}
    assert {"deadline", "timeout_seconds", "reports_to", "revision", "count"} <= names
    assert {-1, 2000 * DAY_SECONDS} <= {step.send.skewed_ms for step in steps}
    assert max(len(step.send.message.get("reason", "")) for step in steps) > 1000
