"""Java's default partitioner, for many keys at once. A parent's home is where it puts the parent's ID."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from aiokafka.partitioner import murmur2

_SEED, _MULTIPLIER = 0x9747B28C, np.uint32(0x5BD1E995)
_WORTH_AN_ARRAY = 12


def partition_of(key: bytes, partitions: int) -> int:
    return int(murmur2(key) & 0x7FFFFFFF) % partitions


def partitions_of(keys: Sequence[bytes], partitions: int) -> list[int]:
    """`partition_of` for each key. aiokafka's murmur2 takes 3 µs a key, more than the rest of a record's way."""
    if len(lengths := set(map(len, keys))) == 1:
        return _of_one_length(keys, lengths.pop(), partitions)
    by_length = defaultdict(list)
    for key in keys:
        by_length[len(key)].append(key)
    found = {length: iter(_of_one_length(group, length, partitions)) for length, group in by_length.items()}
    return [next(found[len(key)]) for key in keys]


def _of_one_length(keys: Sequence[bytes], length: int, partitions: int) -> list[int]:
    if len(keys) < _WORTH_AN_ARRAY or not length:
        return [partition_of(key, partitions) for key in keys]
    found: list[int] = ((_murmur2(keys, length) & 0x7FFFFFFF) % partitions).tolist()
    return found


def _murmur2(keys: Sequence[bytes], length: int) -> np.ndarray:
    whole, tail = divmod(length, 4)
    words = np.array(keys, f"S{4 * (whole + bool(tail))}").view("<u4").reshape(len(keys), -1).T
    mixed = words[:whole] * _MULTIPLIER
    mixed = (mixed ^ (mixed >> 24)) * _MULTIPLIER
    hashes = np.full(len(keys), _SEED ^ length, np.uint32)
    for word in mixed:
        hashes = (hashes * _MULTIPLIER) ^ word
    if tail:
        hashes = (hashes ^ words[whole]) * _MULTIPLIER
    hashes = (hashes ^ (hashes >> 13)) * _MULTIPLIER
    return hashes ^ (hashes >> 15)
