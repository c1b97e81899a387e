"""What commands share to draw on a terminal. A user's text goes through `plain`, so that it stays text."""

import io
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

import click
from rich import box
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from processor.messages.outputs import FAILED, IN_PROGRESS, PASSED, PASSED_WITH_ERRORS, Outcome
from processor.messages.refusals import Code, Refusal
from processor.messages.text import plain as plain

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


def percent_reported(parent: Outcome) -> str:
    """Rounded down, so that only a complete parent shows 100%."""
    if parent.expected is None:
        return "?"
    return f"{100 * (parent.succeeded + parent.failed) // parent.expected if parent.expected else 100}%"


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
    for branch, parent in _tree(parents):
        branch = branch.translate(_ASCII_BRANCHES) if to.options.ascii_only else branch
        table.add_row(
            Text.assemble((branch, "dim"), plain(parent.parent_id)),
            verdict(parent.outcome, short=to.width < _WIDE_COLUMNS),
            f"{parent.succeeded:,}/{known(parent.expected)}",
            known(parent.required),
            f"{parent.failed:,}",
            percent_reported(parent),
            Text("; ".join(_details(parent, is_top=not branch))),
        )
    to.print(table)


def outcome_line(parent: Outcome) -> str:
    """An outcome or a summary on one line, for `click.echo`."""
    counts = f"{parent.succeeded:,}/{known(parent.expected)} succeeded, {parent.failed:,} failed"
    word = click.style(f"{parent.outcome:{len(PASSED_WITH_ERRORS)}}", STYLES[parent.outcome])
    details = "; ".join((counts, *_details(parent, is_top=True)))
    return f"{plain(parent.decided_at)}  {word}  {plain(parent.parent_id)}  {details}"


def known(number: int | None) -> str:
    return "?" if number is None else f"{number:,}"


def _tree(parents: Sequence[Outcome]) -> Iterator[tuple[str, Outcome]]:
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
                yield branch, parent
                indent = indent[: 2 * _INDENTED_LEVELS]
                for place, child in enumerate(reversed(below[parent.parent_id])):
                    stack.append((indent + ("├ " if place else "└ "), indent + ("│ " if place else "  "), child))


def _details(parent: Outcome, is_top: bool) -> Iterator[str]:
    if parent.reason in ("deadline", "cancelled", "empty"):
        yield parent.reason
    if parent.note:
        yield plain(parent.note, _DETAIL_CHARACTERS)
    if parent.expected is None and parent.reason is None:
        yield "no expected yet"
    if failed := parent.failed_children:
        names = [child.child_id + (f" ({child.reason})" if child.reason else "") for child in failed[:_NAMED_CHILDREN]]
        yield f"failed: {_some(names, parent.failed)}"
    if missing := getattr(parent, "missing_children", None):
        yield f"missing: {_some(missing[:_NAMED_CHILDREN], parent.pending or len(missing))}"
    if (deadline := getattr(parent, "deadline", None)) and not getattr(parent, "closed_by", None):
        yield f"due {deadline}"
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
