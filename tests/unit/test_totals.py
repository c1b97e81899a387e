"""Totals over the leaves, summaries that wait for them, and `count: leaves`, case by case."""

import json

import pytest

from processor.messages.records import Record
from tests.unit.check import FAILED, PASSED, WITH_ERRORS, at, register, result, totals
from tests.unit.logs import START_MS

DAY_SECONDS = 86_400


def payments(succeeded, failed=0):
    return {"type": "results", "succeeded": [*range(succeeded)], "failed": [*range(succeeded, succeeded + failed)]}


def test_a_file_whose_batches_all_passed_shows_its_failed_payments(check):
    check.file(*[(register(1000, 90), payments(1000 - failed, failed)) for failed in [62] * 19 + [58]])
    summary = check.summary("file")
    assert (summary["succeeded"], summary["failed"]) == (20, 0)
    assert summary["totals"] == totals(20_000, 18_764, 1236, 0)


def test_a_file_with_no_finished_batch_shows_its_progress(check):
    check.file(*[(register(10), payments(9))] * 2)
    assert check.shows("file", "succeeded", "totals") == (0, totals(20, 18, 0, 2))


@pytest.mark.parametrize(("count", "verdict", "required"), [("children", FAILED, 2), ("leaves", WITH_ERRORS, 952)])
def test_1001_of_1002_payments_pass_a_file_that_counts_leaves(check, count, verdict, required):
    check.file((register(1000, 95), payments(1000)), (register(2, 95), "a+ b-"), percentage=95, count=count)
    assert check.verdicts("file") == [verdict]
    assert check.shows("file", "required", "totals") == (required, totals(1002, 1001, 1, 0))


def test_a_parent_with_no_level_below_has_no_totals(check):
    check.play(register(1), "a+")
    assert [check.outcomes[0]["totals"], check.summary()["totals"], check.shows("p", "totals")] == [None] * 3


def test_totals_are_unknown_until_every_child_is_heard_of_and_knows_its_count(check):
    check.play(register(3), parent="file")
    check.play(register(2, reports_to="file"), "a+", parent="b0")
    check.play(register(reports_to="file"), "a-", parent="b1")
    check.play("fee+", parent="file")
    assert check.shows("file", "totals") == totals(None, 2, 1, None)
    check.play(register(4), parent="b1")
    assert check.shows("file", "totals") == totals(7, 2, 1, 4)


def test_totals_add_up_through_every_level_and_outlast_a_restore(check):
    check.file((register(2), "fee+"), (register(1), "a-"))
    check.play(register(3, reports_to="b0"), "a+ b+", parent="part")
    check.restart(wipe=True)
    assert (check.shows("b0", "totals"), check.shows("file", "totals")) == (totals(4, 3, 0, 1), totals(5, 3, 1, 1))


def test_a_child_that_turns_out_to_be_a_parent_is_no_leaf(check):
    check.play(register(2), "b0+ fee+", parent="file")
    check.play(register(3, reports_to="file"), "a+ b+ c+", parent="b0")
    assert (check.shows("file", "totals"), check.rejects) == (totals(4, 4, 0, 0), [])


def test_totals_keep_a_batch_whose_retention_has_ended(check):
    check.file((register(2), "a+ b+"), (register(1),))
    check.play(401 * DAY_SECONDS, "a+", parent="b1")
    assert check.summary("file")["totals"] == totals(3, 3, 0, 0)


def test_an_early_outcome_has_no_totals(check):
    check.file((register(1), "a+"), (register(1),), percentage=50)
    assert [each["totals"] for each in check.outcomes if each["parent_id"] == "file"] == [None]


def test_the_summary_waits_for_a_batch_that_passed_early_and_so_does_retention(check):
    check.file((register(2, 50), "a+"))
    check.play(30 * DAY_SECONDS)
    assert (check.verdicts("file"), check.summary("file")) == ([PASSED], None)
    assert check.shows("file", "closed_by", "is_open", "children_forgotten") == ("complete", True, False)
    check.play("b-", 13 * DAY_SECONDS, parent="b0")
    assert check.summary("file")["totals"] == totals(2, 1, 1, 0)
    assert check.shows("file", "is_open", "children_forgotten") == (False, False)


