"""The status page: an overview, and a page for each parent."""

import time
from collections import Counter
from collections.abc import Awaitable, Callable
from datetime import UTC, datetime
from importlib.resources import files
from typing import Any, Literal, TypeVar
from urllib.parse import urlencode

import jinja2
import msgspec
from aiohttp import web
from msgspec import Struct

from processor.messages import lookups, text
from processor.messages.lookups import ChildrenPage, ChildrenQuery, ParentsPage, ParentsQuery, decode_standing
from processor.messages.outputs import Standing
from processor.web import vitals
from processor.web.errors import NoAnswer, NotFound, Unavailable
from processor.web.owners import Owners
from processor.web.parameters import parse, parse_id

Page = TypeVar("Page", ParentsPage, ChildrenPage)

_ROWS = 50
_LEVELS_ABOVE = 8
_SEARCH_SECONDS = 2
_VIEWS = {
    "open": ("Oldest open", {"state": "open"}),
    "undecided": ("No outcome yet", {"outcome": "IN_PROGRESS"}),
    "overdue": ("Overdue", {"overdue": "true"}),
    "closed": ("Latest closed", {"state": "closed"}),
}


class _Overview(Struct):
    view: Literal["open", "undecided", "overdue", "closed"] = "open"
    cursor: str = ""


class _Parent(Struct):
    """With a cursor for each of its lists."""

    id: str
    below: str = ""
    failed: str = ""
    missing: str = ""


class _WithMetadata(Struct):
    metadata: msgspec.Raw


class Pages:
    PATHS = ("/", "/parent")

    def __init__(self, owners: Owners, app_id: str) -> None:
        self._owners = owners
        self._style = (files(__package__) / "templates/style.css").read_bytes()
        self._templates = jinja2.Environment(
            loader=jinja2.PackageLoader(__package__),
            autoescape=True,
            undefined=jinja2.StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
        )
        self._templates.filters |= {"plain": text.plain, "duration": text.duration, "number": _number}
        self._templates.globals |= {"app_id": app_id, "link": _link, "lookups": lookups}

    def routes(self) -> list[web.RouteDef]:
        return [web.get("/", self._overview), web.get("/parent", self._parent), web.get("/style.css", self._stylesheet)]

    def problem(self, error: NoAnswer) -> web.Response:
        return self._render("problem.html", error.status, problem=error.problem())

    async def _stylesheet(self, _: web.Request) -> web.Response:
        return web.Response(body=self._style, content_type="text/css")

    async def _overview(self, request: web.Request) -> web.Response:
        asked = parse(request.query, _Overview)
        workers, troubles = await self._owners.vitals()
        page = None
        try:
            page = None if troubles else await self._parents(_VIEWS[asked.view][1], asked.cursor)
        except Unavailable as trouble:
            troubles.append(trouble)
        results = sum((Counter(each.results) for each in workers.values()), Counter[int]())
        now = vitals.slot_now()
        return self._render(
            "overview.html",
            Unavailable.status if troubles else 200,
            asked=asked,
            views=_VIEWS,
            page=page,
            troubles=troubles,
            workers=workers,
            shards=[shard for each in workers.values() for shard in each.shards],
            held_by=sorted({held[:2] for each in workers.values() for held in each.deadline_held_by}),
            rates=[results[slot] / vitals.SLOT_SECONDS for slot in range(now - vitals.SLOTS, now)],
            vitals=vitals,
        )

    async def _parent(self, request: web.Request) -> web.Response:
        asked = parse(request.query, _Parent)
        body = await self._owners.parent(parse_id(asked.id, "the parent's ID"))
        parent, troubles, below = decode_standing(body), [], None
        above: dict[str, Standing | None] = {}
        try:
            await self._climb(parent, above)
            below = await self._parents({"reports_to": asked.id}, asked.below)
        except Unavailable as trouble:
            troubles.append(trouble)
        return self._render(
            "parent.html",
            200,
            parent=parent,
            above=above,
            below=below,
            troubles=troubles,
            failed=await self._children(asked.id, "failed", asked.failed),
            missing=await self._children(asked.id, "missing", asked.missing),
            asked=asked,
            metadata=msgspec.json.format(bytes(msgspec.json.decode(body, type=_WithMetadata).metadata)).decode(),
        )

    async def _climb(self, parent: Standing, above: dict[str, Standing | None]) -> None:
        """Fill in the levels above, nearest first. One with no record yet is None."""
        while (name := parent.reports_to) and name not in above and len(above) < _LEVELS_ABOVE:
            try:
                above[name] = parent = decode_standing(await self._owners.parent(name))
            except NotFound:
                above[name] = None

    async def _parents(self, filters: dict[str, str], cursor: str) -> ParentsPage:
        return await _search(lambda paging: self._owners.parents(parse(filters | paging, ParentsQuery)), cursor)

    async def _children(self, parent_id: str, status: str, cursor: str) -> ChildrenPage:
        async def fetch(paging: dict[str, str]) -> ChildrenPage:
            body = await self._owners.parent(parent_id, parse({"status": status} | paging, ChildrenQuery))
            return msgspec.json.decode(body, type=ChildrenPage)

        return await _search(fetch, cursor)

    def _render(self, template: str, status: int, **values: Any) -> web.Response:
        html = self._templates.get_template(template).render(now=datetime.now(UTC), **values)
        return web.Response(text=html, status=status, content_type="text/html")


async def _search(fetch: Callable[[dict[str, str]], Awaitable[Page]], cursor: str) -> Page:
    """Follow short pages for a while, so that a person seldom has to."""
    end, found = time.monotonic() + _SEARCH_SECONDS, list[Any]()
    while True:
        page = await fetch({"limit": str(_ROWS - len(found))} | ({"cursor": cursor} if cursor else {}))
        entries: list[Any] = page.parents if isinstance(page, ParentsPage) else page.children
        entries[:0] = found
        if page.next_cursor is None or len(entries) == _ROWS or time.monotonic() > end:
            return page
        found, cursor = entries, page.next_cursor


def _number(number: float | None) -> str:
    return "?" if number is None else f"{number:,.{1 if number % 1 and number < 10 else 0}f}"


def _link(page: str, **parameters: str) -> str:
    """Relative, to work behind a proxy's prefix. The ID is a parameter: a browser would resolve ".." in a path."""
    return f"{page}?{urlencode(parameters)}"
