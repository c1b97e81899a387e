"""Faust with its commit and recovery taken out.

It keeps the group membership, the sticky assignor, the topic's channel, the agent and the table's RocksDB store.
Stock Faust writes RocksDB before the commit, sends outside the transaction, and spends four tasks on each record.
"""

import asyncio
import logging
from collections.abc import Callable, Iterable
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NoReturn

import aiokafka
import faust
import rocksdict
from faust.tables import TableManager
from faust.transport.drivers import aiokafka as driver
from faust.types import TP, Message
from mode import CrashingSupervisor, Service

from processor.connection import connection_options
from processor.kafka.admin import Membership
from processor.kafka.cluster import METADATA_AGE_MS, REQUEST_TIMEOUT_MS
from processor.kafka.errors import Fatal, failure
from processor.settings import Settings

log = logging.getLogger("processor.worker.group")  # Faust's services log under this module's name.

OnAssigned = Callable[[set[int], Membership], None]

_HEARTBEAT_MS = 500  # A member hears of a rebalance at its next heartbeat.


class _Listener(aiokafka.ConsumerRebalanceListener):  # type: ignore[misc]
    """Runs in the consumer's thread, and never waits: no heartbeat goes out while it does."""

    def __init__(self, thread: Any) -> None:
        self._thread = thread

    def on_partitions_revoked(self, revoked: object) -> None:
        """Shards work on through a rebalance. One that moves is fenced by its next owner."""

    def on_partitions_assigned(self, assigned: Iterable[aiokafka.TopicPartition]) -> None:
        consumer, app = self._thread._consumer, self._thread.app
        consumer.pause(*assigned)  # Each shard fetches for itself, from the offset in its state.
        membership = Membership(consumer._coordinator.generation, consumer._coordinator.member_id)
        app.loop.call_soon_threadsafe(app.assigned, {each.partition for each in assigned}, membership)


