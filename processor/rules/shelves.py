"""The ordered lists that a parent may have beside its own record. Any of them may be far too long to load whole."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Generic, Protocol, TypeVar

from msgspec import Struct
from sortedcontainers import SortedDict

from processor.messages.decoding import Decoded
from processor.messages.notices import NO_SHARE, Notice, Share
from processor.messages.outputs import Repaired
from processor.messages.records import Record
from processor.messages.statuses import Status
from processor.rules.parent import Archive, Place

T = TypeVar("T")

Kept = tuple[Record, Decoded | Notice]


class Joined(Struct, array_like=True, gc=False):
    """A parent below, as it last reported."""

    linked_ms: int
    share: Share = NO_SHARE  # None at all while its link is still among its held records.
    due_ms: int | None = None
    counted_as: Status | None = None
    unanswered: int = 0  # Orders for an earlier deadline. Meanwhile it counts as due at once.
    latest_ms: int = 0  # The time of its latest step.


class Revised(Struct, array_like=True, gc=False):
    """The result that stands for a child with a revision."""

    revision: int
    status: Status
    reason: str | None


class Shelf(Protocol[T]):
    """Each parent's items, in the order of their places."""

    def get(self, parent_id: str, place: Place) -> T | None: ...
    def put(self, parent_id: str, place: Place, item: T) -> None: ...
    def remove(self, parent_id: str, place: Place) -> None: ...
    def scan(self, parent_id: str, start: Place) -> Iterator[tuple[Place, T]]:
        """Finish with it before the shelf changes."""

    def first(self, parent_id: str, start: Place) -> Place | None: ...


class MemoryShelf(Generic[T]):
    def __init__(self) -> None:
        self._items = SortedDict()

    def get(self, parent_id: str, place: Place) -> T | None:
        item: T | None = self._items.get((parent_id, place))
        return item

    def put(self, parent_id: str, place: Place, item: T) -> None:
        self._items[parent_id, place] = item

    def remove(self, parent_id: str, place: Place) -> None:
        del self._items[parent_id, place]

    def scan(self, parent_id: str, start: Place) -> Iterator[tuple[Place, T]]:
        return ((key[1], self._items[key]) for key in self._items.irange((parent_id, start), (parent_id + "\0",)))

    def first(self, parent_id: str, start: Place) -> Place | None:
        return next((place for place, _ in self.scan(parent_id, start)), None)


@dataclass(frozen=True)
class Shelves:
    """All that is kept beside the parents' own records."""

    held: Shelf[Kept] = field(default_factory=MemoryShelf)  # By time, then by arrival.
    joined: Shelf[Joined] = field(default_factory=MemoryShelf)  # By ID alone, with the time 0.
    due: Shelf[bool] = field(default_factory=MemoryShelf)  # The joined parents that have something due, by when.
    revised: Shelf[Revised] = field(default_factory=MemoryShelf)  # By ID alone.
    history: Shelf[Repaired] = field(default_factory=MemoryShelf)  # By number.
    archive: Archive | None = None
