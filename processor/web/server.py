"""The HTTP server: its routes, its guard, and its life around the worker's."""

import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import aiohttp
import msgspec
from aiohttp import web
from aiohttp.http import HttpProcessingError
from aiohttp.typedefs import Handler, Middleware
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest

from processor.kafka.errors import Fatal
from processor.settings import Settings
from processor.web import access
from processor.web.api import Api, json_response
from processor.web.errors import BadRequest, NoAnswer
from processor.web.metrics import Metrics
from processor.web.owners import Owners
from processor.web.pages import Pages
from processor.web.vitals import Monitor
from processor.worker import Worker

log = logging.getLogger(__name__)

_PUBLIC = ("/healthz", "/readyz", "/metrics")
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; style-src 'self'; img-src data:; form-action 'self'; base-uri 'none'; "
        "frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",
}


@asynccontextmanager
async def serve(worker: Worker) -> AsyncIterator[None]:
    settings, monitor = worker.settings, Monitor(worker)
    metrics = Metrics(worker, monitor)
    worker.on_commit = metrics.on_commit
    async with aiohttp.ClientSession() as session:
        owners = Owners(worker, monitor, session)
        pages = Pages(owners, settings.app_id)
        app = web.Application(middlewares=[_guard(settings, pages)])
        app.add_routes([*_probes(worker, metrics), *Api(owners).routes(), *pages.routes()])
        app.on_response_prepare.append(_add_headers)
        log.addFilter(_is_our_fault)
        runner = web.AppRunner(app, access_log=None, logger=log, shutdown_timeout=0.2)
        await runner.setup()
        try:
            await _listen(runner, settings)
            yield
        finally:
            await runner.cleanup()


async def _listen(runner: web.AppRunner, settings: Settings) -> None:
    try:
        await web.TCPSite(runner, settings.http_host, settings.http_port).start()
    except OSError as error:
        raise Fatal(
            f"cannot serve HTTP on {settings.http_host} port {settings.http_port} ({error.strerror}); "
            "set http_host to an address of this machine, and http_port to a free port"
        ) from None
    if access.lacks_token(settings):
        log.warning("Only probes and metrics are served: %s.", access.NO_TOKEN)


async def _add_headers(_: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(_HEADERS)


def _is_our_fault(record: logging.LogRecord) -> bool:
    """aiohttp logs a malformed request with the line at fault, which may hold the token."""
    return not (record.exc_info and isinstance(record.exc_info[1], HttpProcessingError))


def _probes(worker: Worker, metrics: Metrics) -> list[web.RouteDef]:
    async def alive(_: web.Request) -> web.Response:
        # A restart heals neither an outage nor a restore. It does heal a loop that cannot get here.
        return web.Response(text="alive\n")

    async def ready(_: web.Request) -> web.Response:
        if worker.is_ready:
            return web.Response(text="ready\n")
        return web.Response(status=503, text=f"{worker.waits_for}\n")

    async def scrape(_: web.Request) -> web.Response:
        return web.Response(body=generate_latest(metrics.registry), headers={"Content-Type": CONTENT_TYPE_PLAIN_0_0_4})

    return [web.get(path, handler) for path, handler in zip(_PUBLIC, (alive, ready, scrape), strict=True)]


def _guard(settings: Settings, pages: Pages) -> Middleware:
    @web.middleware
    async def guard(request: web.Request, handler: Handler) -> web.StreamResponse:
        try:
            if request.rel_url.raw_path not in _PUBLIC:
                access.check(request, settings)
            if request.path.startswith("/v1/parents/") and isinstance(
                request.match_info.http_exception, web.HTTPNotFound
            ):
                # A 404 would tell the caller that the parent does not exist.
                raise BadRequest("no look-up has this path; percent-encode the parent's ID, with %2F for a slash")
            response = await handler(request)
        except NoAnswer as error:
            if request.path in Pages.PATHS:
                response = pages.problem(error)
            else:
                response = json_response(msgspec.json.encode(error.problem()), error.status)
            response.headers.update(error.headers)
        return response

    return guard
