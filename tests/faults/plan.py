"""What the load sends and when: a pure function of a random generator and a start time."""

import math
from datetime import UTC, datetime
from typing import NamedTuple

from tests.faults.history import Send

LEVELS = 3
# Short, because a run cannot be judged until its last deadline has passed.
LONGEST_TIMEOUT_MS = 3000
HOME, KEYLESS, COMMITTED, ABORTED = "murmur2_random", "keyless", "committed", "aborted"
PARTITIONERS = [HOME, "consistent_random", "fnv1a_random"]
DAY_SECONDS = 86_400


class Step(NamedTuple):
    send: Send
    # A partitioner of librdkafka's, no key, or a transaction and its end.
    route: str


def rfc3339(instant_ms):
    return datetime.fromtimestamp(instant_ms / 1000, UTC).isoformat(timespec="milliseconds")


def family(rng, parent_id, start_ms):
    """The steps for one top-level parent and all below it, in no order."""
    # Some families stay open across several faults, so that their state has to be restored.
    span_ms = rng.choice([300, 1500, 4000, 15_000])
    roll = rng.random()
    if roll < 0.2:
        return _under_cut_off(
            rng, parent_id, None, LEVELS, start_ms, start_ms + rng.randint(800, LONGEST_TIMEOUT_MS - 500)
        )
    if roll < 0.35:
        return _with_skewed_clocks(rng, parent_id, start_ms, span_ms)
    if roll < 0.42:
        return _extended(rng, parent_id, start_ms)
    if roll < 0.49:
        return _large(rng, parent_id, start_ms, span_ms)
    if roll < 0.59:
        return _revised(rng, parent_id, start_ms, span_ms)
    if roll < 0.65:
        return _amended(rng, parent_id, start_ms)
    if roll < 0.7:
        return _cancelled(rng, parent_id, start_ms, span_ms)
    return _parent(rng, parent_id, None, rng.choice([1, 1, 2, LEVELS]), start_ms, span_ms)


def _under_cut_off(rng, parent_id, reports_to, levels, start_ms, cut_off_ms):
    """A tree with one cut-off. Each batch lacks a result, so all that is above it hangs on the order of deadlines."""
    register = {
        "type": "register",
        "deadline": rfc3339(cut_off_ms),
        **({"reports_to": reports_to} if reports_to else {}),
    }
    if levels == 1:
        register |= {"expected": 2, "threshold_percentage": 50, "decide": "when_complete"}
        return _steps(rng, parent_id, [register, _result(rng, "c0")], start_ms, cut_off_ms - start_ms)
    register["expected"] = rng.randint(1, 2)
    if reports_to:
        # A middle level must pass the wait on, also when it has no deadline itself, or a later one.
        match rng.choice(["same", "none", "later"]):
            case "none":
                del register["deadline"]
            case "later":
                register["deadline"] = rfc3339(cut_off_ms + 500)
    steps = _steps(rng, parent_id, [register], start_ms, cut_off_ms - start_ms)
    for number in range(register["expected"]):
        steps += _under_cut_off(rng, f"{parent_id}/{number}", parent_id, levels - 1, start_ms, cut_off_ms)
    return steps


