"""What commands share to draw on a terminal. A user's text goes through `plain`, so that it stays text."""

import io
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import TypeVar

import click
from rich import box
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from processor.messages import lookups
from processor.messages.lookups import Row
from processor.messages.outputs import FAILED, IN_PROGRESS, PASSED, PASSED_WITH_ERRORS, Outcome, Standing, Totals
from processor.messages.refusals import Code, Refusal
from processor.messages.text import plain as plain

_Parent = TypeVar("_Parent", bound=Row | Outcome)

STYLES = {PASSED: "green", PASSED_WITH_ERRORS: "yellow", FAILED: "red", IN_PROGRESS: "cyan"}

_WIDE_COLUMNS = 120
_UNWRAPPED_COLUMNS = 10_000
_INDENTED_LEVELS = 8
_ASCII_BRANCHES = str.maketrans("├│└", "+|`")
_NAMED_CHILDREN = 3
_DETAIL_CHARACTERS = 40


def console(stderr: bool = False) -> Console:
    """Reads no markup, and wraps no line that goes to a file or a pipe."""
    made = Console(stderr=stderr, markup=False, emoji=False, highlight=False)
    if isinstance(made.file, io.TextIOWrapper):
        made.file.reconfigure(errors="backslashreplace")
    if not made.is_terminal:
        made.width = _UNWRAPPED_COLUMNS
    return made


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def verdict(outcome: str, short: bool = False) -> Text:
    return Text(outcome.removeprefix("THRESHOLD_") if short else outcome, STYLES[outcome])


def percent_reported(parent: Row | Outcome) -> str:
    percent = lookups.reported(parent, 100)
    return "?" if percent is None else f"{percent}%"


def needs(parent: Row | Outcome) -> str:
    return known(parent.required) + (" leaves" if getattr(parent, "count", None) == "leaves" else "")


def tally(counts: Totals | Outcome) -> str:
    return f"{counts.succeeded:,}/{known(counts.expected)} succeeded, {counts.failed:,} failed"


def changes_line(changes: Mapping[str, tuple[object, object]]) -> str:
    parts = [f"{name} {_value(before)} to {_value(after)}" for name, (before, after) in changes.items()]
    return ", ".join(parts) or "no change"


def _value(value: object) -> str:
    return "none" if value is None else f"{value:,}" if type(value) is int else plain(str(value))


def print_parents(to: Console, parents: Sequence[Outcome]) -> None:
    """Outcomes, summaries or standings, each under the parent that it reports to."""
    numbers = (Column(name, justify="right", no_wrap=True) for name in ("Succeeded", "Needs", "Failed", "Done"))
    table = Table(
        Column("Parent", overflow="fold"),
        Column("Outcome", no_wrap=True),
        *numbers,
        Column("Detail", overflow="fold"),
        box=box.SIMPLE_HEAD,
        show_edge=False,
        pad_edge=False,
        collapse_padding=True,
    )
    for branch, parent in tree(to, parents):
        table.add_row(
            Text.assemble((branch, "dim"), plain(parent.parent_id)),
            verdict(parent.outcome, short=to.width < _WIDE_COLUMNS),
            f"{parent.succeeded:,}/{known(parent.expected)}",
            needs(parent),
            f"{parent.failed:,}",
            percent_reported(parent),
            Text("; ".join(_details(parent, is_top=not branch))),
        )
    to.print(table)


def outcome_line(parent: Outcome) -> str:
    """An outcome or a summary on one line, for `click.echo`."""
    word = click.style(f"{parent.outcome:{len(PASSED_WITH_ERRORS)}}", STYLES[parent.outcome])
    details = "; ".join((tally(parent), *_details(parent, is_top=True)))
    return f"{plain(parent.decided_at)}  {word}  {plain(parent.parent_id)}  {details}"


def known(number: int | None) -> str:
    return "?" if number is None else f"{number:,}"


def tree(to: Console, parents: Sequence[_Parent]) -> Iterator[tuple[str, _Parent]]:
    """Each parent after the one that it reports to, with the branch that leads to it."""
    below = defaultdict(list)
    for parent in parents:
        below[parent.reports_to].append(parent)
    unseen = {parent.parent_id for parent in parents}
    tops = [parent for parent in parents if parent.reports_to not in unseen]
    # Parents that report to each other in a circle have no top.
    for top in (*tops, *parents):
        stack = [("", "", top)]
        while stack:
            branch, indent, parent = stack.pop()
            if parent.parent_id in unseen:
                unseen.remove(parent.parent_id)
                yield branch.translate(_ASCII_BRANCHES) if to.options.ascii_only else branch, parent
                indent = indent[: 2 * _INDENTED_LEVELS]
                for place, child in enumerate(reversed(below[parent.parent_id])):
                    stack.append((indent + ("├ " if place else "└ "), indent + ("│ " if place else "  "), child))


def _details(parent: Outcome, is_top: bool) -> Iterator[str]:
    if parent.totals:
        yield f"leaves: {tally(parent.totals)}"
    if isinstance(parent, Standing):
        if current := lookups.differing(parent):
            yield f"now {verdict(current, short=True)}"
        if parent.is_open and parent.closed_by:
            yield lookups.SUMMARY_WAITS
    if parent.reason in ("deadline", "cancelled", "empty"):
        yield parent.reason
    if parent.resolved:
        yield f"{parent.resolved:,} resolved"
    if parent.by:
        yield f"by {plain(parent.by, _DETAIL_CHARACTERS)}"
    if parent.note:
        yield plain(parent.note, _DETAIL_CHARACTERS)
    if parent.expected is None and parent.reason is None:
        yield "no expected yet"
    if failed := parent.failed_children:
        names = [child.child_id + (f" ({child.reason})" if child.reason else "") for child in failed[:_NAMED_CHILDREN]]
        yield f"failed: {_some(names, parent.failed)}"
    if missing := getattr(parent, "missing_children", None):
        yield f"missing: {_some(missing[:_NAMED_CHILDREN], parent.pending or len(missing))}"
    if isinstance(parent, Standing) and parent.is_open and parent.deadline:
        yield f"due {parent.deadline}"
    if is_top and parent.reports_to:
        yield f"reports to {plain(parent.reports_to, _DETAIL_CHARACTERS)}"


def _some(names: list[str], total: int) -> str:
    more = f" and {total - len(names):,} more" if total > len(names) else ""
    return ", ".join(plain(name, _DETAIL_CHARACTERS) for name in names) + more


class Refusals:
    """The refused lines of a file: the first `limit` in full (all, if it is None), and the rest as counts."""

    def __init__(self, limit: int | None = 50) -> None:
        self.count = 0
        self._limit = limit
        self._first: list[str] = []
        self._rest: Counter[Code] = Counter()

    def add(self, line: int | None, refusal: Refusal, about: str = "") -> None:
        """The roll-up of a deadline has no line."""
        self.count += 1
        if self._limit is None or self.count <= self._limit:
            self._first.append(plain(f"{'at a deadline' if line is None else f'line {line}'}{about}: {refusal}"))
        else:
            self._rest[refusal.code] += 1

    def print(self, to: Console, hint: str = "") -> None:
        if self._first:
            to.out("Refused:", style="bold red")
            to.file.writelines(f"  {line}\n" for line in self._first)
        if self._rest:
            codes = ", ".join(f"{number:,} {code}" for code, number in self._rest.most_common())
            to.out(f"  and {self._rest.total():,} more: {codes}{hint}")
