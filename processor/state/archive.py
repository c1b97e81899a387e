"""The children of large parents, in pages that are written once. Long metadata is written once too.

A parent's record holds its few latest children. When they outgrow it, they are appended as pages. To find a child
there, the hash index names the pages that may hold it, and the page itself decides: a hash never rules a result in.
Only a long roll of declared children is spared that read, which every result would need: two hashes must agree instead.
"""

import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, compress, count, islice, repeat

import numpy as np

from processor.rules import rolls
from processor.rules.parent import Children, Parent, Roll
from processor.state import formats, keys
from processor.state.index import HashIndex, Words
from processor.state.missing import DeclaredSearch, NumberedSearch, Search, Spent
from processor.state.store import Changes, StoreDamaged

INLINE_CHILDREN = 32
INLINE_REASON_CHARACTERS = 2048
INLINE_METADATA_BYTES = 128
PAGE_CHILDREN = 128
PAGE_REASON_CHARACTERS = 16_384
PAGES_PER_STEP = 1024  # Indexed in one go; results for other parents go on in between.
RECALLED_PER_STEP = 8192  # Each child may cost the read of a page. A record is never split.
SEARCH_SECONDS_PER_STEP = 0.03
INDEXED_PARENTS = 100_000
FEW_PAGES = 8  # Past INDEXED_PARENTS, a parent with no more than these is not indexed: all its pages are read.
LONG_DECLARED_PAGES = 64
_PAGES_PER_READ = 64
_SPARE_ENTRIES = 1 << 18
_KEPT_SEARCHES = 4
_ROLLS = tuple(Roll)
_SALT, _ENTRIES = len(Roll), len(Roll) + 1  # In a parent's notes, after the pages of each roll that are indexed.

Read = Callable[[list[bytes]], list[bytes | None]]
_Page = tuple[str, int, int]  # Parent ID, roll and number.


def child_hashes(pairs: Iterable[tuple[str, str]]) -> Words:
    """Python's own hash: keyed anew in each process, so no input can be made to collide."""
    return np.fromiter(map(hash, pairs), np.int64).view(np.uint64)


def _whole_hashes(salted: Iterable[tuple[int, str]]) -> Words:
    """Of the child with its salt before it, so that they share nothing with the index's hashes."""
    return np.fromiter((hash(f"{salt} {child}") for salt, child in salted), np.int64).view(np.uint64)


def budget(seconds: float) -> Spent:
    """Counts this thread's CPU time, so that a busy machine does not cut a step short."""
    end = time.thread_time() + seconds
    return lambda: time.thread_time() > end


def reason_characters(failures: Children) -> int:
    return sum(map(len, filter(None, failures.values())))


