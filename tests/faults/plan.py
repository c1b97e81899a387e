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


class Step(NamedTuple):
    send: Send
    # A partitioner of librdkafka's, no key, or a transaction and its end.
    route: str


def rfc3339(instant_ms):
    return datetime.fromtimestamp(instant_ms / 1000, UTC).isoformat(timespec="milliseconds")


def family(rng, parent_id, start_ms):
    """The steps for one top-level parent and all below it, in no order."""
    levels = rng.choice([1, 1, 2, LEVELS])
    # Some families stay open across several faults, so that their state has to be restored.
    span_ms = rng.choice([300, 1500, 4000, 15_000])
    return _parent(rng, parent_id, None, levels, start_ms, span_ms)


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
    messages += [message for message in messages if rng.random() < 0.15]

    routes = rng.choice([[HOME], [HOME], [rng.choice(PARTITIONERS)], [*PARTITIONERS, KEYLESS, COMMITTED]])
    for message in messages:
        # The terms mostly come first, and otherwise among or after the results.
        delay_ms = 0 if message is register and rng.random() < 0.7 else rng.randrange(own_span_ms)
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


def _result(rng, child):
    if rng.random() < 0.2:
        return {"child_id": child, "status": "failure", "reason": f"AC{rng.randrange(100):02}"}
    return {"child_id": child, "status": "success"}


def _packed(results):
    return {
        "type": "results",
        "succeeded": [result["child_id"] for result in results if result["status"] == "success"],
        "failed": [{"child_id": r["child_id"], "reason": r["reason"]} for r in results if r["status"] == "failure"],
    }
