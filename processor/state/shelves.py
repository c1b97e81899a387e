"""The rules' shelves in the store. What is not committed yet lies over what is."""

import heapq
from collections.abc import Callable, Iterator
from contextlib import closing
from itertools import chain, groupby, islice
from operator import itemgetter
from typing import Generic, TypeVar

from sortedcontainers import SortedDict

from processor.messages.routed import decode_routed
from processor.rules.parent import Archive, Place
from processor.rules.shelves import Kept, Shelves
from processor.state import formats, keys
from processor.state.store import Changes, Store

T = TypeVar("T")

_ENTRY_BYTES = 200


class Overlay:
    """The store's keys in order, as they will be after the commit in flight and the next one."""

    def __init__(self, store: Store) -> None:
        self.size_bytes = 0
        self._store = store
        self._working = SortedDict()
        self._in_flight = SortedDict()

    def get(self, key: bytes) -> bytes | None:
        for layer in (self._working, self._in_flight):
            if key in layer:
                value: bytes | None = layer[key]
                return value
        return self._store.get(key)

    def set(self, key: bytes, value: bytes | None) -> None:
        self._working[key] = value
        self.size_bytes += len(key) + len(value or b"") + _ENTRY_BYTES

    def scan(self, prefix: bytes, start: bytes) -> Iterator[tuple[bytes, bytes]]:
        layers = [_between(layer, start, keys.end_of(prefix)) for layer in (self._working, self._in_flight)]
        with closing(self._store.scan(prefix, start)) as stored:
            for key, versions in groupby(heapq.merge(*layers, stored, key=itemgetter(0)), itemgetter(0)):
                if (value := next(versions)[1]) is not None:
                    yield key, value

    def clear(self, kinds: tuple[bytes, ...], parent_id: str, most: int) -> int:
        """Delete some of a parent's keys of these kinds, and say how many."""
        scans = (self.scan(prefix := keys.shelf(kind, parent_id), prefix) for kind in kinds)
        found = [key for key, _ in islice(chain.from_iterable(scans), most)]
        for key in found:
            self.set(key, None)
        return len(found)

    def seal(self) -> Changes:
        self._in_flight, self._working, self.size_bytes = self._working, SortedDict(), 0
        changes: Changes = self._in_flight
        return changes

    def applied(self) -> None:
        self._in_flight = SortedDict()


def _between(layer: SortedDict, start: bytes, end: bytes) -> Iterator[tuple[bytes, bytes | None]]:
    return ((key, layer[key]) for key in layer.irange(start, end))


class _Shelf(Generic[T]):
    def __init__(self, overlay: Overlay, kind: bytes, encode: Callable[[T], bytes], decode: Callable[[bytes], T]):
        self._overlay = overlay
        self._kind = kind
        self._encode = encode
        self._decode = decode

    def get(self, parent_id: str, place: Place) -> T | None:
        value = self._overlay.get(keys.shelved(self._kind, parent_id, place))
        return None if value is None else self._decode(value)

    def put(self, parent_id: str, place: Place, item: T) -> None:
        self._overlay.set(keys.shelved(self._kind, parent_id, place), self._encode(item))

    def remove(self, parent_id: str, place: Place) -> None:
        self._overlay.set(keys.shelved(self._kind, parent_id, place), None)

    def scan(self, parent_id: str, start: Place) -> Iterator[tuple[Place, T]]:
        return ((place, self._decode(value)) for place, value in self._stored(parent_id, start))

    def first(self, parent_id: str, start: Place) -> Place | None:
        return next((place for place, _ in self._stored(parent_id, start)), None)

    def _stored(self, parent_id: str, start: Place) -> Iterator[tuple[Place, bytes]]:
        prefix = keys.shelf(self._kind, parent_id)
        for key, value in self._overlay.scan(prefix, keys.shelved(self._kind, parent_id, start)):
            yield keys.place_of(key[len(prefix) :]), value


def _encode_kept(kept: Kept) -> bytes:
    [parcel] = formats.parcels([kept[0]])
    return parcel


def _decode_kept(parcel: bytes) -> Kept:
    records = formats.decode_parcel(parcel)
    return records[0], decode_routed(records)[1][0]


def stored_shelves(overlay: Overlay, archive: Archive) -> Shelves:
    return Shelves(
        _Shelf(overlay, keys.HELD, _encode_kept, _decode_kept),
        _Shelf(overlay, keys.JOINED, formats.encode, formats.decode_joined),
        _Shelf[bool](overlay, keys.DUE, lambda _: b"", lambda _: True),
        _Shelf(overlay, keys.REVISED, formats.encode, formats.decode_revised),
        _Shelf(overlay, keys.HISTORY, formats.encode, formats.decode_repaired),
        archive,
    )
