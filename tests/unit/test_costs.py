"""Work and memory grow no faster than the job. These count bytes, reads and steps, never seconds."""

import json
import random

import pytest

from processor.messages import refusals
from processor.messages.decoding import decode
from processor.messages.lookups import ChildrenQuery
from processor.messages.records import Record
from processor.state import archive, lookups, sweeps
from processor.state.batches import Batch
from processor.state.position import Position
from processor.worker.group import Note
from tests.unit.check import PASSED, register, result

DAY = 86_400


def results(succeeded=(), failed=(), **fields):
    return {"type": "results", "succeeded": list(succeeded), "failed": list(failed), **fields}


def watch_commits(check, monkeypatch):
    """The bytes of each commit from now on: its output, and its changes."""
    sizes, seal = [], check.ledger.seal

    def measured(now_ms):
        commit = seal(now_ms)
        sizes.append((commit.outbox.size_bytes, sum(len(value or b"") for value in commit.changes.values())))
        return commit

    monkeypatch.setattr(check.ledger, "seal", measured)
    return sizes


def watch_reads(check, monkeypatch):
    read, get_many = [], check.store.get_many
    monkeypatch.setattr(check.store, "get_many", lambda keys: read.extend(keys) or get_many(keys))
    return read


@pytest.mark.parametrize("ending", [None, {"type": "cancel"}, {"child_id": "last", "status": "success"}])
def test_closing_many_parents_with_long_reasons_goes_in_steps_of_few_bytes(check, monkeypatch, ending):
    failed = [{"child_id": child, "reason": "r" * 1000} for child in range(100)]
    for parent in range(60):
        check.play(register(101, decide="when_complete", timeout_seconds=60), results(failed=failed), parent=parent)
    sizes = watch_commits(check, monkeypatch)
    if ending:
        records = [Record(b"%d" % parent, json.dumps(ending).encode(), check.clock_ms, 0, 0) for parent in range(60)]
        batch = Batch(records, *decode(records))
        while not batch.fold_into(check.ledger):
            check.commit()
    check.play(61)
    assert len(check.summaries) == 60
    assert max(output for output, _ in sizes) < 3 << 20 < sum(output for output, _ in sizes) / 3


def test_long_metadata_and_long_reasons_are_written_once_and_a_duplicate_writes_nothing(check, monkeypatch):
    metadata = {"k": "v" * 4000}
    check.play(register(12, 10, metadata=metadata, decide="when_complete"))
    check.play(*(result(f"{child}-", reason="r" * 1000) for child in "xyz"))
    sizes = watch_commits(check, monkeypatch)
    check.play(*(f"{child}+" for child in range(8)))
    assert max(changes for _, changes in sizes) < 600
    check.fold([Record(b"p", json.dumps(step).encode(), check.clock_ms, 0, 0) for step in (result("1+"), result("x-"))])
    check.seal()
    assert list(check.sealed.changes) == [b"!"]
    check.restart(wipe=True)
    check.play(register(metadata=metadata), register(metadata={"k": 1}), "last+")
    assert (check.summaries[0]["metadata"], check.reject_codes()) == (metadata, ["conflicting_registration"])
    check.play(401 * DAY)
    assert check.stored_keys() == set()


def test_more_parents_than_the_index_takes_cost_a_read_of_their_own_pages(check, monkeypatch):
    monkeypatch.setattr(archive, "INDEXED_PARENTS", 10)
    for parent in range(12):
        check.play(register(202), results(range(200)), parent=parent)
    read = watch_reads(check, monkeypatch)
    for child in ("5+", "new+", "new+", "last+"):
        check.send(*({"parent_id": parent, **result(child)} for parent in range(12)))
    assert [outcome["outcome"] for outcome in check.outcomes] == [PASSED] * 12
    assert sum(key.startswith(b"s") for key in read) <= 10 + 4 * 2 * 2


def test_missing_children_are_named_in_steps_that_read_each_page_about_once(check, monkeypatch):
    monkeypatch.setattr(archive, "SEARCH_SECONDS_PER_STEP", -1)
    children = [f"c{number}" for number in range(30_000)]
    check.play(register(len(children), children=children, timeout_seconds=60))
    check.play(results(random.Random(1).sample(children[1:-1], len(children) - 2)))
    read, steps = watch_reads(check, monkeypatch), []
    check.advance(check.clock_ms + 61_000, between=lambda: steps.append(len(read)))
    assert check.summaries[0]["missing_children"] == [children[0], children[-1]]
    assert len(read) < 2.5 * 2 * len(children) / archive.PAGE_CHILDREN
    assert max(after - before for before, after in zip([0, *steps], steps, strict=False)) < 80


