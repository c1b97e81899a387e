"""Sends a repair, and learns what became of it: from its reject, from the parent's output, or from a look-up."""

import asyncio
import math
import time
from collections.abc import Callable, Coroutine
from contextlib import aclosing, suppress
from datetime import timedelta
from functools import partial
from typing import Any, NamedTuple

import click

from processor.cli import terminal
from processor.cli.asking import Worker
from processor.cli.options import NoAnswer
from processor.cli.preview import kind_of, moved_instant
from processor.client import Client, ClientError, Reject
from processor.client.reading import Batches
from processor.clock import now_ms
from processor.kafka.tasks import stop_all
from processor.messages.encoding import decode_outcome, decode_summary, encode_input, encode_output
from processor.messages.inputs import Amend, Cancel, Repair, ResolveRemaining
from processor.messages.outputs import Outcome, Repaired, Standing, Summary
from processor.messages.records import Record
from processor.messages.times import rfc3339

_LOOK_SECONDS = 0.2
_SUMMARY_FIRST_SECONDS = 2  # A summary that is not held back comes with the outcome, and says more.
_WAITS = "The summary waits until the levels below have closed."
_GOES_ON = "The cancel is in Kafka, and closes whatever is still open below it."

_Offsets = dict[int, range]


class Answer(NamedTuple):
    value: bytes  # As JSON.
    parent: Outcome
    remark: str | None = None
    failure: str | None = None


class Delivery:
    """`before` is the parent as `worker` showed it just now. Only an amend needs that, or a worker that answers."""

    def __init__(self, client: Client, repair: Repair, worker: Worker, before: Standing | None) -> None:
        self._client = client
        self._repair = repair
        self._parent = str(repair.parent_id)
        self._value = encode_input(repair)
        self._worker = worker
        self._before = before

    async def send(self) -> None:
        self._sent_ms, self._sent_at = now_ms(), time.monotonic()
        await self._client.send_encoded([self._parent], [self._value])
        await self._client.flush()

    async def send_and_wait(self, seconds: float) -> Answer:
        client, repair, settings = self._client, self._repair, self._client.settings
        summaries: _Offsets | None = None
        outcomes: _Offsets | None = None
        if type(repair) is not Amend:
            summaries = await client.offsets(settings.summaries_topic)
        if may_wait := type(repair) is ResolveRemaining and repair.below is not False:
            with suppress(ClientError):  # Only a summary that waits needs this topic, so its name may be unset.
                outcomes = await client.offsets(settings.outcomes_topic)
        async with aclosing(client.records(settings.rejects_topic, start="latest")) as rejects:
            await anext(rejects)
            await self.send()
            witnesses: list[Coroutine[Any, Any, Answer | None]] = [self._refusal(rejects)]
            if summaries:
                witnesses.append(self._summary(summaries))
            if outcomes:
                witnesses.append(self._outcome(outcomes))
            if type(repair) is Amend and self._before:
                witnesses.append(self._look_up(_LOOK_SECONDS, partial(_amended, repair, self._before)))
            elif may_wait:
                witnesses.append(self._look_up(_SUMMARY_FIRST_SECONDS, self._resolved))
            with suppress(TimeoutError):
                return await _first(witnesses, seconds)
        silence = f"the {kind_of(repair)} is in Kafka, but no worker answered in {seconds:g} s"
        if may_wait:
            raise NoAnswer(f"{silence}; it is unread, or the summary waits for the levels below: see threshold status")
        raise NoAnswer(f"{silence}; it takes effect when one reads it")

    async def _refusal(self, rejects: Batches) -> None:
        while True:
            for reject in map(Reject.from_record, await anext(rejects)):
                if reject.value == self._value:
                    raise click.ClickException(terminal.plain(f"refused as {reject.code}: {reject.message}"))

    async def _summary(self, stored: _Offsets) -> Answer:
        repair = self._repair
        record = await self._client.find(self._client.settings.summaries_topic, self._parent)
        summary, is_new = decode_summary(value := record.value or b""), _is_new(record, stored)
        closes_as = "cancelled" if type(repair) is Cancel else "complete"
        if is_new and summary.closed_by == closes_as and self._is_ours(summary, summary.closed_at, record):
            return Answer(value, summary)
        if summary.totals is not None and summary.totals.pending != 0:  # Parents below may be open.
            if type(repair) is Cancel and repair.below is not False:
                return Answer(value, summary, f"The parent {_closed(summary)}. {_GOES_ON}")
            if is_new and summary.closed_by == "complete" and repair.below is False:
                return Answer(value, summary, f"The parent {_closed(summary)}. Its summary no longer waits.")
        return Answer(value, summary, failure=_too_late(_closed(summary)))

    async def _outcome(self, stored: _Offsets) -> Answer | None:
        await asyncio.sleep(_SUMMARY_FIRST_SECONDS)
        record = await self._client.find(self._client.settings.outcomes_topic, self._parent)
        outcome = decode_outcome(value := record.value or b"")
        if outcome.totals is None or outcome.totals.pending == 0:
            return None  # It came before closing, or with the summary.
        if _is_new(record, stored) and self._is_ours(outcome, outcome.decided_at, record):
            return Answer(value, outcome, _WAITS)
        if outcome.pending == 0 and not _is_new(record, stored):
            return Answer(value, outcome, failure=_too_late(f"closed at {outcome.decided_at}"))
        return None

    def _is_ours(self, parent: Outcome, at: str, record: Record) -> bool:
        """A parent settles at its record's time, and keeps that record's reason and sender."""
        # This machine's clock may be fast, and a worker then dates our record by its own.
        sent_ms = min(self._sent_ms, record.timestamp - math.ceil(1000 * (time.monotonic() - self._sent_at)))
        return (parent.note, parent.by) == (self._repair.reason, self._repair.by) and at >= rfc3339(sent_ms)

    async def _look_up(self, after_seconds: float, judge: Callable[[Standing], Answer | None]) -> Answer:
        await asyncio.sleep(after_seconds)
        while True:
            with suppress(click.ClickException):  # The repair is sent, whether or not this worker answers.
                if answer := judge(await asyncio.to_thread(self._worker.standing, self._parent)):
                    return answer
            await asyncio.sleep(_LOOK_SECONDS)

    def _resolved(self, parent: Standing) -> Answer | None:
        """After an early outcome, nothing is written while the summary waits."""
        repair = self._repair
        if parent.closed_by is None or not parent.is_open:
            return None
        alike = [
            it.at for it in parent.history if (it.type, it.by, it.reason) == (kind_of(repair), repair.by, repair.reason)
        ]
        if not alike:
            return Answer(encode_output(parent), parent, failure=_too_late(_closed(parent)))
        return Answer(encode_output(parent), parent, _WAITS) if alike[-1] >= rfc3339(self._sent_ms) else None


