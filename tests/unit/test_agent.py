import asyncio
from contextlib import contextmanager

from processor.settings import Settings
from processor.worker.app import create_app


class EmptyDelivery:
    def __init__(self):
        self.seen = asyncio.Event()

    @contextmanager
    def turn(self):
        yield
        self.seen.set()

    def next_slice(self):
        return None


async def test_a_rebalance_drops_no_delivery_that_waits_for_the_agent(tmp_path):
    app, _ = create_app(Settings(data_dir=tmp_path))
    running, delivery = asyncio.create_task(app.start()), EmptyDelivery()
    try:
        async with asyncio.timeout(20):
            await app.listening.wait()
            app.assigned({0})
            await app.deliver(0, delivery)
            app.assigned({0, 1})
            await delivery.seen.wait()
    finally:
        running.cancel()
        await app.stop()