def _with_skewed_clocks(rng, parent_id, start_ms, span_ms):
    """A wrong clock gives a record the time of its reading, which no model knows. So no verdict may depend on that."""
    register = {"type": "register", "expected": 3, **_threshold(rng, 3)}
    results = [_result(rng, f"c{number}") for number in range(3)]
    clocks = [None, -1, start_ms // 1000]
    if rng.random() < 0.4:
        # A stamp from before 2000 is never late. A fast one is, if the workers are down across the deadline.
        span_ms = min(span_ms, LONGEST_TIMEOUT_MS)
        steps = _steps(
            rng, parent_id, [register | {"deadline": rfc3339(start_ms + span_ms)}, *results], start_ms, span_ms
        )
    else:
        # No run lasts a day, so this deadline comes, or makes a record late, only if a stamp is believed.
        clocks += [start_ms + 2000 * DAY_SECONDS] * 2
        steps = _steps(rng, parent_id, [register | {"timeout_seconds": DAY_SECONDS}, *results], start_ms, span_ms)
    for step in steps:
        step.send.skewed_ms = rng.choice(clocks)
    return steps


def _extended(rng, parent_id, start_ms):
    """Some results count only thanks to an extension, which they may overtake on the way to their parent."""
    register = {"type": "register", "expected": 3, **_threshold(rng, 3), "deadline": rfc3339(start_ms + 1500)}
    results = [_result(rng, f"c{number}") for number in range(3)]
    extension = {"type": "register", "deadline": rfc3339(start_ms + LONGEST_TIMEOUT_MS - 500)}
    extending = Step(Send(parent_id, extension, start_ms + rng.randrange(1700)), rng.choice([*PARTITIONERS, KEYLESS]))
    return [*_steps(rng, parent_id, [register, *results], start_ms, LONGEST_TIMEOUT_MS), extending]


def _revised(rng, parent_id, start_ms, span_ms):
    """A file whose payments are each reported up to three times, with revisions that come in any order."""
    register = {"type": "register", "expected": 2, "threshold_percentage": rng.choice([50, 75])}
    steps = _steps(rng, parent_id, [register | {"count": rng.choice(["children", "leaves"])}], start_ms, span_ms)
    for number in range(2):
        batch = {"type": "register", "expected": 2, **_threshold(rng, 2), "reports_to": parent_id}
        results = [
            _result(rng, child, failing=0.4) | {"revision": revision}
            for child in ("c0", "c1")
            for revision in rng.sample(range(3), rng.randint(1, 3))
        ]
        steps += _steps(rng, f"{parent_id}/{number}", [batch, *results], start_ms, span_ms)
    return steps


def _amended(rng, parent_id, start_ms):
    """A file's cut-off is put off by a second, and some results below count only because theirs moves with it."""
    register = {"type": "register", "expected": 2, "deadline": rfc3339(start_ms + 1500)}
    steps = _steps(rng, parent_id, [register], start_ms, 1500)
    for number in range(2):
        batch = register | {"expected": 3, "min_successes": 1, "decide": "when_complete", "reports_to": parent_id}
        results = [_result(rng, child) for child in ("c0", "c1")]
        steps += _steps(rng, f"{parent_id}/{number}", [batch, *results], start_ms, LONGEST_TIMEOUT_MS)
    amend = {"type": "amend", "revision": 1, "extend_seconds": 1, "by": "ops"}
    return steps + _steps(rng, parent_id, [amend], start_ms + 700, 900)


def _cancelled(rng, parent_id, start_ms, span_ms):
    """A file is cancelled while its levels join and count. Each batch lacks a result, so only the cancel closes it."""
    steps = _steps(rng, parent_id, [{"type": "register", "expected": 2}, {"type": "cancel"}], start_ms, span_ms)
    group = f"{parent_id}/0"
    steps += _steps(rng, group, [{"type": "register", "expected": 1, "reports_to": parent_id}], start_ms, span_ms)
    for batch, above in ((f"{group}/0", group), (f"{parent_id}/1", parent_id)):
        register = {"type": "register", "expected": 3, **_threshold(rng, 3), "reports_to": above}
        steps += _steps(rng, batch, [register, _result(rng, "c0"), _result(rng, "c1")], start_ms, span_ms)
    return steps


def _large(rng, parent_id, start_ms, span_ms):
    """Enough children to be stored in pages, and for the list of failures to be cut."""
    children = [f"c{number}" for number in range(rng.choice([50, 200]))]
    register = {"type": "register", "expected": len(children), "threshold_percentage": 40}
    if rng.random() < 0.5:
        register["children"] = children
    results = [_result(rng, child, failing=0.55) for child in children]
    # The parts overlap, so that repeats have to be found among the pages.
    parts = [_packed(results[start : start + len(results) // 2]) for start in range(0, len(results), len(results) // 3)]
    return _steps(rng, parent_id, [register, *parts], start_ms, span_ms)


def _parent(rng, parent_id, reports_to, levels, start_ms, span_ms):
    count = rng.randint(1, 2) if levels > 1 else rng.choice([0, 1, 2, 3, 3, 4, 5, 6])
    children = [f"{parent_id}/{number}" if levels > 1 else f"c{number}" for number in range(count)]
    register = {"type": "register", "expected": count, **_threshold(rng, count)}
    if reports_to:
        register["reports_to"] = reports_to
    if children and rng.random() < 0.3:
        register["children"] = children
    if rng.random() < 0.25:
        register["decide"] = "when_complete"
    has_deadline = rng.random() < 0.4
    own_span_ms = min(span_ms, LONGEST_TIMEOUT_MS) if has_deadline else span_ms
    if has_deadline:
        register |= _deadline(rng, start_ms, own_span_ms)

    steps, messages = [], [register]
    if levels > 1:
        for child in children:
            steps += _parent(rng, child, parent_id, levels - 1, start_ms, span_ms)
    elif has_deadline:
        messages += _results(rng, [child for child in children if rng.random() < 0.75])
    else:
        messages = _without_deadline(rng, register, children)
    return steps + _steps(rng, parent_id, messages, start_ms, own_span_ms)


def _steps(rng, parent_id, messages, start_ms, span_ms):
    """Spreads one parent's messages over the span and the routes, with some repeats."""
    steps = []
    messages = messages + [message for message in messages if rng.random() < 0.15]
    routes = rng.choice([[HOME], [HOME], [rng.choice(PARTITIONERS)], [*PARTITIONERS, KEYLESS, COMMITTED]])
    for message in messages:
        # The terms mostly come first, and otherwise among or after the results.
        delay_ms = 0 if message.get("type") == "register" and rng.random() < 0.7 else rng.randrange(span_ms)
        if "deadline" in message:
            delay_ms //= 2
        steps.append(Step(Send(parent_id, message, start_ms + delay_ms), rng.choice(routes)))
    if rng.random() < 0.05:
        # Were it counted, it would close the parent.
        steps.append(Step(Send(parent_id, {"type": "cancel", "reason": "aborted"}, start_ms), ABORTED))
    return steps


def _threshold(rng, count):
    return rng.choice(
        [{}, {"threshold_percentage": rng.choice([34, 50, 66.7, 80])}, {"min_successes": rng.randint(0, count)}]
    )


def _deadline(rng, start_ms, span_ms):
    """Near the end of the span, so that some results are in time, some late and some racing."""
    after_ms = min(round(span_ms * rng.uniform(0.6, 1.3)), LONGEST_TIMEOUT_MS)
    if rng.random() < 0.5:
        return {"deadline": rfc3339(start_ms + after_ms)}
    return {"timeout_seconds": math.ceil(after_ms / 1000)}


def _without_deadline(rng, register, children):
    results = _results(rng, children)
    roll = rng.random()
    if roll < 0.08:
        return [register, *results[1:], {"type": "cancel", "reason": "withdrawn"}]
    if roll < 0.16:
        return [register, *results[1:], {"type": "resolve_remaining", "status": "success"}]
    if roll < 0.24:
        # Short of a record: no summary is due, and often no outcome.
        return [register, *results[1:]]
    if roll < 0.4 and "reports_to" not in register:
        return [_result(rng, child) | {"expected": len(children)} for child in children]
    return [register, *results]


def _results(rng, children):
    results = [_result(rng, child) for child in children]
    if len(results) > 2 and rng.random() < 0.4:
        cut = rng.randint(2, len(results))
        results = [_packed(results[:cut]), *results[cut:]]
    if children and rng.random() < 0.15:
        # A second opinion: a duplicate or a conflict, and whichever arrives first stands.
        results.append(_result(rng, rng.choice(children)))
    if children and rng.random() < 0.1:
        results.append({"child_id": rng.choice(children), "status": "pending"})
    return results


def _result(rng, child, failing=0.2):
    if rng.random() < failing:
        # Some reasons just fit the limit of 1,000 characters, and some are cut.
        reason = f"AC{rng.randrange(100):02}".ljust(rng.choice([0, 0, 0, 1000, 1001, 3000]), "é")
        return {"child_id": child, "status": "failure", "reason": reason}
    return {"child_id": child, "status": "success"}


def _packed(results):
    return {
        "type": "results",
        "succeeded": [result["child_id"] for result in results if result["status"] == "success"],
        "failed": [{"child_id": r["child_id"], "reason": r["reason"]} for r in results if r["status"] == "failure"],
    }
