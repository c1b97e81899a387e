"""Which of a parent's numbered children have no result.

Asking the archive about each number reads a page for each child when results came out of order. This reads each
page once, into a bit for each number.
"""

from collections.abc import Iterator
from itertools import chain, islice

import numpy as np

from processor.rules.parent import Archive, Parent, Roll

NUMBERS_PER_STEP = 1024
STEPS_PER_WINDOW = 1 << 14  # 2 MiB of bits. Each further window reads the pages again.
_PAGES_PER_STEP = 32


class Tally:
    """For one parent. It may be kept while the parent grows, and then reads only the new pages."""

    def __init__(self) -> None:
        self._window: range | None = None

    def unreported(
        self, archive: Archive | None, parent_id: str, parent: Parent, start: int = 0
    ) -> Iterator[tuple[int, dict[int, str]]]:
        """Each step from `start` on, with its children by index. A step repeats, empty, while pages load."""
        first = parent.numbered_from or 0
        end = parent.highest_number + 1 if parent.expected is None else first + parent.expected
        for step, low in enumerate(range(first + start * NUMBERS_PER_STEP, end, NUMBERS_PER_STEP), start):
            size = min(NUMBERS_PER_STEP, end - low)
            indexes: range | list[int] = range(size)
            if archive is not None and parent.archived is not None:
                skipped = step % STEPS_PER_WINDOW * NUMBERS_PER_STEP
                window = range(low - skipped, low - skipped + STEPS_PER_WINDOW * NUMBERS_PER_STEP)
                while self._read(archive, parent_id, parent, window):
                    yield step, {}
                bits = np.unpackbits(
                    self._bits[skipped // 8 : (skipped + NUMBERS_PER_STEP) // 8], count=size, bitorder="little"
                )
                indexes = np.flatnonzero(bits == 0).tolist()
            named = ((index, str(low + index)) for index in indexes)
            yield step, {at: name for at, name in named if name not in parent.successes and name not in parent.failures}

    def _read(self, archive: Archive, parent_id: str, parent: Parent, window: range) -> bool:
        """Take in some pages. True if there may be more."""
        if window != self._window:
            self._window, self._bits = window, np.zeros(len(window) // 8, np.uint8)
            self._pages_read = {Roll.SUCCESSES: 0, Roll.FAILURES: 0}
        for roll, done in self._pages_read.items():
            if pages := list(islice(archive.pages(parent_id, parent, roll, done), _PAGES_PER_STEP)):
                places = np.fromiter(map(int, chain.from_iterable(pages)), np.int64) - window.start
                places = places[(places >= 0) & (places < len(window))]
                np.bitwise_or.at(self._bits, places >> 3, (1 << (places & 7)).astype(np.uint8))
                self._pages_read[roll] += len(pages)
                if len(pages) == _PAGES_PER_STEP:
                    return True
        return False