class _MemberThread(driver.AIOKafkaConsumerThread):
    """Heartbeats from a thread of its own, so that a long fold does not end the membership."""

    app: Any

    def _create_worker_consumer(self, transport: object) -> aiokafka.AIOKafkaConsumer:
        settings: Settings = self.app.settings
        session_ms = int(settings.session_timeout_seconds * 1000)
        return aiokafka.AIOKafkaConsumer(
            client_id=settings.app_id,
            group_id=settings.app_id,
            partition_assignment_strategy=[self.app.assignor],
            enable_auto_commit=False,
            session_timeout_ms=session_ms,
            rebalance_timeout_ms=session_ms,
            request_timeout_ms=session_ms + REQUEST_TIMEOUT_MS,
            heartbeat_interval_ms=min(_HEARTBEAT_MS, session_ms // 3),
            metadata_max_age_ms=METADATA_AGE_MS,
            **connection_options(settings),
        )

    async def on_start(self) -> None:
        while True:
            try:
                await super().on_start()
                break
            except aiokafka.errors.KafkaError as error:
                log.warning("Cannot join the group (%s). Retrying.", type(error).__name__)
                await self._ensure_consumer().stop()
                await asyncio.sleep(1)
        self.add_future(self._poll())

    async def _poll(self) -> None:
        """aiokafka reports the group's errors only to a poll, and leaves the group when polls stop."""
        consumer = self._ensure_consumer()
        while not self.should_stop:
            try:
                await consumer.getmany(timeout_ms=1000)
            except aiokafka.errors.ConsumerStoppedError:
                return
            except aiokafka.errors.KafkaError as error:
                problem = failure(type(error), f"group {self.app.conf.id}")
                if isinstance(problem, Fatal) or consumer._coordinator._coordination_task.done():
                    self.app.loop.call_soon_threadsafe(self.app.fail, Fatal(str(problem)))
                    return
                log.warning("%s. Retrying.", problem)
                await asyncio.sleep(0.2)


class _Member(driver.Consumer):
    RebalanceListener = _Listener

    def _new_consumer_thread(self) -> _MemberThread:
        return _MemberThread(self, loop=self.loop, beacon=self.beacon)

    async def commit(self, topics: object = None, start_new_transaction: bool = True) -> bool:
        """Offsets are part of each shard's state."""
        return False

    async def verify_all_partitions_active(self) -> None:
        """This consumer fetches nothing."""

    def on_buffer_full(self, tp: TP) -> None:
        """A partition has one message in the channel at most."""


class _Transport(driver.Transport):
    Consumer = _Member


class _Tables(TableManager):
    async def on_start(self) -> None:
        self._tables_finalized.set()
        self._tables_registered.set()

    async def on_stop(self) -> None:
        """Each shard closes its own partition."""


class Table(faust.Table):  # type: ignore[type-arg]
    """A table of bytes that is written only by a shard's commit."""

    def __setitem__(self, key: object, value: object) -> NoReturn:
        raise TypeError("table[key] = value would reach RocksDB before the commit; change the shard's ledger instead")

    def __delitem__(self, key: object) -> NoReturn:
        raise TypeError("del table[key] would reach RocksDB before the commit; change the shard's ledger instead")

    @property
    def _rocksdb(self) -> Any:
        return self.data

    def open_partition(self, partition: int, opener: Callable[[Path], rocksdict.Rdict]) -> rocksdict.Rdict:
        """Faust's own options give each partition 2 GiB of cache."""
        self._rocksdb.rocksdb_options = SimpleNamespace(open=lambda path, read_only: opener(path))
        self.forget_partition(partition)
        db: rocksdict.Rdict = self._rocksdb._db_for_partition(partition)
        return db

    def forget_partition(self, partition: int) -> None:
        self._rocksdb._dbs.pop(partition, None)

    def partition_path(self, partition: int) -> Path:
        return Path(self._rocksdb.partition_path(partition))

    def place(self, directory: Path) -> None:
        self.app.conf.tabledir = directory


class PassThrough(faust.Schema):  # type: ignore[type-arg]
    """A message's value is a whole fetch, and reaches the agent as it is."""

    def loads_key(self, app: object, message: Message, **_: Any) -> None:
        return None

    def loads_value(self, app: object, message: Message, **_: Any) -> Any:
        return message.value


class App(faust.App):
    def __init__(self, settings: Settings, url: str, on_assigned: OnAssigned) -> None:
        super().__init__(
            settings.app_id,
            broker="kafka://",  # Only selects the driver: see `_create_worker_consumer`.
            store="rocksdb://",
            datadir=settings.data_dir.absolute(),
            tabledir=settings.data_dir.absolute() / settings.app_id,
            canonical_url=url,
            processing_guarantee="exactly_once",
            table_standby_replicas=0,
            topic_disable_leader=True,
            topic_allow_declare=False,
            agent_supervisor=CrashingSupervisor,
            web_enabled=False,
            Table=Table,
            TableManager=_Tables,
            loop=asyncio.get_running_loop(),
        )
        self.settings = settings
        self.failed: asyncio.Future[None] = self.loop.create_future()
        self.transport = _Transport(self.conf.broker, self)
        self._on_assigned = on_assigned

    def on_init_dependencies(self) -> list[Service]:
        # No producer, so nothing can be sent outside a shard's transaction.
        return [self.consumer, self.agents, self.topics, self.tables]  # type: ignore[list-item]

    def _create_directories(self) -> None:
        self.conf.tabledir.mkdir(parents=True, exist_ok=True)

    async def on_stop(self) -> None:
        """The shards have committed by now."""

    async def crash(self, reason: BaseException) -> None:
        self.loop.call_soon_threadsafe(self.fail, reason)

    def fail(self, reason: BaseException) -> None:
        if not self.failed.done():
            self.failed.set_exception(reason if isinstance(reason, Exception) else RuntimeError(repr(reason)))

    def assigned(self, partitions: set[int], membership: Membership) -> None:
        conductor: Any = self.topics
        conductor._update_tp_index({TP(self.settings.input_topic, partition) for partition in partitions})
        conductor._update_callback_map()
        self.flow_control.resume()
        self._on_assigned(partitions, membership)

    def owner_urls(self) -> dict[int, str]:
        """Who holds each partition, as of the last rebalance."""
        assignor: Any = self.assignor
        return {
            partition: url
            for url, topics in assignor.external_topics_metadata().items()
            for partition in topics.get(self.settings.input_topic, ())
        }

    async def deliver(self, partition: int, value: Any) -> None:
        """Put a message on the input topic's channel, for the agent."""
        tp = TP(self.settings.input_topic, partition)
        message = Message(*tp, 0, 0.0, 0, None, None, value, None, tp=tp, generation_id=self.consumer_generation_id)
        await self.topics.on_message(message)
