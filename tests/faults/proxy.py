"""A Kafka proxy on loopback for one worker. It can cut connections, and hold a step of a transaction."""

import asyncio
import struct
import threading
import time
from collections import Counter
from contextlib import suppress
from enum import StrEnum
from functools import partial

HOST = "127.0.0.1"
PRODUCE, METADATA, FIND_COORDINATOR, HEARTBEAT, ADD_PARTITIONS, END_TRANSACTION = 0, 3, 10, 12, 24, 26
NO_ERROR = b"\0\0"


class Point(StrEnum):
    BEGUN = "begun"  # The coordinator has opened the transaction; the worker has not yet heard.
    COMMITTING = "committing"  # Every record is in the log; the coordinator has not yet seen the commit.
    COMMITTED = "committed"  # The coordinator has committed; the worker has not yet heard.


class Trap:
    """Holds the next request or answer at a point, until told what to do with it."""

    def __init__(self, point, topic):
        self.point = point
        self.topic = topic.encode()
        self.sprung = asyncio.Event()
        self.action = asyncio.Future()


class Proxy:
    """Its public methods are for other threads."""

    def __init__(self, bootstrap):
        # Kafka's error code for each commit that was delivered late; 0 means that it was taken.
        self.late_commit_answers = []
        self.commits = Counter()
        self.last_commit_at = 0
        # By kind of request, the port of the broker that was asked last: a leader, or one of the coordinators.
        self.last_port = {}
        self._openings = {}
        self._traps = []
        self._late_commits = {}
        self._connections = set()
        self._refusing = False
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        ports = [int(address.rpartition(":")[2]) for address in bootstrap.split(",")]
        self._servers = {port: self._call(asyncio.start_server(partial(self._serve, port), HOST, 0)) for port in ports}
        self._own_ports = {port: server.sockets[0].getsockname()[1] for port, server in self._servers.items()}
        self.bootstrap = ",".join(f"{HOST}:{port}" for port in self._own_ports.values())

    def hold(self, point, topic, timeout_seconds):
        """Returns the sprung trap, or None when no transaction that writes to the topic came by."""
        return self._call(self._hold(point, topic, timeout_seconds))

    def release(self, trap, action="deliver"):
        """`action` is deliver, drop or delay. The last two also cut the worker's connection."""
        self._loop.call_soon_threadsafe(trap.action.set_result, action)

    def refuse(self, refusing):
        self._call(self._refuse(refusing))

    def close(self):
        self._call(self._close())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def _call(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result()

    async def _hold(self, point, topic, timeout_seconds):
        trap = Trap(point, topic)
        self._traps.append(trap)
        with suppress(TimeoutError):
            await asyncio.wait_for(trap.sprung.wait(), timeout_seconds)
        self._traps.remove(trap)
        return trap if trap.sprung.is_set() else None

    async def _refuse(self, refusing):
        self._refusing = refusing
        if refusing:
            for connection in self._connections:
                connection.cancel()

    async def _close(self):
        for server in self._servers.values():
            server.close()
        await self._refuse(True)
        await asyncio.gather(*self._connections, return_exceptions=True)

    async def _serve(self, port, from_worker, to_worker):
        connection, writers, pumps, asked = asyncio.current_task(), [to_worker], [], {}
        self._connections.add(connection)
        try:
            with suppress(OSError, asyncio.CancelledError):
                if not self._refusing:
                    from_broker, to_broker = await asyncio.open_connection(HOST, port)
                    writers.append(to_broker)
                    pumps.append(asyncio.create_task(self._requests(from_worker, to_broker, asked, port)))
                    pumps.append(asyncio.create_task(self._answers(from_broker, to_worker, asked)))
                    await asyncio.wait(pumps, return_when=asyncio.FIRST_COMPLETED)
        finally:
            self._connections.discard(connection)
            for pump in pumps:
                pump.cancel()
            for writer in writers:
                writer.close()

    async def _requests(self, reader, writer, asked, port):
        while frame := await _read_frame(reader):
            api, correlation, transactional_id = _parse_request(frame)
            asked[correlation] = api, transactional_id
            self.last_port[api] = port
            if api == ADD_PARTITIONS:
                self._openings[transactional_id] = frame
            if api in (PRODUCE, END_TRANSACTION) and transactional_id in self._late_commits:
                await self._late_commits[transactional_id].interrupt()
            if api == END_TRANSACTION:
                action = await self._pass(Point.COMMITTING, transactional_id)
                if action == "delay":
                    self._late_commits[transactional_id] = _LateCommit(port, frame, self.late_commit_answers)
                if action != "deliver":
                    return
            writer.write(frame)

    async def _answers(self, reader, writer, asked):
        while frame := await _read_frame(reader):
            api, transactional_id = asked.pop(frame[4:8])
            action = "deliver"
            if api in (METADATA, FIND_COORDINATOR):
                # Otherwise the worker would learn the brokers' own ports, and go round the proxy.
                for port, own_port in self._own_ports.items():
                    frame = frame.replace(_address(port), _address(own_port))
            elif api == ADD_PARTITIONS and frame.endswith(NO_ERROR):
                action = await self._pass(Point.BEGUN, transactional_id)
            elif api == END_TRANSACTION and frame.endswith(NO_ERROR):
                self.commits[transactional_id] += 1
                self.last_commit_at = time.monotonic()
                action = await self._pass(Point.COMMITTED, transactional_id)
            if action != "deliver":
                return
            writer.write(frame)

    async def _pass(self, point, transactional_id):
        for trap in self._traps:
            if trap.point == point and not trap.sprung.is_set() and trap.topic in self._openings[transactional_id]:
                trap.sprung.set()
                return await asyncio.shield(trap.action)
        return "deliver"


class _LateCommit:
    """A commit that reaches the coordinator when the next transaction under its ID has written only a part."""

    def __init__(self, port, frame, answers):
        self._port, self._frame, self._answers = port, frame, answers
        self._writes = 0
        self._delivery = None

    async def interrupt(self):
        self._writes += 1
        if self._writes == 2:
            self._delivery = asyncio.create_task(self._deliver())
        if self._delivery:
            await asyncio.shield(self._delivery)

    async def _deliver(self):
        # Time for the first write to reach its log.
        await asyncio.sleep(0.2)
        with suppress(OSError):
            reader, writer = await asyncio.open_connection(HOST, self._port)
            writer.write(self._frame)
            if answer := await _read_frame(reader):
                self._answers.append(int.from_bytes(answer[-2:], signed=True))
            writer.close()


async def _read_frame(reader):
    try:
        size = await reader.readexactly(4)
        return size + await reader.readexactly(int.from_bytes(size))
    except (OSError, asyncio.IncompleteReadError):
        return None


def _parse_request(frame):
    """In the versions that aiokafka speaks, these requests open with the transactional ID, after the client's."""
    api, _version, correlation, client_id_size = struct.unpack_from(">hh4sh", frame, 4)
    if api not in (PRODUCE, ADD_PARTITIONS, END_TRANSACTION):
        return api, correlation, None
    start = 14 + client_id_size + 2
    (size,) = struct.unpack_from(">h", frame, start - 2)
    return api, correlation, frame[start : start + size].decode()


def _address(port):
    return HOST.encode() + port.to_bytes(4)
