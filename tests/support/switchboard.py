"""A TCP proxy's connections: a loop on a thread of its own, and ports that can be left and taken again."""

import asyncio
import socket
import threading
from contextlib import suppress
from functools import partial

from processor.localkafka import free_port

HOST = "127.0.0.1"


class Switchboard:
    """Passes connections on to other ports. Its public methods are for other threads."""

    def __init__(self):
        self.accepted = 0
        self._connections = set()
        self._servers = []
        self._reserved = []
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()

    def listen(self, routes):
        """Cuts every connection, and then answers only at the keys of `routes`, for the ports that they map to."""
        self._call(self._listen(routes))

    def close(self):
        self.listen({})
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()
        for reserved in self._reserved:
            reserved.close()

    def _reserve(self):
        """A port that stays bound, so that nobody else takes it while it refuses connections."""
        reserved = socket.socket()
        reserved.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
        reserved.bind((HOST, free_port()))
        self._reserved.append(reserved)
        return reserved.getsockname()[1]

    def _call(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result()

    async def _listen(self, routes):
        for server in self._servers:
            server.close()
        for connection in self._connections:
            connection.cancel()
        await asyncio.gather(*self._connections, return_exceptions=True)
        self._servers = [
            await asyncio.start_server(partial(self._serve, port), HOST, own_port, reuse_port=True)
            for own_port, port in routes.items()
        ]

    async def _serve(self, port, from_client, to_client):
        connection, writers, pumps = asyncio.current_task(), [to_client], []
        self._connections.add(connection)
        try:
            with suppress(OSError, asyncio.CancelledError):
                from_server, to_server = await asyncio.open_connection(HOST, port)
                writers.append(to_server)
                self.accepted += 1
                pumps += map(asyncio.create_task, self._pumps(port, from_client, to_server, from_server, to_client))
                await asyncio.wait(pumps, return_when=asyncio.FIRST_COMPLETED)
        finally:
            self._connections.discard(connection)
            for pump in pumps:
                pump.cancel()
            for writer in writers:
                writer.close()

    def _pumps(self, port, from_client, to_server, from_server, to_client):
        """The two coroutines that carry one connection. It ends with the first of them."""
        return _copy(from_client, to_server), _copy(from_server, to_client)


async def _copy(reader, writer):
    with suppress(OSError):
        while data := await reader.read(65536):
            writer.write(data)
            await writer.drain()
