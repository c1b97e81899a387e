"""A shard's RocksDB. It holds only committed data, and the changelog can always rebuild it."""

from collections.abc import Generator, Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import cast

import rocksdict

from processor.state import formats, keys
from processor.state.memory import Memory
from processor.state.position import Mark, Position, decode_mark, decode_position

Changes = dict[bytes, bytes | None]  # None deletes.

_MEMTABLE_BYTES = 24 << 20
_MEMTABLE_BYTES_PER_KEY = 40


class StoreError(Exception):
    """RocksDB cannot go on, as on a full disk."""


class StoreLocked(StoreError):
    """Another process has the directory open."""


class StoreDamaged(StoreError):
    """The directory must be wiped and restored."""


@contextmanager
def _errors() -> Iterator[None]:
    try:
        yield
    except Exception as error:  # rocksdict raises plain Exceptions, with RocksDB's status as text.
        text = str(error)
        if "While lock file" in text or "lock hold by current process" in text:
            raise StoreLocked(text) from None
        if any(sign in text for sign in ("Corruption", "No such file", "Invalid argument", "NotFound")):
            raise StoreDamaged(text) from None
        raise StoreError(text) from None


def open_rocksdb(path: Path, memory: Memory) -> rocksdict.Rdict:
    blocks = rocksdict.BlockBasedOptions()
    blocks.set_block_cache(memory.block_cache)
    blocks.set_bloom_filter(10, False)
    # Indexes and filters come in small pieces through the shared cache, so they do not grow with the data.
    blocks.set_cache_index_and_filter_blocks(True)
    blocks.set_index_type(rocksdict.BlockBasedIndexType.two_level_index_search())
    blocks.set_partition_filters(True)
    blocks.set_pin_top_level_index_and_filter(True)
    options = rocksdict.Options(raw_mode=True)
    options.create_if_missing(True)
    options.set_block_based_table_factory(blocks)
    options.set_write_buffer_size(_MEMTABLE_BYTES)
    options.set_arena_block_size(128 << 10)
    options.set_memtable_prefix_bloom_ratio(0.01)
    options.set_memtable_whole_key_filtering(True)
    options.set_level_zero_file_num_compaction_trigger(8)
    options.set_compression_type(rocksdict.DBCompressionType.none())
    options.add_compact_on_deletion_collector_factory(16_384, 8192, 0.0)  # Lists would crawl over deleted keys.
    options.set_max_open_files(256)
    options.set_keep_log_file_num(2)
    options.set_stats_dump_period_sec(0)
    with _errors():
        return rocksdict.Rdict(str(path), options)


class Store:
    def __init__(self, db: rocksdict.Rdict, memory: Memory) -> None:
        self.directory = Path(db.path())
        self.unflushed_bytes = 0
        self._db = db
        self._memory = memory
        self._floors = {kind[0]: kind for kind in keys.TIMED}  # No key of a kind is below its floor.
        self._unlogged = rocksdict.WriteOptions()
        self._unlogged.disable_wal = True  # type: ignore[method-assign,assignment]
        memory.stores.add(self)

    def get(self, key: bytes) -> bytes | None:
        return self.get_many([key])[0]

    def get_many(self, wanted: list[bytes]) -> list[bytes | None]:
        with _errors():
            return cast(list[bytes | None], self._db.get(wanted))  # type: ignore[arg-type]

    def scan(self, prefix: bytes, start: bytes = b"") -> Generator[tuple[bytes, bytes]]:
        """The keys with a prefix and their values, in order, from `start` on. Finish with it before any await."""
        end = keys.end_of(prefix)
        floor = self._floors[prefix[0]] if prefix in keys.TIMED else prefix
        if floor >= end:
            return
        with _errors():
            bounds = rocksdict.ReadOptions()
            bounds.set_iterate_upper_bound(end)
            cursor = self._db.iter(bounds)
            cursor.seek(max(prefix, floor, start))
            if prefix in keys.TIMED and start <= floor:
                self._floors[prefix[0]] = min(cursor.key(), end) if cursor.valid() else end
            while cursor.valid() and (key := cursor.key()) < end:
                yield key, cursor.value()
                cursor.next()
            cursor.status()

    def read_from(self, start: bytes, size_bytes: int) -> dict[bytes, bytes]:
        """Keys of all kinds and their values, in order, until they have about this size."""
        found = {}
        for key, value in self.scan(b"", start):
            found[key] = value
            if (size_bytes := size_bytes - len(key) - len(value) - _MEMTABLE_BYTES_PER_KEY) <= 0:
                break
        return found

    def scan_back(self, kind: bytes, start: bytes) -> Iterator[tuple[bytes, bytes]]:
        """The keys of a timed kind and their values, from `start` down. Finish with it before any await."""
        # rocksdict's set_iterate_lower_bound sets the upper one. Stop at the first key, short of those deleted.
        if (first := next((key for key, _ in self.scan(kind)), None)) is None or start < first:
            return
        with _errors():
            cursor = self._db.iter()
            cursor.seek_for_prev(start)
            while cursor.valid():
                yield cursor.key(), cursor.value()
                if cursor.key() <= first:
                    return
                cursor.prev()
            cursor.status()

    def earliest_ms(self, kind: bytes) -> int | None:
        """No key of a timed kind has an earlier time. Reads nothing; exact after a scan."""
        floor = self._floors[kind[0]]
        return None if floor == keys.end_of(kind) else keys.time_of(floor)

    def is_empty(self) -> bool:
        return next(self.scan(b""), None) is None

    def mark(self) -> Mark | None:
        value = self.get(keys.MARK)
        return None if value is None else decode_mark(value)

    def position(self) -> Position | None:
        value = self.get(keys.POSITION)
        return None if value is None else decode_position(value)

    def apply(
        self, changes: Mapping[bytes, bytes | None], mark: Mark | None, timed: Iterable[bytes] = keys.TIMED
    ) -> None:
        """Write committed changes as one batch. `timed` are their new timed keys, if the caller knows them.

        RocksDB keeps no log of its own. What a crash loses, it loses with its mark, and the next restore replays.
        """
        batch = rocksdict.WriteBatch(raw_mode=True)
        put = batch.put
        for key, value in changes.items():
            if value is None:
                batch.delete(key)
            else:
                put(key, value)
        if mark is None:
            batch.delete(keys.MARK)
        else:
            put(keys.MARK, formats.encode(mark))
        self.unflushed_bytes += batch.size_in_bytes() + _MEMTABLE_BYTES_PER_KEY * len(changes)
        with _errors():
            self._db.write(batch, self._unlogged)
        floors = self._floors
        for key in timed:
            if key < floors[key[0]]:
                floors[key[0]] = key
        self._memory.trim_memtables()

    def flush(self, wait: bool = False) -> None:
        self.unflushed_bytes = 0
        with _errors():
            self._db.flush(wait)

    def close(self) -> None:
        self._memory.stores.discard(self)
        with _errors():
            self._db.close()
