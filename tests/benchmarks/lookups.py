"""Times the worker's HTTP look-ups, one at a time over one connection."""

import json
import random
import time
from collections.abc import Iterator
from contextlib import closing
from http.client import HTTPConnection

import numpy as np

from tests.benchmarks.audit import WrongRunError
from tests.benchmarks.deployment import Deployment
from tests.benchmarks.workloads import Workload

PARENTS = 500
PAGES = 100
# The last filter matches nothing here, which is the hardest case for a list that must not scan the store.
LISTS = {
    "open parents": "state=open",
    "overdue parents": "overdue=true",
    "parents with an outcome that none has": "outcome=THRESHOLD_PASSED_WITH_ERRORS",
}


def measure_lookups(deployment: Deployment, workload: Workload) -> Iterator[tuple[str, dict[str, float]]]:
    """For a workload whose parents all lack just their last child."""
    with closing(deployment.connect()) as connection:
        times_ms: list[float] = []
        for index in random.Random(0).choices(range(len(workload.parent_ids)), k=PARENTS):
            parent = timed_get(connection, f"/v1/parents/{workload.parent_ids[index].decode()}", times_ms)
            failed = int(workload.failed[index, :-1].sum())
            if (parent["succeeded"], parent["failed"]) != (workload.children - 1 - failed, failed):
                raise WrongRunError(f"wrong counts in a look-up: {parent}")
        yield "one parent", percentiles(times_ms)
        for name, query in LISTS.items():
            times_ms, listed, cursor = [], [], None
            for _ in range(PAGES):
                page = timed_get(connection, f"/v1/parents?{query}" + (f"&cursor={cursor}" if cursor else ""), times_ms)
                listed = (listed if cursor else []) + [parent["parent_id"] for parent in page["parents"]]
                cursor = page["next_cursor"]
            if len(set(listed)) != len(listed) or bool(listed) != (query == "state=open"):
                raise WrongRunError(f"the list of {name} has {len(listed)} entries, {len(set(listed))} distinct")
            yield f"a page of {name}", percentiles(times_ms)


def timed_get(connection: HTTPConnection, path: str, times_ms: list[float]) -> dict:
    start = time.monotonic()
    connection.request("GET", path)
    response = connection.getresponse()
    body = response.read()
    times_ms.append((time.monotonic() - start) * 1000)
    if response.status != 200:
        raise WrongRunError(f"{path} gave {response.status}")
    return json.loads(body)


def percentiles(times_ms: list[float]) -> dict[str, float]:
    p50, p99, worst = np.percentile(times_ms, [50, 99, 100]).tolist()
    return {"p50_ms": p50, "p99_ms": p99, "max_ms": worst, "samples": len(times_ms)}
