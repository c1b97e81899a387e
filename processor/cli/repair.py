"""`threshold amend`, `cancel` and `resolve`: show what a repair would change, send it, and say whether it worked."""

import functools
import getpass
import os
import sys
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal, InvalidOperation
from typing import Any

import click
from msgspec.structs import replace

from processor.cli import terminal
from processor.cli.answers import Answer, Delivery
from processor.cli.asking import WORKER_SETTINGS, NotFound, Worker, url_option
from processor.cli.options import CONNECTION, Command, Mistake, NoAnswer, seconds, with_settings
from processor.cli.preview import differences, kind_of, preview, print_preview
from processor.cli.session import parent_id, run_client
from processor.client import Client, repairs
from processor.client.packing import checked
from processor.messages.encoding import encode_output
from processor.messages.inputs import Amend, Repair
from processor.messages.outputs import Standing
from processor.settings import Settings

_OWNER_SECONDS = 15


@dataclass(frozen=True)
class _Flags:
    """What the three commands share."""

    parent: str
    reason: str | None
    by: str
    only_this: bool
    dry_run: bool
    yes: bool
    wait: float
    as_json: bool
    url: str | None
    settings: Settings

    def shared(self, must_exist: bool = True) -> repairs.Shared:
        return {"reason": self.reason, "by": self.by, "must_exist": must_exist, "below": not self.only_this}


def _login() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # A container's user may have no name.
        return f"uid {os.getuid()}"


def _with_flags(command: Command) -> Command:
    @click.argument("parent", callback=lambda _, __, text: parent_id(text))
    @click.option("--reason", help="Why. It is kept in the parent's history, and as the note of what it settles.")
    @click.option("--by", metavar="NAME", default=_login, help="Who does this.  [default: the login name]")
    @click.option("--only-this", is_flag=True, help="Leave the levels below as they are.")
    @click.option("--dry-run", is_flag=True, help="Show what would change, and send nothing.")
    @click.option("--yes", "-y", is_flag=True, help="Do not show that and ask, as on a terminal.")
    @click.option(
        "--wait",
        type=click.FloatRange(0),
        default=30,
        metavar="SECONDS",
        help="How long to wait for a worker's answer: 30, or 0 to send only.",
    )
    @click.option("--json", "as_json", is_flag=True, help="Print the answer or the dry run as JSON.")
    @url_option
    @with_settings(*WORKER_SETTINGS, *CONNECTION, "input_topic", "outcomes_topic", "summaries_topic", "rejects_topic")
    @functools.wraps(command)
    def run(**arguments: Any) -> None:
        command(_Flags(**{name: arguments.pop(name) for name in _Flags.__dataclass_fields__}), **arguments)

    return run


def _percentage(_: click.Context, __: click.Parameter, text: str | None) -> Decimal | None:
    try:
        return None if text is None else Decimal(text.removesuffix("%"))
    except InvalidOperation:
        raise click.BadParameter(f"{text!r} is no number; use 0 to 100") from None


def _instant(_: click.Context, __: click.Parameter, text: str | None) -> datetime | None:
    try:
        return None if text is None else datetime.fromisoformat(text)
    except ValueError:
        raise click.BadParameter(f"{text!r} is no time; use RFC 3339, such as 2027-01-02T16:00:00Z") from None


@click.command()
@click.option("--expected", type=click.IntRange(0), metavar="NUMBER", help="The new number of children.")
@click.option("--percentage", "threshold_percentage", metavar="NUMBER", callback=_percentage, help="The new threshold.")
@click.option("--min-successes", type=click.IntRange(0), metavar="NUMBER", help="The new threshold, as a count.")
@click.option("--deadline", metavar="TIME", callback=_instant, help="Earlier or later: 2027-01-02T16:00:00Z.")
@click.option("--extend", "extend_seconds", metavar="TIME", callback=seconds, help="Move the deadline by 90s, 30m, 2h.")
@_with_flags
def amend(flags: _Flags, **terms: Any) -> None:
    """Change the terms of PARENT, which must be open. The deadlines below move with its own.

    Exits with 1 if that was refused, and with 3 if no worker answered in time.
    """
    if terms["extend_seconds"] == 0 or all(value is None for value in terms.values()):
        raise Mistake(
            "there is nothing to change; give --expected, --percentage, --min-successes, --deadline or --extend"
        )
    _run(flags, lambda: repairs.amend(flags.parent, 1, **terms, **flags.shared()))


