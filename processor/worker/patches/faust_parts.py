"""Faust with its consumer, commit and recovery taken out.

It keeps the topic's channel, the agent and the table's RocksDB store.
Stock Faust writes RocksDB before the commit, sends outside the transaction, and spends four tasks on each record.
"""

import asyncio
from collections.abc import Callable, Iterable
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NoReturn

import faust
import rocksdict
from faust.tables import TableManager
from faust.transport.drivers import aiokafka as driver
from faust.types import TP, Message
from mode import CrashingSupervisor, Service

from processor.settings import Settings


class _Consumer(driver.Consumer):
    """Never started, but streams and channels need one. Each shard fetches for itself, from the offset in its state."""

    app: Any

    async def subscribe(self, topics: Iterable[str]) -> None:
        self.app.flow_control.resume()  # Only once: it empties the channel, and an intake would wait for ever.
        self.app.listening.set()

    async def commit(self, topics: object = None, start_new_transaction: bool = True) -> bool:
        """Offsets are part of each shard's state."""
        return False

    def on_buffer_full(self, tp: TP) -> None:
        """A partition has one message in the channel at most."""


class _Transport(driver.Transport):
    Consumer = _Consumer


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
    def __init__(self, settings: Settings) -> None:
        super().__init__(
            settings.app_id,
            broker="kafka://",  # Only selects the driver: Faust itself connects to nothing.
            store="rocksdb://",
            datadir=settings.data_dir.absolute(),
            tabledir=settings.data_dir.absolute() / settings.app_id,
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
        self.listening = asyncio.Event()  # Set once the agent reads its channel.

    def on_init_dependencies(self) -> list[Service]:
        # No producer, so nothing can be sent outside a shard's transaction.
        return [self.agents, self.topics, self.tables]  # type: ignore[list-item]

    def _create_directories(self) -> None:
        self.conf.tabledir.mkdir(parents=True, exist_ok=True)

    async def on_stop(self) -> None:
        """The shards have committed by now."""

    async def crash(self, reason: BaseException) -> None:
        self.loop.call_soon_threadsafe(self.fail, reason)

    def fail(self, reason: BaseException) -> None:
        if not self.failed.done():
            self.failed.set_exception(reason if isinstance(reason, Exception) else RuntimeError(repr(reason)))

    def assigned(self, partitions: set[int]) -> None:
        """Open the way from these partitions to the agent."""
        conductor: Any = self.topics
        conductor._update_tp_index({TP(self.settings.input_topic, partition) for partition in partitions})
        conductor._update_callback_map()

    async def deliver(self, partition: int, value: Any) -> None:
        """Put a message on the input topic's channel, for the agent."""
        tp = TP(self.settings.input_topic, partition)
        message = Message(*tp, 0, 0.0, 0, None, None, value, None, tp=tp, generation_id=self.consumer_generation_id)
        await self.topics.on_message(message)