@pytest.mark.parametrize("held", [False, True])
def test_lists_for_a_large_parent_go_in_steps_that_look_for_few_children(check, monkeypatch, held):
    monkeypatch.setattr(archive, "RECALLED_PER_STEP", 150)
    check.play(register(1000, children=list(range(1000))))
    asked, find = [], archive.PagedArchive.find
    monkeypatch.setattr(archive.PagedArchive, "find", lambda *given: asked.append(len(given[1])) or find(*given))
    steps = [results(range(start, 1000, 10)) for start in range(10)]
    if held:  # A cancel waits for the horizon, and so does all that comes after it.
        steps.insert(0, {"type": "cancel"})
    records = [Record(b"p", json.dumps(step).encode(), check.clock_ms, offset, 0) for offset, step in enumerate(steps)]
    batch = Batch(records, *decode(records))
    while not batch.fold_into(check.ledger):
        check.commit()
    check.play(1)
    assert (check.summaries[0]["succeeded"], check.reject_codes()) == ((0, ["late"] * 10) if held else (1000, []))
    assert max(asked) == 200


def test_results_for_a_long_roll_of_declared_children_read_none_of_its_pages(check, monkeypatch):
    monkeypatch.setattr(archive, "LONG_DECLARED_PAGES", 0)
    check.play(register(1000, children=list(range(1000))))
    read = watch_reads(check, monkeypatch)
    check.play(results([*range(0, 1000, 50), "stranger"]))
    assert (check.reject_codes(), [key for key in read if key.startswith(b"s")]) == (["unknown_child"], [])


def test_a_refused_numbered_from_is_checked_once(check, monkeypatch):
    monkeypatch.setattr(archive, "SEARCH_SECONDS_PER_STEP", -1)
    check.play(results(range(5000)), register(10, numbered_from=0))
    check.play(results([5000]))
    read = watch_reads(check, monkeypatch)
    check.play(register(5000, numbered_from=0), register(numbered_from=1), "x+", register(numbered_from=0))
    assert [message.split(", but ")[1].split(";")[0] for message in check.reject_messages()] == [
        "5000 children are counted or declared",
        "5001 children are counted or declared",
        "child '0' is already counted",
        "child 'x' is already counted",
    ]
    assert not [key for key in read if key.startswith(b"s")]


def test_only_the_first_refused_entry_of_a_list_is_worded(check, monkeypatch):
    check.play({"type": "cancel"})
    made, make = [], refusals.Refusal.__init__
    monkeypatch.setattr(refusals.Refusal, "__init__", lambda *arguments: made.append(make(*arguments)))
    check.play(results(range(1000)))
    assert (len(made), check.reject_messages()[0][:28]) == (2, "1000 of 1000 entries refused")


def test_a_deep_chain_prolongs_no_horizon_that_begins_after_it():
    position = Position("lineage", 1, "input", 0, 0)
    for position.commits, hops in enumerate([300, 1, 3, 2], 1):
        position.note_hops(hops)
    note = Note.of(position)
    assert all(note.sent_beyond(trips, commits=0) for trips in range(1, 300))
    assert [note.sent_beyond(trips, commits=1) for trips in (1, 2, 4)] == [True, True, False]


def test_a_reused_id_inherits_nothing_from_a_look_up_during_the_forgetting(check):
    check.play(register(80, children=list(range(80))), results(range(79)), {"type": "cancel"})
    assert sweeps.sweep(check.ledger, check.clock_ms + 15 * DAY * 1000, check.retention)
    check.seal()

    def missing():
        parent = lookups.load(check.store, "p")
        page = lookups.children(check.ledger, "p", parent, ChildrenQuery("missing"), lambda: False)
        return [child.child_id for child in page.children]

    assert missing() == ["79"]
    check.play(401 * DAY, register(80, children=list(range(80))), results(range(40)), results(range(40)))
    assert (len(check.outcomes), missing()) == (1, list(map(str, range(40, 80))))
