"""`threshold status` and `threshold list`: look-ups, through any worker's HTTP port."""

import re
import time
import urllib.request
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from http.client import HTTPException
from itertools import islice
from typing import Any, get_args
from urllib.error import HTTPError
from urllib.parse import quote, urlencode

import click
import msgspec
from rich import box
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from processor.cli.options import Command, Mistake, with_settings
from processor.cli.terminal import console, known, percent_reported, plain, verdict
from processor.messages import lookups
from processor.messages.lookups import Child, ChildrenPage, ChildStatus, ParentsPage, Problem, Row, Stage, State
from processor.messages.outputs import Standing
from processor.settings import Settings

_REQUEST_SECONDS = 10
_SEARCH_SECONDS = 15
_SHOWN = 20
_BAR_CELLS = 10
_UNIT_SECONDS = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86_400}
_STAGES: dict[str, str] = {stage.removeprefix("THRESHOLD_"): stage for stage in get_args(Stage)}
_STAGE_WORDS = ", ".join(_STAGES).lower()


class _NoAnswer(click.ClickException):
    exit_code = 3


class _Worker:
    def __init__(self, url: str | None, wait: float, settings: Settings) -> None:
        host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(settings.http_host, settings.http_host)
        self._url = (url or f"http://{f'[{host}]' if ':' in host else host}:{settings.http_port}").rstrip("/")
        if not self._url.startswith(("http://", "https://")):
            raise Mistake(f"--url is {self._url!r}; use a worker's address, such as http://127.0.0.1:6066")
        self._wait = wait
        self._token = settings.http_token
        self._opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))  # A proxy would see the token.

    def get(self, path: str, **parameters: object) -> bytes:
        given = {name: value for name, value in parameters.items() if value is not None}
        url, end = (
            f"{self._url}/v1/parents{path}?{urlencode(given, errors='surrogateescape')}",
            time.monotonic() + self._wait,
        )
        while isinstance(answer := self._request(url), Problem):
            message = plain(answer.message)
            if answer.error == "not_found":
                raise click.ClickException(message)
            if answer.error == "unauthorized":
                raise Mistake("the token is missing or wrong; set THRESHOLD_HTTP_TOKEN or --http-token-file")
            if answer.error != "unavailable":
                raise Mistake(message)
            if time.monotonic() >= end:
                raise _NoAnswer(message)
            time.sleep(0.25)
        return answer

    def _request(self, url: str) -> bytes | Problem:
        try:
            request = urllib.request.Request(url)
            if self._token is not None:
                request.add_unredirected_header("Authorization", f"Bearer {self._token.get_secret_value()}")
            try:
                with self._opener.open(request, timeout=_REQUEST_SECONDS) as response:
                    return bytes(msgspec.json.decode(response.read(), type=msgspec.Raw))
            except HTTPError as refusal:
                with refusal, suppress(msgspec.DecodeError):
                    return msgspec.json.decode(refusal.read(), type=Problem)
                raise
        except (OSError, HTTPException, ValueError, msgspec.DecodeError) as error:
            why = getattr(error, "reason", type(error).__name__)
            raise _NoAnswer(f"no worker answers at {self._url} ({why}); start one, or name one with --url") from None

    def parents(self, limit: int, **filters: object) -> Iterator[Row]:
        cursor = None
        while True:
            page = msgspec.json.decode(self.get("", limit=limit, cursor=cursor, **filters), type=ParentsPage)
            yield from page.parents
            if (cursor := page.next_cursor) is None:
                return

    def children(self, path: str, status: str, limit: int, seconds: float = float("inf")) -> Iterator[Child]:
        cursor, end = None, time.monotonic() + seconds
        while True:
            body = self.get(f"{path}/children", status=status, limit=limit, cursor=cursor)
            page = msgspec.json.decode(body, type=ChildrenPage)
            yield from page.children
            if (cursor := page.next_cursor) is None or time.monotonic() > end:
                return


