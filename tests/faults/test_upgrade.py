"""Release 0.1.0 is replaced one worker at a time, under load, and the auditor judges the whole history."""

import json
from contextlib import contextmanager

from tests.faults.fleet import launch
from tests.faults.history import Send
from tests.faults.load import now_ms
from tests.faults.model import FAILED, PASSED, WITH_ERRORS
from tests.faults.plan import DAY_SECONDS, family, rfc3339
from tests.faults.trial import Trial
from tests.support import install_release, wait_until

PARTITIONS = 4
# Enough of each kind for some to be on each disk, and for a tree's levels to be on different workers.
COPIES = range(12)
CHILDREN = [f"payment-{number}" for number in range(300)]
METADATA = {"customer": "Müller & Söhne", "total": 10.5, "notes": "n" * 3000}


def plain_family(rng, parent_id, start_ms):
    """One that the release gets right too: no wrong clock, repair or revision, and a deadline only with no levels."""
    while True:
        steps = family(rng, parent_id, start_ms)
        messages = [send.message for send, _ in steps]
        timed = {json.dumps(each) for each in messages if each.keys() & {"deadline", "timeout_seconds"}}
        nested = any("reports_to" in each for each in messages)
        repaired = any(each.get("type") in ("cancel", "resolve_remaining") or "revision" in each for each in messages)
        if len(timed) <= (0 if nested else 1) and not repaired and not any(send.skewed_ms for send, _ in steps):
            return steps


def register(expected, **terms):
    return {"type": "register", "expected": expected, **terms}


def results(succeeded=(), failed=()):
    failures = [{"child_id": child, "reason": f"{child} ".ljust(1200, "é")} for child in failed]
    return {"type": "results", "succeeded": list(succeeded), "failed": failures}


def before(n, cut_off):
    """What the release stores."""
    yield f"open-{n}", register(3, timeout_seconds=DAY_SECONDS)
    yield f"open-{n}", results(["a", "b"])
    yield f"closed-{n}", register(2)
    yield f"closed-{n}", results(["a"], ["b"])
    yield f"large-{n}", register(300, threshold_percentage=80, children=CHILDREN, metadata=METADATA)
    yield f"large-{n}", results(CHILDREN[40:200], CHILDREN[:40])
    yield f"overdue-{n}", register(300, children=CHILDREN, metadata=METADATA, deadline=cut_off)
    yield f"overdue-{n}", results(CHILDREN[:250])
    yield f"nested-{n}", register(2)
    for part, reported in (("done", ["a", "b"]), ("open", ["a"])):
        yield f"nested-{n}/{part}", register(2, reports_to=f"nested-{n}")
        yield f"nested-{n}/{part}", results(reported)
    # The batch passes only at the cut-off, and the file only if its own deadline waits for that.
    yield f"file-{n}", register(1, deadline=cut_off)
    yield f"file-{n}/group", register(1, reports_to=f"file-{n}", **({"deadline": cut_off} if n % 2 else {}))
    terms = {"threshold_percentage": 50, "decide": "when_complete", "deadline": cut_off}
    yield f"file-{n}/batch", register(2, reports_to=f"file-{n}/group", **terms)
    yield f"file-{n}/batch", results(["a"])


def after(n):
    """The rest, with repeats that count again if a stored child or a closed parent was lost."""
    yield f"open-{n}", results(["a"], ["b"])
    yield f"open-{n}", results(["c"])
    yield f"closed-{n}", register(2)
    yield f"closed-{n}", results(["a", "b"])
    yield f"large-{n}", results(CHILDREN[:100])
    yield f"large-{n}", results(CHILDREN[150:])
    yield f"nested-{n}/open", results(["b"])


def send(trial, messages):
    sends = [Send(parent_id, message, now_ms()) for parent_id, message in messages]
    trial.load.send_now(sends)
    ends = trial.client.end_offsets(trial.deployment.input_topic)
    wait_until(lambda: not trial.client.lag(trial.deployment.app_id, trial.deployment.input_topic, ends), "the input")


@contextmanager
def routing_held(trial):
    """An open transaction keeps all later forwards and roll-ups unread, and so holds every deadline up."""
    producer = trial.client.producer(
        {"transactional.id": f"hold-{trial.deployment.app_id}", "transaction.timeout.ms": 600_000}
    )
    producer.init_transactions()
    producer.begin_transaction()
    for partition in range(PARTITIONS):
        producer.produce(trial.deployment.routing_topic, "never committed", partition=partition)
    producer.flush()
    yield
    producer.abort_transaction()


def upgrade(trial, member, *, keep_disk):
    with member.busy:
        member.stop()
        if not keep_disk:
            member.worker.wipe()
        member.worker.command = launch()
        member.start()
        member.worker.wait_ready()
    trial.wait_working(member)


def test_a_rolling_upgrade_loses_nothing_and_gives_old_trees_the_new_order_and_totals(kafka, tmp_path):
    release = [*install_release(tmp_path), "worker"]
    with Trial(kafka, seed=8, partitions=PARTITIONS, command=release, plan=plain_family) as trial:
        first, second = trial.fleet.members[0], trial.fleet.join()
        trial.wait_working(second)
        with routing_held(trial):
            cut_off_ms = now_ms() + 3000
            send(trial, [each for n in COPIES for each in before(n, rfc3339(cut_off_ms))])
            assert trial.client.lag(trial.deployment.app_id, trial.deployment.routing_topic) > PARTITIONS
            upgrade(trial, first, keep_disk=True)
            wait_until(lambda: now_ms() > cut_off_ms, "the cut-off")
        # Nothing but the old worker now stands between the old trees and their cut-off.
        trial.wait_working(first, commits=10)
        upgrade(trial, second, keep_disk=False)
        send(trial, [each for n in COPIES for each in after(n)])
        trial.fleet.exits[:] = [
            each for each in trial.fleet.exits if "this release reads up to format 1" not in each.log
        ]
        verdict = trial.judge()

        assert verdict.problems == []
        assert "Wiping" not in first.worker.log()
        summaries = {each.value["parent_id"]: each.value for each in verdict.history.summaries}
        expected = {"open": PASSED, "closed": FAILED, "large": WITH_ERRORS, "overdue": FAILED, "nested": PASSED}
        for n in COPIES:
            for kind, outcome in (expected | {"file": WITH_ERRORS}).items():
                assert summaries[f"{kind}-{n}"]["outcome"] == outcome, summaries[f"{kind}-{n}"]
            assert summaries[f"large-{n}"]["metadata"] == summaries[f"overdue-{n}"]["metadata"] == METADATA
            assert summaries[f"nested-{n}"]["totals"] == {"expected": 4, "succeeded": 4, "failed": 0, "pending": 0}
            assert summaries[f"file-{n}"]["totals"] == {"expected": 2, "succeeded": 1, "failed": 0, "pending": 1}
