"""Seeded logs in which most records make sense, and the rest contradict, repeat, stray or come late."""

import json
import random
from contextlib import contextmanager

from tests.unit.model import instant

START_MS = 1_800_000_000_000
TICK_MS = 250  # Coarse, so that timestamps often fall exactly on a deadline.

_NAMES = ["a", "a/b", "ab", "7", "é\u0000", "x" * 256, "file", "top"]
_TREE = [*_NAMES[:4], "file", "top"]
_WRONG_TERMS = [
    *({"expected": count} for count in (0, 1, 2, 3, 5, -1, 1.5, "many")),
    *({"threshold_percentage": share} for share in (0, 50, 100, 100.5)),
    *({"decide": word} for word in ("early", "when_complete", "late")),
    *({"numbered_from": first} for first in (0, 1, 2)),
    *({"min_successes": count} for count in (0, 2, 9)),
    *({"metadata": value} for value in ({"k": 2}, [], {"k": "v" * 5000})),
    *({"children": names} for names in ([], ["c0", "stranger"], ["stranger", "other", "third"], [""])),
    *({"reports_to": name} for name in ("top", "a", 7, "")),
    *({"count": word} for word in ("children", "leaves", "payments")),
    {"expeted": 3},
    {"deadline": "0001-01-01T00:00:00Z"},
    {"thresholdPercentage": 50},
]
_NOT_MESSAGES = ["", "{", "[]", "{}", '{"type": "other"}', '{"child_id": "c0", "status": "skipped"}']


@contextmanager
def seeded(seed):
    """A random generator. A failure inside names its seed."""
    try:
        yield random.Random(seed)
    except Exception as error:
        error.add_note(f"seed {seed}")
        raise


