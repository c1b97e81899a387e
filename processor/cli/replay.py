"""`threshold replay`: the worker's rules over a file, with no broker."""

import gc
import heapq
import sys
from collections import Counter
from collections.abc import Iterable

import click
from rich.console import Console

from processor.cli import terminal
from processor.cli.files import InputFile, with_file
from processor.cli.options import RULES, Mistake, with_settings
from processor.clock import now_ms
from processor.files import Batch, instant_ms
from processor.messages.encoding import encode_output
from processor.messages.outputs import FAILED, PASSED, PASSED_WITH_ERRORS, Outcome, Summary
from processor.messages.records import Incoming, Record
from processor.messages.refusals import Refusal, shown
from processor.messages.times import from_ms
from processor.rules import Policy, Simulator
from processor.rules.parent import Parent
from processor.settings import Settings

# In the order in which parents get a row when there are too many.
_STATES = {None: "in progress", FAILED: "failed", PASSED_WITH_ERRORS: "passed with errors", PASSED: "passed"}
_ALL_HINT = "; --limit 0 shows all"


@click.command()
@click.option("--json", "as_json", is_flag=True, help="Print one outcome a line, and the rest on standard error.")
@click.option("--until", metavar="TIME", help="Let time run on to this instant, or to 'now', so that deadlines fire.")
@click.option("--start", metavar="TIME", default="now", show_default=True, help="The time until a line gives one.")
@click.option(
    "--limit", type=click.IntRange(0), default=50, help="Parents and refused lines to show: 50, or 0 for all."
)
@with_file
@with_settings(*(name for name in RULES if "retention" not in name))
def replay(file: InputFile, settings: Settings, as_json: bool, until: str | None, start: str, limit: int) -> None:
    """Apply the rules to FILE, which is JSON Lines or CSV; - is standard input. No broker is needed.

    Exits with 0 if every line was taken, whatever the outcomes; with 1 if any was refused; and with 2 if the
    file cannot be read to its end.
    """
    start_ms, until_ms = _instant("--start", start, file), _instant("--until", until, file) if until else 0
    run = _Replay(Policy.from_settings(settings), terminal.Refusals(limit or None), as_json)
    report = terminal.console(stderr=as_json)
    # Parents stay to the end and hold no cycles, so frequent collections would find nothing.
    gc.set_threshold(1_000_000)
    try:
        with file.batches(start_ms, show_progress=not (as_json and sys.stdout.isatty())) as batches:
            run.play(batches, until_ms)
        parents = run.parents
        if not as_json:
            _print_parents(run, parents, report, limit or len(parents))
    finally:
        run.refusals.print(report, _ALL_HINT)
    _print_totals(run, parents, report)
    sys.exit(1 if run.refusals.count else 0)


def _instant(option: str, text: str, file: InputFile) -> int:
    try:
        return now_ms() if text == "now" else instant_ms(option, file.options, text)
    except Refusal as refusal:
        raise Mistake(refusal.message) from None


class _Replay(Simulator):
    """Writes outcomes as they come, and keeps only the parents."""

    def __init__(self, policy: Policy, refusals: terminal.Refusals, as_json: bool) -> None:
        super().__init__(policy)
        self.messages = 0
        self.refusals = refusals
        self._as_json = as_json

    def play(self, batches: Iterable[Batch], until_ms: int) -> None:
        for batch in batches:
            self.catch_up(batch.entries())
            self.messages += len(batch.lines)
            until_ms = max(until_ms, max(batch.timestamps))
            self._write()
        # Not sooner: as in the worker, no deadline fires while a result from before it may be unread.
        self.advance(from_ms(until_ms))
        self._write()

    def _write(self) -> None:
        if self.outcomes:
            click.echo(b"\n".join(map(encode_output, self.outcomes)))
            self.outcomes.clear()

    def outcome(self, outcome: Outcome) -> None:
        if self._as_json:
            self.outcomes.append(outcome)

    def summary(self, summary: Summary) -> None:
        pass

    def refuse(self, record: Incoming, refusal: Refusal) -> None:
        rolled_up = type(record) is Record and record.rolled_up
        about = f", rolled up to {shown((record.key or b'').decode())}" if rolled_up else ""
        self.refusals.add(record.offset, refusal, about)


def _print_parents(run: _Replay, parents: dict[str, Parent], to: Console, limit: int) -> None:
    chosen: Iterable[str] = parents
    if len(parents) > limit:
        ranks = {state: rank for rank, state in enumerate(_STATES)}
        upper = {parent.reports_to for parent in parents.values()}
        chosen = heapq.nsmallest(limit, parents, key=lambda name: (ranks[parents[name].outcome], name not in upper))
    if parents:
        terminal.print_parents(to, [run.standing(name) for name in chosen])
        if len(parents) > limit:
            to.out(f"and {len(parents) - limit:,} more; open and failed parents come first{_ALL_HINT}", style="dim")
        to.line()


def _print_totals(run: _Replay, parents: dict[str, Parent], to: Console) -> None:
    states: Counter[str | None] = Counter(parent.outcome for parent in parents.values())
    by_state = ", ".join(f"{states[state]:,} {name}" for state, name in reversed(_STATES.items()) if states[state])
    to.out(terminal.counted(len(parents), "parent") + (by_state and f": {by_state}"), style="bold")
    changes = run.engine.changes
    to.out(
        f"{terminal.counted(run.messages, 'message')}: {terminal.counted(changes.counted, 'result')} counted, "
        f"{terminal.counted(changes.duplicates, 'duplicate')}, {changes.pendings:,} pending, "
        f"{run.refusals.count:,} refused"
    )
    if due := sum(parent.deadline is not None and parent.closed_by is None for parent in parents.values()):
        to.out(f"{terminal.counted(due, 'deadline')} still ahead; --until lets time run on")
