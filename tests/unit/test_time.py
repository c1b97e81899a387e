"""Deadlines on several levels, other people's clocks, and cycles, case by case."""

import json

import pytest

from processor.messages.records import Record, as_read
from processor.rules import Policy
from tests.unit.check import FAILED, PASSED, WITH_ERRORS, Check, at, register, result
from tests.unit.logs import START_MS

HELD = {"decide": "when_complete"}
CANCEL = {"type": "cancel"}


def read(check, message, seconds=0, parent="p", partition=0, stamp=None):
    """Folds a record of an input partition, stamped so long after the start, with no time passing."""
    stamp = START_MS + seconds * 1000 if stamp is None else stamp
    record = Record(parent.encode(), json.dumps(message).encode(), stamp, 0, partition)
    check.fold(as_read([record], partition, max(check.clock_ms, START_MS + seconds * 1000)))
    check.deliver()


@pytest.mark.parametrize("file", ["a-file", "z-file"])
@pytest.mark.parametrize("middle", [None, at(5), at(9)])
def test_all_levels_may_share_a_cut_off(check, file, middle):
    check.play(register(1, deadline=at(5)), parent=file)
    check.play(register(1, deadline=middle, reports_to=file), parent="group")
    check.play(register(2, 50, deadline=at(5), reports_to="group", **HELD), "a+", 60)
    assert ([outcome["outcome"] for outcome in check.outcomes], check.rejects) == ([WITH_ERRORS] * 3, [])


def test_a_later_deadline_below_does_not_hold_up_a_given_one(check):
    check.play(register(1, deadline=at(5)), parent="file")
    check.play(register(1, deadline=at(50), reports_to="file"), 6)
    assert (check.verdicts("file"), check.verdicts()) == ([FAILED], [])


def test_the_default_timeout_waits_for_the_deadlines_below_and_no_longer(tmp_path):
    with Check(tmp_path / "db", Policy(timeout_seconds=10)) as check:
        check.play(register(3, **HELD), 4, parent="file")
        check.play(register(2, 50, reports_to="file", **HELD), "a+", parent="timed out")
        check.play(register(1, deadline=at(3600), reports_to="file"), 16)
        assert (check.verdicts("timed out"), check.verdicts("file")) == ([WITH_ERRORS], [])
        check.play("a+", 1)
        assert [check.summaries[-1][name] for name in ("parent_id", "succeeded", "closed_at")] == ["file", 2, at(20)]


def test_joining_creates_no_parent_above_and_starts_no_timeout(tmp_path):
    with Check(tmp_path / "db", Policy(timeout_seconds=10)) as check:
        check.play(register(1, deadline=at(3600), reports_to="file"), 60, "a+")
        assert check.outcomes[-1]["parent_id"] == "p"
        check.play(register(1), parent="file")
        assert (check.verdicts("file"), check.rejects) == ([PASSED], [])


def test_an_extension_that_was_overtaken_still_saves_a_result(check):
    check.play(register(1, deadline=at(5)))
    read(check, result("a+"), 7)
    read(check, register(deadline=at(9)), 4, partition=1)
    check.play(60)
    assert (check.verdicts(), check.rejects) == ([PASSED], [])


def test_a_result_after_the_deadline_is_refused_once_the_deadline_fires(check):
    check.play(register(1, deadline=at(5)))
    read(check, result("a+"), 7)
    check.restart(wipe=True)
    assert check.rejects == []
    check.play(60)
    assert (check.verdicts(), check.reject_codes()) == ([FAILED], ["late"])


@pytest.mark.parametrize("ending", [CANCEL, {"type": "resolve_remaining", "status": "failure"}])
def test_a_repair_does_not_overtake_an_earlier_result_from_another_partition(check, ending):
    check.play(register(1))
    read(check, ending, 7)
    read(check, result("a+"), 6, partition=1)
    check.play(60)
    assert (check.verdicts(), check.rejects) == ([PASSED], [])


def test_a_slow_clock_does_not_overtake_a_cancel_on_its_own_partition(check):
    check.play(register(1))
    read(check, CANCEL, 7)
    read(check, result("a+"), 6)
    check.play(60)
    assert (check.verdicts(), check.reject_codes()) == ([FAILED], ["late"])


