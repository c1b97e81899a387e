"""`threshold watch` and `threshold rejects`: what the workers wrote."""

import asyncio
import sys
from collections.abc import Sequence
from contextlib import aclosing, suppress

import click
import msgspec

from processor.cli import terminal
from processor.cli.options import CONNECTION, Mistake, NoAnswer, with_settings
from processor.cli.session import parent_id, run_client
from processor.client import Client, ClientError, Outcome, Reject
from processor.messages.encoding import decode_outcome, decode_summary
from processor.messages.outputs import FAILED
from processor.messages.refusals import Code
from processor.settings import Settings

_A_PARENT_FAILED = 4
_SHOWN_CHARACTERS = 200


@click.command()
@click.argument("parents", metavar="[PARENT]...", nargs=-1)
@click.option("--summaries", is_flag=True, help="Summaries, with the final counts, in place of outcomes.")
@click.option("--new", is_flag=True, help="Leave out what was written before now.")
@click.option("--follow/--no-follow", default=True, help="Wait for more (the default), or exit after what is stored.")
@click.option("--timeout", type=click.FloatRange(0, min_open=True), metavar="SECONDS", help="Stop after this long.")
@click.option("--json", "as_json", is_flag=True, help="Print each record's JSON on a line.")
@with_settings(*CONNECTION, "outcomes_topic", "summaries_topic")
def watch(
    parents: tuple[str, ...],
    summaries: bool,
    new: bool,
    follow: bool,
    timeout: float | None,
    as_json: bool,
    settings: Settings,
) -> None:
    """Print the outcomes so far, then new ones as they come.

    With PARENTs, wait for theirs alone. Exits with 0 if all passed, with 4 if any failed, and with 3 if
    --timeout came first.
    """
    if (new and not follow) or (parents and (new or not follow)):
        raise Mistake("use only one of PARENT, --new and --no-follow")
    topic = settings.summaries_topic if summaries else settings.outcomes_topic
    waiting = dict.fromkeys(map(parent_id, parents))
    verdicts: set[str] = set()

    def show(values: Sequence[bytes]) -> None:
        try:
            outcomes: list[Outcome] = list(map(decode_summary if summaries else decode_outcome, values))
        except ValueError as error:
            raise ClientError(f"No worker wrote a record in {topic} ({error}); check the topic") from None
        verdicts.update(outcome.outcome for outcome in outcomes)
        click.echo(b"\n".join(values) if as_json else "\n".join(map(terminal.outcome_line, outcomes)))

    async def wait_for(client: Client, parent: str) -> None:
        show([(await client.find(topic, parent)).value or b""])
        del waiting[parent]

    async def work(client: Client) -> bool:
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                if parents:
                    await asyncio.gather(*(wait_for(client, parent) for parent in list(waiting)))
                    return True
                batches = client.records(topic, start="latest" if new else "earliest", follow=follow)
                async with aclosing(batches):
                    async for records in batches:
                        if records:
                            show([record.value or b"" for record in records])
                return True
        return False

    finished = run_client(settings, work)
    if waiting:
        raise NoAnswer(f"nothing after {timeout:g} s for {', '.join(map(terminal.plain, waiting))}")
    if not finished and not follow:
        raise NoAnswer(f"{topic} was not read to its end in {timeout:g} s")
    sys.exit(_A_PARENT_FAILED if parents and FAILED in verdicts else 0)


@click.command()
@click.option("--parent", help="Only this parent's records.")
@click.option("--code", type=click.Choice([code.value for code in Code]), help="Only records refused for this.")
@click.option("--follow", is_flag=True, help="Go on with new ones as they come.")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object a line, with the whole value.")
@with_settings(*CONNECTION, "rejects_topic")
def rejects(parent: str | None, code: str | None, follow: bool, as_json: bool, settings: Settings) -> None:
    """Show the records that the workers refused, and why."""
    wanted = None if parent is None else parent_id(parent)

    async def work(client: Client) -> int:
        count = 0
        async with aclosing(client.rejects(follow=follow)) as refused:
            async for reject in refused:
                if code in (None, reject.code) and (not wanted or reject.parent_id == wanted):
                    click.echo(_json(reject) if as_json else _lines(reject))
                    count += 1
        return count

    click.echo(terminal.counted(run_client(settings, work), "reject"), err=True)


def _text(data: bytes | None) -> str | None:
    return None if data is None else data.decode(errors="backslashreplace")


def _json(reject: Reject) -> bytes:
    texts = {"parent_id": reject.parent_id, "key": _text(reject.key), "value": _text(reject.value)}
    return msgspec.json.encode(msgspec.structs.asdict(reject) | texts)


def _lines(reject: Reject) -> str:
    place = "at a deadline" if reject.offset is None else f"partition {reject.partition}, offset {reject.offset}"
    code = click.style(terminal.plain(reject.code), "red")
    return (
        f"{code}  {terminal.plain(reject.parent_id or '(no parent)', _SHOWN_CHARACTERS)}  {place}\n"
        f"  {terminal.plain(reject.message)}\n"
        f"  {terminal.plain(_text(reject.value) or '(empty)', _SHOWN_CHARACTERS)}"
    )
