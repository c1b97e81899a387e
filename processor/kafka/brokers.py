"""Connections to the brokers. No broker's trouble holds up a request that another can answer."""

import asyncio
import random
import time
from collections.abc import Hashable, Iterable
from typing import Any

from aiokafka.conn import collect_hosts
from aiokafka.protocol.produce import ProduceRequest

from processor.connection import connection_options
from processor.kafka.errors import Setback, Unanswered
from processor.kafka.link import Address, Link
from processor.kafka.protocol import NextEpochRequest, OffsetForLeaderEpochRequest
from processor.kafka.tasks import Stall, abandon
from processor.settings import Settings

CONTROL = "control"

_LATE_SECONDS = 1
_IDLE_SECONDS = 180  # Some load balancers drop an idle connection after four minutes, and tell neither end.
_NEXT_BROKER_SECONDS = 0.25
_LAST_BROKER_SECONDS = 5
_LATE = Setback("it is silent, or waits for a replica that is", "Silent")
_OPTIONAL = NextEpochRequest, OffsetForLeaderEpochRequest


class Brokers:
    """A broker answers one request at a time on a connection, so each `lane` has connections of its own."""

    def __init__(self, settings: Settings) -> None:
        self.addresses: dict[int, Address] = {}  # By node ID.
        self._options = connection_options(settings) | {"client_id": settings.app_id}
        self._seeds = [Address(host, port) for host, port, _ in collect_hosts(self._options.pop("bootstrap_servers"))]
        self._lanes: dict[Hashable, dict[tuple[Address, bool], Link]] = {}
        self._suspects: set[Address] = set()
        self._late: dict[Address, Stall] = {}
        self._cluster_id: str | None = None

    async def ask(self, address: Address, request: object, lane: Hashable, wait_seconds: float = 0) -> Any:
        """The answer, or None from a broker that lacks one of the optional requests."""
        # Records go apart from the rest of their lane, so that a quota on them does not hold up their commit.
        links, key = self._lanes.setdefault(lane, {}), (address, isinstance(request, ProduceRequest))
        if (link := links.get(key)) is None or link.is_broken:
            link = links[key] = Link(address, self._options)
        try:
            answer = await link.ask(request, wait_seconds)
            self._check_cluster(address, getattr(answer, "cluster_id", None))
        except Setback:
            self._suspects.add(address)
            raise
        self._suspects.discard(address)
        if answer is None and not isinstance(request, _OPTIONAL):
            raise link.too_old(type(request))
        return answer

    async def ask_any(self, request: object) -> Any:
        """The first answer. While there is none, more brokers are asked, and then the addresses in the settings."""
        known = random.sample(list(self.addresses.values()), len(self.addresses))
        unasked = sorted(dict.fromkeys(known + self._seeds), key=self._suspects.__contains__)
        asked: dict[asyncio.Task[Any], Address] = {}
        setback = None
        try:
            while unasked or asked:
                if unasked:
                    address = unasked.pop(0)
                    asked[asyncio.create_task(self.ask(address, request, CONTROL))] = address
                seconds = _NEXT_BROKER_SECONDS if unasked else _LAST_BROKER_SECONDS
                done, _ = await asyncio.wait(asked, timeout=seconds, return_when=asyncio.FIRST_COMPLETED)
                if not (done or unasked):
                    break
                for task in done:
                    del asked[task]
                    try:
                        return task.result()
                    except Setback as error:
                        # A refused login says more than a broker that is down.
                        setback = error if setback is None or setback.cause == "Unreachable" else setback
            raise setback or silence(*asked.values())
        finally:
            self._suspects.update(asked.values())
            for task in asked:
                abandon(task)

    def update(self, addresses: dict[int, Address]) -> None:
        """Stop waiting for the brokers that the cluster has given up."""
        gone = set(self.addresses.values()) - set(addresses.values())
        self.addresses = addresses
        for link in self._links() if gone else ():
            if link.address in gone:
                link.fail(Unanswered(f"broker {link.address} has left the cluster", "BrokerGone"))

    def inspect(self, timeout_seconds: float) -> bool:
        """End the connections that are silent or idle for too long. Returns whether any answer is late."""
        late = set()
        for link in self._links():
            if link.quiet_seconds > (timeout_seconds if link.is_waiting else _IDLE_SECONDS):
                link.fail(silence(link.address))
            elif link.is_waiting and link.quiet_seconds > _LATE_SECONDS:
                late.add(link.address)
        self._suspects |= late
        for address in self._late.keys() - late:
            self._late.pop(address).close()
        for address in late:
            self._late.setdefault(address, Stall(f"hear from broker {address}")).note(_LATE)
        return bool(late)

    def muted_seconds(self, lane: Hashable) -> float:
        """For how much longer a quota holds this lane back."""
        now = time.monotonic()
        return max((link.muted_until for link in self._lanes.get(lane, {}).values()), default=now) - now

    def close_lane(self, lane: Hashable) -> None:
        for link in self._lanes.pop(lane, {}).values():
            link.fail(Unanswered(f"the connection to broker {link.address} was closed", "Disconnected"))

    def close(self) -> None:
        for lane in list(self._lanes):
            self.close_lane(lane)
        while self._late:
            self._late.popitem()[1].close()

    def _links(self) -> Iterable[Link]:
        return (link for links in self._lanes.values() for link in links.values() if not link.is_broken)

    def _check_cluster(self, address: Address, cluster_id: str | None) -> None:
        """An address that a broker has left may go to a broker of another cluster."""
        self._cluster_id = self._cluster_id or cluster_id
        if cluster_id not in (None, self._cluster_id):
            raise Setback(f"broker {address} belongs to cluster {cluster_id}, not {self._cluster_id}", "OtherCluster")


def silence(*addresses: Address) -> Unanswered:
    return Unanswered(f"broker {', '.join(map(str, addresses))} does not answer", "Silent")