@click.command()
@click.option("--status", type=click.Choice(["success", "failure"]), required=True, help="For all other children.")
@click.option("--succeeded", metavar="CHILD", multiple=True, help="A child that succeeded. May be repeated.")
@click.option("--failed", metavar="CHILD", multiple=True, help="A child that failed. May be repeated.")
@_with_flags
def resolve(flags: _Flags, status: str, succeeded: tuple[str, ...], failed: tuple[str, ...]) -> None:
    """Give --status to every child of PARENT that has no final result, and print the summary.

    That is refused while a parent below has no outcome, unless --only-this counts those as children too.

    Exits with 1 if it was refused or the parent had closed, and with 3 if no worker answered in time.
    """
    _run(flags, lambda: repairs.resolve(flags.parent, status, succeeded, failed, **flags.shared()))


@click.command()
@click.option("--create", is_flag=True, help="Allow an unknown ID: the parent is created, and fails for good.")
@_with_flags
def cancel(flags: _Flags, create: bool) -> None:
    """Close PARENT and every open parent below it, and print its summary. With no outcome yet, each fails.

    Exits with 1 if the parent is unknown or it and all below had closed, and with 3 if no worker answered in time.
    """
    _run(flags, lambda: repairs.cancel(flags.parent, **flags.shared(must_exist=not create)))


def _is_terminal() -> bool:
    return sys.stdin is not None and sys.stdin.isatty()


def _run(flags: _Flags, build: Callable[[], Repair]) -> None:
    try:
        checked(repair := build())
    except ValueError as error:
        raise Mistake(terminal.plain(str(error))) from None
    shows = flags.dry_run or (_is_terminal() and not flags.yes)
    before, witness = None, Worker(flags.url, 0, flags.settings)
    if shows or type(repair) is Amend:
        worker = Worker(flags.url, _OWNER_SECONDS, flags.settings)
        try:
            before = _standing(worker, repair)
            if type(repair) is Amend and before is not None:
                repair = replace(repair, revision=(before.revision or 0) + 1)
            if shows and not _is_wanted(flags, worker, before, repair):
                return
        except NoAnswer as error:
            hint = "" if flags.dry_run or type(repair) is Amend else "; --yes sends it with no preview"
            raise NoAnswer(f"{error.message}. Nothing was sent{hint}") from None

    async def deliver(client: Client) -> Answer | None:
        delivery = Delivery(client, repair, witness, before)
        if flags.wait:
            return await delivery.send_and_wait(flags.wait)
        await delivery.send()
        return None

    if answer := run_client(flags.settings, deliver):
        _print(answer, before if type(repair) is Amend else None, flags.as_json)
    else:
        click.echo(f"Sent {kind_of(repair)} for {terminal.plain(flags.parent)}", err=True)


def _standing(worker: Worker, repair: Repair) -> Standing | None:
    try:
        return worker.standing(str(repair.parent_id))
    except NotFound as error:
        if repair.must_exist:
            raise NotFound(f"refused as unknown_parent: {error.message}") from None
        return None


def _is_wanted(flags: _Flags, worker: Worker, before: Standing | None, repair: Repair) -> bool:
    """Show what would change, and ask unless it is a dry run."""
    made = preview(worker, before, repair)
    if flags.dry_run and flags.as_json:
        click.echo(encode_output(made))
    else:
        print_preview(terminal.console(stderr=not flags.dry_run), made)
    if made.obstacle:
        hint = "" if flags.dry_run else ". Nothing was sent; --yes sends it all the same"
        raise click.ClickException(terminal.plain(made.obstacle) + hint)
    return not flags.dry_run and click.confirm(f"Send this {made.type}?", abort=True, err=True)


def _print(answer: Answer, amended: Standing | None, as_json: bool) -> None:
    parent = answer.parent
    if as_json:
        click.echo(answer.value)
    elif amended is not None:
        names = ("revision", "expected", "threshold_percentage", "required", "deadline", "outcome", "closed_by")
        changes = differences(amended, parent, names)
        click.echo(f"{terminal.plain(parent.parent_id)}: {terminal.changes_line(changes)}")
    else:
        click.echo(terminal.outcome_line(parent))
    if answer.remark:
        click.echo(answer.remark, err=True)
    if answer.failure:
        raise click.ClickException(answer.failure)
