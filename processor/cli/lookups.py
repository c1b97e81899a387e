"""`threshold status` and `threshold list`: look-ups, through any worker's HTTP port."""

from itertools import islice
from typing import Any, get_args

import click
import msgspec
from rich.console import Console

from processor.cli.asking import Worker, lookup_options, path_of
from processor.cli.levels import sample_below
from processor.cli.listing import print_table
from processor.cli.options import seconds
from processor.cli.terminal import changes_line, console, known, plain, tally
from processor.messages import lookups
from processor.messages.lookups import Child, ChildStatus, Stage, State
from processor.messages.outputs import Standing
from processor.settings import Settings

_SEARCH_SECONDS = 15
_SHOWN = 20
_STAGES: dict[str, str] = {stage.removeprefix("THRESHOLD_"): stage for stage in get_args(Stage)}
_STAGE_WORDS = ", ".join(_STAGES).lower()


@click.command()
@click.argument("parent")
@click.option("--children", type=click.Choice(get_args(ChildStatus)), help="Print only these, all of them, one a line.")
@lookup_options
def status(parent: str, children: str | None, url: str | None, wait: float, as_json: bool, settings: Settings) -> None:
    """Show PARENT with its totals, the levels below it, its missing and failed children, and its repairs.

    Exits with 1 if there is no such parent or --children cannot list them all, and with 3 if its owner does not answer.
    """
    worker = Worker(url, wait, settings)
    body = worker.get(path_of(parent))
    standing = lookups.decode_standing(body)
    if children:
        printed = 0
        for child in worker.children(parent, children, lookups.MOST_PER_PAGE):
            click.echo(msgspec.json.encode(child) if as_json else _child_line(child, "\t"))
            printed += 1
        _check_complete(standing, worker.standing(parent), children, printed)
    elif as_json:
        click.echo(body)
    else:
        to = console()
        below = sample_below(worker, standing)
        print_table(to, [standing, *below.rows], as_tree=True)
        if not below.is_whole:
            to.out("The unfinished come first, and more may be below: threshold list --reports-to shows a level.")
        _print_terms(to, standing)
        for kind in ("missing", "failed"):
            if (total := lookups.count_of(standing, kind)) != 0:
                found = worker.children(parent, kind, _SHOWN, _SEARCH_SECONDS)
                _print_children(to, standing, kind, total, list(islice(found, min(_SHOWN, total or _SHOWN))))
        _print_history(to, standing)


def _check_complete(before: Standing, after: Standing, kind: str, printed: int) -> None:
    """A script may act on the list, so a part must not pass for the whole. Results may arrive while it is read."""
    totals = lookups.count_of(before, kind), lookups.count_of(after, kind)
    if totals[0] is None or totals[1] is None:
        raise click.ClickException("the list cannot be complete until the parent's expected is known; register it")
    if printed < (total := min(totals[0], totals[1])):
        raise click.ClickException(
            f"the list has only {printed:,} of the {total:,} {kind} children. {lookups.why_unnamed(after)}"
        )


def _outcome(_: click.Context, __: click.Parameter, value: str | None) -> str | None:
    """The table leaves THRESHOLD_ out, so the flag may."""
    if value is None:
        return None
    if (stage := _STAGES.get(value.upper().removeprefix("THRESHOLD_"))) is None:
        raise click.BadParameter(f"{value!r} is no outcome; use {_STAGE_WORDS}")
    return stage


@click.command()
@click.option("--state", type=click.Choice(get_args(State)), help="[default: open; all with --reports-to or --outcome]")
@click.option("--outcome", metavar="OUTCOME", callback=_outcome, help=f"Only with this one: {_STAGE_WORDS}.")
@click.option("--older-than", "older_than_seconds", metavar="AGE", callback=seconds, help="Such as 90s, 20m, 2h or 1d.")
@click.option("--overdue", is_flag=True, help="Only open parents whose deadline has passed.")
@click.option("--reports-to", metavar="PARENT", help="Only the level below this parent.")
@click.option("--limit", type=click.IntRange(0), default=50, show_default=True, help="The most to show; 0 shows all.")
@lookup_options
def list_parents(limit: int, url: str | None, wait: float, as_json: bool, settings: Settings, **filters: Any) -> None:
    """List parents: open ones with the oldest first, closed ones with the latest first.

    Exits with 3 if an owner does not answer.
    """
    found = Worker(url, wait, settings).parents(min(limit + 1 if limit else 1 << 30, lookups.MOST_PER_PAGE), **filters)
    rows = islice(found, limit or None)
    if as_json:
        for row in rows:
            click.echo(msgspec.json.encode(row))
    elif table := list(rows):
        print_table(console(), table)
    else:
        click.echo("No parent matches.", err=True)
    if next(found, None):
        click.echo(f"These are the first {limit:,}; --limit 0 shows all.", err=True)


def _print_terms(to: Console, parent: Standing) -> None:
    totals = parent.totals
    terms = {
        "Totals": totals and f"{tally(totals)}, {known(totals.pending)} pending; threshold export lists these leaves",
        "Reports to": parent.reports_to,
        "Opened": parent.opened_at,
        "Deadline": parent.deadline,
        "Decided": parent.decided_at and f"{parent.decided_at} ({parent.reason})",
        "Note": parent.note,
        "Resolved": parent.resolved and f"{parent.resolved:,} with no result of their own",
        "Settled by": parent.by,
        "Metadata": parent.metadata and msgspec.json.Encoder(decimal_format="number").encode(parent.metadata).decode(),
    }
    to.line()
    for name, value in terms.items():
        if value:
            to.out(f"{name + ':':12}{plain(str(value))}")


def _print_history(to: Console, parent: Standing) -> None:
    if parent.history:
        to.out("\nHistory:", style="bold")
    for repair in parent.history:
        who = (f" by {repair.by}" if repair.by else "") + (f" via {repair.via}" if repair.via else "")
        why = f" ({repair.reason})" if repair.reason else ""
        to.out(plain(f"  {repair.at}  {repair.type}{who}: {changes_line(repair.changes)}{why}"))


def _print_children(to: Console, parent: Standing, kind: str, total: int | None, children: list[Child]) -> None:
    to.out(f"\n{kind.capitalize()}: {'unknown until expected is' if total is None else f'{total:,}'}", style="bold")
    for child in children:
        to.out(f"  {_child_line(child, '  ')}")
    if len(children) == _SHOWN != total or (_has_names(parent) and len(children) < (total or 0)):
        to.out(f"  There are more: --children {kind} prints all that have a name.")
    elif len(children) != total and not _has_names(parent):
        are_below = kind == "missing" and parent.totals and not parent.children_forgotten
        to.out(f"  {'That includes the parents below with no outcome.' if are_below else lookups.why_unnamed(parent)}")


def _has_names(parent: Standing) -> bool:
    return parent.missing_children is not None


def _child_line(child: Child, gap: str) -> str:
    return plain(child.child_id) + ("" if child.reason is None else gap + plain(child.reason))
