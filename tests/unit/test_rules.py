"""Each rule, term and reject code, as a table."""

from fractions import Fraction

import pytest
from msgspec.structs import replace

from processor.messages.statuses import status_words
from processor.rules import Policy
from processor.state import lookups
from tests.unit.check import FAILED, PASSED, WITH_ERRORS, Check, at, register, result

DAY = 86_400
HELD = {"decide": "when_complete"}
CANCEL = {"type": "cancel", "reason": "stop"}
CLASH = "conflicting_registration"


def resolve(status="success", **lists):
    return {"type": "resolve_remaining", "status": status, **lists}


def results(**lists):
    return {"type": "results", **lists}


def failures(*children, reason=None):
    return [{"child_id": child, "reason": reason} for child in children]


def table(*names, rows):
    return pytest.mark.parametrize(names, rows.values(), ids=rows)


# fmt: off
OUTCOMES = {
    "no children": ([register(0)], {"outcome": PASSED, "reason": "empty", "required": 0}),
    "0% passes at once": ([register(3, 0)], {"outcome": PASSED, "reason": "threshold_reached", "pending": 3}),
    "results only": ([result("a+", expected=2), "b+"], {"outcome": PASSED, "source": {"partition": 0, "offset": 1}}),
    "quoted numbers": ([register("3", "66.6"), "a+ b+"], {"expected": 3, "threshold_percentage": Fraction("66.6")}),
    "7 is '7'": ([register(2), "7+", {"child_id": 7, "status": "success"}, "07-"], {"succeeded": 1, "failed": 1}),
    "pending overwrites nothing": ([register(2), "a? a+ a? b? b+"], {"outcome": PASSED, "succeeded": 2}),
    "terms add up": ([register(percentage=50), register(metadata={"k": 1}), "a+", register(2)], {"metadata": {"k": 1}}),
    "terms repeat": ([register(2, 50, metadata={"a": 1, "b": 2}), register(2, "50.0", metadata={"b": 2, "a": 1}), "a+"],
                     {"outcome": PASSED}),
    "a count has no percentage": ([register(3, min_successes=1), "a+"], {"required": 1, "threshold_percentage": None}),
    "a result's other fields": ([result("a+", expected=1, metadata={"k": 1}, children=["b"], x=1)], {"metadata": None}),
    "held until complete": ([register(3, 30, **HELD), "a+ b- c+"], {"outcome": WITH_ERRORS, "pending": 0}),
    "a failure is held too": ([register(2, **HELD), "a- b+"], {"outcome": FAILED, "succeeded": 1}),
    "a record counts whole": ([register(4, 25), results(succeeded=["a", "b"], failed=["c"])],
                              {"outcome": WITH_ERRORS, "succeeded": 2}),
    "deadline": ([register(2, deadline=at(5)), 60], {"reason": "deadline", "decided_at": at(5), "source": None}),
    "deadline with no count": (["a+", register(timeout_seconds=5), 6], {"outcome": FAILED, "expected": None}),
    "a result at the deadline": ([register(1, timeout_seconds=5), 5, "a+"], {"outcome": PASSED}),
    "held, enough at the deadline": ([register(2, 50, deadline=at(5), **HELD), "a+", 6],
                                     {"outcome": WITH_ERRORS, "reason": "deadline"}),
    "held, out of reach": ([register(2, deadline=at(5), **HELD), "a-", 6], {"reason": "threshold_unreachable"}),
    "a later deadline extends": ([register(deadline=at(5)), register(deadline=at(9)), 60], {"decided_at": at(9)}),
    "an earlier one does not": ([register(deadline=at(5)), register(deadline=at(2)), 60], {"decided_at": at(5)}),
    "nor a timeout": ([register(deadline=at(5)), register(timeout_seconds=9), 60], {"decided_at": at(5)}),
    "cancel creates": ([CANCEL], {"outcome": FAILED, "reason": "cancelled", "note": "stop", "expected": None}),
    "cancel fails a held pass": ([register(2, 50, **HELD), "a+", CANCEL], {"outcome": FAILED, "reason": "cancelled"}),
    "resolve": ([register(5, 80), resolve(failed=failures("x", reason="AM04"), reason="rejects only")],
                {"succeeded": 4, "failed_children": failures("x", reason="AM04"), "note": "rejects only"}),
    "resolve names failures": ([register(3, numbered_from=1), "2+", resolve("failure")],
                               {"failed_children": failures("1", "3")}),
    "a long reason is cut": ([register(1), result("a-", reason="r" * 5000)],
                             {"failed_children": failures("a", reason="r" * 999 + "…")}),
}

