"""The tables of docs/performance.md, worked out from the stored figures."""

# ruff: noqa: RUF001
import math

import numpy as np

from tests.benchmarks.contenders import CONTENDERS, RELEASED, STREAMS, STREAMS_SETTINGS, WORKER
from tests.benchmarks.lookups import LISTS
from tests.benchmarks.parts import commands, costs, failover, latency, open_parents, side_by_side, unit, wide
from tests.benchmarks.results import Results
from tests.benchmarks.workloads import KINDS, SHAPES

Table = list[list[str]]  # the first row is the heading

_MISSING = "not measured"
_BASELINE = "plain, large"
_SIZES = tuple(wide.SIZES)


def machine(results: Results) -> Table:
    return [["Machine", ""], *map(list, results.machine.items())]


def streams_settings(_: Results) -> Table:
    rows = [[test, f"`{' '.join(settings)}`"] for test, settings in STREAMS_SETTINGS.items()]
    return [["Test", "Settings of Kafka Streams, beyond those in `Peer.java`"], *rows]


def targets(results: Results) -> Table:
    get = results.median

    def over_streams(test: str, figure: str) -> float:
        return get(test, figure) / get(test, figure, STREAMS.name)

    rows = [["Test", "Needed", "Goal", "Measured", "Reached"]]
    for shape, needed, goal in (("files", 5, 10), ("huge", 5, 10), ("small", 3, 5), ("scattered", 3, 5)):
        rows.append(_target(f"Rate against Kafka Streams: {shape}", over_streams(shape, "rate"), "×", needed, goal))
    for rate in latency.CHILDREN_BY_RATE:
        title = f"p99 latency against Kafka Streams, at {rate:,} records/s"
        rows.append(_target(title, over_streams(f"latency at {rate}", "p99_ms"), "×", 1, 0.5, at_most=True))
    for test, title in (
        ("one parent", "10 million children in one parent"),
        ("open parents", "1 million open parents"),
    ):
        peak, growth = get(f"{test}, large", "peak_mib"), get(f"{test}, large", "rate") / get(f"{test}, small", "rate")
        rows.append(_target(f"Peak memory: {title}", peak, " MiB", 512, 256, at_most=True))
        rows.append(_target(f"Rate against a tenth of the size: {title}", growth, "×", 0.5, 1))
    rows.append(_target("Speed of a restore against Kafka Streams", 1 / over_streams("restore", "seconds"), "×", 3, 10))
    return rows


def wide_targets(results: Results) -> Table:
    get = results.median
    rows = [["Test", "Needed", "Goal", "Measured", "Reached"]]
    for kind in wide.FEATURE_KINDS:
        gain = get(f"packed, {kind}, large", "children_rate") / get(f"{kind}, large", "children_rate")
        rows.append(_target(f"Children per second, packed against single: {kind}", gain, "×", 2))
    for kind in wide.FEATURE_KINDS:
        share = get(f"forwarded, {kind}, large", "rate") / get(f"{kind}, large", "rate")
        rows.append(_target(f"Rate forwarded against at home: {kind}", share, "×", 1 / 3))
    for name, title in (("replay", "`replay`"), ("send", "`send`"), ("client", "the client's `report`")):
        share = get(f"{name}, {_BASELINE}", "rate") / get(_BASELINE, "rate")
        rows.append(_target(f"Rate of {title} against the worker: plain", share, "×", 1))
    slowest = [get(f"look-up: {name}, large", "p99_ms") for name in _lookup_names()]
    rows += [
        _target("`threshold --help`", get("help", "seconds"), " s", 0.2, at_most=True),
        _target("An idle worker's share of a core", get("idle", "core_percent"), "%", 2, at_most=True),
        _target("Slowest look-up's p99, with 1 million open parents", float(np.max(slowest)), " ms", 20, at_most=True),
    ]
    return [row[:2] + row[3:] for row in rows]


def rates(results: Results) -> Table:
    rows = [["Shape", "Contender", "Records", "Rounds", "Records/s", "Range", "CPU µs per record", "Peak MiB"]]
    for shape in SHAPES:
        for name, contender in CONTENDERS.items():
            if each := results.values(shape, "rate", name):
                records, cpu, peak = (results.median(shape, f, name) for f in ("records", "cpu_seconds", "peak_mib"))
                spread = f"{number(min(each))} to {number(max(each))}" if len(each) > 1 else ""
                cells = [f"{records:,.0f}", str(len(each)), number(results.median(shape, "rate", name)), spread]
                # Only the worker gets a new process for each run.
                rows.append(
                    [shape, contender.title, *cells, number(1e6 * cpu / records), number(peak) * (name == "threshold")]
                )
            elif name in results.tests.get(shape, {}):
                rows.append([shape, contender.title, "", "", "wrong output", "", "", ""])
    return rows