def _lookup_options(command: Command) -> Command:
    for decorate in (
        with_settings("http_host", "http_port", "http_token_file"),
        click.option("--json", "as_json", is_flag=True, help="Print JSON, one object a line."),
        click.option(
            "--wait",
            type=click.FloatRange(0),
            default=15,
            show_default=True,
            metavar="SECONDS",
            help="How long to wait for an owner that is away.",
        ),
        click.option("--url", help="Any worker.  [default: from --http-host and --http-port]"),
    ):
        command = decorate(command)
    return command


@click.command()
@click.argument("parent")
@click.option("--children", type=click.Choice(get_args(ChildStatus)), help="Print only these, all of them, one a line.")
@_lookup_options
def status(parent: str, children: str | None, url: str | None, wait: float, as_json: bool, settings: Settings) -> None:
    """Show PARENT, its missing and failed children, and the open parents below it.

    Exits with 1 if there is no such parent or --children cannot list them all, and with 3 if its owner does not answer.
    """
    if not parent:
        raise Mistake("PARENT is empty; give a parent's ID")
    worker, path = _Worker(url, wait, settings), "/" + quote(parent, safe="", errors="surrogateescape")
    body = worker.get(path)
    standing = lookups.decode_standing(body)
    if children:
        printed = 0
        for child in worker.children(path, children, lookups.MOST_PER_PAGE):
            click.echo(msgspec.json.encode(child) if as_json else _child_line(child, "\t"))
            printed += 1
        _check_complete(standing, lookups.decode_standing(worker.get(path)), children, printed)
    elif as_json:
        click.echo(body)
    else:
        to = console()
        _print_table(to, [standing])
        _print_terms(to, standing)
        for kind in ("missing", "failed"):
            if (total := _total(standing, kind)) != 0:
                found = worker.children(path, kind, _SHOWN, _SEARCH_SECONDS)
                _print_children(to, standing, kind, total, list(islice(found, min(_SHOWN, total or _SHOWN))))
        if below := list(islice(worker.parents(_SHOWN + 1, reports_to=parent, state="open"), _SHOWN + 1)):
            to.out("\nOpen below:", style="bold")
            _print_table(to, below[:_SHOWN])
            if len(below) > _SHOWN:
                to.out("There are more: threshold list --reports-to shows them.")


def _total(parent: Standing, kind: str) -> int | None:
    return {"missing": parent.pending, "failed": parent.failed, "succeeded": parent.succeeded}[kind]


def _check_complete(before: Standing, after: Standing, kind: str, printed: int) -> None:
    """A script may act on the list, so a part must not pass for the whole. Results may arrive while it is read."""
    totals = _total(before, kind), _total(after, kind)
    if totals[0] is None or totals[1] is None:
        raise click.ClickException("the list cannot be complete until the parent's expected is known; register it")
    if printed < (total := min(totals[0], totals[1])):
        raise click.ClickException(
            f"the list has only {printed:,} of the {total:,} {kind} children. {lookups.why_unnamed(after)}"
        )


def _seconds(_: click.Context, __: click.Parameter, value: str | None) -> int | None:
    if value is None:
        return None
    if not (match := re.fullmatch(r"([0-9]{1,10})([smhd]?)", value)):
        raise click.BadParameter(f"{value!r} is no age; use a whole number and s, m, h or d, such as 20m")
    return int(match[1]) * _UNIT_SECONDS[match[2]]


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
@click.option(
    "--older-than", "older_than_seconds", metavar="AGE", callback=_seconds, help="Such as 90s, 20m, 2h or 1d."
)
@click.option("--overdue", is_flag=True, help="Only open parents whose deadline has passed.")
@click.option("--reports-to", metavar="PARENT", help="Only the level below this parent.")
@click.option("--limit", type=click.IntRange(0), default=50, show_default=True, help="The most to show; 0 shows all.")
@_lookup_options
def list_parents(limit: int, url: str | None, wait: float, as_json: bool, settings: Settings, **filters: Any) -> None:
    """List parents: open ones with the oldest first, closed ones with the latest first.

    Exits with 3 if an owner does not answer.
    """
    found = _Worker(url, wait, settings).parents(min(limit + 1 if limit else 1 << 30, lookups.MOST_PER_PAGE), **filters)
    rows = islice(found, limit or None)
    if as_json:
        for row in rows:
            click.echo(msgspec.json.encode(row))
    elif table := list(rows):
        _print_table(console(), table)
    else:
        click.echo("No parent matches.", err=True)
    if next(found, None):
        click.echo(f"These are the first {limit:,}; --limit 0 shows all.", err=True)


