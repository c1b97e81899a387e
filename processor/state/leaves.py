"""An export's work on one worker: the leaves of some of its parents, and the names of the parents below those.

Like any look-up, a call reads one commit and stops when its budget is spent.
"""

from collections.abc import Iterator, Mapping, Sequence
from copy import copy
from itertools import islice

from msgspec import Struct

from processor.messages.lookups import Child, ChildrenQuery, ChildStatus
from processor.messages.refusals import shown
from processor.rules.parent import Parent
from processor.state import lookups
from processor.state.ledger import Ledger
from processor.state.missing import Spent

MOST_BELOW = 500
_MOST_CHILDREN = 5000


class Gap(Exception):
    """Some leaves cannot be named."""


class Visit(Struct, array_like=True, omit_defaults=True, gc=False):
    """How far the export is with one parent: first its own leaves, then the parents below. Any owner can go on."""

    parent_id: str
    home: int
    cursor: str | None = None
    listed: int = 0
    fewest: int | None = None  # The lowest count of its leaves on any page: results arrive meanwhile.
    below_after: str | None = None  # Set once its own leaves are listed.


class Harvest(Struct):
    leaves: list[tuple[str, list[Child]]]
    below: list[str]
    unfinished: list[Visit]


def harvest(ledgers: Mapping[int, Ledger], visits: Sequence[Visit], status: ChildStatus, spent: Spent) -> Harvest:
    found = Harvest([], [], [])
    for done, visit in enumerate(map(copy, visits)):  # The asker may ask again, if another owner fails it.
        if (done and spent()) or not _go_on(ledgers[visit.home], visit, status, spent, found):
            found.unfinished += [visit, *visits[done + 1 :]]
            break
    return found


def _go_on(ledger: Ledger, visit: Visit, status: ChildStatus, spent: Spent, found: Harvest) -> bool:
    """True once the visit is over."""
    if (parent := lookups.load(ledger.store, visit.parent_id)) is None:
        raise Gap(f"there is no record of the parent {shown(visit.parent_id)}, as when its retention has ended")
    if visit.below_after is None:
        query = ChildrenQuery(status, _MOST_CHILDREN, visit.cursor, leaves=True)
        page = lookups.children(ledger, visit.parent_id, parent, query, spent)
        if page.total is None:
            raise Gap(f"the expected of {shown(visit.parent_id)} is unknown, and so are its missing children")
        if page.children:
            found.leaves.append((visit.parent_id, page.children))
        visit.cursor = page.next_cursor
        visit.listed += len(page.children)
        visit.fewest = page.total if visit.fewest is None else min(visit.fewest, page.total)
        if visit.cursor is not None:
            return False
        if visit.listed < visit.fewest:
            raise Gap(_why_short(visit.parent_id, parent, status, visit.fewest - visit.listed))
        visit.below_after = ""
    if parent.below is not None:
        below = list(islice(_below(ledger, visit.parent_id, visit.below_after), MOST_BELOW - len(found.below)))
        found.below += below
        if len(found.below) == MOST_BELOW:
            visit.below_after = below[-1]
            return False
    return True


def _below(ledger: Ledger, parent_id: str, after: str) -> Iterator[str]:
    joined = ledger.committed.joined.scan(parent_id, (0, after + "\0"))
    return (lower for (_, lower), known in joined if known.share.parents)


def _why_short(parent_id: str, parent: Parent, status: ChildStatus, short: int) -> str:
    if parent.forgotten:
        return f"the {status} children of {shown(parent_id)} are forgotten, because their retention has ended"
    return (
        f"{shown(parent_id)} has no names for {short:,} of its {status} children; "
        "a child without a result of its own has a name only if the parent declares children or numbered_from"
    )
