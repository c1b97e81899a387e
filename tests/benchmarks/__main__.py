"""The command line of the benchmarks."""

import gc
import sys
import time
from pathlib import Path

import click

from processor.localkafka import LocalKafka
from tests.benchmarks.bench import Bench
from tests.benchmarks.contenders import CONTENDERS, WORKER
from tests.benchmarks.page import write_page
from tests.benchmarks.parts import (
    commands,
    costs,
    failover,
    latency,
    one_parent,
    open_parents,
    shapes,
    side_by_side,
    unit,
    wide,
)
from tests.benchmarks.results import Results
from tests.benchmarks.workloads import SHAPES

ROOT = Path(__file__).parents[2]
TRIALS = ROOT / "build" / "benchmarks"

GROUPS = {
    "shapes": dict.fromkeys(SHAPES, shapes.measure),
    "latency": {"latency": latency.measure},
    "size": {
        **dict.fromkeys(("children", "restore"), one_parent.measure),
        **dict.fromkeys(("parents", "retention"), open_parents.measure),
    },
    "wide": {
        "kinds": wide.kinds,
        "partitions": wide.many_partitions,
        "commits": wide.one_result_a_commit,
        "packed": wide.packed,
        "forwarded": wide.forwarded,
        "tree": wide.tree,
        "flood": wide.flood,
        "deadlines": wide.deadlines,
        **dict.fromkeys(("workers", "idle"), wide.workers),
    },
    "costs": dict.fromkeys(costs.CASES, costs.measure),
    "failover": {"failover": failover.measure},
    "unit": {"unit": unit.measure},
    "side-by-side": {"release": side_by_side.release, "standbys": side_by_side.standbys},
    "commands": {"replay": commands.replay, "send": commands.send, "client": commands.client, "help": commands.help_},
}
PARTS = {name: part for group in GROUPS.values() for name, part in group.items()}

_BROKER_JVM = ("-Xms2g", "-Xmx2g")
_BROKER = {
    "log.segment.delete.delay.ms": 0,
    # Compaction would take a core at random moments, and would change how much a restore has to read.
    "log.cleaner.backoff.ms": 3_600_000,
}


@click.command(epilog="\b\n" + "\n".join(f"{name}: {' '.join(parts)}" for name, parts in GROUPS.items()))
@click.argument("selection", nargs=-1, type=click.Choice([*(GROUPS | PARTS), "report"]), metavar="[SELECTION]...")
@click.option("--contender", "-c", "names", multiple=True, type=click.Choice(CONTENDERS), help="Default: all.")
@click.option("--scale", "-s", default=1.0, type=click.FloatRange(0, min_open=True), help="Multiplies every size.")
@click.option("--rounds", "-r", default=3, type=click.IntRange(1), help="For tests against Kafka Streams.")
@click.option("--set", "settings", multiple=True, metavar="NAME=VALUE", help="A setting for the worker.")
@click.option("--profile", is_flag=True, help="Sample the worker with py-spy while it is timed.")
@click.option("--publish", is_flag=True, help="Keep the figures in docs/, not in build/benchmarks/.")
def main(selection, names, scale, rounds, settings, profile, publish) -> None:
    """Runs the groups and parts in SELECTION, or all of them. `report` only redraws the page from stored figures."""
    if publish and (scale != 1 or settings or profile):
        raise click.UsageError("Published figures are at full size with default settings; leave out --publish.")
    folder = ROOT / "docs" if publish else TRIALS if scale == 1 else TRIALS / f"scale-{scale:g}"
    results = Results(folder / "performance.json")
    chosen = {
        name: PARTS[name] for word in selection or GROUPS if word != "report" for name in GROUPS.get(word, [word])
    }
    contenders = [CONTENDERS[name] for name in names or CONTENDERS]
    if WORKER not in contenders and chosen.keys() - {*SHAPES, "latency", "restore", "failover"}:
        raise click.UsageError("Only the shapes, latency, restore and failover can run without the worker.")
    failures = 0
    if chosen:
        gc.disable()  # a collection in this process would count as the contender's latency
        with LocalKafka(properties=_BROKER, java_options=_BROKER_JVM) as kafka:
            overrides = dict(setting.partition("=")[::2] for setting in settings)
            bench = Bench(
                kafka, results, set(chosen), contenders, scale, rounds, overrides, TRIALS if profile else None
            )
            for part in dict.fromkeys(chosen.values()):
                start = time.monotonic()
                with bench.runs():  # a fault outside any run, as in a warm-up, ends only its part
                    part(bench)
                gc.collect()
                names = " ".join(name for name in chosen if chosen[name] is part)
                print(f"{names} took {time.monotonic() - start:.0f} s", file=sys.stderr)
        failures = bench.failures
    write_page(results, ROOT / "docs" / "performance.md")
    sys.exit(1 if failures else 0)


main()