class PagedArchive:
    def __init__(self, read: Read, new_index: Callable[[], HashIndex]) -> None:
        self._read = read
        self._new_index = new_index
        self._index = new_index()
        self._indexed: dict[str, list[int]] = {}
        self._declared = new_index()  # Whole hashes, each salted anew for a parent, which may have an earlier one's ID.
        self._salts = count()
        self._released = 0
        self._hashes: list[Words] = []
        self._numbers: list[int] = []
        self._sizes: list[int] = []
        self._searches: dict[str, Search] = {}
        self._look_ups: dict[str, Search] = {}  # Apart, since they must see committed pages only.
        self._surveyed: dict[str, list[int]] = {}  # Pages of each roll.
        self._spent: Spent | None = None

    def cut(self, parent_id: str, parent: Parent, changes: Changes) -> None:
        """Move each roll that has outgrown the parent's record to new pages."""
        for roll in _ROLLS:
            held = parent.roll(roll)
            characters = reason_characters(held) if roll is Roll.FAILURES else 0
            if len(held) <= INLINE_CHILDREN and characters <= INLINE_REASON_CHARACTERS:
                continue
            if parent.archived is None:
                parent.archived = [0] * len(Roll)
                self.release(parent_id)  # Whatever is known under this ID is of an earlier parent.
            children = list(held)
            reasons = list(held.values()) if roll is Roll.FAILURES else None
            size = PAGE_CHILDREN
            if reasons and characters > PAGE_REASON_CHARACTERS:
                size = min(size, PAGE_REASON_CHARACTERS // max(map(len, filter(None, reasons))))
            first, pages = parent.archived[roll], []
            for start in range(0, len(children), size):
                pages.append(children[start : start + size])
                page: formats.Page = pages[-1], reasons and reasons[start : start + size]
                changes[keys.page(parent_id, roll, parent.archived[roll])] = formats.encode(page)
                parent.archived[roll] += 1
            held.clear()
            if parent.closed_by is None and (progress := self._admit(parent_id, parent)) and progress[roll] == first:
                self._note(parent_id, roll, pages)

    def catch_up(self, parent_id: str, parent: Parent, most_pages: int) -> int:
        """Index some of the parent's pages that are not indexed yet, and say how many."""
        if (progress := self._admit(parent_id, parent)) is None:
            return 0
        done = 0
        for roll, pages in zip(_ROLLS, parent.archived or (), strict=False):
            if progress[roll] < pages and done < most_pages:
                numbers = range(progress[roll], min(pages, progress[roll] + most_pages - done))
                values = self._values([(parent_id, roll, number) for number in numbers])
                self._note(parent_id, roll, [formats.decode_page(value)[0] for value in values])
                done += len(numbers)
        return done

    def find(self, pairs: Sequence[tuple[str, str]], parents: dict[str, Parent]) -> Iterator[tuple[Roll, str, str]]:
        """Each roll on which a pair of parent ID and child is archived. The parents must be caught up."""
        candidates, declared = self._candidates(pairs, parents)
        if declared:
            salted = ((self._indexed[parent_id][_SALT], child) for (parent_id, _, _), child in declared)
            is_sure = self._declared.holds_whole(_whole_hashes(salted))
            yield from ((Roll.DECLARED, page[0], child) for page, child in compress(declared, is_sure.tolist()))
            for page, child in compress(declared, (~is_sure).tolist()):
                candidates[page].append(child)
        pages = sorted(candidates)  # Neighbours share the store's blocks.
        for page, value in zip(pages, self._values(pages), strict=True):
            children = candidates[page]
            if len(children) > 1 or children[0].encode() in value:
                ids, _ = formats.decode_page(value)
                held = ids if len(children) < 8 else set(ids)
                for child in children:
                    if child in held:
                        yield _ROLLS[page[1]], page[0], child

    def _candidates(
        self, pairs: Sequence[tuple[str, str]], parents: dict[str, Parent]
    ) -> tuple[dict[_Page, list[str]], list[tuple[_Page, str]]]:
        """The children that each page may hold, and apart from them those on a long roll of declared ones."""
        candidates: dict[_Page, list[str]] = defaultdict(list)
        declared = []
        if len(self._indexed) >= INDEXED_PARENTS:
            for parent_id, child in pairs:
                if parent_id not in self._indexed:
                    for roll, pages in enumerate(parents[parent_id].archived or ()):
                        for page in range(pages):
                            candidates[parent_id, roll, page].append(child)
            pairs = [pair for pair in pairs if pair[0] in self._indexed]
        self._add_noted()
        for index, number in self._index.find(child_hashes(pairs)):
            parent_id, child = pairs[index]
            page, roll = divmod(number, len(Roll))
            if (archived := parents[parent_id].archived) and page < archived[roll]:
                if page >= LONG_DECLARED_PAGES and roll == Roll.DECLARED:
                    declared.append(((parent_id, roll, page), child))
                else:
                    candidates[parent_id, roll, page].append(child)
        return candidates, declared

    def release(self, parent_id: str) -> None:
        """Forget what memory holds of the parent. It is read again when it is needed."""
        self._searches.pop(parent_id, None)
        self._look_ups.pop(parent_id, None)
        self._surveyed.pop(parent_id, None)
        if progress := self._indexed.pop(parent_id, None):
            self._released += progress[_ENTRIES]

    def tidy(self) -> None:
        """Bound the notes, and start afresh once the index is mostly dead weight."""
        self._add_noted()
        if len(self._indexed) > 2 * INDEXED_PARENTS:
            for parent_id in list(islice(self._indexed, 0, None, 8)):
                self.release(parent_id)
        if 2 * self._released > self._index.entries + _SPARE_ENTRIES:
            self._index.clear()
            self._declared.clear()
            self._indexed.clear()
            self._released = 0

    def look_up(self, parent_id: str, parent: Parent) -> Search:
        """A search for a committed parent's missing children. It is kept between requests."""
        return self._search(self._look_ups, parent_id, parent)

    def begin_step(self) -> None:
        self._spent = None

    # What the rules ask.

    def pages(self, parent_id: str, parent: Parent, roll: Roll, start: int = 0) -> Iterator[Children]:
        for number in range(start, parent.archived[roll] if parent.archived else 0):
            [value] = self._values([(parent_id, roll, number)])
            ids, reasons = formats.decode_page(value)
            yield dict(zip(ids, reasons or repeat(None), strict=False))

    def metadata(self, parent_id: str) -> bytes:
        [value] = self._read([keys.metadata(parent_id)])
        if value is None:
            raise StoreDamaged("a parent's metadata is missing")
        return value

    def unreported(self, parent_id: str, parent: Parent) -> Iterator[str]:
        return self._search(self._searches, parent_id, parent).unreported(parent)

    def prepare_unreported(self, parent_id: str, parent: Parent) -> bool:
        self._spent = self._spent or budget(SEARCH_SECONDS_PER_STEP)
        return self._search(self._searches, parent_id, parent).prepare(parent, self._spent)

    def survey(self, parent_id: str, parent: Parent) -> bool:
        self._spent = self._spent or budget(SEARCH_SECONDS_PER_STEP)
        done = self._surveyed.setdefault(parent_id, [0] * len(Roll))
        for roll in (Roll.SUCCESSES, Roll.FAILURES):
            for page in self.pages(parent_id, parent, roll, done[roll]) if parent.unnumbered is None else ():
                rolls.note_numbers(parent, page)
                done[roll] += 1
                if self._spent():
                    return False
        del self._surveyed[parent_id]
        return True

    def _search(self, kept: dict[str, Search], parent_id: str, parent: Parent) -> Search:
        search = kept.pop(parent_id, None) or (
            DeclaredSearch(self, parent_id, self._new_index())
            if parent.numbered_from is None
            else NumberedSearch(self, parent_id)
        )
        if parent.archived and not parent.forgotten:
            kept[parent_id] = search
            if len(kept) > _KEPT_SEARCHES:
                del kept[next(iter(kept))]
        return search

    def _admit(self, parent_id: str, parent: Parent) -> list[int] | None:
        """How far the parent is indexed, or None if it stays out of the index."""
        if parent_id not in self._indexed:
            if len(self._indexed) >= INDEXED_PARENTS and sum(parent.archived or ()) <= FEW_PAGES:
                return None
            self._indexed[parent_id] = [0] * len(Roll) + [next(self._salts), 0]
        return self._indexed[parent_id]

    def _values(self, pages: Iterable[_Page]) -> Iterator[bytes]:
        wanted = (keys.page(*page) for page in pages)
        while some := list(islice(wanted, _PAGES_PER_READ)):
            for value in self._read(some):
                if value is None:
                    raise StoreDamaged("a page of children is missing")
                yield value

    def _note(self, parent_id: str, roll: Roll, pages: list[list[str]]) -> None:
        progress = self._indexed[parent_id]
        self._hashes.append(child_hashes(zip(repeat(parent_id), chain.from_iterable(pages))))
        self._numbers += (page * len(Roll) + roll for page in range(progress[roll], progress[roll] + len(pages)))
        self._sizes += map(len, pages)
        progress[roll] += len(pages)
        if roll is Roll.DECLARED and progress[roll] > LONG_DECLARED_PAGES:
            self._declared.add_whole(_whole_hashes(zip(repeat(progress[_SALT]), chain.from_iterable(pages))))
        progress[_ENTRIES] += len(self._hashes[-1])
        if len(self._numbers) >= PAGES_PER_STEP:
            self._add_noted()

    def _add_noted(self) -> None:
        if self._hashes:
            self._index.add(np.concatenate(self._hashes), np.repeat(np.array(self._numbers, np.uint64), self._sizes))
            self._hashes, self._numbers, self._sizes = [], [], []
