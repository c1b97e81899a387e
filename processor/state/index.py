"""A compact map from hashes to small numbers, for the children that are not in memory.

An entry is 64 bits: the top 33 of the hash, then the number. Entries sit in a few sorted runs behind a Bloom
filter. Over the memory budget, runs move to unnamed files and are paged in as they are read. Nothing here is stored.
"""

import mmap
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from processor.state.memory import Memory

Words = NDArray[np.uint64]

_NUMBER_BITS = np.uint64(31)
_NUMBER_MASK = np.uint64((1 << 31) - 1)
_ONE, _SIX_BITS, _MIX = np.uint64(1), np.uint64(63), np.uint64(0x9E3779B97F4A7C15)
_RUN_ENTRIES = 1 << 21  # Bounds the memory that a merge needs.
_FILTER_STEP = 1 << 16
_ENTRIES_PER_FILTER_WORD = 6


class HashIndex:
    def __init__(self, directory: Path, memory: Memory) -> None:
        self._directory = directory
        self._memory = memory
        self.clear()
        memory.derived.add(self)

    def clear(self) -> None:
        self.entries = self.size_bytes = 0
        self._runs: list[Words] = []
        self._files: list[mmap.mmap] = []  # Behind the first runs.
        self._filter: Words = np.zeros(1 << 10, np.uint64)

    def add(self, hashes: Words, numbers: Words) -> None:
        run = (hashes & ~_NUMBER_MASK) | numbers
        run.sort()
        self.entries += len(run)
        self._grow_filter()
        self._admit(run)
        self._merge(run)

    def _merge(self, run: Words) -> None:
        while self._runs and len(self._runs[-1]) < min(2 * len(run), _RUN_ENTRIES - len(run)):
            run = np.concatenate((self._runs.pop(), run))
            run.sort(kind="stable")  # Finds the two sorted halves, and merges them.
        del self._files[len(self._runs) :]
        self._runs.append(run)
        self._measure()

    def find(self, hashes: Words) -> Iterator[tuple[int, int]]:
        """Candidates: each is an index into `hashes`, with a number that was added under a like hash."""
        wanted = hashes & ~_NUMBER_MASK
        words, bits = self._places(wanted)
        passed = np.flatnonzero(self._filter[words] & bits == bits)
        if not len(passed):
            return
        passed = passed[wanted[passed].argsort()]  # Searches in order find the same memory at hand.
        wanted = wanted[passed]
        self._measure()
        for run in self._runs:
            indexes, left, at = passed, wanted, run.searchsorted(wanted)
            while len(indexes):
                entries = run.take(at, mode="clip")
                hit = np.flatnonzero((entries & ~_NUMBER_MASK == left) & (at < len(run)))
                indexes, left, at = indexes[hit], left[hit], at[hit] + 1
                yield from zip(indexes.tolist(), (entries[hit] & _NUMBER_MASK).tolist(), strict=True)

    def add_whole(self, hashes: Words) -> None:
        """Use the index as a set of whole hashes, with no filter, since most that it is asked about are there."""
        self.entries += len(hashes)
        self._merge(np.sort(hashes))
        self._memory.trim_derived()

    def holds_whole(self, hashes: Words) -> NDArray[np.bool_]:
        held, order = np.zeros(len(hashes), np.bool_), hashes.argsort()
        hashes = hashes[order]  # In order, the searches share the processor's cache.
        for run in self._runs:
            held[order] |= run.take(run.searchsorted(hashes), mode="clip") == hashes
        self._measure()
        self._memory.trim_derived()
        return held

    def shrink(self) -> None:
        for place in range(len(self._files), len(self._runs)):
            with tempfile.TemporaryFile(dir=self._directory) as file:
                file.write(self._runs[place].data)
                file.flush()
                self._files.append(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
            self._runs[place] = np.frombuffer(self._files[place], np.uint64)
        for mapped in self._files:
            mapped.madvise(mmap.MADV_DONTNEED)
        self.size_bytes = self._filter.nbytes

    def _measure(self) -> None:
        self.size_bytes = self._filter.nbytes + 8 * self.entries

    def _places(self, entries: Words) -> tuple[NDArray[np.intp], Words]:
        """Each entry's word in the filter, and its three bits there."""
        hashes = entries >> _NUMBER_BITS
        mixed = hashes * _MIX
        bits = _ONE << (mixed >> np.uint64(58))
        bits |= _ONE << ((mixed >> np.uint64(52)) & _SIX_BITS)
        bits |= _ONE << ((mixed >> np.uint64(46)) & _SIX_BITS)
        return ((hashes * np.uint64(len(self._filter))) >> np.uint64(33)).astype(np.intp), bits

    def _admit(self, run: Words) -> None:
        for start in range(0, len(run), _FILTER_STEP):
            np.bitwise_or.at(self._filter, *self._places(run[start : start + _FILTER_STEP]))

    def _grow_filter(self) -> None:
        if self.entries <= len(self._filter) * _ENTRIES_PER_FILTER_WORD:
            return
        # Filters cannot be paged out, so together they stay within a third of the share. A full one only passes more.
        others = sum(user._filter.nbytes for user in self._memory.derived if isinstance(user, HashIndex))
        words = min(self.entries // 2, (self._memory.derived_bytes // 3 - others) // 8 + len(self._filter))
        if words > 1.5 * len(self._filter):
            self._filter = np.zeros(words, np.uint64)
            for run in self._runs:
                self._admit(run)
