"""A result with a higher `revision` replaces a child's final result, case by case."""

import pytest

from processor.state import archive
from tests.unit.check import FAILED, PASSED, WITH_ERRORS, at, register, result, totals
from tests.unit.logs import seeded

HELD = {"decide": "when_complete"}


def revised(step, revision=1, **fields):
    return result(step, revision=revision, **fields)


def test_a_repaired_payment_is_paid_and_a_returned_one_is_not(check):
    check.file((register(3), result("a-", reason="AC04"), "b+ c+"))
    written = [*check.outcomes, *check.summaries]
    check.play(revised("a+"), parent="b0")
    assert check.shows("b0", "outcome", "current", "failed_children") == (FAILED, PASSED, [])
    assert check.shows("file", "failed", "totals") == (1, totals(3, 3, 0, 0))
    check.play(revised("b-", reason="MD06"), parent="b0")
    assert check.shows("b0", "current", "failed_children") == (FAILED, [{"child_id": "b", "reason": "MD06"}])
    assert check.shows("file", "totals") == totals(3, 2, 1, 0)
    assert ([*check.outcomes, *check.summaries], check.rejects) == (written, [])


@pytest.mark.parametrize(
    ("steps", "counts", "codes"),
    [
        ([revised("a+", 2), revised("a-", 1), "a-"], (1, 0), []),
        ([revised("a+"), revised("a+")], (1, 0), []),
        ([revised("a+"), revised("a-")], (1, 0), ["conflicting_result"]),
        (["a+", revised("a-", 0)], (1, 0), ["conflicting_result"]),
        (["a+", revised("a?", 5), revised("a-")], (0, 1), []),
        (["a+", revised("a+", 2), revised("a-")], (1, 0), []),
        ([revised("a+"), {"type": "results", "failed": ["a"]}], (1, 0), []),
        ([{"type": "resolve_remaining", "status": "failure"}, 1, revised("a+")], (1, 1), []),
        (["a+ b+", revised("c-")], (2, 0), ["surplus_child"]),
        (["a+", {"type": "cancel"}, 1, revised("a-"), revised("b-")], (0, 1), ["late"]),
        (["a+", 60, revised("a-"), revised("b-")], (0, 1), ["late"]),
        (["a+", 60, revised("a-", deadline=at(99))], (1, 0), ["late"]),
        (["a+ b+", 15 * 86_400, revised("a-")], (2, 0), ["late"]),
        (["a+", revised("a-", -1)], (1, 0), ["malformed"]),
    ],
)
def test_which_result_stands(check, steps, counts, codes):
    check.play(register(2, deadline=at(5), **HELD), *steps, 1)
    assert (check.shows("p", "succeeded", "failed"), check.reject_codes()) == (counts, codes)


def test_a_correction_can_bring_on_an_outcome(check):
    check.play(register(4, 50), "a+ b- c-")
    assert check.outcomes == []
    check.play(revised("b+"))
    assert check.verdicts() == [WITH_ERRORS]


def test_a_correction_in_time_counts_for_a_file_that_counts_leaves(check):
    check.file((register(1), "a-", revised("a+")), (register(1), "a+"), count="leaves")
    assert (check.verdicts("b0"), check.verdicts("file")) == ([FAILED], [PASSED])


@pytest.mark.parametrize("size", [3, archive.INLINE_CHILDREN + 2 * archive.PAGE_CHILDREN], ids=["small", "paged"])
@pytest.mark.parametrize("seed", range(3))
def test_revisions_in_any_order_and_with_any_repeats_give_the_same_counts(check, size, seed):
    """A child's revisions alternate, from a failure, and child n has n % 3 + 1 of them."""
    reports = [revised(f"{n}{'-+'[r % 2]}", r, reason=f"r{r}") for n in range(size) for r in range(n % 3 + 1)]
    check.file((register(size),))
    with seeded(seed) as rng:
        reports += rng.choices(reports, k=size)
        rng.shuffle(reports)
        for start in range(0, len(reports), size // 2):
            check.send(*({"parent_id": "b0", **each} for each in reports[start : start + size // 2]))
            check.play(1)
            check.restart(wipe=rng.random() < 0.2)
    succeeded = len(range(1, size, 3))
    assert (check.shows("file", "totals"), check.rejects) == (totals(size, succeeded, size - succeeded, 0), [])
    listed = [(int(each["child_id"]), each["reason"]) for each in check.shows("b0", "failed_children")]
    assert len(set(listed)) == min(size - succeeded, 100)
    assert set(listed) <= {(n, f"r{n % 3}") for n in range(size) if n % 3 != 1}
