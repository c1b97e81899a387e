"""Which of a large parent's named children have no archived result.

Asking the archive about each child would read a page for each, when results came out of order. A search reads each
page of results once instead, and then goes through the named children in steps. It may be kept while the parent grows.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from itertools import chain, count, islice

import numpy as np

from processor.messages import limits
from processor.rules import rolls
from processor.rules.parent import Archive, Children, Parent, Roll
from processor.state.index import HashIndex, Words

NUMBERS_PER_STEP = 1024
STEPS_PER_WINDOW = 1 << 14  # 2 MiB of bits. Each further window reads the pages again.
DECLARED_PAGES_PER_STEP = 7  # With the latest children, a place in a step has three digits.
_KEPT_WINDOWS = 16
_PAGES_PER_READ = 32

Spent = Callable[[], bool]
Found = dict[int, str]  # Children, by their place in a step.


class Search(ABC):
    def __init__(self, archive: Archive, parent_id: str) -> None:
        self._archive = archive
        self._parent_id = parent_id
        self._gaps: list[int] = []  # The steps before `_reached` that had a child missing. No other one ever will.
        self._reached = 0

    @abstractmethod
    def _read(self, parent: Parent, step: int) -> bool:
        """Take in some of the pages that the step needs. True if there may be more."""

    @abstractmethod
    def _unarchived(self, parent: Parent, step: int) -> Found | None:
        """None past the last step."""

    def steps(self, parent: Parent, start: int = 0) -> Iterator[tuple[int, Found]]:
        """Each step from `start` on, with its children that have no result. A step repeats, empty, while pages load."""
        for step in count(start):
            while parent.archived and self._read(parent, step):
                yield step, {}
            if (found := self._unarchived(parent, step)) is None:
                return
            yield step, {at: child for at, child in found.items() if not parent.holds_result(child)}

    def prepare(self, parent: Parent, spent: Spent) -> bool:
        """Search on, until `unreported` can list the first children from few steps, or until the time is spent."""
        if len(self._gaps) >= limits.LISTED_CHILDREN:
            return True
        for taken, (step, found) in enumerate(self.steps(parent, self._reached)):
            self._reached = step
            if found and step not in self._gaps:
                self._gaps.append(step)
            if max(len(found), len(self._gaps)) >= limits.LISTED_CHILDREN:
                break
            if taken and spent():  # The last step reached is always taken again: it may have grown.
                return False
        return True

    def unreported(self, parent: Parent) -> Iterator[str]:
        for gap in [step for step in self._gaps if step < self._reached]:
            for step, found in self.steps(parent, gap):
                if step > gap:
                    break
                yield from found.values()
        for _, found in self.steps(parent, self._reached):
            yield from found.values()

    def _new_pages(self, parent: Parent, pages_read: dict[Roll, int]) -> tuple[list[Children], bool]:
        """The next pages of results, and whether there may be more."""
        pages: list[Children] = []
        for roll, done in pages_read.items():
            more = list(islice(self._archive.pages(self._parent_id, parent, roll, done), _PAGES_PER_READ - len(pages)))
            pages_read[roll] += len(more)
            pages += more
        return pages, len(pages) == _PAGES_PER_READ


def _none_read() -> dict[Roll, int]:
    return {Roll.SUCCESSES: 0, Roll.FAILURES: 0}


class NumberedSearch(Search):
    """Keeps a bit for each number."""

    def __init__(self, archive: Archive, parent_id: str) -> None:
        super().__init__(archive, parent_id)
        self._windows: dict[int, tuple[np.ndarray, dict[Roll, int]]] = {}

    def _read(self, parent: Parent, step: int) -> bool:
        window, size = step // STEPS_PER_WINDOW, STEPS_PER_WINDOW * NUMBERS_PER_STEP
        if window not in self._windows:
            if len(self._windows) == _KEPT_WINDOWS:
                del self._windows[next(iter(self._windows))]
            self._windows[window] = np.zeros(size // 8, np.uint8), _none_read()
        bits, pages_read = self._windows[window]
        pages, more = self._new_pages(parent, pages_read)
        if pages:
            places = np.fromiter(map(int, chain.from_iterable(pages)), np.int64)
            places -= rolls.numbers(parent).start + window * size
            places = places[(places >= 0) & (places < size)]
            np.bitwise_or.at(bits, places >> 3, (1 << (places & 7)).astype(np.uint8))
        return more

    def _unarchived(self, parent: Parent, step: int) -> Found | None:
        if not (numbers := rolls.numbers(parent)[step * NUMBERS_PER_STEP : (step + 1) * NUMBERS_PER_STEP]):
            return None
        places: range | list[int] = range(len(numbers))
        if parent.archived:
            bits, _ = self._windows[step // STEPS_PER_WINDOW]
            first = step % STEPS_PER_WINDOW * NUMBERS_PER_STEP // 8
            seen = np.unpackbits(bits[first : first + NUMBERS_PER_STEP // 8], count=len(numbers), bitorder="little")
            places = np.flatnonzero(seen == 0).tolist()
        return {at: str(numbers[at]) for at in places}


class DeclaredSearch(Search):
    """Keeps a 64-bit hash of each child with a result. A collision could leave a name out, but never alter a count."""

    def __init__(self, archive: Archive, parent_id: str, reported: HashIndex) -> None:
        super().__init__(archive, parent_id)
        self._reported = reported
        self._pages_read = _none_read()

    def _read(self, parent: Parent, step: int) -> bool:
        pages, more = self._new_pages(parent, self._pages_read)
        if pages:
            self._reported.add_whole(_hashes(list(chain.from_iterable(pages))))
        return more

    def _unarchived(self, parent: Parent, step: int) -> Found | None:
        first = step * DECLARED_PAGES_PER_STEP
        if first > (parent.archived[Roll.DECLARED] if parent.archived else 0):
            return None
        pages = rolls.pages(self._archive, self._parent_id, parent, Roll.DECLARED, first)
        children = list(chain.from_iterable(islice(pages, DECLARED_PAGES_PER_STEP)))
        return {at: children[at] for at in np.flatnonzero(~self._reported.holds_whole(_hashes(children))).tolist()}


def _hashes(children: list[str]) -> Words:
    return np.fromiter(map(hash, children), np.int64, len(children)).view(np.uint64)
