"""The auditor passes right totals, corrections and repairs from above, and names each wrong one."""

import pytest

from tests.faults.auditor import audit
from tests.faults.history import History
from tests.faults.model import FAILED, PASSED, WITH_ERRORS
from tests.faults.plan import rfc3339
from tests.faults.test_auditor import DEADLINE_MS, ENDED_MS, expired, failure, register, sent, success, written

ONE = {"expected": 1, "required": 1, "succeeded": 1}
PAID = [sent(0, register(2, reports_to="p"), parent="b"), *(sent(n, success(n), parent="b") for n in (1, 2))]
FILE = sent(3, register(1), at_ms=500, acknowledged_ms=600)


def totals(succeeded=2, failed=0, expected=2):
    return {"expected": expected, "succeeded": succeeded, "failed": failed, "pending": expected - succeeded - failed}


def found(sends, outcomes, summaries, ending=None):
    """The look-ups are the last outputs, with the changes that `ending` gives for each parent."""
    rows = {each.value["parent_id"]: {"totals": None, **each.value} for each in [*outcomes, *summaries]}
    standings = {name: row | (ending or {}).get(name, {}) for name, row in rows.items()}
    anomalies = audit(History(sends, outcomes, summaries, ENDED_MS, standings))
    return [f"{each.kind} {each.subject} {each.parent_id}" for each in anomalies]


@pytest.mark.parametrize(
    ("in_summary", "at_the_end", "anomalies"),
    [
        (totals(), totals(), []),
        (totals(1), totals(), ["wrong totals p"]),
        (totals(1, 1), totals(), ["wrong totals p"]),
        (totals() | {"pending": 1}, totals(), ["wrong totals p"]),
        (None, totals(), ["wrong totals p"]),
        (totals(4, expected=4), totals(), ["wrong totals p"]),
        (totals(), totals(3), ["wrong look-up p"]),
        (totals(), None, ["wrong look-up p"]),
    ],
)
def test_totals_must_be_the_sum_of_the_leaves(in_summary, at_the_end, anomalies):
    outputs = [written(parent_id="b"), written(**ONE, totals=in_summary)]
    assert found([*PAID, FILE], outputs, outputs, {"p": {"totals": at_the_end}}) == anomalies


def test_a_summary_must_wait_for_the_level_below():
    sends = [sent(0, register(2, min_successes=1, reports_to="p"), parent="b"), PAID[2], FILE]
    outcomes = [written(parent_id="b", required=1, succeeded=1, pending=1), written(**ONE, totals=totals(1))]
    assert found(sends, outcomes, []) == []
    assert set(found(sends, outcomes, outcomes[1:])) == {"premature summary p"}


@pytest.mark.parametrize(
    ("acknowledged_ms", "failed", "anomalies"), [(2100, 1, []), (2100, 0, ["wrong look-up b"]), (9000, 0, [])]
)
def test_a_correction_must_count_while_the_children_are_kept(acknowledged_ms, failed, anomalies):
    correction = sent(4, failure(1) | {"revision": 2}, parent="b", at_ms=2000, acknowledged_ms=acknowledged_ms)
    stale = sent(5, success(1) | {"revision": 1}, parent="b", at_ms=2000, acknowledged_ms=acknowledged_ms)
    outputs = [written(parent_id="b"), written(**ONE, totals=totals())]
    ending = {"b": totals(2 - failed, failed), "p": {"totals": totals(2 - failed, failed)}}
    assert found([*PAID, FILE, correction, stale], outputs, outputs, ending) == anomalies


@pytest.mark.parametrize(
    ("outcome", "copies", "kind"), [(PASSED, 1, None), (WITH_ERRORS, 1, "wrong"), (PASSED, 2, "repeated")]
)
def test_a_verdict_by_leaves_must_follow_from_the_totals(outcome, copies, kind):
    sends = [*PAID, sent(3, register(1, count="leaves"))]
    outputs = [written(parent_id="b"), *[written(expected=1, outcome=outcome, totals=totals())] * copies]
    assert found(sends, outputs, outputs) == ([f"{kind} outcome p", f"{kind} summary p"] if kind else [])
    assert found(sends, outputs[:1], outputs[:1]) == ["lost outcome p", "lost summary p"]


def test_a_cancel_must_reach_the_level_below():
    sends = [*PAID[:2], FILE, sent(4, {"type": "cancel"}, at_ms=2000, acknowledged_ms=2100)]
    at = {"decided_at": rfc3339(2000), "closed_at": rfc3339(2000), "source": {"partition": 0, "offset": 4}}
    cancelled = {"outcome": FAILED, "reason": "cancelled", "closed_by": "cancelled", "pending": 1, **at}
    file = written(**ONE | {"succeeded": 0}, **cancelled, totals=totals(1))
    outputs = [file, written(parent_id="b", succeeded=1, **cancelled)]
    assert found(sends, outputs, outputs) == []
    assert {"lost outcome b", "lost summary b"} <= set(found(sends, [file], [file]))


@pytest.mark.parametrize(
    ("moved_ms", "anomalies"), [(1000, set()), (0, {"premature outcome b", "premature summary b"})]
)
def test_an_amended_cut_off_must_move_the_level_below(moved_ms, anomalies):
    def failed_at(at_ms, **fields):
        return expired(decided_at=rfc3339(at_ms), closed_at=rfc3339(at_ms), deadline=rfc3339(at_ms), **fields)

    sends = [
        sent(0, register(2, deadline=rfc3339(DEADLINE_MS), reports_to="p"), parent="b"),
        PAID[1],
        sent(3, register(1, deadline=rfc3339(DEADLINE_MS))),
        sent(4, {"type": "amend", "revision": 1, "extend_seconds": 1}, at_ms=2000, acknowledged_ms=2100),
    ]
    counts = ONE | {"succeeded": 0, "failed": 1, "pending": 0, "totals": totals(1)}
    counts["failed_children"] = [{"child_id": "b", "reason": "deadline"}]
    file = failed_at(DEADLINE_MS + moved_ms, reason="threshold_unreachable", closed_by="complete", **counts)
    outputs = [failed_at(DEADLINE_MS + moved_ms, parent_id="b"), file]
    assert set(found(sends, outputs, outputs, {"p": {"deadline": rfc3339(DEADLINE_MS + 1000)}})) == anomalies
