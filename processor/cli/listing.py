"""The table in which `status` and `list` show parents."""

from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from processor.cli.terminal import known, needs, percent_reported, plain, tally, tree, verdict
from processor.messages import lookups
from processor.messages.lookups import Row
from processor.messages.outputs import Standing

_BAR_CELLS = 10


def print_table(to: Console, parents: Sequence[Row | Standing], as_tree: bool = False) -> None:
    now = datetime.now(UTC)
    rows = [
        (
            Text.assemble((branch, "dim"), plain(parent.parent_id)),
            _outcome(parent),
            _bar(parent, to.options.ascii_only) + f"{percent_reported(parent):>4}",
            f"{parent.succeeded:,}/{known(parent.expected)}",
            needs(parent),
            f"{parent.failed:,}",
            lookups.age(parent, now),
            lookups.timing(parent, now),
            tally(parent.totals) if parent.totals else "",
        )
        for branch, parent in (tree(to, parents) if as_tree else (("", parent) for parent in parents))
    ]
    numbers = (Column(name, justify="right") for name in ("Done", "Succeeded", "Needs", "Failed", "Age"))
    leaves = ["Leaves"] if any(parent.totals for parent in parents) else []
    style: dict[str, Any] = {"box": box.SIMPLE_HEAD, "show_edge": False, "pad_edge": False, "collapse_padding": True}
    table = Table("Parent", "Outcome", *numbers, "Closing", *leaves, **style)
    for row in rows:
        table.add_row(*row[: len(table.columns)])
    if to.measure(table, options=to.options.update_width(to.width + 1)).maximum <= to.width:
        to.print(table)
        return
    # An ID that is folded into a column cannot be copied into the next command.
    for name, outcome, done, succeeded, required, failed, age, timing, totals in rows:
        to.print(name, style="bold", soft_wrap=True)
        to.print(Text.assemble("  ", done, "  ", outcome, f"  {age} old", timing and f", {timing}"))
        to.out(f"  {succeeded} succeeded, needs {required}, {failed} failed")
        if totals:
            to.out(f"  leaves: {totals}")


def _outcome(parent: Row | Standing) -> Text:
    outcome, current = verdict(parent.outcome, short=True), lookups.differing(parent)
    return Text.assemble(outcome, ", now ", verdict(current, short=True)) if current else outcome


def _bar(parent: Row | Standing, ascii_only: bool) -> Text:
    if (done := lookups.reported(parent, _BAR_CELLS)) is None:
        return Text()
    full, empty = "#." if ascii_only else "█░"
    return Text.assemble((full * done, "cyan"), (empty * (_BAR_CELLS - done), "dim"), " ")
