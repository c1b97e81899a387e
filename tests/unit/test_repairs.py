"""`cancel`, `resolve_remaining` and `amend`: how they travel down, their guards and their history, case by case."""

import json

import pytest

from processor.messages.records import Record
from tests.unit.check import FAILED, PASSED, WITH_ERRORS, amend, at, register, result, totals
from tests.unit.logs import START_MS

CLASH = "conflicting_registration"
CANCEL = {"type": "cancel", "by": "ops-3", "reason": "withdrawn"}
RESOLVE = {"type": "resolve_remaining", "status": "success", "by": "ops-3", "reason": "confirmed by phone"}


def test_a_cancelled_files_batches_do_not_go_on_to_pass(check):
    check.file((register(2), "a+"), (register(1), "a+"))
    check.play(CANCEL, 1, parent="file")
    assert (check.verdicts("b1"), check.rejects) == ([PASSED], [])
    assert check.shows("b0", "outcome", "reason", "by", "note") == (FAILED, "cancelled", "ops-3", "withdrawn")
    assert check.summary("file")["totals"] == totals(3, 2, 0, 1)
    check.play("b+", parent="b0")
    assert (check.verdicts("b0"), check.reject_codes()) == ([FAILED], ["late"])


def test_a_cancel_goes_down_from_a_closed_file_and_through_a_closed_level(check):
    check.file((register(1, deadline=at(5)),), deadline=at(4))
    check.play(register(1, reports_to="b0"), 60, parent="part")
    check.play(CANCEL, 1, parent="file")
    assert [check.shows(name, "closed_by") for name in ("file", "b0", "part")] == ["deadline", "deadline", "cancelled"]
    assert check.reject_codes() == ["late"]  # The roll-up of the deadline, from before the cancel.


def test_a_batch_that_joins_a_cancelled_file_is_cancelled_unless_it_has_decided(check):
    check.play(CANCEL, 1, parent="file")
    check.play(register(1, reports_to="file"), 1, parent="open")
    check.play(result("a+", expected=1, reports_to="file"), 1, parent="decided")
    assert (check.verdicts("open"), check.verdicts("decided"), check.rejects) == ([FAILED], [PASSED], [])


@pytest.mark.parametrize("repair", [CANCEL, amend(extend_seconds=60)])
def test_without_below_a_repair_concerns_one_parent(check, repair):
    check.file((register(1, deadline=at(5)),), deadline=at(5))
    check.play(repair | {"below": False}, 1, parent="file")
    assert len(check.shows("file", "history")) == 1
    assert check.shows("b0", "is_open", "deadline", "history") == (True, at(5), [])


@pytest.mark.parametrize("repair", [CANCEL | {"must_exist": True}, RESOLVE | {"must_exist": True}, amend(expected=2)])
@pytest.mark.parametrize("has_joined", [False, True])
def test_a_mistyped_id_does_not_fail_a_future_file(check, repair, has_joined):
    if has_joined:
        check.play(register(1, reports_to="file"), parent="b0")
    check.play(repair, 1, parent="file")
    check.file((register(1), "a+"))
    assert (check.verdicts("file"), check.reject_codes()) == ([PASSED], ["unknown_parent"])


def test_resolve_does_not_pass_a_file_over_its_open_batches(check):
    check.file((register(2), "a+"))
    check.play(RESOLVE, 1, parent="file")
    assert (check.outcomes, check.reject_codes(), check.shows("file", "history")) == ([], ["levels_open"], [])


def test_resolve_is_refused_for_an_open_parent_at_any_depth(check):
    check.play(register(2), parent="file")
    check.play(register(2, 50, reports_to="file"), "fee+", parent="decided")
    check.play(register(1, reports_to="decided"), parent="open")
    check.play(RESOLVE, 1, parent="file")
    assert (check.verdicts("file"), check.reject_codes()) == ([], ["levels_open"])


def test_the_answer_to_a_cancel_is_no_reject_though_the_batch_was_resolved(check):
    check.file((register(1),))
    check.play(RESOLVE | {"below": False}, 1, CANCEL, 1, parent="file")
    assert (check.verdicts("file"), check.verdicts("b0"), check.rejects) == ([PASSED], [FAILED], [])


def test_resolve_without_below_counts_open_batches_as_children_and_says_who_did_it(check):
    check.file((register(2), "a+"))
    check.play(RESOLVE | {"below": False}, 1, parent="file")
    summary = check.summary("file")
    assert [summary[name] for name in ("outcome", "resolved", "by")] == [PASSED, 1, "ops-3"]
    assert (summary["totals"], check.shows("b0", "is_open")) == (totals(2, 1, 0, 1), True)


def test_resolved_leaves_count_above_and_carry_the_reason(check):
    check.file((register(3, children=["a", "b", "c"]), "a+", RESOLVE | {"status": "failure", "succeeded": ["b"]}, 1))
    assert check.shows("b0", "resolved", "failed_children") == (1, [{"child_id": "c", "reason": "confirmed by phone"}])
    assert check.summary("file")["totals"] == totals(3, 2, 1, 0)


