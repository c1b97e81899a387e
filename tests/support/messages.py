"""Input messages and parent IDs for tests on real Kafka."""

import itertools
import json
import time

from processor.messages.partitioning import partition_of


def result(parent, child, status="success", **terms):
    return {"parent_id": parent, "child_id": child, "status": status, **terms}


def register(parent, expected=None, **terms):
    return {"type": "register", "parent_id": parent, "expected": expected, **terms}


def record(message, **fields):
    return {"key": str(message["parent_id"]), "value": json.dumps(message), **fields}


def homed(partition, partitions=2, prefix="p"):
    """A parent ID whose home is the partition."""
    names = (f"{prefix}{number}" for number in itertools.count())
    return next(name for name in names if partition_of(name.encode(), partitions) == partition)


def verdicts(outcomes):
    """Sorted, so that a repeat shows."""
    return sorted((each["parent_id"], each["outcome"].removeprefix("THRESHOLD_"), each["reason"]) for each in outcomes)


def now_ms():
    return int(time.time() * 1000)
