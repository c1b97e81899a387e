"""How a command asks a worker: over HTTP, at any worker's port."""

import time
import urllib.request
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from http.client import HTTPException, HTTPResponse
from urllib.error import HTTPError
from urllib.parse import quote, urlencode

import click
import msgspec

from processor.cli.options import Command, Mistake, NoAnswer, with_settings
from processor.cli.terminal import plain
from processor.messages import lookups
from processor.messages.lookups import Child, ChildrenPage, ParentsPage, Problem, Row
from processor.messages.outputs import Standing
from processor.settings import Settings

_REQUEST_SECONDS = 10
_EXPORT_SILENCE_SECONDS = 300  # A worker may pass many parents that have no such leaf.
_BLOCK_BYTES = 256 * 1024

WORKER_SETTINGS = ("http_host", "http_port", "http_token_file")
url_option = click.option("--url", help="Any worker.  [default: from --http-host and --http-port]")


class NotFound(click.ClickException):
    """The worker knows no such parent."""


class Worker:
    def __init__(self, url: str | None, wait: float, settings: Settings) -> None:
        host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(settings.http_host, settings.http_host)
        self._url = (url or f"http://{f'[{host}]' if ':' in host else host}:{settings.http_port}").rstrip("/")
        if not self._url.startswith(("http://", "https://")):
            raise Mistake(f"--url is {self._url!r}; use a worker's address, such as http://127.0.0.1:6066")
        self._wait = wait
        self._token = settings.http_token
        self._opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))  # A proxy would see the token.

    def get(self, path: str, **parameters: object) -> bytes:
        with self._response(path, parameters, _REQUEST_SECONDS) as response:
            return bytes(msgspec.json.decode(response.read(), type=msgspec.Raw))

    def export(self, parent_id: str, status: str) -> Iterator[bytes]:
        """Blocks of whole lines of JSON."""
        wait = min(self._wait, lookups.MOST_WAIT_SECONDS)
        parameters = {"status": status, "format": "json", "wait_seconds": wait}
        with self._response(f"{path_of(parent_id)}/export", parameters, wait + _EXPORT_SILENCE_SECONDS) as response:
            rest = b""
            while block := response.read1(_BLOCK_BYTES):
                lines, newline, rest = (rest + block).rpartition(b"\n")
                yield lines + newline

    @contextmanager
    def _response(self, path: str, parameters: Mapping[str, object], timeout: float) -> Iterator[HTTPResponse]:
        given = {name: value for name, value in parameters.items() if value is not None}
        url = f"{self._url}/v1/parents{path}?{urlencode(given, errors='surrogateescape')}"
        end = time.monotonic() + self._wait
        try:
            while isinstance(answer := self._request(url, timeout), Problem):
                if answer.error != "unavailable" or time.monotonic() >= end:
                    raise failure(answer)
                time.sleep(0.25)
            with answer:
                yield answer
        except (OSError, HTTPException, ValueError, msgspec.DecodeError) as error:
            why = getattr(error, "reason", type(error).__name__)
            raise NoAnswer(f"no worker answers at {self._url} ({why}); start one, or name one with --url") from None

    def _request(self, url: str, timeout: float) -> HTTPResponse | Problem:
        request = urllib.request.Request(url)
        if self._token is not None:
            request.add_unredirected_header("Authorization", f"Bearer {self._token.get_secret_value()}")
        try:
            response: HTTPResponse = self._opener.open(request, timeout=timeout)
        except HTTPError as refusal:
            with refusal, suppress(msgspec.DecodeError):
                return msgspec.json.decode(refusal.read(), type=Problem)
            raise
        return response

    def standing(self, parent_id: str) -> Standing:
        return lookups.decode_standing(self.get(path_of(parent_id)))

    def parents(self, limit: int, seconds: float = float("inf"), /, **filters: object) -> Iterator[Row]:
        cursor, end = None, time.monotonic() + seconds
        while True:
            page = msgspec.json.decode(self.get("", limit=limit, cursor=cursor, **filters), type=ParentsPage)
            yield from page.parents
            if (cursor := page.next_cursor) is None or time.monotonic() > end:
                return

    def children(self, parent_id: str, status: str, limit: int, seconds: float = float("inf")) -> Iterator[Child]:
        cursor, end = None, time.monotonic() + seconds
        while True:
            body = self.get(f"{path_of(parent_id)}/children", status=status, limit=limit, cursor=cursor)
            page = msgspec.json.decode(body, type=ChildrenPage)
            yield from page.children
            if (cursor := page.next_cursor) is None or time.monotonic() > end:
                return


def failure(problem: Problem) -> click.ClickException:
    if problem.error == "unauthorized":
        return Mistake("the token is missing or wrong; set THRESHOLD_HTTP_TOKEN or --http-token-file")
    kinds = {"not_found": NotFound, "incomplete": click.ClickException, "unavailable": NoAnswer}
    return kinds.get(problem.error, Mistake)(plain(problem.message))


def path_of(parent_id: str) -> str:
    if not parent_id:
        raise Mistake("PARENT is empty; give a parent's ID")
    return "/" + quote(parent_id, safe="", errors="surrogateescape")


def lookup_options(command: Command) -> Command:
    for decorate in (
        with_settings(*WORKER_SETTINGS),
        click.option("--json", "as_json", is_flag=True, help="Print JSON, one object a line."),
        click.option(
            "--wait",
            type=click.FloatRange(0),
            default=15,
            show_default=True,
            metavar="SECONDS",
            help="How long to wait for an owner that is away.",
        ),
        url_option,
    ):
        command = decorate(command)
    return command
