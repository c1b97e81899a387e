"""Where a shard stands in its topics, and where a disk stands in the changelog."""

import msgspec

from processor.state.formats import VERSION, check_version


class Position(msgspec.Struct):
    """Where a shard stands. It is committed with the state that it describes."""

    lineage: str  # Random at the shard's first start: tells this changelog's disks from all others.
    homes: int  # Partitions that are home to parents, fixed at the app's first start.
    input_topic: str
    input_offset: int
    routing_offset: int
    commits: int = 0
    open_parents: int = 0
    hops: int = 1  # The longest way through the routing topic that this shard has ever added to.
    version: int = VERSION


class Mark(msgspec.Struct):
    """The last changelog offset that a disk holds, and a time before which it lacks no deletion."""

    offset: int
    at_ms: int


decode_mark = msgspec.msgpack.Decoder(Mark).decode


def decode_position(value: bytes) -> Position:
    check_version(value, "the stored state")
    return msgspec.msgpack.decode(value, type=Position)