SUMMARIES = {
    "counting goes on": ([register(3, 30), "a+ b- c+"], {"outcome": PASSED, "failed": 1, "closed_by": "complete"}),
    "unnamed children": ([register(2), CANCEL], {"missing_children": None, "closed_by": "cancelled"}),
    "declared in parts": ([register(children=["c", "a"]), register(children=["a", "b"]), "a+", CANCEL],
                          {"missing_children": ["c", "b"]}),
    "numbered from 0": ([register(3, numbered_from=0), "1+", CANCEL], {"missing_children": ["0", "2"]}),
    "numbered, no count": ([register(numbered_from=1), "3+", CANCEL], {"missing_children": ["1", "2"]}),
    "lists stop at 100": ([register(999, numbered_from=0), results(failed=list(range(998, 500, -1))), CANCEL],
                          {"failed_children": failures(*map(str, range(998, 898, -1))),
                           "missing_children": list(map(str, range(100)))}),
    "cancel keeps the outcome": ([register(2, 50), "a+", CANCEL], {"outcome": PASSED, "closed_by": "cancelled"}),
    "a deadline keeps it too": ([register(2, 50, deadline=at(5)), "a+", 6],
                                {"reason": "threshold_reached", "decided_at": at(0), "closed_at": at(5)}),
    "cancel after closing": ([register(1), "a+", CANCEL], {"closed_by": "complete", "note": None}),
    "new terms after closing": ([CANCEL, register(0)], {"expected": None}),
    "repeats after resolve": ([register(2), resolve(), "a+", resolve()], {"succeeded": 2}),
}

