"""Everything that is known about one parent."""

from collections.abc import Iterator
from decimal import Decimal
from enum import IntEnum
from typing import Protocol

from msgspec import Struct
from msgspec.structs import replace

from processor.messages.inputs import Counting, Decide
from processor.messages.notices import NO_SHARE, Share, Step
from processor.messages.outputs import Cause, ClosedBy, Verdict
from processor.messages.records import Record
from processor.messages.statuses import Status

Children = dict[str, str | None]  # IDs in the order they came; a failure has its reason.

PACKED_CHILDREN = 32
SEPARATOR = "\0"


class Roll(IntEnum):
    """A parent's three lists of children. Each only grows."""

    SUCCESSES = 0
    FAILURES = 1
    DECLARED = 2


Place = tuple[int, str]  # On a shelf: a time, then a name.


class Held(Struct, array_like=True, gc=False):
    """About the records that a parent keeps until their time has come."""

    first: Place
    serial: int = 0
    floors_ms: dict[int, int] = {}  # By input partition: its later records must not overtake the one held there.
    above: str | None = None  # A `reports_to` among them.
    orders_ms: list[int] = []  # The times of those that may send a repair down.


class Link(Struct, array_like=True, gc=False):
    """A parent's tie to the one above, and what it last told that one."""

    above: str
    at_ms: int
    partition: int | None = None
    offset: int | None = None
    has_told: bool = False
    share: Share = NO_SHARE  # As of the last step.
    due_ms: int | None = None
    steps: list[Step] = []  # Not sent yet, and so never stored.
    answers: int = 0  # The same.


class Below(Struct, array_like=True, gc=False):
    """About the parents that report to this one."""

    joined: int = 0
    first_due: Place | None = None
    sums: Share = NO_SHARE  # Without the changes that are held.
    latest_ms: int = 0  # The time of the latest change among them.
    successes: int = 0  # Children that are such parents, by what they are counted as.
    failures: int = 0
    heard: int = 0  # What `sums.parents` will be once no change is held.

    @property
    def is_closed(self) -> bool:
        """Every parent below has its summary, and the sums have its last counts."""
        return self.sums.open <= 0 and self.sums.parents >= self.heard


class Passing(Struct, array_like=True, gc=False):
    """A repair that has not been passed to every parent below yet."""

    record: Record
    next_child: str = ""