@pytest.mark.parametrize("release", [60, {"type": "cancel"}, {"type": "cancel", "below": False}])
def test_a_deadline_or_a_cancel_releases_a_summary_that_waits(check, release):
    check.file((register(2, 50), "a+"), deadline=at(5))
    check.play(release, 1, parent="file")
    summary = check.summary("file")
    assert (summary["outcome"], summary["closed_by"], summary["totals"]) == (PASSED, "complete", totals(2, 1, 0, 1))


def test_with_leaves_the_outcome_comes_with_the_summary(check):
    check.file((register(2, 50), "a+"), percentage=50, count="leaves")
    assert check.shows("file", "outcome", "current") == ("IN_PROGRESS", WITH_ERRORS)
    check.play("b-", parent="b0")
    assert (check.verdicts("file"), check.summary("file")["outcome"]) == ([WITH_ERRORS], WITH_ERRORS)


@pytest.mark.parametrize(
    ("second", "verdict", "reason"),
    [
        ((register(2), "a+ b+"), PASSED, "threshold_reached"),
        ((register(2), "a+"), WITH_ERRORS, "deadline"),
        ((register(2),), FAILED, "deadline"),
        ((register(3), "a- b- c-"), FAILED, "threshold_unreachable"),
        ((register(), "a+ b+ c+"), FAILED, "deadline"),
    ],
    ids=["all", "enough", "too few", "out of reach", "count unknown"],
)
def test_leaves_at_the_deadline(check, second, verdict, reason):
    check.file((register(2), "a+ b+"), second, min_successes=3, count="leaves", deadline=at(5))
    check.play(60)
    assert check.shows("file", "outcome", "reason") == (verdict, reason)


def test_leaves_do_not_pass_on_a_batch_that_closed_with_an_unknown_count(check):
    check.file((register(2), "a+ b+"), (register(), {"type": "cancel"}), min_successes=1, count="leaves")
    assert check.shows("file", "outcome", "reason", "required") == (FAILED, "threshold_unreachable", None)


@pytest.mark.parametrize(("corrected_ms", "verdict"), [(1500, PASSED), (2500, FAILED)])
@pytest.mark.parametrize("is_read_first", [False, True])
def test_leaves_are_judged_as_they_were_at_the_last_summary_below(check, corrected_ms, verdict, is_read_first):
    check.file((register(1), "a-"), (register(1),), count="leaves")
    correction = Record(b"b0", json.dumps(result("a+", revision=1)).encode(), START_MS + corrected_ms, 8, 0)
    last = Record(b"b1", json.dumps(result("a+")).encode(), START_MS + 2000, 9, 0)
    for record in (correction, last) if is_read_first else (last, correction):
        check.fold([record])
        check.deliver()
    check.play(60)
    assert (check.verdicts("file"), check.shows("file", "current")) == ([verdict], PASSED)


@pytest.mark.parametrize("other_ms", [100, 296, 400])
def test_a_batch_whose_records_came_out_of_order_counts_whole(check, other_ms):
    for parent, message, at_ms in [
        (b"b0", register(2, reports_to="file"), 297),
        (b"b0", result("a+"), 92),
        (b"b0", result("b+"), 208),
        (b"b1", result("a+", expected=1, reports_to="file"), other_ms),
        (b"file", register(2, count="leaves"), 0),
    ]:
        check.fold([Record(parent, json.dumps(message).encode(), START_MS + at_ms, at_ms, 0)])
        check.deliver()
    check.play(60)
    assert (check.verdicts("file"), check.summary("file")["totals"]) == ([PASSED], totals(3, 3, 0, 0))


def test_count_is_fixed_with_expected(check):
    check.play(register(2), register(count="leaves"))
    assert (check.shows("p", "count"), check.reject_codes()) == ("children", ["conflicting_registration"])
