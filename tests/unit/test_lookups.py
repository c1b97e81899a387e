"""The bounded queries, over real stores. With a spent budget, each call takes its one smallest step."""

import json
import random
from contextlib import ExitStack

import pytest
from msgspec.structs import replace

from processor.messages.lookups import ChildrenQuery, ParentsQuery
from processor.messages.records import Record
from processor.messages.text import duration
from processor.state import lookups, sweeps
from tests.unit.shard import DAY_MS, Shard

BUDGETS = pytest.mark.parametrize("spent", [lambda: True, lambda: False], ids=["spent", "ample"])
NOW_MS = 20 * DAY_MS


@pytest.fixture
def shard(tmp_path):
    with Shard(tmp_path / "shard") as shard:
        yield shard


def register(parent_id, **terms):
    return {"type": "register", "parent_id": parent_id, **terms}


def results(parent_id, succeeded=(), failed=()):
    failures = [{"child_id": child, "reason": f"why {child}"} for child in failed]
    return {"type": "results", "parent_id": parent_id, "succeeded": list(succeeded), "failed": failures}


@pytest.fixture(scope="module")
def spread(tmp_path_factory):
    """Three shards, and what each of their parents should look like. The earliest closed ones are forgotten."""
    rng, facts = random.Random(6), []
    with ExitStack() as stack:
        shards = [stack.enter_context(Shard(tmp_path_factory.mktemp("shard"))) for _ in range(3)]
        for day in range(1, 20):
            for shard in shards:
                shard.clock_ms, messages = day * DAY_MS, []
                for _ in range(rng.randrange(6)):
                    name = rng.choice(["a", "a\0", "é/", "😀", "\uffff"]) + str(len(facts))
                    good, bad = rng.choice([(0, 0), (1, 0), (2, 0), (0, 2)])
                    above, days = rng.choice([None, "up", "up\0", "u"]), rng.choice([None, 1, 5, 30])
                    terms = {"reports_to": above, "timeout_seconds": days and days * 86_400}
                    messages += [register(name, expected=2, min_successes=1, **terms)]
                    messages += [results(name, "ab"[:good], "ab"[:bad])]
                    outcome = "THRESHOLD_PASSED" if good else "THRESHOLD_FAILED" if bad else "IN_PROGRESS"
                    facts.append(
                        {"id": name, "day": day, "open": good + bad < 2, "above": above, "outcome": outcome}
                        | {"due": day + (days or 99)}
                    )
                if messages:
                    shard.send(*messages)
        for shard in shards:
            assert sweeps._forget_children(shard.ledger, 8 * DAY_MS)  # Alone: a whole sweep would fire the deadlines.
            shard.commit()
        yield [shard.store for shard in shards], facts


def list_all(stores, query, spent):
    """As two workers would answer: one holds a shard, and one the rest."""
    found = []
    while True:
        stretches = [lookups.parents(held, query, NOW_MS, spent) for held in (stores[:1], stores[1:])]
        page = lookups.merge(stretches, query.limit)
        assert len(page.parents) <= query.limit
        found += [row.parent_id for row in page.parents]
        if page.next_cursor is None:
            return found
        assert page.next_cursor > (query.cursor or "")
        query = replace(query, cursor=page.next_cursor)


@BUDGETS
@pytest.mark.parametrize("limit", [1, 7, 500])
@pytest.mark.parametrize(
    ("filters", "matches", "order"),
    [
        ({}, lambda p: p["open"], "day"),
        ({"older_than_seconds": 10 * 86_400}, lambda p: p["open"] and p["day"] <= 10, "day"),
        ({"outcome": "IN_PROGRESS"}, lambda p: p["outcome"] == "IN_PROGRESS", "day"),
        ({"outcome": "THRESHOLD_PASSED"}, lambda p: p["outcome"] == "THRESHOLD_PASSED", "id"),
        ({"overdue": True}, lambda p: p["open"] and p["due"] < 20, "due"),
        ({"state": "all"}, lambda p: True, "id"),
        ({"reports_to": "up"}, lambda p: p["above"] == "up", "id"),
        ({"reports_to": "u", "state": "closed"}, lambda p: p["above"] == "u" and not p["open"], "id"),
        ({"reports_to": "up", "overdue": True}, lambda p: p["above"] == "up" and p["open"] and p["due"] < 20, "id"),
        ({"reports_to": "u", "older_than_seconds": 9 * 86_400}, lambda p: p["above"] == "u" and p["day"] <= 11, "id"),
    ],
)
def test_pages_hold_each_match_once_and_in_order(spread, filters, matches, order, limit, spent):
    stores, facts = spread
    wanted = [parent["id"] for parent in sorted(filter(matches, facts), key=lambda p: (p[order], p["id"]))]
    assert wanted
    assert list_all(stores, ParentsQuery(limit=limit, **filters), spent) == wanted


@BUDGETS
@pytest.mark.parametrize("limit", [1, 500])
def test_closed_parents_come_latest_first_also_once_forgotten(spread, limit, spent):
    stores, facts = spread
    days = {parent["id"]: parent["day"] for parent in facts if not parent["open"]}
    found = list_all(stores, ParentsQuery(state="closed", limit=limit), spent)
    assert sorted(found) == sorted(days)
    assert [days[name] for name in found] == sorted(days.values(), reverse=True)


def test_a_spent_budget_ends_a_search_that_finds_nothing(spread):
    stretch = lookups.parents(spread[0], ParentsQuery(outcome="THRESHOLD_PASSED_WITH_ERRORS"), NOW_MS, lambda: True)
    assert stretch.rows == []
    assert stretch.reached is not None