class Parent(Struct, array_like=True, omit_defaults=True, gc=False):
    """Stored by position: add fields only at the end. Rare ones come last, where defaults take no room."""

    opened_at: int
    succeeded: int = 0
    failed: int = 0
    # The rolls hold the latest children, and those archived ones that the records at hand mention.
    successes: Children = {}
    failures: Children = {}
    packed: str = ""  # Earlier successes as one text, which loads far faster than a dict. See `pack`.
    expected: int | None = None
    required: int | None = None
    percentage: int | Decimal | None = None
    filed: int = 0  # The store's note of which lists it has put this parent on.
    outcome: Verdict | None = None
    reason: Cause | None = None
    decided_at: int = 0
    source_partition: int | None = None
    source_offset: int | None = None
    closed_by: ClosedBy | None = None
    closed_at: int = 0
    archived: list[int] | None = None  # Pages in the archive, for each roll.
    forgotten: bool = False
    reports_to: str | None = None
    deadline: int | None = None
    deadline_given: bool = False  # By a message, not by the default.
    filed_deadline: int | None = None
    decide: Decide | None = None
    min_successes: int | None = None
    errors_below: bool = False
    named: bool = False  # By `children` or `numbered_from`.
    declared: Children | None = None
    declared_count: int = 0
    undeclared_count: int = 0  # Counted, but not among `children`.
    numbered_from: int | None = None
    highest_number: int = -1
    resolved: Status | None = None
    note: str | None = None
    metadata: bytes | None = None  # Empty once the archive has it.
    by: str | None = None
    resolved_count: int | None = None
    repairs: int = 0  # How many there have been.
    cancelled_by: Record | None = None  # The order for every parent that joins below.
    tied: bool = False  # It has one of the next five, so its results need a closer look.
    link: Link | None = None
    unborn: bool = False  # Only a place for `held` and `below`: no record of its own has been applied.
    below: Below | None = None
    held: Held | None = None
    revised: bool = False  # A child has a revision.
    corrected: bool = False  # A revision has replaced a child's own result.
    count: Counting | None = None
    awaits_below: bool = False  # It has closed, and its summary waits.
    leaves_below_open: bool = False  # It was resolved without them.
    owes_roll_up: bool = False
    earliest_roll_up_ms: int = 0  # The level above cannot hear of an outcome before the records that allow it.
    overdue_from_ms: int = 0  # When it was given a deadline that had passed.
    decided_untimed: bool = False
    passing: list[Passing] | None = None
    amended: tuple[int, str] | None = None  # The last amendment's revision and content.
    replaced: dict[str, list[str]] | None = None  # By term.
    surveyed: bool = False  # `highest_number` and the next two cover all counted children.
    has_zero: bool = False
    unnumbered: str | None = None  # A counted child whose ID is no number.
    filed_wake: int | None = None
    filed_order: int | None = None

    @property
    def is_open(self) -> bool:
        """It has no summary yet."""
        return self.closed_by is None or self.awaits_below

    def pack(self) -> None:
        """Move the successes to `packed`. A child found in that text is only a candidate: `unpack` decides."""
        text = SEPARATOR.join(self.successes)
        if text.count(SEPARATOR) == len(self.successes) - 1:
            self.packed += text + SEPARATOR
            self.successes.clear()

    def unpack(self) -> None:
        if self.packed:
            self.successes = dict.fromkeys(self.packed.split(SEPARATOR)[:-1]) | self.successes
            self.packed = ""

    def roll(self, roll: Roll) -> Children:
        if roll is Roll.SUCCESSES:
            self.unpack()
        held = (self.successes, self.failures, self.declared)[roll]
        return {} if held is None else held

    def born(self, at_ms: int) -> "Parent":
        return replace(self, opened_at=at_ms, unborn=False, successes={}, failures={})

    def holds_result(self, child: str) -> bool:
        """Whether the child is on a roll of results here. The parent must not be packed."""
        return child in self.successes or child in self.failures

    def known_children(self) -> int:
        """How many are counted or declared."""
        return self.declared_count + self.undeclared_count if self.declared_count else self.succeeded + self.failed

    def is_over(self, at_ms: int) -> bool:
        """Whether a record of this time comes after a deadline or cancel, even if the deadline has yet to fire."""
        return self.closed_by in ("deadline", "cancelled") or (self.deadline is not None and at_ms > self.deadline)

    def forget_children(self) -> None:
        self.forgotten = True
        self.successes, self.failures, self.packed, self.declared = {}, {}, "", None


# With the setter that msgspec installs, Python takes its slow way for every assignment to a field.
Parent.__setattr__ = object.__setattr__  # type: ignore[method-assign]
Parent.__delattr__ = object.__delattr__  # type: ignore[method-assign]


class Archive(Protocol):
    """Where a large parent's older children are kept, once it has `archived` set, and long metadata."""

    def pages(self, parent_id: str, parent: Parent, roll: Roll, start: int = 0) -> Iterator[Children]:
        """The archived part of a roll, in order."""

    def metadata(self, parent_id: str) -> bytes: ...

    def unreported(self, parent_id: str, parent: Parent) -> Iterator[str]:
        """The named children that have no archived result, in order."""

    def prepare_unreported(self, parent_id: str, parent: Parent) -> bool:
        """Do a bounded part of the search for the first of those. True once `unreported` will be quick."""

    def survey(self, parent_id: str, parent: Parent) -> bool:
        """Note the numbers of a bounded part of the archived results. True once all are noted."""
