"""Faults that users of other fan-in systems have met. Each parent gets exactly one outcome."""

import json
import random
import tracemalloc

import pytest

from processor.messages.records import Record
from processor.messages.statuses import status_words
from processor.rules import Policy
from processor.state import archive
from tests.unit.check import FAILED, PASSED, WITH_ERRORS, register, result

DAY = 86_400


def successes(children):
    return " ".join(f"{child}+" for child in children)


def counts(output):
    return output["succeeded"], output["failed"], output["pending"]


@pytest.mark.parametrize("wipe", [False, True])
def test_the_last_child_redelivered_after_a_restart_does_not_fire_again(check, wipe):
    check.play(register(2), "a+ b+")
    check.restart(wipe)
    check.play("b+")
    assert (check.verdicts(), len(check.summaries), check.rejects) == ([PASSED], 1, [])


def test_a_redelivery_is_not_counted(check):
    check.play(register(2), "a+ a+")
    assert check.verdicts() == []
    check.play("b+")
    assert check.verdicts() == [PASSED]


@pytest.mark.parametrize("committed", [False, True])
def test_dying_around_the_commit_of_the_last_child_gives_one_pass(check, committed):
    check.play(register(2), "a+")
    check.fold([Record(b"p", json.dumps(result("b+")).encode(), check.clock_ms, 2, 0)])
    check.seal()
    if committed:
        check.apply()
    check.restart()
    check.play("b+")
    assert check.verdicts() == [PASSED]


def test_a_vanished_child_is_named_at_the_deadline(check):
    check.play(register(3, children=["a", "b", "c"], timeout_seconds=60), "a+ b+", 61)
    [summary] = check.summaries
    assert (check.verdicts(), summary["reason"], summary["missing_children"]) == ([FAILED], "deadline", ["c"])


@pytest.mark.parametrize("wipe", [False, True])
def test_a_deadline_survives_a_restart_and_needs_no_more_input(check, wipe):
    check.play(register(2, timeout_seconds=60), "a+")
    check.restart(wipe)
    check.play(61)
    assert [(outcome["outcome"], outcome["reason"]) for outcome in check.outcomes] == [(FAILED, "deadline")]


@pytest.mark.parametrize(
    ("terms", "undecided", "deciding", "verdict"),
    [
        pytest.param(register(4, 75), "a-", "b-", FAILED, id="no wait once out of reach"),
        pytest.param(register(4, 75), "a- b+ c+", "d+", WITH_ERRORS, id="goes on after a tolerable failure"),
        pytest.param(register(3, 66), "a+", "b+", PASSED, id="66% of 3 is 2"),
        pytest.param(register(100, 7), successes(range(6)), "z+", PASSED, id="7% of 100 is 7"),
        pytest.param(register(1000, 99.9), successes(range(998)), "z+", PASSED, id="99.9% of 1000 is 999"),
        pytest.param(register(200), successes(range(199)), "z+", PASSED, id="199 of 200 is not all"),
        pytest.param(register(10, 70), "a- b- c-", "d-", FAILED, id="70% of 10 bears three failures"),
        pytest.param(register(4, 50), "a- b-", "c-", FAILED, id="50% of 4 bears two failures"),
        pytest.param(register(5, min_successes=2), "a+", "b+", PASSED, id="two of five"),
        pytest.param(register(10, min_successes=4), "a+ b+ c+", "d+", PASSED, id="four of ten"),
    ],
)
def test_decides_at_the_boundary_and_not_before(check, terms, undecided, deciding, verdict):
    check.play(terms, undecided)
    assert check.verdicts() == []
    check.play(deciding)
    assert check.verdicts() == [verdict]


def test_a_skipped_child_is_refused_until_its_word_is_mapped(check):
    skipped = {"child_id": "b", "status": "skipped"}
    check.play(register(2), "a+", skipped)
    assert (check.verdicts(), check.reject_codes()) == ([], ["malformed"])
    assert "THRESHOLD_FAILURE_WORDS" in check.reject_messages()[0]
    check.policy = Policy(words=status_words(failure=["skipped"]))
    check.restart()
    check.play(skipped)
    assert check.verdicts() == [FAILED]


