"""One connection to one broker: aiokafka's, with quotas, renewed logins, and the cause of each failure."""

import asyncio
import logging
import math
import time
from collections.abc import Awaitable
from typing import Any, NamedTuple

from aiokafka import errors
from aiokafka.conn import AIOKafkaConnection
from aiokafka.protocol.admin import SaslAuthenticateRequest
from aiokafka.protocol.produce import ProduceRequest
from aiokafka.protocol.transaction import AddPartitionsToTxnRequest, EndTxnRequest, InitProducerIdRequest

from processor.connection import TOKEN_REFUSED
from processor.kafka.errors import BROKER_FIX, Fatal, Unanswered
from processor.kafka.protocol import FetchRequest, MetadataRequest

log = logging.getLogger(__name__)

_NEEDED = MetadataRequest, FetchRequest, ProduceRequest, InitProducerIdRequest, AddPartitionsToTxnRequest, EndTxnRequest
_SESSION_USED = 0.8
_QUOTAS = {FetchRequest: "fetch", ProduceRequest: "produce"}

throttled_ms = dict.fromkeys([*_QUOTAS.values(), "other"], 0)  # By the kind of request, summed over connections.


class Address(NamedTuple):
    host: str
    port: int

    def __str__(self) -> str:
        return f"{self.host}:{self.port}"


class Link(AIOKafkaConnection):  # type: ignore[misc]
    """Requests go out in the order of the calls. Once one has failed, all do. The cluster decides when one is late."""

    def __init__(self, address: Address, options: dict[str, Any]) -> None:
        super().__init__(*address, **options)
        self.address = address
        self.muted_until = 0.0  # A broker reads nothing from a client that is over its quota.
        self._request_timeout = None
        self._due_at = time.monotonic()
        self._login_due_at = math.inf
        self._failure: Exception | None = None
        self._turn = asyncio.Lock()
        self._greeting = asyncio.create_task(self._greet(self.connect))

    @property
    def is_broken(self) -> bool:
        if self._failure is not None:
            return True
        return self._greeting.done() and not (self.connected() and not self._writer.is_closing())

    @property
    def is_waiting(self) -> bool:
        return bool(self._requests) or not self._greeting.done()

    @property
    def quiet_seconds(self) -> float:
        """For how long the broker has said nothing, beyond what a long poll or a quota explains."""
        return time.monotonic() - max(self._due_at, self.muted_until)

    def supports(self, kind: Any) -> bool:
        oldest, newest = self._versions.get(kind.API_KEY, (0, -1))
        return any(oldest <= version.API_VERSION <= newest for version in kind._CLASSES)

    async def ask(self, request: Any, wait_seconds: float = 0) -> Any:
        """The answer, which the broker may hold back for `wait_seconds`. None if it is too old for the request."""
        try:
            async with self._turn:
                await self._await_turn()
                if not self.supports(type(request)):
                    return None
                if not self._requests:
                    self._due_at = time.monotonic() + wait_seconds
                coming = super().send(request)
            answer = await coming
        except (errors.KafkaError, OSError) as error:
            self.fail(Unanswered(f"the connection to broker {self.address} broke", "Disconnected"))
            raise self._failure or error from None
        if throttle_ms := getattr(answer, "throttle_time_ms", 0):
            self.muted_until = time.monotonic() + throttle_ms / 1000
            throttled_ms[kind := _QUOTAS.get(type(request), "other")] += throttle_ms
            log.warning("A quota on broker %s holds %s requests back, now for %s ms.", self.address, kind, throttle_ms)
        return answer

    def fail(self, failure: Exception) -> None:
        """End the connection, with all that is still to be sent. Whoever waits on it gets the first failure."""
        self._failure = self._failure or failure
        if self._writer is not None:
            self._writer.transport.abort()
        self.close()
        if self._greeting is not asyncio.current_task():
            self._greeting.cancel()

    async def _await_turn(self) -> None:
        while not self.is_broken:
            now = time.monotonic()
            if not self._greeting.done():
                await asyncio.wait([self._greeting])
            elif now < self.muted_until:
                await asyncio.wait([self._closed_fut], timeout=self.muted_until - now)
            elif now >= self._login_due_at:
                self._due_at, self._login_due_at = now, math.inf
                self._greeting = asyncio.create_task(self._greet(self._do_sasl_handshake))  # KIP-368
            else:
                return
        raise errors.KafkaConnectionError

    async def _greet(self, greeting: Any) -> None:
        try:
            await greeting()
        except Exception as error:  # aiokafka's logins raise errors of many kinds.
            cause = "LoginFailed" if self._versions else "Unreachable"
            reason = f"{type(error).__name__}: {', '.join(map(str, error.args))}"
            self.fail(Unanswered(f"cannot connect to broker {self.address} ({reason})", cause))
        else:
            if lacking := [kind for kind in _NEEDED if not self.supports(kind)]:
                self.fail(self.too_old(*lacking))

    def too_old(self, *kinds: Any) -> Fatal:
        names = ", ".join(f"{_name(kind)} v{kind._CLASSES[0].API_VERSION}" for kind in kinds)
        return Fatal(f"broker {self.address} does not offer {names}; {BROKER_FIX}")

    def send(self, request: object, expect_response: bool = True) -> Any:
        """Only aiokafka's greeting comes this way."""
        coming = super().send(request, expect_response)
        return self._note_login(coming) if isinstance(request, SaslAuthenticateRequest) else coming

    async def _note_login(self, coming: Awaitable[Any]) -> Any:
        answer = await coming
        if self._sasl_mechanism == "OAUTHBEARER" and answer.sasl_auth_bytes:
            raise errors.SaslAuthenticationFailed(TOKEN_REFUSED)
        if lifetime_ms := getattr(answer, "session_lifetime_ms", 0):
            self._login_due_at = time.monotonic() + _SESSION_USED * lifetime_ms / 1000
        return answer

    def _handle_frame(self, frame: bytes) -> None:
        self._due_at = time.monotonic()
        super()._handle_frame(frame)


def _name(kind: type) -> str:
    return kind.__name__.removesuffix("Request")
