"""What commands share: the flags of the settings, and how a user's mistake is reported."""

import functools
import re
from collections.abc import Callable
from typing import Any

import click

from processor.settings import SECRETS, Settings, SettingsError, allowed_values, load_settings, misspelt_variables

Command = Callable[..., Any]

CONNECTION = ("brokers", *(n for n in Settings.model_fields if n.startswith(("security_", "ssl_", "sasl_", "oauth_"))))
RULES = (
    "percentage",
    "timeout_seconds",
    "retention_seconds",
    "parent_retention_seconds",
    "success_words",
    "failure_words",
    "pending_words",
    "status_preset",
)

_METAVARS = {"config": "FILE", "file": "FILE", "dir": "DIR", "url": "URL", "words": "WORDS", "topic": "TOPIC"}
_METAVARS |= dict.fromkeys(("seconds", "mib", "port", "partitions", "percentage"), "NUMBER")
_UNIT_SECONDS = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86_400}


class Mistake(click.ClickException):
    """The user asked for something that cannot be done: one line and exit code 2. Other failures exit with 1."""

    exit_code = 2


class NoAnswer(click.ClickException):
    exit_code = 3


def seconds(_: click.Context, __: click.Parameter, value: str | None) -> int | None:
    if value is None:
        return None
    if not (match := re.fullmatch(r"([0-9]{1,10})([smhd]?)", value)):
        raise click.BadParameter(f"{value!r} is no length of time; use a whole number and s, m, h or d, such as 20m")
    return int(match[1]) * _UNIT_SECONDS[match[2]]


def with_settings(*names: str) -> Callable[[Command], Command]:
    """Give a command `--config` and the flags of these settings (of all, if none is named), and pass it `settings`.

    Put it last, below the command's own options: `@with_settings(*CONNECTION, "input_topic")`.
    """
    flags = [name for name in dict.fromkeys(("config", *(names or Settings.model_fields))) if name not in SECRETS]

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def run(**arguments: Any) -> Any:
            given = {name: value for name in flags if (value := arguments.pop(name)) is not None}
            for variable, near in misspelt_variables().items():
                click.echo(f"Warning: {variable} is not a setting; did you mean {near}?", err=True)
            try:
                return command(settings=load_settings(**given), **arguments)
            except SettingsError as error:
                raise Mistake(str(error)) from None

        decorated: Command = run
        for name in reversed(flags):
            decorated = _flag(name)(decorated)
        return decorated

    return decorate


def _flag(name: str) -> Callable[[Command], Command]:
    """Values stay text and have no default here: Settings checks them, and knows what gives way to what."""
    field = Settings.model_fields[name]
    flag = name.replace("_", "-")
    if field.annotation is bool:
        return click.option(f"--{flag}/--no-{flag}", default=None, help=field.description)
    metavar = _METAVARS.get(name.rpartition("_")[2], "TEXT")
    choices = f" Use {allowed_values(field)}." if "Literal" in str(field.annotation) else ""
    default = f"  [default: {field.default}]" if field.default else ""
    return click.option(f"--{flag}", metavar=metavar, help=f"{field.description}{choices}{default}")