class _Story:
    """What a parent's producers mean to say."""

    def __init__(self, rng, name, levels):
        self.rng, self.name, self.levels = rng, name, levels
        below = {"file": _NAMES[:3], "top": ["file", "7"]}.get(name, []) if levels else []
        size = len(below) or rng.choice([0, 1, 2, 3, 3, 4, 5, 8, 12, 20] * 2 + [130])
        naming = rng.choice([None, None, "children"] + ([] if below else ["numbered_from"]))
        first = rng.randrange(2)
        self.children = below or [n + first if naming == "numbered_from" else f"c{n}" for n in range(size)]
        failing = rng.choice([0, 0.1, 0.3, 0.9, 1] if size < 100 else [0, 0.3, 1, 1, 1])
        self.fails = {child: rng.random() < failing for child in self.children}
        self.unsent = [] if below else rng.sample(self.children, size)
        self.terms = {"expected": rng.choice([size, str(size)])}
        self.terms |= rng.choice(
            [{}, {"min_successes": rng.randint(0, size)}]
            + [{"threshold_percentage": share} for share in (rng.randint(0, 100), 33.4, "50.0", 66.66)]
        )
        self.terms |= {"threshold_percentage": 10} if levels and len(self.terms) == 1 and rng.random() < 0.7 else {}
        optional = {"decide": rng.choice(["early", "when_complete", "when_complete"]), "metadata": {"k": [1.5, name]}}
        self.terms |= {term: value for term, value in optional.items() if rng.random() < 0.5}
        self.terms |= {"numbered_from": first} if naming == "numbered_from" else {}
        self.terms |= {"reports_to": "file"} if name in _NAMES[:3] else {}
        self.terms |= {"reports_to": "top"} if name in ("file", "7") else {}
        self.terms |= {"count": "leaves"} if rng.random() < (0.4 if below else 0.05) else {}
        self.declares, self.timed = naming == "children", rng.random() < (0.7 if levels else 0.5)
        self.revises, self.is_above = rng.random() < 0.5, bool(below)
        self.deadline, self.amends = None, []

    def register(self, now_ms):
        return {"parent_id": self.name, "type": "register", **self._terms(now_ms, 1)}

    def message(self, now_ms):
        rng = self.rng
        kinds = {"result": 55, "register": 25, "results": 14, "resolve_remaining": 5, "cancel": 1, "amend": 6}
        kinds |= {"result": 15, "results": 4, "amend": 12, "cancel": 3} if self.is_above else {}
        [kind] = rng.choices(list(kinds), list(kinds.values()))
        reason = {"reason": rng.choice([None, None, "AC04", 17, "é" * 1001])}
        if kind == "result":
            child, fails = self._child()
            revision = rng.choice([None, None, 0, 1, 1, "2", 2, 3] * 4 + [-1]) if self.revises else None
            fails ^= revision in (1, 3)
            words = ["pending"] + (["failure", "FAILED"] if fails else ["success", " Succeeded "]) * 6
            terms = self._terms(now_ms, rng.choice([0, 0, 0, 0.4]))
            return {"child_id": child, "status": rng.choice(words), "revision": revision, **reason, **terms}
        if kind == "register":
            return {"type": kind, **self._terms(now_ms, rng.choice([0.3, 0.7, 1]))}
        repair = {"by": rng.choice([None, "ops-3", 4]), "must_exist": rng.choice([None, False, True]), **reason}
        repair["below"] = rng.choice([None, None, True, False])
        if kind == "cancel":
            return {"type": " Cancel", **repair}
        if kind == "amend":
            return {"type": kind, **repair, **self._amendment(now_ms, repair["below"])}
        lists = {"succeeded": [], "failed": []}
        for _ in range(rng.randint(0, 2 + len(self.children) // (2 if kind == "results" else 6))):
            child, fails = self._child()
            lists["failed" if fails else "succeeded"].append(rng.choice([child, {"child_id": child, **reason}]))
        if kind == "results":
            return {"type": kind, **lists}
        return {"type": kind, "status": rng.choice(["success", "failure"] * 6 + ["pending"]), **lists, **repair}

    def _amendment(self, now_ms, below):
        rng, size = self.rng, len(self.children)
        if self.amends and rng.random() < 0.25:
            return rng.choice(self.amends) | rng.choice([{}, {}, {"expected": size + 1}])
        terms = [
            {"expected": size + rng.choice([-1, -1, 0, 1])},
            {"threshold_percentage": rng.choice([0, 30, 50, 100])},
            {"min_successes": rng.randint(0, size + 1)},
        ]
        moves = [{"deadline": instant(now_ms + rng.randint(-2, 30) * TICK_MS)}, {"extend_seconds": rng.randint(1, 4)}]
        amendment = {"revision": len(self.amends) + 1, "below": below}
        for part in rng.sample(terms + moves * (4 if self.is_above else 1), rng.choice([1] * 12 + [0, 2, 2])):
            amendment |= part
        self.amends.append(amendment)
        return amendment

    def _child(self):
        rng = self.rng
        if rng.random() < 0.07 or not self.children:
            return rng.choice(["stranger", "other", "01", 0, 9, 140, "", "y" * 257]), rng.random() < 0.5
        child = self.unsent.pop() if self.unsent and rng.random() < 0.7 else rng.choice(self.children)
        if child in _NAMES and rng.random() < 0.9:
            return "c0" if rng.random() < 0.1 else "", False  # Leaves the place to the roll-up.
        return rng.choice([child, str(child)]), self.fails[child] != (rng.random() < 0.05)

    def _terms(self, now_ms, chance):
        rng, terms = self.rng, dict(self.terms)
        if self.declares:
            some = rng.sample(self.children, rng.randint(0, len(self.children)))
            terms["children"] = rng.choice([self.children, some])
        if self.timed:
            ticks = rng.randint(-2, 40)
            deadline, timeout = instant(now_ms + ticks * TICK_MS), max(ticks, 0) * TICK_MS / 1000
            self.deadline = rng.choice([deadline, self.deadline or deadline])
            terms |= rng.choice([{"deadline": self.deadline}, {"timeout_seconds": timeout}])
        terms = {term: value for term, value in terms.items() if rng.random() < chance}
        if "children" in terms and rng.random() < 0.3:
            terms["children"] = [*rng.choice([terms["children"], []]), "stranger"]
        terms |= rng.choice(_WRONG_TERMS) if chance and rng.random() < 0.15 else {}
        return {term: value for term, value in terms.items() if self.levels or term != "reports_to"}


def random_log(rng, levels=True):
    """Rounds of (records, the clock afterwards). A record is (key, value, timestamp), in order of time."""
    is_whole_tree = levels and rng.random() < 0.6
    names = rng.sample(_TREE, len(_TREE)) if is_whole_tree else rng.sample(_NAMES, rng.randint(2, len(_NAMES)))
    stories, now_ms = [_Story(rng, name, levels) for name in names], START_MS
    if is_whole_tree:
        yield [(None, json.dumps(story.register(now_ms)), now_ms) for story in stories], now_ms
    for _ in range(rng.randint(2, 8)):
        records = []
        for story in rng.choices(stories, [2 + min(len(s.unsent), 10) for s in stories], k=rng.randint(1, 40)):
            now_ms = at_ms = now_ms + (rng.random() < 0.2) * TICK_MS
            stated = 7 if story.name == "7" else story.name
            quoted = json.dumps(story.name, ensure_ascii=False)
            addresses = [(story.name, None), (None, stated), ("other", stated), (quoted, None)]
            key, parent_id = rng.choice(addresses * 20 + [(None, None), ("null", None)])
            value = json.dumps({"parent_id": parent_id, **story.message(at_ms)})
            records.append((key, rng.choice(_NOT_MESSAGES) if rng.random() < 0.01 else value, at_ms))
        now_ms += rng.choice([0, 1, 2, 4, 8, 20]) * TICK_MS
        yield records, now_ms
