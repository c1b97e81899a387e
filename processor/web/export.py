"""An export: walk down the levels, ask the owners of a few parents at a time, and send the rows on as they come."""

import asyncio
import time
from collections import deque
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable
from contextlib import aclosing, suppress
from functools import partial
from typing import TypeVar

import msgspec
from aiohttp import HttpVersion11, web

from processor.files import sheet
from processor.messages.lookups import EXPORT_TYPES, ExportQuery, Leaf
from processor.state.leaves import MOST_BELOW, Harvest
from processor.web.errors import BadRequest, NoAnswer, Unavailable
from processor.web.owners import Owners

T = TypeVar("T")

_CHUNK_BYTES = 64 * 1024
_RETRY_SECONDS = 0.25
_encode_lines = msgspec.json.Encoder().encode_lines


async def stream(request: web.Request, owners: Owners, top: str, query: ExportQuery) -> web.StreamResponse:
    if request.version < HttpVersion11:
        raise BadRequest("an export needs HTTP/1.1, also from a proxy: in HTTP/1.0 a part would look like the whole")
    response = web.StreamResponse(headers={"Content-Type": f"{EXPORT_TYPES[query.format]}; charset=utf-8"})
    with suppress(ConnectionError):  # The reader has left.
        try:
            async with aclosing(_chunks(owners, top, query)) as chunks:
                async for chunk in chunks:
                    await response.prepare(request)
                    await response.write(chunk)
        except NoAnswer as error:
            if not response.prepared:
                raise
            # The status is out. Without its last chunk, the body is broken for every HTTP client.
            as_json = query.format == "json"
            await response.write(_encode_lines([error.problem()]) if as_json else sheet.last_words(str(error)))
            if request.transport:
                request.transport.close()
    return response


async def _chunks(owners: Owners, top: str, query: ExportQuery) -> AsyncGenerator[bytes]:
    """Nothing leaves before a chunk is full, so a small export that fails gets a status that says so."""
    chunk, encode = (b"", _encode_lines) if query.format == "json" else (sheet.HEADER, sheet.rows)
    async for harvest in _walk(owners, top, query):
        chunk += encode(
            [
                Leaf(parent, child.child_id, query.status, child.reason)
                for parent, some in harvest.leaves
                for child in some
            ]
        )
        if len(chunk) >= _CHUNK_BYTES:
            yield chunk
            chunk = b""
        await asyncio.sleep(0)  # Results go on.
    yield chunk


async def _walk(owners: Owners, top: str, query: ExportQuery) -> AsyncIterator[Harvest]:
    """Depth first, so that only a few parents of each level wait their turn."""
    await _patiently(query, lambda: owners.parent(top))
    waiting = deque(await _patiently(query, partial(owners.visits, [top])))
    while waiting:
        visits = [waiting.popleft() for _ in range(min(len(waiting), MOST_BELOW))]
        harvests = await _patiently(query, partial(owners.leaves, visits, query.status))
        # Each parent has one above, so a cycle that is not refused yet leads through the top.
        below = [parent_id for harvest in harvests for parent_id in harvest.below if parent_id != top]
        for harvest in harvests:
            waiting.extendleft(reversed(harvest.unfinished))
            yield harvest
        waiting.extendleft(reversed(await _patiently(query, partial(owners.visits, below))))


async def _patiently(query: ExportQuery, ask: Callable[[], Awaitable[T]]) -> T:
    """A long export outlasts a handover."""
    end = time.monotonic() + query.wait_seconds
    while True:
        try:
            return await ask()
        except Unavailable:
            if time.monotonic() >= end:
                raise
        await asyncio.sleep(_RETRY_SECONDS)
