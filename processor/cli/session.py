"""Runs a command on an open client, and reports Kafka's failures in one line."""

import asyncio
import logging
import sys
from collections.abc import Awaitable, Callable
from typing import TypeVar

import click

from processor.cli import terminal
from processor.cli.options import Mistake
from processor.client import Client, ClientError
from processor.client.packing import id_text
from processor.settings import Settings

_Result = TypeVar("_Result")
_INTERRUPTED = 130


class _LastError(logging.Handler):
    """aiokafka logs why it could not connect, such as a certificate or a password, and raises without saying."""

    cause = ""

    def emit(self, record: logging.LogRecord) -> None:
        self.cause = record.getMessage()


def run_client(settings: Settings, work: Callable[[Client], Awaitable[_Result]]) -> _Result:
    async def session() -> _Result:
        async with Client(settings) as client:
            return await work(client)

    last_error = _LastError(logging.ERROR)
    logging.getLogger("aiokafka").addHandler(last_error)
    try:
        return asyncio.run(session())
    except ClientError as error:
        cause = f" ({last_error.cause})" if last_error.cause else ""
        raise click.ClickException(terminal.plain(f"{error}{cause}")) from None
    except KeyboardInterrupt:
        sys.exit(_INTERRUPTED)
    finally:
        logging.getLogger("aiokafka").removeHandler(last_error)


def parent_id(text: str) -> str:
    try:
        return id_text(text, "PARENT")
    except ValueError as error:
        raise Mistake(str(error)) from None
