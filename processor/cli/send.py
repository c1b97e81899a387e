"""`threshold send`: a file of messages into the input topic."""

import asyncio
import gc
import sys
from contextlib import suppress
from itertools import compress

import click

from processor.cli import terminal
from processor.cli.files import InputFile, with_file
from processor.cli.options import CONNECTION, Mistake, with_settings
from processor.cli.session import run_client
from processor.client import Client
from processor.clock import now_ms
from processor.files import Batch
from processor.messages.refusals import Refusal
from processor.messages.times import rfc3339
from processor.settings import Settings

# Kafka 4 refuses a record from further ahead, and its retention may delete an old one before a worker reads it.
_MOST_AHEAD_MS = 3_600_000
_MOST_BEHIND_MS = 86_400_000


@click.command()
@with_file
@with_settings(*CONNECTION, "input_topic")
def send(file: InputFile, settings: Settings) -> None:
    """Send FILE, which is JSON Lines or CSV, to the input topic; - is standard input.

    A line that is not a message is reported and left out. What the rules refuse shows in `threshold rejects`.
    Sending a file again is safe: repeated results and terms change nothing.

    Exits with 0 once Kafka has every line; with 1 if a line was left out or Kafka failed; and with 2 if the
    file cannot be read to its end.
    """
    refusals = terminal.Refusals()
    # A batch holds no cycles, so frequent collections would find nothing.
    gc.set_threshold(100_000)
    try:
        run_client(settings, lambda client: _send(client, file, refusals))
    finally:
        refusals.print(terminal.console(stderr=True))
    sys.exit(1 if refusals.count else 0)


async def _send(client: Client, file: InputFile, refusals: terminal.Refusals) -> None:
    sent = 0
    try:
        with file.batches() as batches:
            await _readable(file)
            for batch in batches:
                good = batch if all(batch.parent_ids) else _without_refused(batch, refusals)
                if good.lines:
                    _check_times(good)
                    await client.send_encoded(good.parent_ids, good.values, good.timestamps)
                    sent += len(good.lines)
                await _readable(file)
    except Mistake as mistake:
        await client.flush()
        raise Mistake(f"{mistake.message} ({terminal.counted(sent, 'message')} sent before that)") from None
    await client.flush()
    click.echo(f"Sent {terminal.counted(sent, 'message')} to {client.settings.input_topic}")


def _without_refused(batch: Batch, refusals: terminal.Refusals) -> Batch:
    for line, message in zip(batch.lines, batch.messages, strict=True):
        if isinstance(message, Refusal):
            refusals.add(line, message)
    taken = batch.parent_ids
    return Batch(
        lines=list(compress(batch.lines, taken)),
        timestamps=list(compress(batch.timestamps, taken)),
        values=list(compress(batch.values, taken)),
        parent_ids=list(compress(batch.parent_ids, taken)),
        messages=list(compress(batch.messages, taken)),
    )


def _check_times(batch: Batch) -> None:
    now = now_ms()
    allowed = range(now - _MOST_BEHIND_MS, now + _MOST_AHEAD_MS)
    if min(batch.timestamps) in allowed and max(batch.timestamps) in allowed:
        return
    line, at_ms = next(pair for pair in zip(batch.lines, batch.timestamps, strict=True) if pair[1] not in allowed)
    why = "over an hour ahead, so Kafka may refuse it" if at_ms > now else "over a day old, so Kafka may delete it"
    raise Mistake(f"line {line}: timestamp {rfc3339(at_ms)} is {why}; send with --ignore-timestamps")


async def _readable(file: InputFile) -> None:
    """Wait for a quiet pipe in the event loop, so that what was read goes out meanwhile."""
    if file.size is not None:
        return  # A regular file is always ready, yet macOS's kqueue never says so at its end.
    loop, ready = asyncio.get_running_loop(), asyncio.Event()
    with suppress(OSError, NotImplementedError):  # Such as /dev/null, which cannot be waited for.
        loop.add_reader(file.stream.fileno(), ready.set)
        try:
            await ready.wait()
        finally:
            loop.remove_reader(file.stream.fileno())
