"""`replay` gives the outcomes that `send` and a worker give for the same file."""

import csv
import json
import random
import subprocess
import time
from collections import Counter

from processor.messages.times import rfc3339
from tests.support import THRESHOLD


def messages(name, start_ms):
    """Parents with every kind of message, term and fault, shuffled together, with times that are not in order."""
    rng, top = random.Random(name), f"top-{name}"
    # Roll-ups from different partitions arrive in any order, so the upper level waits for all of them.
    yield {"type": "register", "parent_id": top, "expected": 8, "min_successes": 1, "decide": "when_complete"}
    lines = []
    for number in range(60):
        parent = {"parent_id": f"00{number}é{name}"}
        terms = rng.choice([{}, {"threshold_percentage": 66.5}, {"min_successes": 2}, {"decide": "when_complete"}])
        terms |= {"deadline": rfc3339(start_ms + 60_000)} if number % 2 else {}
        lines.append({"type": "register", **parent, "expected": 5, "numbered_from": 0, **terms})
        for _ in range(rng.randrange(12)):
            status = rng.choice(["success"] * 6 + ["FAILED", "pending", "oops"])
            lines.append({**parent, "child_id": str(rng.randrange(6)), "status": status, "reason": 'a;"b"'})
        ending = [
            {"type": "results", "succeeded": [0, 1], "failed": [{"child_id": 2, "reason": "AC04"}]},
            {"type": "resolve_remaining", "status": "success", "reason": "the rest"},
            {"type": "cancel", "reason": "withdrawn"},
            {"type": "register", "metadata": {"number": number}},
        ]
        lines.append(parent | rng.choice(ending))
    lines += [
        {"parent_id": f"{name}-{n}", "child_id": "a", "status": "success", "expected": 1, "reports_to": top}
        for n in range(8)
    ]
    rng.shuffle(lines)
    for number, line in enumerate(lines):
        stamped = number == 0 or rng.random() < 0.7
        yield line | ({"timestamp": rfc3339(start_ms + rng.randrange(70_000))} if stamped else {})


def write_jsonl(file, lines):
    file.writelines(json.dumps(line) + "\n" for line in lines)


def write_csv(file, lines):
    file.write("\ufeffResults\r\n\r\n")
    writer = csv.DictWriter(file, list({field: None for line in lines for field in line}), delimiter=";")
    writer.writeheader()
    for line in lines:
        writer.writerow({name: cell if isinstance(cell, str) else json.dumps(cell) for name, cell in line.items()})


def by_parent(outcomes):
    for outcome in outcomes:
        outcome["source"] = outcome["source"] is not None  # A line here, an offset there.
        if outcome["parent_id"].startswith("top"):
            del outcome["decided_at"]  # That of whichever roll-up came last.
    return sorted(outcomes, key=lambda outcome: outcome["parent_id"])


def test_the_same_files_give_the_same_outcomes_and_rejects(deployment, tmp_path):
    def threshold(*arguments):
        return subprocess.run([THRESHOLD, *arguments], env=deployment.environment(), capture_output=True, text=True)

    deployment.create_topics()
    expected, codes = [], Counter()
    for name, write in (("jsonl", write_jsonl), ("csv", write_csv)):
        with (tmp_path / name).open("w", encoding="utf-8", newline="") as file:
            write(file, list(messages(name, time.time_ns() // 10**6 - 600_000)))
        replayed = threshold("replay", tmp_path / name, "--json", "--until=now", "--limit=0")
        outcomes = [json.loads(line) for line in replayed.stdout.splitlines()]
        assert {it["reason"] for it in outcomes} >= {"threshold_reached", "deadline", "cancelled"}
        expected += outcomes
        codes.update(line.split(": ")[1] for line in replayed.stderr.splitlines() if line.startswith("  line "))
        sent = threshold("send", tmp_path / name)
        assert sent.returncode == 0, sent.stderr
    assert codes.keys() >= {"malformed", "conflicting_result", "late", "unknown_child"}

    deployment.start_worker()
    deployment.outcomes(len(expected))
    deployment.rejects(codes.total())
    deployment.wait_drained()
    assert by_parent(deployment.outcomes()) == by_parent(expected)
    assert Counter(reject["code"] for reject in deployment.rejects()) == codes
