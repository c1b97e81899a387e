"""Look-ups, the status page, probes and metrics."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from aiohttp import web

from processor.worker import Worker


@asynccontextmanager
async def serve(worker: Worker) -> AsyncIterator[None]:
    async def ready(_: web.Request) -> web.Response:
        return web.Response(status=200 if worker.is_ready else 503)

    app = web.Application()
    app.router.add_get("/readyz", ready)
    runner = web.AppRunner(app, access_log=None)
    await runner.setup()
    try:
        await web.TCPSite(runner, worker.settings.http_host, worker.settings.http_port).start()
        yield
    finally:
        await runner.cleanup()
