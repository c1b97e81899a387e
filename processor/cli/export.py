"""`threshold export`: every leaf with one status below a parent, through any worker's HTTP port."""

import sys
from collections.abc import Iterator
from typing import get_args

import click
import msgspec
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

from processor.cli.asking import Worker, failure, lookup_options
from processor.cli.terminal import counted, plain
from processor.files import sheet
from processor.messages import lookups
from processor.messages.lookups import ChildStatus, Leaf, Problem
from processor.settings import Settings

_PROBLEM_START = b'{"error":'
_decode_leaves = msgspec.json.Decoder(Leaf).decode_lines


@click.command()
@click.argument("parent")
@click.option("--status", type=click.Choice(get_args(ChildStatus)), required=True, help="Which leaves to print.")
@lookup_options
def export(parent: str, status: str, url: str | None, wait: float, as_json: bool, settings: Settings) -> None:
    """Print every leaf below PARENT that has this status, as CSV. A leaf is a child that is not itself a parent.

    Exits with 1 if there is no such parent or some leaves cannot be named, and with 3 if an owner does not answer.
    The rows that were printed by then are not the whole.
    """
    worker, rows = Worker(url, wait, settings), 0
    total = lookups.count_of(lookups.leaves_of(worker.standing(parent)), status)
    console = Console(stderr=True)
    columns = BarColumn(), TaskProgressColumn(), TextColumn("{task.completed:,} rows"), TimeRemainingColumn()
    hidden = sys.stdout.isatty() or not console.is_terminal
    with Progress(*columns, console=console, transient=True, redirect_stdout=False, disable=hidden) as progress:
        task, header = progress.add_task("", total=total), b"" if as_json else sheet.HEADER
        try:
            for lines in _leaves(worker.export(parent, status)):
                _write(lines if as_json else header + sheet.rows(_decode_leaves(lines)))
                header, rows = b"", rows + lines.count(b"\n")
                progress.update(task, completed=rows)
        except click.ClickException as error:
            error.message += f". The output stops after {counted(rows, 'row')}: do not use it" if rows else ""
            raise
        _write(header)
    click.echo(f"Exported {counted(rows, 'row')}", err=True)


def _leaves(blocks: Iterator[bytes]) -> Iterator[bytes]:
    """A worker that cannot go on says why in a last line."""
    for lines in blocks:
        if (last := lines[lines.rfind(b"\n", 0, -1) + 1 :]).startswith(_PROBLEM_START):
            yield lines.removesuffix(last)
            raise failure(msgspec.json.decode(last, type=Problem))
        yield lines


def _write(lines: bytes) -> None:
    if sys.stdout.isatty():
        lines = "\n".join(map(plain, lines.decode().split("\n"))).encode()
    try:
        click.echo(lines, nl=False)
    except BrokenPipeError:
        raise  # click ends quietly.
    except OSError as error:
        raise click.ClickException(f"cannot write the output: {error.strerror}") from None
