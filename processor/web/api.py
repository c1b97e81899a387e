"""The look-ups, as JSON."""

from urllib.parse import unquote

import msgspec
from aiohttp import web

from processor.messages.lookups import ChildrenQuery, ExportQuery, ParentsQuery
from processor.web import export
from processor.web.errors import BadRequest
from processor.web.owners import PEER_PATH, Owners
from processor.web.parameters import parse, parse_id
from processor.web.questions import Question


def json_response(body: bytes, status: int = 200) -> web.Response:
    return web.Response(body=body, status=status, content_type="application/json")


class Api:
    def __init__(self, owners: Owners) -> None:
        self._owners = owners

    def routes(self) -> list[web.RouteDef]:
        return [
            web.get("/v1/parents", self._parents),
            web.get("/v1/parents/{id:[^/]+}", self._parent),  # The default pattern leaves braces out.
            web.get("/v1/parents/{id:[^/]+}/children", self._children),
            web.get("/v1/parents/{id:[^/]+}/export", self._export, allow_head=False),
            web.get(PEER_PATH, self._peer),
            web.post(PEER_PATH, self._peer),  # For a question that is too long for a URL.
        ]

    async def _parents(self, request: web.Request) -> web.Response:
        query = parse(request.query, ParentsQuery)
        if query.reports_to is not None:
            parse_id(query.reports_to, "reports_to")
        return json_response(msgspec.json.encode(await self._owners.parents(query)))

    async def _parent(self, request: web.Request) -> web.Response:
        return json_response(await self._owners.parent(_parent_id(request)))

    async def _children(self, request: web.Request) -> web.Response:
        return json_response(await self._owners.parent(_parent_id(request), parse(request.query, ChildrenQuery)))

    async def _export(self, request: web.Request) -> web.StreamResponse:
        return await export.stream(request, self._owners, _parent_id(request), parse(request.query, ExportQuery))

    async def _peer(self, request: web.Request) -> web.Response:
        try:
            question = msgspec.json.decode(request.query.get("question") or await request.read(), type=Question)
        except (msgspec.DecodeError, UnicodeError):
            raise BadRequest("the question is not one that this release knows") from None
        return json_response(self._owners.answer(question))


def _parent_id(request: web.Request) -> str:
    # aiohttp leaves bytes that are not UTF-8 encoded, so %FF would find the parent "%FF".
    return parse_id(unquote(request.rel_url.raw_parts[3], errors="surrogateescape"), "the parent's ID")
