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
_STYLE: dict[str, Any] = {"box": box.SIMPLE_HEAD, "show_edge": False, "pad_edge": False, "collapse_padding": True}


def print_table(to: Console, parents: Sequence[Row | Standing], as_tree: bool = False) -> None:
    """In the first layout that fits: one line for each parent, two for some, or no columns."""
    now, ascii_only = datetime.now(UTC), to.options.ascii_only
    placed = list(tree(to, parents)) if as_tree else [("", parent) for parent in parents]
    for folded in (False, True):
        numbers = (Column(name, justify="right") for name in ("Done", "Succeeded", "Needs", "Failed", "Age"))
        leaves = ["Leaves"] if not folded and any(parent.totals for parent in parents) else []
        table = Table("Parent", "Outcome", *numbers, "Closing", *leaves, **_STYLE)
        for branch, parent in placed:
            table.add_row(*_cells(branch, parent, now, ascii_only, folded)[: len(table.columns)])
        if to.measure(table, options=to.options.update_width(to.width + 1)).maximum <= to.width:
            to.print(table)
            return
    # An ID that is folded into a column cannot be copied into the next command.
    for branch, parent in placed:
        name, outcome, done, succeeded, required, failed, age, timing, totals = _cells(branch, parent, now, ascii_only)
        to.print(name, style="bold", soft_wrap=True)
        to.print(Text.assemble("  ", done, "  ", outcome, f"  {age} old", timing and f", {timing}"))
        to.out(f"  {succeeded} succeeded, needs {required}, {failed} failed")
        if totals:
            to.out(f"  leaves: {totals}")


def _cells(
    branch: str, parent: Row | Standing, now: datetime, ascii_only: bool, folded: bool = False
) -> tuple[Text | str, ...]:
    """Folded, what is rare goes on a second line, and the leaves' counts stand under the children's."""
    gap, totals = ",\n" if folded else ", ", parent.totals
    name, outcome = Text.assemble((branch, "dim"), plain(parent.parent_id)), verdict(parent.outcome, short=True)
    succeeded, required, failed = f"{parent.succeeded:,}/{known(parent.expected)}", needs(parent), f"{parent.failed:,}"
    if current := lookups.differing(parent):
        outcome = Text.assemble(outcome, f"{gap}now ", verdict(current, short=True))
    if folded and totals:
        name.append(f"\n{' ' * len(branch)}  leaves", "dim")
        succeeded += f"\n{totals.succeeded:,}/{known(totals.expected)}"
        required = f"\n{known(parent.required)}" if parent.count == "leaves" else required
        failed += f"\n{totals.failed:,}"
    done = _bar(parent, ascii_only) + f"{percent_reported(parent):>4}"
    age, timing = lookups.age(parent, now), lookups.timing(parent, now).replace(", ", gap)
    return name, outcome, done, succeeded, required, failed, age, timing, tally(totals) if totals else ""


def _bar(parent: Row | Standing, ascii_only: bool) -> Text:
    if (done := lookups.reported(parent, _BAR_CELLS)) is None:
        return Text()
    full, empty = "#." if ascii_only else "█░"
    return Text.assemble((full * done, "cyan"), (empty * (_BAR_CELLS - done), "dim"), " ")
