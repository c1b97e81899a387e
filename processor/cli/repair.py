"""`threshold resolve` and `threshold cancel`: settle a parent by hand, and learn whether it worked."""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable
from contextlib import aclosing
from typing import Literal

import click

from processor.cli import terminal
from processor.cli.options import CONNECTION, Command, Mistake, with_settings
from processor.cli.session import NoAnswer, parent_id, run_client
from processor.client import Client, Reject
from processor.client.reading import Batches
from processor.messages.encoding import decode_summary
from processor.messages.inputs import kept_reason
from processor.messages.outputs import ClosedBy
from processor.messages.records import Record
from processor.messages.times import rfc3339
from processor.settings import Settings


def _repair_options(command: Command) -> Command:
    for decorate in (
        with_settings(*CONNECTION, "input_topic", "summaries_topic", "rejects_topic"),
        click.option("--json", "as_json", is_flag=True, help="Print the summary as JSON."),
        click.option(
            "--wait",
            type=click.FloatRange(0),
            default=30,
            metavar="SECONDS",
            help="How long to wait for a worker's answer: 30, or 0 to send only.",
        ),
        click.option("--reason", help="Why; it becomes the note in the outcome and summary."),
        click.argument("parent"),
    ):
        command = decorate(command)
    return command


@click.command()
@click.option("--status", type=click.Choice(["success", "failure"]), required=True, help="For all other children.")
@click.option("--succeeded", metavar="CHILD", multiple=True, help="A child that succeeded. May be repeated.")
@click.option("--failed", metavar="CHILD", multiple=True, help="A child that failed. May be repeated.")
@_repair_options
def resolve(
    parent: str,
    status: Literal["success", "failure"],
    succeeded: tuple[str, ...],
    failed: tuple[str, ...],
    reason: str | None,
    wait: float,
    as_json: bool,
    settings: Settings,
) -> None:
    """Give --status to every child of PARENT that has no final result, and print the summary.

    Exits with 1 if that was refused or the parent had closed, and with 3 if no worker answered in time.
    """
    repair = _Repair(parent_id(parent), "resolve_remaining", "complete", reason, wait, as_json)
    repair.run(settings, lambda to: to.resolve(parent, status, succeeded=succeeded, failed=failed, reason=reason))


@click.command()
@_repair_options
def cancel(parent: str, reason: str | None, wait: float, as_json: bool, settings: Settings) -> None:
    """Close PARENT, and print its summary. With no outcome yet, it fails; if it is unknown, it is created to fail.

    Exits with 1 if the parent had closed, and with 3 if no worker answered in time.
    """
    repair = _Repair(parent_id(parent), "cancel", "cancelled", reason, wait, as_json)
    repair.run(settings, lambda to: to.cancel(parent, reason=reason))


class _Repair:
    def __init__(
        self, parent: str, kind: str, closes_as: ClosedBy, reason: str | None, wait_seconds: float, as_json: bool
    ) -> None:
        self._parent = parent
        self._kind = kind
        self._closes_as = closes_as
        self._reason = reason
        self._wait_seconds = wait_seconds
        self._as_json = as_json

    def run(self, settings: Settings, send: Callable[[Client], Awaitable[None]]) -> None:
        async def send_now(client: Client) -> None:
            try:
                await send(client)
            except ValueError as error:
                raise Mistake(str(error)) from None
            await client.flush()

        async def send_and_confirm(client: Client) -> None:
            async with aclosing(client.records(settings.rejects_topic, start="latest")) as rejects:
                await anext(rejects)
                stored = await client.offsets(settings.summaries_topic)
                sent_ms, sent_at = time.time_ns() // 1_000_000, time.monotonic()
                await send_now(client)
                record = await self._answer(client, rejects)
                # This machine's clock may be fast, and a worker then dates our record by its own.
                sent_ms = min(sent_ms, record.timestamp - math.ceil(1000 * (time.monotonic() - sent_at)))
                is_old = record.offset in stored.get(record.partition or 0, ())
                self._confirm(record.value or b"", is_old, rfc3339(sent_ms))

        run_client(settings, send_and_confirm if self._wait_seconds else send_now)
        if not self._wait_seconds:
            click.echo(f"Sent {self._kind} for {terminal.plain(self._parent)}", err=True)

    async def _answer(self, client: Client, rejects: Batches) -> Record:
        """The parent's summary, unless the refusal comes first."""
        summary = asyncio.create_task(client.find(client.settings.summaries_topic, self._parent))
        refusal = asyncio.create_task(self._raise_refusal(rejects))
        answers = [summary, refusal]
        try:
            done, _ = await asyncio.wait(answers, timeout=self._wait_seconds, return_when=asyncio.FIRST_COMPLETED)
        finally:
            for answer in answers:
                answer.cancel()
            await asyncio.gather(*answers, return_exceptions=True)
        if not done:
            raise NoAnswer(
                f"the {self._kind} is in Kafka, but no worker answered in {self._wait_seconds:g} s; "
                "it takes effect when one reads it"
            )
        return (refusal if refusal in done else summary).result()

    async def _raise_refusal(self, rejects: Batches) -> Record:
        while True:
            for reject in map(Reject.from_record, await anext(rejects)):
                if reject.key == self._parent.encode() and f'"type":"{self._kind}"'.encode() in (reject.value or b""):
                    raise click.ClickException(terminal.plain(f"refused as {reject.code}: {reject.message}"))

    def _confirm(self, value: bytes, is_old: bool, sent_at: str) -> None:
        summary = decode_summary(value)
        click.echo(value if self._as_json else terminal.outcome_line(summary))
        # A parent closes at its closing record's time, and takes that record's reason as its note.
        is_like_ours = (summary.closed_by, summary.note) == (self._closes_as, kept_reason(self._reason))
        if is_old or not is_like_ours or summary.closed_at < sent_at:
            raise click.ClickException(
                f"the parent closed at {summary.closed_at} ({summary.closed_by}), so this changed nothing"
            )