def latencies(results: Results) -> Table:
    rows = [["Records/s", "Contender", "Samples a round", "p50, ms", "p99, ms", "p99 of each round"]]
    for rate in latency.CHILDREN_BY_RATE:
        for name in ("threshold", STREAMS.name):
            test = f"latency at {rate}"
            cells = _cells(results, test, "samples", "p50_ms", "p99_ms", contender=name)
            rows.append([f"{rate:,}", CONTENDERS[name].title, *cells, _each(results, test, "p99_ms", name)])
    return rows


def sizes(results: Results) -> Table:
    rows = [["State", "Size", "Records/s", "Peak MiB"]]
    for test, counted, title in (
        ("one parent", "children", "Children in one parent"),
        ("open parents", "parents", "Open parents"),
    ):
        rows += [[title, *_cells(results, f"{test}, {size}", counted, "rate", "peak_mib")] for size in _SIZES]
    return rows


def restores(results: Results) -> Table:
    rows = [["Contender", "Seconds", "Peak MiB", "Seconds of each round"]]
    for name in ("threshold", STREAMS.name):
        cells = _cells(results, "restore", "seconds", "peak_mib", contender=name)
        rows.append([CONTENDERS[name].title, *cells, _each(results, "restore", "seconds", name)])
    return rows


def lookups(results: Results) -> Table:
    rows = [["Look-up, in ms", "p50, a tenth", "p99, a tenth", "p50, a million", "p99, a million"]]
    for name in _lookup_names():
        cells = [cell for size in _SIZES for cell in _cells(results, f"look-up: {name}, {size}", "p50_ms", "p99_ms")]
        rows.append([name.capitalize(), *cells])
    return rows


def inputs(results: Results) -> Table:
    titles = {
        **{kind: kind for kind in KINDS},
        "64 partitions": "64 partitions",
        "commits": "one result for each commit",
        **{
            f"{feature}, {kind}": f"{feature}: {kind}"
            for feature in ("packed", "forwarded")
            for kind in wide.FEATURE_KINDS
        },
        "tree": "three-level tree: mixed",
        "flood": "nine bad records for each result: mixed",
    }
    rows = [["Input", "Small: records", "Per second", "Large: records", "Per second", "Peak MiB"]]
    for test, title in titles.items():
        rate = "children_rate" if test.startswith("packed") else "rate"
        cells = [cell for size in _SIZES for cell in _cells(results, f"{test}, {size}", "records", rate)]
        rows.append([title, *cells, *_cells(results, f"{test}, large", "peak_mib")])
    return rows


def sweeps(results: Results) -> Table:
    rows = [["Sweep", "Parents", "Seconds", f"p99 of a load of {open_parents.LOAD_RATE:,} records/s meanwhile, ms"]]
    for size in _SIZES:
        rows.append(["Deadlines due together", *_cells(results, f"deadlines, {size}", "parents", "seconds"), ""])
    return rows + [
        ["Retention", *_cells(results, f"retention, {size}", "parents", "seconds", "p99_ms")] for size in _SIZES
    ]


def tools(results: Results) -> Table:
    rows = [["Tool", "Input", "Records", "Seconds", "Children/s"]]
    packed = [f"packed, {size}" for size in _SIZES]
    for tool, cases in (
        ("replay", commands.REPLAYS),
        ("send", commands.SENDS),
        ("client", [*commands.REPORTS, *packed]),
    ):
        for case in cases:
            cells = _cells(results, f"{tool}, {case}", "records", "seconds", "children_rate")
            rows.append([tool, case.split(",")[0], *cells])
    return rows


def workers(results: Results) -> Table:
    one, two = (results.median(test, "rate") for test in ("one worker", "two workers"))
    return [
        ["One worker, records/s", "Two workers, records/s", "Gain"],
        [number(one), number(two), number(two / one, "×")],
    ]


def hard_input(results: Results) -> Table:
    rows = [["Input", "How many", "Cost", "Peak MiB", "Slowest probe, ms", "Most CPU in a probe, ms"]]
    for name, (row, size) in costs.CASES.items():
        cost = number(results.median(f"costs, {name}", "figure"), f" {row.unit}")
        title = row.title if size == row.sizes[0] else ""
        cells = _cells(results, f"costs, {name}", "peak_mib", "probe_ms", "probe_cpu_ms")
        rows.append([title, f"{size:,}", cost, *cells])
    return rows


def failovers(results: Results) -> Table:
    rows = [
        ["Longest wait for an outcome, in seconds", "After `kill -9`", "After a host goes silent", "While one joins"]
    ]
    for contender in failover.ROUNDS:
        tests = (f"failover, {event}" for event in ("kill", "silence", "join"))
        rows.append([contender.title, *(_each(results, test, "seconds", contender.name) or _MISSING for test in tests)])
    return rows