# The last step is refused. Its message names the field, the value and the fix.
REJECTS = {
    "another count": ([register(2), register(3)], CLASH, "expected is 3, but the parent has 2; a term is set once"),
    "another percentage": ([register(percentage=80), register(percentage=90)], CLASH, "is 90, but the parent has 80"),
    "a frozen percentage": ([register(2), register(percentage=50)], CLASH, "is 50, but the parent has 100"),
    "a frozen decide": ([register(2), register(**HELD)], CLASH, "is 'when_complete', but the parent has 'early'"),
    "a count after a percentage": ([register(2), register(min_successes=1)], CLASH, "has a threshold_percentage"),
    "another parent above": ([register(reports_to="x"), register(reports_to="y")], CLASH, "reports_to is 'y'"),
    "other metadata": ([register(metadata={"k": [1]}), register(metadata={"k": [True]})], CLASH, "metadata differs"),
    "fewer than counted": (["a+ b+", register(1)], CLASH, "expected is 1, but 2 children are counted or declared"),
    "fewer than declared": ([register(1, children=["a", "b"])], CLASH, "2 children are counted or declared"),
    "a counted stranger": ([register(2), "x+", register(children=["a", "b"])], CLASH, "3 children are counted"),
    "a counted name": (["a+", register(numbered_from=1)], CLASH, "child 'a' is already counted"),
    "a counted number": (["5+", register(2, numbered_from=1)], CLASH, "child 5 is already counted"),
    "more needed than exist": ([register(2, min_successes=3)], CLASH, "min_successes is 3, but expected is 2"),
    "terms before results": ([register(2), "a+", result("a-", expected=3)], CLASH, "expected is 3"),
    "the other status": (["a+", "a-"], "conflicting_result", "'a' is reported as failure, but is counted as success"),
    "against resolve": ([register(2), resolve(), "a-"], "conflicting_result", "is counted as success"),
    "conflict before late": (["a+", CANCEL, "a-"], "conflicting_result", "the first result stands"),
    "resolve is refused whole": ([register(3), "a+", resolve(failed=["b", "a"])], "conflicting_result", "child 'a'"),
    "after the deadline": ([register(deadline=at(5)), 6, "a+"], "late", f"the parent's deadline was {at(5)}"),
    "after its own deadline": ([result("a+", deadline=at(-1))], "late", "resubmit under a new parent ID"),
    "after cancel": ([CANCEL, "a+"], "late", "the parent was cancelled"),
    "resolve after cancel": ([CANCEL, resolve()], "late", "resolve_remaining comes too late"),
    "a late extension": ([register(deadline=at(5)), 6, register(deadline=at(9))], "late", "the new deadline"),
    "forgotten children": ([register(1), "a+", 15 * DAY, "a?"], "late", "its children are forgotten"),
    "resolve too early": ([resolve(failed=["a"])], "expected_unknown", "register it first"),
    "not declared": ([register(1, children=["a"]), "b+"], "unknown_child", "'b' is not one of the parent's children"),
    "out of range": ([register(2, numbered_from=1), "0+"], "unknown_child", "child '0'"),
    "a padded number": ([register(2, numbered_from=1), "01+"], "unknown_child", "child '01'"),
    "one too many": ([register(1), "a+", "b+"], "surplus_child", "one more than expected (1) leaves room for"),
    "a declared child's place": ([register(2, children=["a"]), "x+", "y+"], "surplus_child", "child 'y'"),
    "with its own count": (["a+", result("b+", expected=1)], "surplus_child", "child 'b'"),
    "120%": ([register(2, 120)], "malformed", "threshold_percentage is 120; use 0 to 100"),
    "a percent sign": ([register(2, "80%")], "malformed", 'threshold_percentage is "80%": use a number from 0 to 100'),
    "a negative count": ([register(-1)], "malformed", "expected is -1: Expected `int` >= 0"),
    "both thresholds": ([register(2, 50, min_successes=1)], "malformed", "both threshold_percentage and min_successes"),
    "both deadlines": ([register(deadline=at(5), timeout_seconds=5)], "malformed", "both deadline and timeout_seconds"),
    "both namings": ([register(children=["a"], numbered_from=0)], "malformed", "both children and numbered_from"),
    "no zone": ([register(deadline="2027-01-02T16:00:00")], "malformed", "use RFC 3339 with a zone"),
    "an unset deadline": ([register(deadline="0001-01-01T00:00:00Z")], "malformed", "before the year 2000"),
    "an unknown decide": ([register(decide="late")], "malformed", 'decide is "late": use early or when_complete'),
    "reports to itself": ([register(reports_to="p")], "malformed", "reports_to is 'p', the parent itself"),
    "a typo": ([register(expeted=2)], "malformed", "unknown field `expeted`"),
    "an unknown type": ([{"type": "close"}], "malformed", "type is 'close'; use one of result, register, results"),
    "no status": ([{"child_id": "a"}], "malformed", "missing required field `status`"),
    "an empty ID": (["+"], "malformed", "child_id is empty"),
    "an entry of no type": ([results(failed=["a", None])], "malformed", "failed[1]"),
    "resolve as pending": ([register(2), resolve("pending")], "malformed", "not final; use success or failure"),
    "metadata as a list": ([register(metadata=[])], "malformed", "metadata is '[]'"),
    "a long ID": (["é" * 129 + "+"], "too_large", "has 258 bytes; use at most 256"),
    "large metadata": ([register(metadata={"k": "v" * 4089})], "too_large", "has 4097 bytes; use at most 4096"),
    "a huge count": ([register(10**10 + 1)], "too_large", "expected is 10000000001; use at most 10000000000"),
    "a huge timeout": ([register(timeout_seconds=1e12)], "too_large", "timeout_seconds is"),
    "many decimals": ([register(2, "1e-31")], "too_large", "use at most 30 decimals"),
}
# fmt: on


@table("steps", "fields", rows=OUTCOMES)
def test_outcome(check, steps, fields):
    check.play(*steps)
    [outcome] = check.outcomes
    assert ({name: outcome[name] for name in fields}, check.reject_messages()) == (fields, [])


@table("steps", "fields", rows=SUMMARIES)
def test_summary(check, steps, fields):
    check.play(*steps)
    [summary], [_] = check.summaries, check.outcomes
    assert ({name: summary[name] for name in fields}, check.reject_messages()) == (fields, [])


def stored_parent(check):
    """Less what a survey has noted of the children that it had before."""
    parent = lookups.load(check.store, "p")
    return parent and replace(parent, surveyed=False, highest_number=-1, unnumbered=None)


@table("steps", "code", "wording", rows=REJECTS)
def test_reject(check, steps, code, wording):
    check.play(*steps[:-1])
    before = check.stored_keys(), stored_parent(check), len(check.outcomes)
    assert check.rejects == []
    check.play(steps[-1])
    assert check.reject_codes() == [code]
    assert wording in check.reject_messages()[0]
    assert (check.stored_keys(), stored_parent(check), len(check.outcomes)) == before


