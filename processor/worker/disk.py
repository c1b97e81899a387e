"""A worker's part of the data directory, with one RocksDB for each partition that it has a replica of."""

import fcntl
import itertools
import re
import shutil
import time
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import IO

from processor.kafka.errors import Fatal
from processor.state.memory import Memory
from processor.state.store import Store, StoreError, open_rocksdb
from processor.worker.patches.faust_parts import Table

_REPLICA = re.compile(r"parents(?:-(\d+))?\.db")


def unusable(error: Exception) -> Fatal:
    return Fatal(f"the data directory cannot be used ({error}); make room, or fix its permissions")


class Disk:
    def __init__(self, root: Path, table: Table, memory: Memory) -> None:
        self._root = root
        self._table = table
        self._memory = memory
        self._lock: IO[bytes] | None = None

    def claim(self) -> list[int]:
        """Take the first directory that no other process has. Returns the partitions that it holds."""
        for directory in map(self._directory, itertools.count(1)):
            if (lock := _try_lock(directory)) is not None:
                break
        self._lock = lock
        self._table.place(directory)
        return list(_replicas(directory))

    def release(self) -> None:
        if self._lock is not None:
            self._lock.close()

    def abandoned(self, seconds: float) -> Iterator[tuple[int, Path]]:
        """Replicas that other processes left beside this one's so long ago. Each is locked while it is yielded."""
        for directory in [self._root, *self._root.glob("worker-*")]:
            if (lock := _try_lock(directory)) is not None:
                with lock:
                    replicas = _replicas(directory).items()
                    yield from ((n, path) for n, path in replicas if time.time() - path.stat().st_mtime >= seconds)

    def _directory(self, nth: int) -> Path:
        return self._root if nth == 1 else self._root / f"worker-{nth}"

    def path(self, number: int) -> Path:
        return self._table.partition_path(number)

    def open(self, number: int) -> Store:
        return Store(self._table.open_partition(number, partial(open_rocksdb, memory=self._memory)), self._memory)

    def close(self, number: int, store: Store) -> None:
        self._table.forget_partition(number)
        with suppress(StoreError):  # What could not be flushed is replayed.
            store.close()

    def remove(self, number: int) -> None:
        with suppress(FileNotFoundError):
            shutil.rmtree(self.path(number))


def _try_lock(directory: Path) -> IO[bytes] | None:
    directory.mkdir(parents=True, exist_ok=True)
    lock = (directory / "lock").open("ab")
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        lock.close()
        return None
    return lock


def _replicas(directory: Path) -> dict[int, Path]:
    return {int(name[1] or 0): path for path in directory.iterdir() if (name := _REPLICA.fullmatch(path.name))}