def test_a_roll_up_that_overtakes_the_register_above_is_still_late(check):
    read(check, result("a+", expected=1, reports_to="file"), 7)
    read(check, register(1, deadline=at(5)), parent="file")
    check.play(60)
    assert (check.verdicts("file"), check.reject_codes()) == ([FAILED], ["late"])


@pytest.mark.parametrize(("linked", "verdict"), [(7, WITH_ERRORS), (10, FAILED)])
def test_a_link_after_the_deadline_below_counts_only_if_it_is_in_time_above(check, linked, verdict):
    check.play(register(1, deadline=at(9)), parent="a-file")
    check.play(register(2, 50, deadline=at(5), **HELD), "a+")
    read(check, register(reports_to="a-file"), linked)
    check.play(60)
    assert check.verdicts("a-file") == [verdict]


@pytest.mark.parametrize("stamp", [-1, 0, START_MS // 1000])
def test_a_timestamp_before_2000_is_the_moment_of_reading_and_is_never_late(check, stamp):
    check.play(register(1, deadline=at(3600)), parent="file")
    read(check, register(2, timeout_seconds=3600, reports_to="file"), stamp=stamp)
    check.play(3599, "a+")
    read(check, result("b+"), 7200, stamp=stamp)
    assert [(outcome["outcome"], outcome["decided_at"]) for outcome in check.outcomes] == [(PASSED, at(7200))] * 2


def test_a_link_with_no_time_starts_the_timeout_above_when_it_is_read(tmp_path):
    with Check(tmp_path / "db", Policy(timeout_seconds=10)) as check:
        check.play(register(1), "a+", 60)
        read(check, register(reports_to="file"), stamp=-1)
        check.play(1, register(1), parent="file")
        assert check.verdicts("file") == [PASSED]


def test_a_fast_clock_makes_nothing_late(check):
    check.play(register(2, timeout_seconds=600))
    read(check, result("a+"), stamp=START_MS + 900_000)
    check.play("b+")
    assert (check.verdicts(), check.rejects) == ([PASSED], [])


@pytest.mark.parametrize("size", [2, 3, 40])
@pytest.mark.parametrize("at_once", [False, True])
def test_the_newest_link_of_a_cycle_is_refused_and_every_deadline_fires(check, size, at_once):
    links = [register(1, deadline=at(99), reports_to=f"n{(n + 1) % size}", parent_id=f"n{n}") for n in range(size)]
    records = [Record(None, json.dumps(link).encode(), START_MS + n, n, 0) for n, link in enumerate(links)]
    for some in [records] if at_once else [[record] for record in records]:
        check.fold(some)
        check.deliver()
    check.play(1)
    [(key, _, headers)] = check.rejects
    assert (key.decode(), int(dict(headers)["threshold.reject.offset"])) == (f"n{size - 1}", size - 1)
    assert "would form a cycle" in check.reject_messages()[0]
    check.play(100)
    assert (len(check.outcomes), check.reject_codes()) == (size, ["conflicting_registration"])
    check.play(401 * 86_400)
    assert check.stored_keys() == set()


def test_after_a_loss_of_routed_records_every_level_completes(check):
    check.play(register(3, deadline=at(5)), parent="a-file")
    check.play(register(1, deadline=at(5), reports_to="a-file"), parent="joined")
    check.send(
        {"parent_id": "joined", **result("a+")}, {"parent_id": "new", **result("a+", expected=1, reports_to="a-file")}
    )
    check.send(
        {"parent_id": "open", **result("a+", expected=2, min_successes=1, deadline=at(5), reports_to="a-file", **HELD)}
    )
    assert check.take_routed()
    check.ledger.recover_routing()
    check.play(60)
    assert (check.verdicts("a-file"), check.rejects) == ([WITH_ERRORS], [])


def test_a_roll_up_that_is_sent_again_is_not_late_for_a_deadline_that_came_while_it_was_held(check):
    below = result("a+", expected=1, reports_to="file")
    for seconds, (parent, message) in enumerate([("p", below), ("file", register(2, deadline=at(5))), ("q", below)], 9):
        record = Record(parent.encode(), json.dumps(message).encode(), START_MS + seconds * 1000, seconds, 0)
        check.fold(as_read([record], 0, record.timestamp, never_late=True))
        check.deliver()
    check.play(60)
    assert (check.verdicts("file"), check.rejects) == ([PASSED], [])