def test_good_entries_count_and_one_reject_tells_of_the_rest(check):
    check.play(register(3, children=["a", "b", "c"]), "a+", results(failed=["x", "a"], succeeded=["b", "", "c"]))
    assert (check.verdicts(), check.reject_codes()) == ([PASSED], ["unknown_child"])
    assert check.reject_messages()[0].startswith("3 of 5 entries refused; the first: child 'x'")


@pytest.mark.parametrize(("terms", "seconds"), [({}, 10), ({"timeout_seconds": 2}, 3), ({"deadline": at(50)}, 50)])
def test_the_default_timeout_counts_from_the_first_record_and_gives_way(tmp_path, terms, seconds):
    with Check(tmp_path / "db", Policy(timeout_seconds=10)) as check:
        check.play("a+", 1, register(2, **terms), 60)
        assert [outcome["decided_at"] for outcome in check.outcomes] == [at(seconds)]


def test_a_change_of_the_default_percentage_leaves_counted_parents_alone(check):
    check.play(register(2), parent="old")
    check.policy = Policy(percentage=50)
    check.restart()
    check.play("a+", parent="old")
    check.play(register(2), "a+", parent="new")
    assert (check.verdicts("old"), check.verdicts("new")) == ([], [PASSED])


@pytest.mark.parametrize(
    ("script", "verdict", "failed_children"),
    [("a+", PASSED, []), ("a- b+", WITH_ERRORS, []), ("a- b-", FAILED, failures("p", reason="threshold_unreachable"))],
)
@pytest.mark.parametrize("late", [False, True])
def test_an_outcome_rolls_up_once_through_every_level(check, script, verdict, failed_children, late):
    link = register(reports_to="file")
    check.play(register(1), parent="top")
    check.play(register(1, reports_to="top"), parent="file")
    check.play(register(2, 50), *([script, link] if late else [link, script]), link)
    assert [outcome["outcome"] for outcome in check.outcomes] == [verdict] * 3
    assert (check.outcomes[1]["failed_children"], check.rejects) == (failed_children, [])


def test_a_cancel_of_one_parent_alone_does_not_travel_down(check):
    check.play(register(1, reports_to="file"))
    check.play(CANCEL | {"below": False}, parent="file")
    check.play("a+")
    assert (check.verdicts(), check.verdicts("file"), check.reject_codes()) == ([PASSED], [FAILED], ["late"])


def test_an_open_parent_is_never_dropped_and_a_dropped_one_starts_afresh(check):
    check.play(register(2), "a+", 1000 * DAY, "b+")
    assert check.verdicts() == [PASSED]
    check.play(401 * DAY, register(1), "a-")
    assert check.verdicts() == [PASSED, FAILED]


@pytest.mark.parametrize(
    ("preset", "word", "verdicts"),
    [
        (None, "SuCCeeded", [PASSED]),
        (None, "FAILED", [FAILED]),
        ("iso20022-settled", "ACSC", [PASSED]),
        ("iso20022-settled", "ACSP", []),
        ("iso20022-accepted", "Acsp", [PASSED]),
        ("iso20022-accepted", "RJCT", [FAILED]),
    ],
)
def test_status_words(tmp_path, preset, word, verdicts):
    with Check(tmp_path / "db", Policy(words=status_words(preset))) as check:
        check.play({"child_id": "a", "status": word, "expected": 1})
        assert (check.verdicts(), check.rejects) == (verdicts, [])


def test_a_child_that_is_only_part_of_stored_ids_is_no_duplicate(check):
    children = ["ab", "cd", "b", "b\0c", "ab\0", "\0", "ab\0cd", "e"]
    check.play(register(len(children) + 1))
    for child in [*children, *children, "last"]:
        check.play({"child_id": child, "status": "success"})
        assert bool(check.outcomes) == (child == "last")
    assert (check.outcomes[0]["succeeded"], check.rejects) == (len(children) + 1, [])


def test_trailing_zeros_of_a_percentage_are_no_decimals(check):
    check.play(register(2, "80.5"), register(2, "80.5" + "0" * 40), register(2, "80.5" + "0" * 40 + "1"))
    assert check.reject_codes() == ["too_large"]
