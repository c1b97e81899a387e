"""The children of large parents, in pages that are written once.

A parent's record holds its few latest children. When they outgrow it, they are appended as pages. To find a child
there, the hash index names the pages that may hold it, and the page itself decides: a hash never rules a child in.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, repeat

import numpy as np

from processor.rules.parent import Children, Parent, Roll
from processor.rules.tally import Tally
from processor.state import formats, keys
from processor.state.index import HashIndex, Words
from processor.state.store import Changes, StoreDamaged

INLINE_CHILDREN = 32
PAGE_CHILDREN = 128
PAGES_PER_STEP = 1024  # Indexed in one go; results for other parents go on in between.
INDEXED_PARENTS = 100_000
_SPARE_ENTRIES = 1 << 18
_ROLLS = tuple(Roll)

Read = Callable[[list[bytes]], list[bytes | None]]


def child_hashes(pairs: Iterable[tuple[str, str]]) -> Words:
    """Python's own hash: keyed anew in each process, so no input can be made to collide."""
    return np.fromiter(map(hash, pairs), np.int64).view(np.uint64)


class PagedArchive:
    def __init__(self, read: Read, index: HashIndex) -> None:
        self.tallies: dict[str, Tally] = {}  # Of committed pages only: look-ups keep them between requests.
        self._read = read
        self._index = index
        self._indexed: dict[str, list[int]] = {}  # Pages of each roll in the index, then the children on them.
        self._released = 0
        self._hashes: list[Words] = []
        self._numbers: list[int] = []
        self._sizes: list[int] = []

    def cut(self, parent_id: str, parent: Parent, changes: Changes) -> None:
        """Move each roll that has outgrown the parent's record to new pages."""
        for roll in _ROLLS:
            held = parent.roll(roll)
            if len(held) <= INLINE_CHILDREN:
                continue
            if parent.archived is None:
                parent.archived = [0] * len(Roll)
            children = list(held)
            reasons = list(held.values()) if roll is Roll.FAILURES else None
            first, pages = parent.archived[roll], []
            for start in range(0, len(children), PAGE_CHILDREN):
                pages.append(children[start : start + PAGE_CHILDREN])
                page: formats.Page = pages[-1], reasons and reasons[start : start + PAGE_CHILDREN]
                changes[keys.page(parent_id, roll, parent.archived[roll])] = formats.encode(page)
                parent.archived[roll] += 1
            held.clear()
            if parent.closed_by is None and self._progress(parent_id)[roll] == first:
                self._note(parent_id, roll, pages)

    def catch_up(self, parent_id: str, parent: Parent, most_pages: int) -> int:
        """Index some of the parent's pages that are not indexed yet, and say how many."""
        done, progress = 0, self._progress(parent_id)
        for roll, pages in zip(Roll, parent.archived or (), strict=False):
            if progress[roll] < pages and done < most_pages:
                numbers = range(progress[roll], min(pages, progress[roll] + most_pages - done))
                self._note(parent_id, roll, [ids for ids, _ in self._pages([(parent_id, roll, n) for n in numbers])])
                done += len(numbers)
        if done:
            self._settle()
        return done

    def find(self, pairs: Sequence[tuple[str, str]], parents: dict[str, Parent]) -> Iterator[tuple[Roll, str, str]]:
        """Each roll on which a pair of parent ID and child is archived. The parents must be caught up."""
        self._settle()
        candidates = defaultdict(list)
        for index, number in self._index.find(child_hashes(pairs)):
            parent_id, child = pairs[index]
            page, roll = divmod(number, len(Roll))
            if (archived := parents[parent_id].archived) and page < archived[roll]:
                candidates[parent_id, roll, page].append(child)
        for (parent_id, roll, page), (ids, _) in zip(candidates, self._pages(list(candidates)), strict=True):
            children = candidates[parent_id, roll, page]
            held = ids if len(children) < 4 else set(ids)
            for child in children:
                if child in held:
                    yield Roll(roll), parent_id, child

    def release(self, parent_id: str) -> None:
        """The parent is unlikely to be asked about again."""
        self.tallies.pop(parent_id, None)
        if progress := self._indexed.pop(parent_id, None):
            self._released += progress[-1]

    def tidy(self) -> None:
        """Start afresh once the index is mostly dead weight. Parents come back when they are next touched."""
        self._settle()
        if 2 * self._released > self._index.entries + _SPARE_ENTRIES or len(self._indexed) > INDEXED_PARENTS:
            self._index.clear()
            self._indexed.clear()
            self._released = 0

    def pages(self, parent_id: str, parent: Parent, roll: Roll, start: int = 0) -> Iterator[Children]:
        for number in range(start, parent.archived[roll] if parent.archived else 0):
            [(ids, reasons)] = self._pages([(parent_id, roll, number)])
            yield dict(zip(ids, reasons or repeat(None), strict=False))

    def counted(self, parent_id: str, parent: Parent, children: Sequence[str]) -> set[str]:
        """Those of the children that have an archived result."""
        while self.catch_up(parent_id, parent, PAGES_PER_STEP):
            pass
        found = self.find([(parent_id, child) for child in children], {parent_id: parent})
        return {child for roll, _, child in found if roll is not Roll.DECLARED}

    def _progress(self, parent_id: str) -> list[int]:
        return self._indexed.setdefault(parent_id, [0] * (len(Roll) + 1))

    def _pages(self, places: list[tuple[str, int, int]]) -> Iterator[formats.Page]:
        for value in self._read([keys.page(*place) for place in places]) if places else ():
            if value is None:
                raise StoreDamaged("a page of children is missing")
            yield formats.decode_page(value)

    def _note(self, parent_id: str, roll: Roll, pages: list[list[str]]) -> None:
        progress = self._progress(parent_id)
        self._hashes.append(child_hashes(zip(repeat(parent_id), chain.from_iterable(pages))))
        self._numbers += (page * len(Roll) + roll for page in range(progress[roll], progress[roll] + len(pages)))
        self._sizes += map(len, pages)
        progress[roll] += len(pages)
        progress[-1] += len(self._hashes[-1])

    def _settle(self) -> None:
        if self._hashes:
            self._index.add(np.concatenate(self._hashes), np.repeat(np.array(self._numbers, np.uint64), self._sizes))
            self._hashes, self._numbers, self._sizes = [], [], []
