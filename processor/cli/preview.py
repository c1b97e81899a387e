"""What a repair would change, from look-ups. The worker has the last word: it knows the children, and results go on."""

import time
from collections import deque
from collections.abc import Callable, Iterator
from datetime import UTC, datetime, timedelta
from typing import Any

import msgspec
from msgspec import Struct
from rich.console import Console

from processor.cli.asking import Worker
from processor.cli.terminal import changes_line, counted, known, plain, tally
from processor.messages.encoding import encode_input
from processor.messages.inputs import Amend, Cancel, Repair, ResolveRemaining
from processor.messages.lookups import MOST_PER_PAGE, Row
from processor.messages.outputs import FAILED, IN_PROGRESS, Outcome, Standing, Totals
from processor.messages.times import rfc3339, to_ms
from processor.rules import Simulator

SHOWN = 20
MOST_COUNTED = 2000
_WALK_SECONDS = 5
_COUNTS = ("expected", "succeeded", "failed", "deadline", "closed_by")
_THRESHOLD = ("threshold_percentage", "required", "current", "outcome")

Changes = dict[str, tuple[Any, Any]]


class Effect(Struct):
    parent_id: str
    changes: Changes


class Preview(Struct):
    """`below` has the first of `below_count` parents that the repair changes or, for a resolve, that are undecided."""

    type: str
    parent_id: str
    creates: bool
    totals: Totals | None
    changes: Changes = {}
    below: list[Effect] = []
    below_count: int = 0
    below_is_whole: bool = True
    obstacle: str | None = None  # Why the repair would do nothing.


def kind_of(repair: Repair) -> str:
    return str(repair.__struct_config__.tag)


def differences(before: Outcome, after: Outcome, names: tuple[str, ...]) -> Changes:
    pairs = {name: (getattr(before, name), getattr(after, name)) for name in names}
    return {name: pair for name, pair in pairs.items() if pair[0] != pair[1]}


def moved_instant(instant: str, by_ms: int = 0) -> str:
    return rfc3339(_ms(instant) + by_ms)


def preview(worker: Worker, parent: Standing | None, repair: Repair) -> Preview:
    made = Preview(kind_of(repair), str(repair.parent_id), parent is None, parent.totals if parent else None)
    is_cancel, goes_below = type(repair) is Cancel, repair.below is not False
    if parent is None or parent.closed_by is None or (parent.is_open and type(repair) is Amend):
        _try_out(made, parent, repair)
    elif is_cancel:
        made.changes = _cancelled(parent)
    elif parent.is_open and not goes_below:
        made.changes = {"is_open": (True, False)}

    if is_cancel and goes_below:
        _look_below(made, worker, lambda row: _cancelled(row) or None)
    elif type(repair) is ResolveRemaining and made.changes:
        _look_below(made, worker, lambda row: {} if row.outcome == IN_PROGRESS else None)
        if made.below and goes_below:
            fix = "settle those first, or use --only-this"
            made.changes, made.obstacle = (
                {},
                f"it would be refused as levels_open: a parent below has no outcome; {fix}",
            )
    elif goes_below and None not in (moved := made.changes.get("deadline", (None, None))):
        _look_below(made, worker, lambda row: _moved(row, _ms(moved[1]) - _ms(moved[0])))

    if parent and parent.closed_by and not (made.changes or made.below or made.obstacle) and made.below_is_whole:
        made.obstacle = f"the parent closed at {parent.closed_at} ({parent.closed_by}), so this would change nothing"
    return made


def _try_out(made: Preview, parent: Standing | None, repair: Repair) -> None:
    """Apply the rules to a stand-in that has the parent's terms and counts."""
    rules, now = Simulator(), datetime.now(UTC)
    rules.send(_terms(made.parent_id, parent), now)
    if parent is not None:
        stand_in = rules.parents[made.parent_id]
        stand_in.succeeded, stand_in.failed = parent.succeeded, parent.failed
        stand_in.errors_below = bool(parent.totals and parent.totals.failed)
        if parent.outcome != IN_PROGRESS:
            stand_in.outcome, stand_in.reason = parent.outcome, parent.reason
    before = parent or rules.standing(made.parent_id)
    rules.send(msgspec.json.decode(encode_input(repair), type=dict[str, msgspec.Raw]), now)
    rules.advance(now + timedelta(milliseconds=1))
    for _, refusal in rules.rejects:
        made.obstacle = f"it would be refused as {refusal}"
        return
    after = rules.standing(made.parent_id)
    names = _COUNTS + (_THRESHOLD if _shows_threshold(before, repair) else ())
    if type(repair) is Cancel:
        names = ("closed_by", "outcome")
    made.changes = differences(before, after, names)
    if type(repair) is Amend and before.count == "leaves":
        asked = {"threshold_percentage": repair.threshold_percentage, "required": repair.min_successes}
        made.changes |= {name: (getattr(before, name), value) for name, value in asked.items() if value is not None}


