"""The keys of a shard's table. Each starts with a type byte; an ID with anything after it is length-prefixed.

!                              the shard's position, last in every commit
#                              how far the disk has followed the changelog (never logged)
^                              empty, and first in the changelog: compaction never moves the log's start past it
p  ID                          a parent
s  length ID roll number       a page of a parent's children
m  ID                          a parent's long metadata
h  length ID time serial       a record that a parent holds until its time has come
j  length ID 0 ID-below        a parent below, as it last reported
u  length ID due ID-below      the same, by when it is due
r  length ID 0 child           the result that stands for a child with a revision
y  length ID number            a repair
o  opened ID                   an open parent, by age
d  deadline ID                 an open parent that wakes at its deadline
e  deadline ID                 any other open parent with a deadline
w  time ID                     a parent that wakes at another time
x  time ID                     a parent with a repair to send down, before the horizon may pass this time
b  length ID-above ID          a parent, by the one that it reports to
n  round ID                    a parent that has changed since its last update
c  time commit number          parents that closed in one commit
f  time commit number          the same, once their children are forgotten
"""

import struct

from processor.messages.times import in_range

POSITION = b"!"
MARK = b"#"
BIRTH = b"^"
PARENT = b"p"
OPEN = b"o"
DEADLINE = b"d"
BELOW = b"b"
CLOSED = b"c"
FORGOTTEN = b"f"
WAITING = b"e"
WAKE = b"w"
HELD = b"h"
JOINED = b"j"
DUE = b"u"
REVISED = b"r"
HISTORY = b"y"
ORDER = b"x"
UPDATE = b"n"
TIMED = (OPEN, ORDER, DEADLINE, WAITING, WAKE, CLOSED, FORGOTTEN, UPDATE)

_TIME_END = 9


def _prefixed(kind: bytes, parent_id: str) -> bytes:
    encoded = parent_id.encode()
    return kind + len(encoded).to_bytes(2) + encoded


def parent(parent_id: str) -> bytes:
    return PARENT + parent_id.encode()


def metadata(parent_id: str) -> bytes:
    return b"m" + parent_id.encode()


def shelf(kind: bytes, parent_id: str) -> bytes:
    return _prefixed(kind, parent_id)


def shelved(kind: bytes, parent_id: str, place: tuple[int, str]) -> bytes:
    return timed(shelf(kind, parent_id), *place)


def place_of(rest: bytes) -> tuple[int, str]:
    """The time and the name that end a key."""
    return int.from_bytes(rest[:8]), rest[8:].decode()


def lower_of(below_key: bytes) -> str:
    return below_key[3 + int.from_bytes(below_key[1:3]) :].decode()


def page(parent_id: str, roll: int, number: int) -> bytes:
    return _prefixed(b"s", parent_id) + struct.pack(">BI", roll, number)


def below(above: str, parent_id: str = "") -> bytes:
    return _prefixed(BELOW, above) + parent_id.encode()


def timed(kind: bytes, at_ms: int, parent_id: str = "") -> bytes:
    return kind + in_range(at_ms).to_bytes(8) + parent_id.encode()


def closed(at_ms: int, commit: int, number: int) -> bytes:
    return timed(CLOSED, at_ms) + struct.pack(">QI", commit, number)


def time_of(key: bytes) -> int:
    return int.from_bytes(key[1:_TIME_END])


def parent_of(timed_key: bytes) -> str:
    return timed_key[_TIME_END:].decode()


def end_of(prefix: bytes) -> bytes:
    """A key after all that start with the prefix. No UTF-8 text and no time in range starts with this byte."""
    return prefix + b"\xff"