def test_does_not_fire_before_all_children_exist(check):
    check.play("a+ b+", register(3))
    assert check.verdicts() == []
    check.play("c+")
    assert check.verdicts() == [PASSED]


def test_a_parent_registered_after_its_children_passes_at_the_register(check):
    check.play("a+ b+", register(2))
    assert [(outcome["outcome"], outcome["source"]["offset"]) for outcome in check.outcomes] == [(PASSED, 2)]


def test_an_early_pass_keeps_the_failures(check):
    check.play(register(5, 40), "a+ b- c+")
    [outcome] = check.outcomes
    assert (outcome["outcome"], counts(outcome)) == (WITH_ERRORS, (2, 1, 2))
    assert outcome["failed_children"] == [{"child_id": "b", "reason": None}]


def test_a_nested_failure_reaches_the_top(check):
    check.play(register(2), parent="root")
    check.play(register(5, reports_to="root"), "a+ b+ c- d+ e+", parent="P")
    check.play(register(5, reports_to="root"), "a+ b+ c+ d+ e+", parent="Q")
    assert [check.verdicts(parent) for parent in ("P", "root", "Q")] == [[FAILED], [FAILED], [PASSED]]


def test_a_straggler_does_not_revive_an_expired_parent(check):
    check.play(register(2), "a- b-", 15 * DAY, "b-")
    assert (check.verdicts(), check.reject_codes()) == ([FAILED], ["late"])


def test_a_million_shuffled_children_with_repeats_pass_once_at_a_flat_cost(check):
    rng, batch = random.Random(1), 20_000
    children = [*range(1_000_000), *rng.sample(range(1_000_000), 10_000)]
    rng.shuffle(children)
    check.memory.derived_bytes = 4 << 20  # Half of what the index comes to.
    check.play(register(1_000_000))
    duplicates, written = 0, []
    for start in range(0, len(children), batch):
        values = [b'{"child_id":"c%06d","status":"success"}' % child for child in children[start : start + batch]]
        check.fold([Record(b"p", value, check.clock_ms, 0, 0) for value in values])
        assert len(check.ledger.parents["p"].successes) <= batch + archive.INLINE_CHILDREN
        check.seal()
        duplicates += check.sealed.duplicates
        written.append(sum(len(value or b"") for value in check.sealed.changes.values()))
        check.apply()
        if start == 25 * batch:
            check.restart()
    assert (check.verdicts(), counts(check.summaries[0])) == ([PASSED], (1_000_000, 0, 0))
    assert (duplicates, check.rejects) == (10_000, [])
    assert max(written) < 1.1 * written[0]


def test_a_flooding_parent_does_not_hold_up_its_neighbour(check):
    check.play(register(100_000), successes(range(5000)), parent="P")
    check.play(register(1), "a+", parent="Q")
    assert (check.verdicts("P"), check.verdicts("Q")) == ([], [PASSED])


@pytest.mark.parametrize("status", ["success", "failure"])
@pytest.mark.parametrize("numbered_from", [None, 1])
def test_a_count_of_a_billion_and_its_resolution_allocate_nothing(check, status, numbered_from):
    tracemalloc.start()
    try:
        check.play(register(10**9, numbered_from=numbered_from), {"type": "resolve_remaining", "status": status})
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert counts(check.summaries[0]) == ((10**9, 0, 0) if status == "success" else (0, 10**9, 0))
    assert peak_bytes < 1 << 20
    assert sum(map(len, check.changelog.values())) < 1000


def test_finished_parents_leave_no_key(check):
    check.send(*({"parent_id": n, **result(step, expected=2)} for n in range(10_000) for step in ("a+", "b+")))
    large = register(1000, children=list(range(1000)), reports_to="top", timeout_seconds=60)
    check.play(large, successes(range(500)), " ".join(f"{n}-" for n in range(500, 900)), {"type": "cancel"})
    check.play({"type": "cancel"}, parent="top")
    assert len(check.summaries) == 10_002
    full_bytes = sum(map(len, check.changelog.values()))

    check.play(15 * DAY)
    assert not [key for key in check.stored_keys() if key.startswith(b"s")]
    assert sum(map(len, check.changelog.values())) < full_bytes
    check.play(400 * DAY)
    assert check.stored_keys() == set()
    check.restart(wipe=True)
    assert check.stored_keys() == set()
