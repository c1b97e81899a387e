"""What shards tell each other through the routing topic, besides forwards and roll-ups. Users never see these."""

from operator import add, sub
from typing import NamedTuple

from msgspec import Struct

# A request to retell, and its answers, stand for records of any depth. So a horizon waits for them on any of its trips.
RETELL_HOPS = 1 << 16


class Share(NamedTuple):
    """What a parent adds to the sums of the one above. The same type holds those sums, and changes to them."""

    parents: int = 0
    open: int = 0  # With no summary yet.
    timed: int = 0  # Open, with a deadline.
    undecided: int = 0  # It has no outcome, or a parent at any depth below it has none.
    unknown: int = 0  # The number of its leaves is not known.
    expected: int = 0
    succeeded: int = 0
    failed: int = 0

    def plus(self, other: "Share") -> "Share":
        return Share._make(map(add, self, other))

    def minus(self, other: "Share") -> "Share":
        return Share._make(map(sub, self, other))


NO_SHARE = Share()
Step = tuple[int, Share]  # A share, from this time on. The time 0 is that of a record which is never late.


class Report(Struct, tag=0, array_like=True, gc=False):
    """To the parent above, once a commit: how a parent's share has moved. It may ride on the roll-up."""

    child: str
    linked_ms: int
    steps: list[Step]
    due_ms: int | None  # It, or a parent below it, has yet to act on this time. None if nothing is pending.
    is_first: bool = False
    is_last: bool = False  # The link is undone.
    answers: int = 0  # Orders for an earlier deadline that it has followed since its last report.


class Change(Struct, tag=1, array_like=True, gc=False):
    """One step of a report, as a difference. It is split from the report to wait for its time."""

    share: Share
    is_closed: bool = False  # It brings the summary of the parent below, or comes after that.


class Probe(Struct, tag=2, array_like=True, gc=False):
    """Climbs the levels with the newest link that it has passed. If it comes to that link again, there is a cycle."""

    linked_ms: int
    linked: str


class Retell(Struct, tag=3, array_like=True, gc=False):
    """To a shard: routed records were lost, so send every roll-up and report again."""


class Order(Struct, tag=4, array_like=True, gc=False):
    """A repair on its way down: a cancel, or a move of the deadline."""

    above: str
    by: str | None
    reason: str | None
    move_ms: int | None = None  # None cancels.
    is_overdue: bool = False  # The amended deadline has passed, and waits for the roll-ups of those that move with it.

    @property
    def needs_answer(self) -> bool:
        """It makes the parent due earlier than the one above knows."""
        return self.move_ms is not None and self.move_ms < 0


Notice = Report | Change | Probe | Retell | Order