async def _first(witnesses: list[Coroutine[Any, Any, Answer | None]], seconds: float) -> Answer:
    tasks = list(map(asyncio.create_task, witnesses))
    try:
        for done in asyncio.as_completed(tasks, timeout=seconds):
            if answer := await done:
                return answer
        raise TimeoutError
    finally:
        await stop_all(tasks)


def _amended(amend: Amend, before: Standing, parent: Standing) -> Answer | None:
    if parent.revision is None or parent.revision < amend.revision:
        return None
    is_ours = _shows(parent, amend, [each for each in parent.history if each not in before.history])
    failure = f"another amendment has made revision {parent.revision}; check the parent, and send yours again"
    return Answer(encode_output(parent), parent, failure=None if is_ours else failure)


def _is_new(record: Record, stored: _Offsets) -> bool:
    return record.offset not in stored.get(record.partition or 0, ())


def _closed(parent: Summary) -> str:
    return f"closed at {parent.closed_at} ({parent.closed_by})"


def _too_late(closed: str) -> str:
    return f"the parent {closed}, so this changed nothing in it"


def _shows(parent: Standing, amend: Amend, new: list[Repaired]) -> bool:
    """Someone else may have sent the same revision, and the reject of ours may come after this look-up."""
    if amend.extend_seconds is not None:
        moves = [each.changes["deadline"] for each in new if "deadline" in each.changes]
        extend_ms = timedelta(seconds=amend.extend_seconds) // timedelta(milliseconds=1)
        if not any(old and moved_instant(old, extend_ms) == moved for old, moved in moves):
            return False
    pairs = (
        (amend.expected, parent.expected),
        (amend.threshold_percentage, parent.threshold_percentage),
        (None if parent.required is None else amend.min_successes, parent.required),
        (amend.deadline and moved_instant(amend.deadline), parent.deadline),
    )
    return all(asked is None or asked == shown for asked, shown in pairs)