def _print_table(to: Console, parents: list[Any]) -> None:
    now = datetime.now(UTC)
    rows = [
        (
            Text(plain(parent.parent_id)),
            verdict(parent.outcome, short=True),
            _bar(parent, to.options.ascii_only) + f"{percent_reported(parent):>4}",
            f"{parent.succeeded:,}/{known(parent.expected)}",
            known(parent.required),
            f"{parent.failed:,}",
            lookups.age(parent, now),
            lookups.timing(parent, now),
        )
        for parent in parents
    ]
    numbers = (Column(name, justify="right") for name in ("Done", "Succeeded", "Needs", "Failed", "Age"))
    style: dict[str, Any] = {"box": box.SIMPLE_HEAD, "show_edge": False, "pad_edge": False, "collapse_padding": True}
    table = Table("Parent", "Outcome", *numbers, "Closing", **style)
    for row in rows:
        table.add_row(*row)
    if to.measure(table, options=to.options.update_width(to.width + 1)).maximum <= to.width:
        to.print(table)
        return
    # An ID that is folded into a column cannot be copied into the next command.
    for name, outcome, done, succeeded, needs, failed, age, timing in rows:
        to.print(name, style="bold", soft_wrap=True)
        to.print(Text.assemble("  ", done, "  ", outcome, f"  {age} old", timing and f", {timing}"))
        to.out(f"  {succeeded} succeeded, needs {needs}, {failed} failed")


def _bar(parent: Row | Standing, ascii_only: bool) -> Text:
    """Rounded down, so that only a complete parent fills it."""
    if parent.expected is None:
        return Text()
    done = _BAR_CELLS * (parent.succeeded + parent.failed) // parent.expected if parent.expected else _BAR_CELLS
    full, empty = "#." if ascii_only else "█░"
    return Text.assemble((full * done, "cyan"), (empty * (_BAR_CELLS - done), "dim"), " ")


def _print_terms(to: Console, parent: Standing) -> None:
    terms = {
        "Reports to": parent.reports_to,
        "Opened": parent.opened_at,
        "Deadline": parent.deadline,
        "Decided": parent.decided_at and f"{parent.decided_at} ({parent.reason})",
        "Note": parent.note,
        "Metadata": parent.metadata and msgspec.json.Encoder(decimal_format="number").encode(parent.metadata).decode(),
    }
    to.line()
    for name, value in terms.items():
        if value:
            to.out(f"{name + ':':12}{plain(str(value))}")


def _print_children(to: Console, parent: Standing, kind: str, total: int | None, children: list[Child]) -> None:
    to.out(f"\n{kind.capitalize()}: {'unknown until expected is' if total is None else f'{total:,}'}", style="bold")
    for child in children:
        to.out(f"  {_child_line(child, '  ')}")
    if len(children) == _SHOWN != total or (_has_names(parent) and len(children) < (total or 0)):
        to.out(f"  There are more: --children {kind} prints all that have a name.")
    elif len(children) != total and not _has_names(parent):
        to.out(f"  {lookups.why_unnamed(parent)}")


def _has_names(parent: Standing) -> bool:
    return parent.missing_children is not None


def _child_line(child: Child, gap: str) -> str:
    return plain(child.child_id) + ("" if child.reason is None else gap + plain(child.reason))
