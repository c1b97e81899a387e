"""A Kafka proxy on loopback for one worker. It can cut connections, hold a step of a transaction, and move."""

import asyncio
import struct
import time
from collections import Counter
from contextlib import closing, suppress
from enum import StrEnum

from tests.support.switchboard import HOST, Switchboard

PRODUCE, FETCH, METADATA, FIND_COORDINATOR, HEARTBEAT, LEAVE_GROUP = 0, 1, 3, 10, 12, 13
ADD_PARTITIONS, END_TRANSACTION = 24, 26
FLEXIBLE_FETCH = 12  # From this version on, the header of an answer has one more byte.
NO_ERROR = b"\0\0"
NOT_ENOUGH_REPLICAS = struct.pack(">hq", 19, -1)  # The error code, and no offset.


class Point(StrEnum):
    BEGUN = "begun"  # The coordinator has opened the transaction; the worker has not yet heard.
    COMMITTING = "committing"  # Every record is in the log; the coordinator has not yet seen the commit.
    COMMITTED = "committed"  # The coordinator has committed; the worker has not yet heard.


class Trap:
    """Holds the next request or answer at a point, until told what to do with it."""

    def __init__(self, point, topic):
        self.point = point
        self.topic = topic.encode()
        self.transactional_id = None
        self.sprung = asyncio.Event()
        self.action = asyncio.Future()


class Proxy(Switchboard):
    def __init__(self, bootstrap):
        super().__init__()
        # Kafka's error code for each commit that was delivered late; 0 means that it was taken.
        self.late_commit_answers = []
        self.commits = Counter()
        self.last_commit_at = 0
        # By kind of request, the port of the broker that was asked last: a leader, or one of the coordinators.
        self.last_port = {}
        # By kind of request, the answers in which a broker asked the worker to slow down.
        self.throttled = Counter()
        self.too_few_replicas = 0
        self._openings = {}
        self._traps = []
        self._late_commits = {}
        self._heartbeat = None
        self._refusing = False
        # Each broker has two addresses, and answers at the first.
        ports = [int(address.rpartition(":")[2]) for address in bootstrap.split(",")]
        self._routes = [{self._reserve(): port for port in ports} for _ in range(2)]
        self.bootstrap = ",".join(f"{HOST}:{own_port}" for routes in self._routes for own_port in routes)
        self.refuse(False)

    def move(self):
        """Every broker goes away, and is back at its other address."""
        self._routes.reverse()
        self.refuse(self._refusing)

    def refuse(self, refusing):
        self._refusing = refusing
        self.listen({} if refusing else self._routes[0])

    def leave_group(self):
        """Whether the group took the word that this worker has left."""
        if self._heartbeat is None:
            return False
        port, frame = self._heartbeat
        client, rest = _split_string(frame[12:])
        group, rest = _split_string(rest)
        member, _ = _split_string(rest[4:])
        request = struct.pack(">hhi", LEAVE_GROUP, 1, 0) + client + group + member
        return self._call(_ask(port, len(request).to_bytes(4) + request)) == 0

    def hold(self, point, topic, timeout_seconds):
        """Returns the sprung trap, or None when no transaction that writes to the topic came by."""
        return self._call(self._hold(point, topic, timeout_seconds))

    def release(self, trap, action="deliver"):
        """`action` is deliver, drop or delay. The last two also cut the worker's connection."""
        self._loop.call_soon_threadsafe(trap.action.set_result, action)

    async def _hold(self, point, topic, timeout_seconds):
        trap = Trap(point, topic)
        self._traps.append(trap)
        with suppress(TimeoutError):
            await asyncio.wait_for(trap.sprung.wait(), timeout_seconds)
        self._traps.remove(trap)
        return trap if trap.sprung.is_set() else None

    def _pumps(self, port, from_worker, to_broker, from_broker, to_worker):
        asked = {}
        return self._requests(from_worker, to_broker, asked, port), self._answers(from_broker, to_worker, asked)

    async def _requests(self, reader, writer, asked, port):
        while frame := await _read_frame(reader):
            api, version, correlation, transactional_id = _parse_request(frame)
            asked[correlation] = api, version, transactional_id
            self.last_port[api] = port
            if api == HEARTBEAT:
                self._heartbeat = port, frame
            if api == ADD_PARTITIONS:
                self._openings[transactional_id] = frame
            if transactional_id in self._late_commits:
                await self._late_commits[transactional_id].interrupt(api)
            if api == END_TRANSACTION:
                action = await self._pass(Point.COMMITTING, transactional_id)
                if action == "delay":
                    self._late_commits[transactional_id] = _LateCommit(port, frame, self.late_commit_answers)
                if action != "deliver":
                    return
            writer.write(frame)

    async def _answers(self, reader, writer, asked):
        while frame := await _read_frame(reader):
            api, version, transactional_id = asked.pop(frame[4:8])
            action = "deliver"
            if api in (METADATA, FIND_COORDINATOR):
                # Otherwise the worker would learn the brokers' own ports, and go round the proxy.
                for own_port, port in self._routes[0].items():
                    frame = frame.replace(_address(port), _address(own_port))
            elif api == FETCH:
                self.throttled[api] += any(frame[9:13] if version >= FLEXIBLE_FETCH else frame[8:12])
            elif api == PRODUCE:
                self.throttled[api] += any(frame[-4:])
                self.too_few_replicas += NOT_ENOUGH_REPLICAS in frame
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
                trap.transactional_id = transactional_id
                trap.sprung.set()
                return await asyncio.shield(trap.action)
        return "deliver"


class _LateCommit:
    """A commit that reaches the coordinator when the next transaction under its ID has written only a part."""

    def __init__(self, port, frame, answers):
        self._port, self._frame, self._answers = port, frame, answers
        self._is_open = False
        self._writes = 0
        self._delivery = None

    async def interrupt(self, api):
        # Until the next transaction opens, the worker only asks for the same commit again.
        self._is_open |= api == ADD_PARTITIONS
        self._writes += self._is_open and api != ADD_PARTITIONS
        if self._writes == 2 and not self._delivery:
            self._delivery = asyncio.create_task(self._deliver())
        if self._delivery:
            await asyncio.shield(self._delivery)

    async def _deliver(self):
        # Time for the first write to reach its log.
        await asyncio.sleep(0.2)
        if (code := await _ask(self._port, self._frame)) is not None:
            self._answers.append(code)


async def _ask(port, frame):
    """The error code that ends the answer, or None if no answer comes."""
    with suppress(OSError):
        reader, writer = await asyncio.open_connection(HOST, port)
        with closing(writer):
            writer.write(frame)
            if answer := await asyncio.wait_for(_read_frame(reader), 5):
                return int.from_bytes(answer[-2:], signed=True)


async def _read_frame(reader):
    try:
        size = await reader.readexactly(4)
        return size + await reader.readexactly(int.from_bytes(size))
    except (OSError, asyncio.IncompleteReadError):
        return None


def _parse_request(frame):
    """In the versions that the worker speaks, these requests open with the transactional ID, after the client's."""
    api, version, correlation = struct.unpack_from(">hh4s", frame, 4)
    if api not in (PRODUCE, ADD_PARTITIONS, END_TRANSACTION):
        return api, version, correlation, None
    _client, rest = _split_string(frame[12:])
    return api, version, correlation, _split_string(rest)[0][2:].decode()


def _split_string(data):
    """A string with its length, and what follows it."""
    end = 2 + int.from_bytes(data[:2])
    return data[:end], data[end:]


def _address(port):
    return HOST.encode() + port.to_bytes(4)
