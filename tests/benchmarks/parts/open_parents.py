"""A million open parents: memory, rate, look-ups, stored bytes, and then sweeping them all away under load."""

import random
import threading
import time
from dataclasses import replace

from tests.benchmarks.audit import WrongRunError
from tests.benchmarks.bench import Bench
from tests.benchmarks.deployment import PARTITIONS, Deployment
from tests.benchmarks.loader import Backlog
from tests.benchmarks.lookups import measure_lookups
from tests.benchmarks.steady import measure_latency, steady_shape
from tests.benchmarks.workloads import SHAPES

PARENTS = 1_000_000
SHAPE = replace(SHAPES["scattered"], children=3, percentage=60)
LOAD_RATE = 10_000
_LOAD_SECONDS = 3
_LONGEST_SWEEP_SECONDS = 120


def measure(bench: Bench) -> None:
    for size, parents in (("small", PARENTS // 10), ("large", PARENTS)):
        workload = bench.workload(SHAPE, parents * SHAPE.children)
        cut = workload.first_of(SHAPE.children - 1)
        with bench.warm() as deployment:
            with bench.runs() as new_run:
                figures, test = new_run(f"open parents, {size}"), f"open parents {size}"
                with bench.profiled(deployment, f"{test} opening"):
                    opening = deployment.consume(Backlog(workload.records(stop=cut), PARTITIONS), None)
                if "parents" in bench.selection:
                    for name, lookup in measure_lookups(deployment, workload):
                        new_run(f"look-up: {name}, {size}").update(lookup)
                with bench.profiled(deployment, f"{test} closing"):
                    closing = deployment.consume(Backlog(workload.records(cut), PARTITIONS), workload.answers())
                deployment.stop()
                total = {name: opening[name] + closing[name] for name in ("records", "seconds", "cpu_seconds")}
                figures |= total | {"rate": total["records"] / total["seconds"], "peak_mib": closing["peak_mib"]}
                figures |= {"parents": len(workload.parent_ids), **deployment.stored_bytes()}
            if "retention" in bench.selection:
                # Parents are swept in the order of their closing. The last of each partition tell when it is over.
                last = workload.last_to_close(40)
                sample = random.Random(0).sample(workload.parent_ids, min(200, len(workload.parent_ids)))
                with bench.run(f"retention, {size}") as figures, bench.profiled(deployment, f"retention {size}"):
                    figures |= _sweep(bench, deployment, last + sample) | {"parents": len(workload.parent_ids)}


def _sweep(bench: Bench, deployment: Deployment, parent_ids: list[bytes]) -> dict[str, float]:
    """Restarts the worker with both retentions over, and keeps up a steady load until these parents are gone."""

    def watch() -> None:
        give_up = time.monotonic() + _LONGEST_SWEEP_SECONDS
        while parent_ids and time.monotonic() < give_up:
            if deployment.status_of(f"/v1/parents/{parent_ids[0].decode()}") == 404:
                parent_ids.pop(0)
            else:
                time.sleep(0.1)
        ended.append(time.monotonic())

    deployment.stop()
    deployment.settings |= {"retention_seconds": 1, "parent_retention_seconds": 1}
    deployment.start()
    deployment.await_ready()
    start, ended, stretches = time.monotonic(), [], []
    threading.Thread(target=watch, daemon=True).start()
    while not (ended and stretches):
        workload = bench.workload(steady_shape(5), LOAD_RATE * _LOAD_SECONDS)
        stretches.append(measure_latency(deployment, workload, LOAD_RATE))
    if parent_ids:
        raise WrongRunError(f"{parent_ids[0].decode()} was not swept within {_LONGEST_SWEEP_SECONDS} s")
    worst = {name: max(stretch[name] for stretch in stretches) for name in ("p99_ms", "max_ms", "peak_mib")}
    return {"seconds": ended[0] - start, **worst}