def test_gauges(spread):
    stores, facts = spread
    still_open = [parent for parent in facts if parent["open"]]
    assert min(map(lookups.oldest_open_ms, stores)) == DAY_MS * min(parent["day"] for parent in still_open)
    overdue = sum(parent["due"] < 20 for parent in still_open)
    assert sum(lookups.count_overdue(store, NOW_MS, 1000) for store in stores) == overdue
    assert lookups.count_overdue(stores[0], NOW_MS, 2) == 2


def children_page(shard, query, spent):
    return lookups.children(shard.ledger, "p", lookups.load(shard.store, "p"), query, spent)


def all_children(shard, status, spent, cursor=None):
    found = []
    for _ in range(5000):
        page = children_page(shard, ChildrenQuery(status, 70, cursor), spent)
        found += [child.child_id for child in page.children]
        if (cursor := page.next_cursor) is None:
            return found
    pytest.fail("the pages do not end")


def large_parent(shard, naming, size=6000):
    """Results come in any order and in uneven commits. Returns the succeeded, the failed and the missing."""
    rng, names = random.Random(size), [str(number) for number in range(1, size + 1)]
    shard.send(register("p", expected=size, **{naming: names if naming == "children" else 1}))
    order = rng.sample(names, size)
    succeeded, failed = order[: size - 500], order[size - 500 : size - 200]
    for start in range(0, len(succeeded), 1370):
        shard.send(results("p", succeeded[start : start + 1370]))
    shard.send(results("p", failed=failed[:-9]))
    shard.send(results("p", failed=failed[-9:]))
    shard.restart()
    return succeeded, failed, sorted(order[size - 200 :], key=int)


@BUDGETS
@pytest.mark.parametrize("naming", ["children", "numbered_from"])
def test_pages_through_a_large_cold_parent(shard, naming, spent):
    succeeded, failed, missing = large_parent(shard, naming)
    assert all_children(shard, "missing", spent) == missing
    assert all_children(shard, "failed", spent) == failed
    assert all_children(shard, "succeeded", spent) == succeeded

    shard.send({"type": "resolve_remaining", "parent_id": "p", "status": "failure"})
    assert all_children(shard, "missing", spent) == []
    assert all_children(shard, "failed", spent) == failed + missing
    assert all_children(shard, "succeeded", spent) == succeeded


def test_numbers_beyond_one_window(shard, monkeypatch):
    monkeypatch.setattr("processor.state.missing.STEPS_PER_WINDOW", 2)
    *_, missing = large_parent(shard, "numbered_from")
    assert all_children(shard, "missing", lambda: True) == missing
    shard.send({"type": "cancel", "parent_id": "p"})
    assert shard.summaries[0]["missing_children"] == missing[:100]


@pytest.mark.parametrize("naming", ["children", "numbered_from"])
def test_a_cursor_holds_while_results_arrive(shard, naming):
    _, failed, missing = large_parent(shard, naming)
    page = children_page(shard, ChildrenQuery("missing", 50), lambda: False)
    failures = children_page(shard, ChildrenQuery("failed", 295), lambda: False)
    shard.send(results("p", failed=missing[:60]))
    assert all_children(shard, "missing", lambda: False, page.next_cursor) == missing[60:]
    assert all_children(shard, "failed", lambda: False, failures.next_cursor) == failed[295:] + missing[:60]


def test_a_standing_reads_few_pages_once_its_budget_is_spent(shard, monkeypatch):
    shard.send(register("p", expected=50_001, numbered_from=0), results("p", range(50_000)))
    shard.send({"type": "resolve_remaining", "parent_id": "p", "status": "failure"})
    shard.restart()
    parent, read, get_many = lookups.load(shard.store, "p"), [], shard.store.get_many
    monkeypatch.setattr(shard.store, "get_many", lambda keys: read.extend(keys) or get_many(keys))
    assert lookups.standing(shard.ledger, "p", parent, lambda: True).failed_children == []
    assert len(read) < 100 < parent.archived[0]
    [failure] = lookups.standing(shard.ledger, "p", parent, lambda: False).failed_children
    assert failure.child_id == "50000"


def test_shows_nothing_that_is_not_committed(shard):
    *_, missing = large_parent(shard, "numbered_from")
    shard.fold([Record(None, json.dumps(results("p", missing[:150])).encode(), 0, 99, 0)])
    shard.seal()
    assert all_children(shard, "missing", lambda: False) == missing
    shard.apply()
    assert all_children(shard, "missing", lambda: False) == missing[150:]


def test_children_show_until_their_deletion_is_committed(shard):
    _, failed, _ = large_parent(shard, "children")
    shard.send({"type": "cancel", "parent_id": "p"})
    assert sweeps.sweep(shard.ledger, NOW_MS, shard.retention)
    shard.seal()
    assert all_children(shard, "failed", lambda: False) == failed
    shard.apply()
    assert all_children(shard, "failed", lambda: False) == []


def test_counts_children_that_it_cannot_name(shard):
    shard.send(register("p", expected=3), results("p", failed="a"))
    page = children_page(shard, ChildrenQuery("missing"), lambda: False)
    assert (page.children, page.total, page.next_cursor) == ([], 2, None)
    shard.send({"type": "cancel", "parent_id": "p"})
    shard.advance(NOW_MS)
    standing = lookups.standing(shard.ledger, "p", lookups.load(shard.store, "p"), lambda: False)
    assert (standing.failed, standing.failed_children, standing.children_forgotten) == (1, [], True)


@pytest.mark.parametrize(("seconds", "text"), [(-5, "0s"), (59.9, "59s"), (3600, "1h 0m"), (90_061, "1d 1h")])
def test_duration(seconds, text):
    assert duration(seconds) == text