def _terms(parent_id: str, parent: Standing | None) -> dict[str, object]:
    # A look-up does not say whether the parent decides early, so `current` has to speak for that.
    terms: dict[str, object] = {"type": "register", "parent_id": parent_id, "decide": "when_complete"}
    if parent is not None:
        terms |= {"expected": parent.expected, "deadline": parent.deadline}
        if parent.count == "children":
            fixed = parent.required if parent.threshold_percentage is None else None
            terms |= {"threshold_percentage": parent.threshold_percentage, "min_successes": fixed}
    return terms


def _shows_threshold(parent: Standing, repair: Repair) -> bool:
    """The stand-in has no leaves, and lacks the workers' default percentage."""
    asked = (repair.threshold_percentage, repair.min_successes) if type(repair) is Amend else ()
    stated = (parent.threshold_percentage, parent.required, *asked)
    return parent.count == "children" and any(each is not None for each in stated)


def _cancelled(parent: Row | Standing) -> Changes:
    if not parent.is_open:
        return {}
    changes: Changes = {"is_open": (True, False)} if parent.closed_by else {"closed_by": (None, "cancelled")}
    return changes | ({"outcome": (IN_PROGRESS, FAILED)} if parent.outcome == IN_PROGRESS else {})


def _moved(parent: Row, by_ms: int) -> Changes | None:
    if not parent.is_open or parent.deadline is None:
        return None
    return {"deadline": (parent.deadline, moved_instant(parent.deadline, by_ms))}


def _ms(instant: str) -> int:
    return to_ms(datetime.fromisoformat(instant))


def _look_below(made: Preview, worker: Worker, changes_of: Callable[[Row], Changes | None]) -> None:
    end = time.monotonic() + _WALK_SECONDS
    for row in _open_below(worker, made.parent_id, end):
        if (changes := changes_of(row)) is not None:
            if made.below_count == MOST_COUNTED:
                made.below_is_whole = False
                return
            made.below_count += 1
            if len(made.below) < SHOWN:
                made.below.append(Effect(row.parent_id, changes))
    made.below_is_whole = time.monotonic() < end


def _open_below(worker: Worker, top: str, end: float) -> Iterator[Row]:
    """A closed parent may still have open ones below it. That is rare, so the closed are searched last."""
    waiting: dict[str, deque[str]] = {"open": deque([top]), "closed": deque([top])}
    seen = {top}
    while (state := next(filter(waiting.get, waiting), None)) and (seconds := end - time.monotonic()) > 0:
        for row in worker.parents(MOST_PER_PAGE, seconds, reports_to=waiting[state].popleft(), state=state):
            if row.parent_id in seen:
                continue
            if row.is_open:
                yield row
            if row.totals is not None and row.totals.pending != 0:
                seen.add(row.parent_id)
                for uppers in waiting.values():
                    uppers.append(row.parent_id)


def print_preview(to: Console, made: Preview) -> None:
    name = plain(made.parent_id) + (" (unknown, so it is created)" if made.creates else "")
    to.out(f"{name}: {changes_line(made.changes)}")
    if made.totals:
        to.out(f"Its leaves now: {tally(made.totals)}, {known(made.totals.pending)} pending")
    if not made.below and not made.below_is_whole:
        to.out(f"No open parent below it was found in {_WALK_SECONDS} s, but there may be some.")
    if made.below:
        number = ("" if made.below_is_whole else "at least ") + counted(made.below_count, "parent")
        does = "with no outcome" if made.type == "resolve_remaining" else "would change too"
        to.out(f"Below it, {number} {does}:", style="bold")
        for effect in made.below:
            to.out(f"  {plain(effect.parent_id)}" + (f": {changes_line(effect.changes)}" if effect.changes else ""))
        if made.below_count > len(made.below) or not made.below_is_whole:
            to.out("  and more" if made.below_count > len(made.below) else "  and perhaps more")
