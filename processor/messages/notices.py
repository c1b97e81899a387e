"""What shards tell each other through the routing topic, besides forwards and roll-ups. Users never see these."""

from msgspec import Struct

# A request to retell, and its answers, stand for records of any depth. So a horizon waits for them on any of its trips.
RETELL_HOPS = 1 << 16


class Progress(Struct, array_like=True, frozen=True, gc=False):
    """How an open parent stands, as far as the one above must know."""

    timed: bool  # It has a deadline.
    due_ms: int | None  # It, or a parent below it, has yet to act on this time. None if nothing is pending.


class Report(Struct, tag=0, array_like=True, gc=False):
    """To the parent above, when a parent joins it, when its progress changes, and with None when it is done."""

    child: str
    linked_ms: int
    progress: Progress | None


class Wait(Struct, tag=1, array_like=True, gc=False):
    """One more open parent below has a deadline, or one fewer. It is split from a report to wait for its time."""

    change: int


class Probe(Struct, tag=2, array_like=True, gc=False):
    """Climbs the levels with the newest link that it has passed. If it comes to that link again, there is a cycle."""

    linked_ms: int
    linked: str


class Retell(Struct, tag=3, array_like=True, gc=False):
    """To a shard: routed records were lost, so send every roll-up and report again."""


Notice = Report | Wait | Probe | Retell