def units(results: Results) -> Table:
    titles = {
        "rate": "Payments counted a second",
        "peak_mib": "Peak MiB of a worker meanwhile",
        "p50_ms": "Look-up of the file: p50, ms",
        "p99_ms": "Look-up of the file: p99, ms (needed: 20)",
        "export_seconds": "Export of a million rows, s",
        "export_cpu_seconds": "CPU seconds of both workers during it",
        "export_before_mib": "MiB of the larger worker before it",
        "export_peak_mib": "Peak MiB of a worker during it",
        "command_peak_mib": "Peak MiB of the command",
        "export_wait_seconds": "Longest wait of another parent during it, s",
        "cancel_seconds": "Cancel, until no batch is open, s",
        "cancel_wait_seconds": "Longest wait of another parent during it, s",
    }
    rows = [
        [title, *(number(results.median(f"unit, {name}", figure)) for name in unit.FILES)]
        for figure, title in titles.items()
    ]
    return [["A million payments in", *unit.FILES], *rows]


def releases(results: Results) -> Table:
    rows = [["Shape", "0.1.0, records/s", "Each round", "Now, records/s", "Each round", "Now against 0.1.0"]]
    for shape in side_by_side.RESULTS:
        test = f"release, {shape}"
        rows.append([shape, *_compared(results, (test, RELEASED.name), (test, WORKER.name))])
    return rows


def standbys(results: Results) -> Table:
    rows = [["Shape", "Without, records/s", "Each round", "With, records/s", "Each round", "Kept", "Trailing, s"]]
    for shape in side_by_side.STANDBY_SHAPES:
        without, with_one = ((f"{count} standbys, {shape}", WORKER.name) for count in (0, 1))
        rows.append([shape, *_compared(results, without, with_one), *_cells(results, with_one[0], "trailing_seconds")])
    return rows


def stored(results: Results) -> Table:
    disk, changelog = _bytes_each(results, "disk_bytes"), _bytes_each(results, "changelog_bytes")
    rows = [[title, number(disk[n]), number(changelog[n])] for n, title in enumerate(("A child", "A parent"))]
    return [["Bytes for", "On the worker's disk", "In the changelog, before compaction"], *rows]


def sizing(results: Results) -> Table:
    """For a billion results a day, a peak of ten times the mean, the default retentions and one standby."""
    daily, peak_factor, child_days, parent_days = 1e9, 10, 14, 400
    peak = peak_factor * daily / 86_400
    rows = [["Calculated for", "Workers", "Partitions", "Disk of all workers, GB", "Changelog, GB for each replica"]]
    for shape in ("files", "small", "scattered"):
        children, rate = SHAPES[shape].children, results.median(shape, "rate")
        count = math.nan if math.isnan(rate) else math.ceil(2 * peak / rate) + 1
        room = []
        for figure, copies in (("disk_bytes", 2), ("changelog_bytes", 1)):
            child, parent = _bytes_each(results, figure)
            room.append(number(copies * daily * (child_days * child + parent_days * parent / children) / 1e9))
        rows.append([f"{shape} ({children:,} children a parent)", number(count), number(4 * count), *room])
    return rows


def number(value: float, unit: str = "") -> str:
    """To three significant digits."""
    if math.isnan(value):
        return _MISSING
    rounded = float(f"{value:.3g}")
    return (f"{rounded:,.0f}" if abs(rounded) >= 100 else f"{rounded:g}") + unit


def _target(
    title: str, value: float, unit: str, needed: float, goal: float | None = None, at_most: bool = False
) -> list[str]:
    def meets(bound: float) -> bool:
        return value <= bound if at_most else value >= bound

    reached = "goal" if goal and meets(goal) else ("needed" if goal else "yes") if meets(needed) else "**no**"
    bounds = [f"{'≤' if at_most else '≥'} {number(bound, unit)}" if bound else "" for bound in (needed, goal)]
    return [title, *bounds, number(value, unit), "" if math.isnan(value) else reached]


def _cells(results: Results, test: str, *figures: str, contender: str = "threshold") -> list[str]:
    return [number(results.median(test, figure, contender)) for figure in figures]


def _each(results: Results, test: str, figure: str, contender: str) -> str:
    return "; ".join(map(number, results.values(test, figure, contender)))


def _compared(results: Results, *sides: tuple[str, str]) -> list[str]:
    """The rates of two tests and contenders, and the second against the first."""
    rates = [results.median(test, "rate", contender) for test, contender in sides]
    rounds = [_each(results, test, "rate", contender) for test, contender in sides]
    return [number(rates[0]), rounds[0], number(rates[1]), rounds[1], number(rates[1] / rates[0], "×")]


def _lookup_names() -> list[str]:
    return ["one parent", *(f"a page of {name}" for name in LISTS)]


def _bytes_each(results: Results, figure: str) -> tuple[float, float]:
    """For a child, and for a parent less its children."""
    child = results.median("one parent, large", figure) / results.median("one parent, large", "children")
    family = results.median("open parents, large", figure) / results.median("open parents, large", "parents")
    return child, family - open_parents.SHAPE.children * child
