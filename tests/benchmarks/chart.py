"""The chart of records per second, for each shape and contender."""

import math
from pathlib import Path

from tests.benchmarks.contenders import CONTENDERS
from tests.benchmarks.results import Results
from tests.benchmarks.tables import number
from tests.benchmarks.workloads import SHAPES

_COLOURS = ("#0b62d6", "#4d5560", "#949ca6", "#c9ced4")


def draw(results: Results, path: Path) -> None:
    import matplotlib  # A second to import.
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8, 4.8), layout="constrained")
    axes = figure.subplots()
    height = 0.84 / len(CONTENDERS)
    for place, (contender, colour) in enumerate(zip(CONTENDERS.values(), _COLOURS, strict=True)):
        rates = [results.median(shape, "rate", contender.name) for shape in SHAPES]
        rows = [row + (place - (len(CONTENDERS) - 1) / 2) * height for row in range(len(SHAPES))]
        widths = [0 if math.isnan(rate) else rate for rate in rates]
        bars = axes.barh(rows, widths, 0.9 * height, color=colour, label=contender.title)
        axes.bar_label(bars, map(number, rates), padding=3, fontsize=8)
    axes.set_title("Records per second, exactly-once: one worker or one thread", loc="left")
    axes.set_yticks(range(len(SHAPES)), SHAPES)
    axes.set_xticks([])
    axes.set_xlim(0, 1.12 * max(axes.dataLim.x1, 1))
    axes.tick_params(length=0)
    axes.invert_yaxis()
    axes.spines[["top", "right", "bottom"]].set_visible(False)
    figure.legend(loc="outside lower center", ncols=len(CONTENDERS), frameon=False)
    # The same figures give the same file.
    with matplotlib.rc_context({"svg.hashsalt": "threshold", "svg.fonttype": "none"}):
        figure.savefig(path, metadata={"Date": None})
