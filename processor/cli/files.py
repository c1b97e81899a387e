"""What `replay` and `send` share: the FILE argument, the options for reading it, and its progress bar."""

import codecs
import functools
import io
import os
import re
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import click
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

from processor.cli.options import Command, Mistake
from processor.files import Batch, FileError, ReadOptions, read


@dataclass(frozen=True)
class InputFile:
    stream: io.BufferedReader
    options: ReadOptions

    @contextmanager
    def batches(self, start_ms: int | None = None, *, show_progress: bool = True) -> Iterator[Iterator[Batch]]:
        """The file's batches, under a progress bar if standard error is a terminal. A broken file is a `Mistake`."""
        console = Console(stderr=True)
        columns = BarColumn(), TaskProgressColumn(), TextColumn("{task.fields[lines]:,} lines"), TimeRemainingColumn()
        hidden = not (show_progress and console.is_terminal)
        with Progress(*columns, console=console, transient=True, redirect_stdout=False, disable=hidden) as progress:
            yield self._read(progress, start_ms)

    def _read(self, progress: Progress, start_ms: int | None) -> Iterator[Batch]:
        def warn(message: str) -> None:
            progress.console.out(f"Warning: {message}", highlight=False)

        size = self.size
        task = progress.add_task("", total=size, lines=0)
        try:
            for batch in read(self.stream, self.options, start_ms=start_ms, warn=warn):
                yield batch
                progress.update(task, completed=self.stream.tell() if size else 0, lines=batch.lines[-1])
        except FileError as error:
            raise Mistake(str(error)) from None
        except OSError as error:
            raise Mistake(f"cannot read the file: {error.strerror}") from None

    @property
    def size(self) -> int | None:
        """Of a regular file; None for a pipe or a terminal."""
        try:
            status = os.fstat(self.stream.fileno())
        except io.UnsupportedOperation:
            return None
        return status.st_size if stat.S_ISREG(status.st_mode) else None


def with_file(command: Command) -> Command:
    """Give a command the FILE argument and the options for reading it, and pass it `file`, an `InputFile`."""

    @click.argument("file", type=click.File("rb"))
    @click.option("--encoding", default="utf-8", show_default=True, callback=_encoding, help="The file's encoding.")
    @click.option("--timezone", metavar="ZONE", callback=_zone, help="For times that name none: UTC, Europe/Paris.")
    @click.option(
        "--time-format", metavar="FORMAT", callback=_format, help="For times that are not ISO 8601: '%d/%m/%Y %H:%M'."
    )
    @click.option("--ignore-timestamps", is_flag=True, help="Read the file as if no line had a timestamp.")
    @functools.wraps(command)
    def run(file: io.BufferedReader, **arguments: Any) -> Any:
        options = ReadOptions(**{name: arguments.pop(name) for name in ReadOptions.__dataclass_fields__})
        return command(file=InputFile(file, options), **arguments)

    return run


def _encoding(_context: click.Context, _parameter: click.Parameter, name: str) -> str:
    try:
        "\n".encode(name)  # Unlike a look-up, this refuses codecs that are not for text, such as zip.
        codecs.getincrementaldecoder(name)
    except (LookupError, ValueError):
        raise click.BadParameter(f"{name!r} is not an encoding; use one such as cp1252 or utf-16") from None
    return name


def _format(_context: click.Context, _parameter: click.Parameter, pattern: str | None) -> str | None:
    """A format must read back the day of a time that it wrote."""
    if pattern is None:
        return None
    sample = datetime(2027, 11, 23, 16, 45, tzinfo=UTC)
    with suppress(ValueError, re.error):  # The second comes from a code that is given twice.
        if datetime.strptime(sample.strftime(pattern), pattern).date() == sample.date():  # noqa: DTZ007
            return pattern
    raise click.BadParameter(
        f"{pattern!r} cannot read a date; use strptime's codes, each once, such as '%d/%m/%Y %H:%M'"
    )


def _zone(_context: click.Context, _parameter: click.Parameter, name: str | None) -> ZoneInfo | None:
    try:
        return None if name is None else ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise click.BadParameter(f"{name!r} is not a time zone; use one such as UTC or Europe/Paris") from None
