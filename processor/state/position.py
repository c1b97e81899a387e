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
    routing_skip: int = 0  # Records folded of the parcel at `routing_offset`.
    deep: tuple[int, ...] = ()  # Entry n is the last commit that sent a record on more than 2**n trips.
    retell_from: bytes | None = None  # The next key, while the parents tell the levels above how they stand.
    retell_outcomes: bool = False
    first_order_ms: int | None = None  # No horizon may pass this time: a repair has yet to be sent down.
    version: int = VERSION

    # By these a shard notices what Kafka has lost. None and -1 are unknown, as in format 1.
    input_id: str | None = None
    routing_id: str | None = None
    input_epoch: int = -1
    routing_epoch: int = -1
    whole_from: int = 0  # The changelog holds every key as long as it starts at or before this offset.
    outputs: dict[str, str] | None = None  # The output topics, by setting.

    # By these it finds lost forwards in the input. A commit shares the dicts, so they are replaced, never changed.
    first_forward: int | None = None  # The first input offset that this shard forwarded.
    forwarded: dict[int, int] = {}  # By home: the input offset after the last forward to it.
    taken: dict[int, int] = {}  # By input partition: the offset after the last forward from it.
    lacks_forwards: bool = False
    repeats_until: int = 0  # Routing records before this offset may hold forwards that were found in the input.

    def note_hops(self, most_hops: int) -> None:
        """The commit at hand sends a record that will have made so many trips through the routing topic."""
        if entries := (most_hops - 1).bit_length():
            self.deep = (self.commits,) * entries + self.deep[entries:]


class Mark(msgspec.Struct):
    """The last changelog offset that a disk holds, and a time before which it lacks no deletion."""

    offset: int
    at_ms: int
    next_offset: int = 0  # Nothing that the disk lacks is before this. It is past transaction markers too.
    topic_id: str | None = None
    epoch: int = -1  # The leader epoch at `offset`, if known.


decode_mark = msgspec.msgpack.Decoder(Mark).decode


def decode_position(value: bytes) -> Position:
    check_version(value, "the stored state")
    position = msgspec.msgpack.decode(value, type=Position)
    if position.version == 1:  # Its keys and values are valid as they are, but no parent knows those below it.
        position.version, position.retell_from = VERSION, b""
    return position
