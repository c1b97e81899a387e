"""The client's public methods."""

import asyncio
from collections.abc import AsyncGenerator, Callable, Iterable, Mapping, Sequence
from contextlib import aclosing
from datetime import datetime
from decimal import Decimal
from typing import Any, Literal, Self, TypeVar

import msgspec
from aiokafka import ConsumerRecord

from processor.client import reading, repairs
from processor.client.cluster import ClientError, Cluster
from processor.client.packing import (
    Failures,
    checked,
    finite_seconds,
    id_text,
    instant_text,
    not_bytes,
    pack_register,
    pack_results,
    percentage,
)
from processor.client.reading import Batches, Start
from processor.client.rejects import Reject
from processor.client.sending import Sender
from processor.client.waiting import Finder
from processor.messages import limits
from processor.messages.encoding import decode_outcome, decode_summary, encode_input
from processor.messages.inputs import Counting, Decide, Id, Reason, Register, Repair, Result, kept_reason
from processor.messages.lookups import decode_standing
from processor.messages.outputs import Outcome, Standing, Summary
from processor.messages.records import Record
from processor.settings import Settings, load_settings

_Message = TypeVar("_Message")
_SHORT = limits.SURELY_SHORT_ID_CHARACTERS


class Client:
    """Use it as `async with Client() as client`. Without `settings`, it reads the THRESHOLD_* variables.

    The methods that send queue their records, which go out in order in the background. Kafka has them once
    `flush` returns or the block ends. After a failed send, those and every later send raise ClientError.
    An argument that no worker would accept raises ValueError or TypeError.
    """

    def __init__(self, settings: Settings | None = None, *, request_timeout_seconds: float = 30) -> None:
        self.settings = settings or load_settings()
        self._request_timeout_seconds = request_timeout_seconds
        self._open_cluster: Cluster | None = None
        self._sender: Sender | None = None
        self._finders: dict[str, Finder] = {}

    async def __aenter__(self) -> Self:
        cluster = Cluster(self.settings, self._request_timeout_seconds)
        try:
            await cluster.start()
        except BaseException:
            await cluster.stop()
            raise
        self._open_cluster = cluster
        return self

    async def __aexit__(self, kind: type[BaseException] | None, *_: object) -> None:
        cluster = self._cluster
        try:
            # What was reported before the caller's own error is still true. A cancellation does not wait.
            if kind is None or issubclass(kind, Exception):
                await self.flush()
        finally:
            sender, finders = self._sender, self._finders
            self._open_cluster, self._sender, self._finders = None, None, {}
            for finder in finders.values():
                await finder.stop(ClientError("The client is closed"))
            if sender:
                await sender.stop()
            await cluster.stop()

    async def register(
        self,
        parent_id: Id,
        *,
        expected: int | None = None,
        threshold_percentage: Decimal | float | None = None,
        min_successes: int | None = None,
        decide: Decide | None = None,
        deadline: datetime | None = None,
        timeout_seconds: float | None = None,
        reports_to: Id | None = None,
        children: Iterable[Id] | None = None,
        numbered_from: Literal[0, 1] | None = None,
        count: Counting | None = None,
        metadata: Mapping[str, Any] | None = None,
    ) -> None:
        """Set a parent's terms. Any number of `children` may be given."""
        parent = id_text(parent_id, "parent_id")
        terms = Register(
            parent_id=parent,
            expected=expected,
            threshold_percentage=percentage(threshold_percentage),
            min_successes=min_successes,
            decide=decide,
            deadline=instant_text(deadline),
            timeout_seconds=finite_seconds(timeout_seconds, "timeout_seconds"),
            reports_to=not_bytes(reports_to, "reports_to"),
            numbered_from=numbered_from,
            count=count,
        )
        if metadata is not None:
            terms.metadata = msgspec.Raw(msgspec.json.encode(dict(metadata)))
        await self._send(parent, pack_register(terms, children))

    async def report(
        self,
        parent_id: Id,
        child_id: Id,
        status: str,
        *,
        reason: Reason = None,
        expected: int | None = None,
        revision: int | None = None,
    ) -> None:
        """Report one child as "success", "failure", "pending", or a word that the workers' settings add.

        A higher `revision` than before corrects the child's final result.
        """
        # Each call stays a record of its own. Merged, they would make an outcome's counts depend on timing.
        if type(parent_id) is not str or not 0 < len(parent_id) <= _SHORT:
            parent_id = id_text(parent_id, "parent_id")
        if type(child_id) is not str or not 0 < len(child_id) <= _SHORT:
            child_id = id_text(child_id, "child_id")
        if not isinstance(status, str):
            raise TypeError(f"status is {type(status).__name__}; use a word, such as 'success' or 'failure'")
        if not status:
            raise ValueError("status is empty; use a word, such as 'success' or 'failure'")
        if expected is not None and (type(expected) is not int or not 0 < expected <= limits.CHILDREN):
            checked(Result(parent_id=parent_id, child_id=child_id, status="success", expected=expected))
        if revision is not None and (type(revision) is not int or not 0 <= revision <= limits.REVISION):
            checked(Result(parent_id=parent_id, child_id=child_id, status="success", revision=revision))
        if reason is not None:
            reason = kept_reason(reason)
        result = Result(
            parent_id=parent_id, child_id=child_id, status=status, reason=reason, expected=expected, revision=revision
        )
        sender = self._sender or await self._start_sender()
        if sender.add(parent_id.encode(), encode_input(result)):
            await sender.pause()

    async def report_many(self, parent_id: Id, *, succeeded: Iterable[Id] = (), failed: Failures = ()) -> None:
        """Report any number of children, packed. Failures count first; `failed` may map each ID to its reason."""
        parent = id_text(parent_id, "parent_id")
        await self._send(parent, pack_results(parent, succeeded, failed))

    async def resolve(
        self,
        parent_id: Id,
        status: Literal["success", "failure"],
        *,
        succeeded: Iterable[Id] = (),
        failed: Failures = (),
        reason: Reason = None,
        by: str | None = None,
        must_exist: bool = False,
        below: bool = True,
    ) -> None:
        """Count the children listed, then give `status` to all others. It is one record, taken or refused whole.

        It is refused while a parent below has no outcome, unless `below` is False.
        """
        await self._repair(
            repairs.resolve(
                parent_id, status, succeeded, failed, reason=reason, by=by, must_exist=must_exist, below=below
            )
        )

    async def cancel(
        self,
        parent_id: Id,
        *,
        reason: Reason = None,
        by: str | None = None,
        must_exist: bool = False,
        below: bool = True,
    ) -> None:
        """Close a parent, and the open ones below it. With no outcome yet, each fails."""
        await self._repair(repairs.cancel(parent_id, reason=reason, by=by, must_exist=must_exist, below=below))

    async def amend(
        self,
        parent_id: Id,
        *,
        revision: int,
        expected: int | None = None,
        threshold_percentage: Decimal | float | None = None,
        min_successes: int | None = None,
        deadline: datetime | None = None,
        extend_seconds: float | None = None,
        reason: Reason = None,
        by: str | None = None,
        must_exist: bool = False,
        below: bool = True,
    ) -> None:
        """Change an open parent's terms, with a `revision` above that of its last amendment.

        The deadlines below move with its own. An unknown parent is refused, whatever `must_exist` is.
        """
        message = repairs.amend(
            parent_id,
            revision,
            expected=expected,
            threshold_percentage=threshold_percentage,
            min_successes=min_successes,
            deadline=deadline,
            extend_seconds=extend_seconds,
            reason=reason,
            by=by,
            must_exist=must_exist,
            below=below,
        )
        await self._repair(message)

    async def send_encoded(
        self, parent_ids: Sequence[str], values: Sequence[bytes], timestamps_ms: Sequence[int] | None = None
    ) -> None:
        """Send messages that are JSON already, unchecked, each under its parent's ID."""
        times_ms: Sequence[int | None] = [None] * len(parent_ids) if timestamps_ms is None else timestamps_ms
        if not len(parent_ids) == len(values) == len(times_ms):
            raise ValueError("parent_ids, values and timestamps_ms differ in length")
        await (self._sender or await self._start_sender()).add_all(parent_ids, values, times_ms)

    async def flush(self) -> None:
        """Wait until Kafka has every record sent so far, on all its in-sync replicas."""
        if self._sender:
            await self._sender.flush()

    async def outcome(self, parent_id: Id, *, timeout: float | None = None) -> Outcome:
        """Wait for a parent's outcome, which may have come earlier. Raises TimeoutError after `timeout` seconds."""
        return decode_outcome((await self.find(self.settings.outcomes_topic, parent_id, timeout=timeout)).value or b"")

    async def summary(self, parent_id: Id, *, timeout: float | None = None) -> Summary:
        """Like `outcome`, for the final counts of a closed parent."""
        return decode_summary((await self.find(self.settings.summaries_topic, parent_id, timeout=timeout)).value or b"")

    def outcomes(
        self, *, start: Start = "earliest", follow: bool = True, group: str | None = None
    ) -> AsyncGenerator[Outcome, None]:
        """Committed outcomes. Without `follow`, those there now. A `group` shares them and remembers its place."""
        batches = self.records(self.settings.outcomes_topic, start=start, follow=follow, group=group)
        return _each(batches, lambda record: decode_outcome(record.value or b""))

    def summaries(
        self, *, start: Start = "earliest", follow: bool = True, group: str | None = None
    ) -> AsyncGenerator[Summary, None]:
        """Like `outcomes`, for summaries."""
        batches = self.records(self.settings.summaries_topic, start=start, follow=follow, group=group)
        return _each(batches, lambda record: decode_summary(record.value or b""))

    def updates(
        self, *, start: Start = "earliest", follow: bool = True, group: str | None = None
    ) -> AsyncGenerator[Standing, None]:
        """Like `outcomes`, for the parents' progress. It needs the setting `updates_topic`."""
        if self.settings.updates_topic is None:
            raise ValueError("updates_topic is not set; give the client and the workers the same one")
        batches = self.records(self.settings.updates_topic, start=start, follow=follow, group=group)
        return _each(batches, lambda record: decode_standing(record.value or b""))

    def rejects(
        self, *, start: Start = "earliest", follow: bool = True, group: str | None = None
    ) -> AsyncGenerator[Reject, None]:
        """Like `outcomes`, for refused records."""
        batches = self.records(self.settings.rejects_topic, start=start, follow=follow, group=group)
        return _each(batches, Reject.from_record)

    async def find(self, topic: str, parent_id: Id, *, timeout: float | None = None) -> Record:
        """The record behind `outcome` or `summary`."""
        key = id_text(parent_id, "parent_id").encode()
        async with asyncio.timeout(timeout):
            # Without this, a failed send would look like a parent that is still in progress.
            await self.flush()
            if topic not in self._finders:
                self._finders[topic] = Finder(self._cluster, topic)
            return await self._finders[topic].find(key)

    async def offsets(self, topic: str) -> dict[int, range]:
        """The offsets that can be read now, for each partition."""
        return await reading.stored_offsets(self._cluster, topic)

    def records(
        self, topic: str, *, start: Start = "earliest", follow: bool = True, group: str | None = None
    ) -> Batches:
        """The records behind `outcomes`, `summaries` or `rejects`, in lists. The first list may be empty."""
        if group == self.settings.app_id:
            raise ValueError(f"group is {group!r}, the workers' own; use another name")
        if not follow:
            if group or start != "earliest":
                raise ValueError("follow=False reads all that is stored; use it without start and group")
            return reading.read_stored(self._cluster, topic)
        if group:
            return reading.follow_in_group(self._cluster, topic, start, group)
        return reading.follow(self._cluster, topic, start)

    @property
    def _cluster(self) -> Cluster:
        if self._open_cluster is None:
            raise RuntimeError("The client is not open; use it inside `async with Client() as client`")
        return self._open_cluster

    async def _repair(self, message: Repair) -> None:
        await self._send(str(message.parent_id), [checked(message)])

    async def _send(self, parent_id: str, values: Iterable[bytes]) -> None:
        sender = self._sender or await self._start_sender()
        for value in values:
            if sender.add(parent_id.encode(), value):
                await sender.pause()

    async def _start_sender(self) -> Sender:
        # Not at the start, so that a client that only reads needs no right to the input topic.
        partitions = await self._cluster.partition_count(self.settings.input_topic)
        self._sender = self._sender or Sender(self._cluster, self.settings.input_topic, partitions)
        return self._sender


async def _each(batches: Batches, read: Callable[[ConsumerRecord], _Message]) -> AsyncGenerator[_Message, None]:
    async with aclosing(batches):
        async for records in batches:
            for record in records:
                try:
                    message = read(record)
                except ValueError as error:
                    place = f"{record.topic}, partition {record.partition}, offset {record.offset}"
                    raise ClientError(f"No worker wrote the record in {place} ({error}); check the topic") from error
                yield message
