"""Judges what a parent takes from the levels below: its totals, its summary's wait, and a verdict by leaves.

Each level is held against the one below it. The counts of the lowest are held against the input, by the model.
"""

from itertools import combinations

from tests.faults.history import RETENTION_MS, Anomaly
from tests.faults.model import Parent, instant_ms


def is_from_format_1(summary):
    """Release 0.1.0 has no totals, and its summaries wait for nothing."""
    return summary is not None and "totals" not in summary.value


def is_summary_due(parent_id, inputs):
    """For a parent whose children have all reported."""
    return (
        all(child in inputs.summaries for child in inputs.below[parent_id])
        or inputs.release_ms(parent_id) <= inputs.ended_ms
        or is_from_format_1(inputs.summary(parent_id))
    )


def audit_totals(parent_id, inputs):
    summary = inputs.summary(parent_id)
    if is_from_format_1(summary):
        return
    standing = inputs.standings and inputs.standings.get(parent_id)
    if standing and standing["totals"] not in (allowed := _final_totals(parent_id, inputs)):
        yield Anomaly("wrong", "look-up", parent_id, f"totals are {standing['totals']}; the leaves give {allowed[-1]}")
    if summary is None or not inputs.below[parent_id]:
        return
    least = None
    if summary.value["closed_by"] == "complete" and summary.appended_ms < inputs.release_ms(parent_id):
        below = [inputs.summary(child) for child in inputs.below[parent_id]]
        if not all(each and each.appended_ms <= summary.appended_ms for each in below):
            yield Anomaly("premature", "summary", parent_id, "written while a parent below was open")
            return
        least = _sum(summary.value, [each.value for each in below])
    got, most = summary.value["totals"], standing and standing["totals"]
    if got and any(inputs.below[child] for child in inputs.below[parent_id]):
        # Until a batch joins it, a middle level passes for a batch, and its children for leaves.
        least, most = (each and each | {"expected": got["expected"]} for each in (least, most))
    if not _is_between(least, got, most, inputs.is_revised_below(parent_id)):
        yield Anomaly("wrong", "totals", parent_id, f"got {got}; the summaries below give {least}, the end {most}")


def audit_verdict_by_leaves(parent_id, terms, inputs):
    """The load gives such a parent no deadline, so its outcome and summary are due with the last summary below."""
    is_due = len(inputs.below[parent_id]) == terms["expected"] and is_summary_due(parent_id, inputs)
    summary = inputs.summary(parent_id)
    for subject, outputs in (("outcome", inputs.outcomes), ("summary", inputs.summaries)):
        written = [each.value for each in outputs.get(parent_id, [])]
        if len(written) != is_due:
            kind = "repeated" if len(written) > 1 else "lost" if is_due else "premature"
            yield Anomaly(kind, subject, parent_id, f"{len(written)} written, by a count of leaves")
        elif written and summary:
            totals, [value] = summary.value["totals"], written
            parent = Parent().with_terms(terms | {"expected": totals["expected"] or 0})
            due = parent.verdict_on(totals["succeeded"], totals["failed"]), parent.required, totals
            if (got := ((value["outcome"], value["reason"]), value["required"], value["totals"])) != due:
                yield Anomaly("wrong", subject, parent_id, f"got {got}; its totals give {due}")


def _final_totals(parent_id, inputs):
    """One for each choice among the parents below that may have come after this one's children were forgotten."""
    summary, below = inputs.summary(parent_id), inputs.below[parent_id] & inputs.standings.keys()
    forgotten_ms = instant_ms(summary.value["closed_at"]) + RETENTION_MS if summary else None
    late = [child for child in below if forgotten_ms and inputs.linked_ms(child) >= forgotten_ms]
    choices = [below - set(absent) for size in range(len(late), -1, -1) for absent in combinations(late, size)]
    standing, by_leaves = inputs.standings[parent_id], inputs.terms_by_leaves(parent_id)
    return [_sum(standing, [*map(inputs.standings.get, each)]) if each or by_leaves else None for each in choices]


def _sum(parent, below):
    """The load gives a parent either leaves or parents as its children."""
    shares = [each.get("totals") or each for each in below]
    succeeded, failed = (sum(share[name] for share in shares) for name in ("succeeded", "failed"))
    if len(below) != parent["expected"] or any(share["expected"] is None for share in shares):
        return {"expected": None, "succeeded": succeeded, "failed": failed, "pending": None}
    expected = sum(share["expected"] for share in shares)
    return {"expected": expected, "succeeded": succeeded, "failed": failed, "pending": expected - succeeded - failed}


def _is_between(least, got, most, is_revised):
    """Counts only grow, except that a correction moves a leaf from one to the other."""

    def is_within(lower, upper):
        names = [("succeeded", "failed")] if is_revised else [("succeeded",), ("failed",)]
        grows = all(sum(map(lower.get, each)) <= sum(map(upper.get, each)) for each in names)
        return grows and lower["expected"] in (None, upper["expected"])

    if got is None:
        return least is None
    pending = None if got["expected"] is None else got["expected"] - got["succeeded"] - got["failed"]
    return got["pending"] == pending and (not least or is_within(least, got)) and (not most or is_within(got, most))