def test_extending_a_files_cut_off_extends_its_batches(check):
    check.file((register(1, deadline=at(5)),), (register(1, deadline=at(3)),), (register(1),), deadline=at(5))
    check.play(register(1, deadline=at(4), reports_to="b2"), parent="part")
    check.play(amend(extend_seconds=1800), amend(extend_seconds=1800), 60, parent="file")
    deadlines = [check.shows(name, "deadline") for name in ("file", "b0", "b1", "b2", "part")]
    assert deadlines == [at(1805), at(1805), at(1803), None, at(1804)]
    for name in ("b0", "b1", "part"):
        check.play("a+", parent=name)
    assert (check.verdicts("file"), check.rejects) == ([PASSED], [])


def test_an_extension_is_not_lost_to_an_outage_on_its_way_through_a_closed_level(check):
    check.file((register(1, deadline=at(1)),), (register(1),), deadline=at(20), decide="when_complete")
    check.play(register(1, deadline=at(5), reports_to="b0"), 2, parent="part")
    check.fold([Record(b"file", json.dumps(amend(extend_seconds=100)).encode(), START_MS + 3000, 9, 0)])
    check.play(60)
    assert check.shows("part", "is_open", "deadline") == (True, at(105))


def test_an_earlier_cut_off_holds_against_producers_that_repeat_the_old_one(check):
    batch = register(2, 50, decide="when_complete", deadline=at(50))
    check.file((batch, "a+"), deadline=at(50))
    check.play(amend(deadline=at(5)), 1, register(deadline=at(50)), parent="file")
    check.play(batch, 5, parent="b0")
    assert (check.shows("b0", "closed_at"), check.verdicts("file"), check.rejects) == (at(5), [WITH_ERRORS], [])


@pytest.mark.parametrize("seconds", [-1, 5])
def test_an_earlier_cut_off_fires_from_the_bottom_up_after_an_outage(check, seconds):
    check.file((register(2, 50, decide="when_complete", deadline=at(50)), "a+", 10), deadline=at(50))
    check.fold([Record(b"file", json.dumps(amend(deadline=at(11 + seconds))).encode(), START_MS + 11_000, 9, 0)])
    check.play(60)
    assert check.shows("b0", "closed_at") == at(11 + seconds)
    assert check.verdicts("file") == [WITH_ERRORS]


@pytest.mark.parametrize(
    ("amendment", "verdict"),
    [({"expected": 2}, FAILED), ({"threshold_percentage": 25}, WITH_ERRORS), ({"min_successes": 1}, WITH_ERRORS)],
)
def test_the_check_runs_again_after_an_amend_and_the_old_terms_may_be_repeated(check, amendment, verdict):
    check.play(register(4, 75), "a+ b-", amend(**amendment), 1, register(4, 75))
    assert (check.verdicts(), check.rejects) == ([verdict], [])


@pytest.mark.parametrize(
    ("steps", "codes", "expected"),
    [
        ([amend(2, expected=5), amend(1, expected=6)], [], 5),
        ([amend(1, expected=5), amend(1, expected=5, by="another")], [], 5),
        ([amend(1, expected=5), amend(1, expected=6)], [CLASH], 5),
        ([amend(1, expected=5), amend(2, expected=3)], [], 3),
        ([amend(expected=5), 1, register(6)], [CLASH], 5),
        (["a+ b+", amend(expected=1)], [CLASH], 3),
        ([amend(min_successes=4)], [CLASH], 3),
        ([amend(expected=5, extend_seconds=60)], [CLASH], 3),
        (["a-", amend(expected=5)], ["late"], 3),
        ([CANCEL, amend(deadline=at(60))], ["late"], 3),
        ([register(deadline=at(5)), 6, amend(extend_seconds=60)], ["late"], 3),
        ([amend(None, expected=5)], ["malformed"], 3),
        ([amend()], ["malformed"], 3),
    ],
)
def test_what_an_amend_may_change(check, steps, codes, expected):
    check.play(register(3), *steps, 1)
    assert (check.reject_codes(), check.shows("p", "expected")) == (codes, expected)


def test_with_no_deadline_above_nothing_below_moves(check):
    check.file((register(1, deadline=at(5)),))
    check.play(amend(extend_seconds=60), 1, parent="file")
    assert (check.shows("b0", "deadline"), check.reject_codes()) == (at(5), [CLASH])


def test_the_history_says_who_changed_what_and_from_where(check):
    check.file((register(1, deadline=at(5)),), deadline=at(5))
    check.play(amend(7, extend_seconds=60, by="ops-3", reason="bank is slow"), 1, parent="file")
    entry = {"type": "amend", "at": at(0), "by": "ops-3", "reason": "bank is slow"}
    entry["changes"] = {"deadline": [at(5), at(65)]}
    own = entry | {"via": None, "changes": entry["changes"] | {"revision": [None, 7]}}
    assert check.shows("file", "revision", "history") == (7, [own])
    assert check.shows("b0", "revision", "history") == (None, [entry | {"via": "file"}])


def test_the_history_keeps_the_last_twenty(check):
    check.play(register(1), *(amend(number, expected=number, by=number) for number in range(2, 30)), 1)
    check.restart(wipe=True)
    assert [each["by"] for each in check.shows("p", "history")] == [str(number) for number in range(10, 30)]
