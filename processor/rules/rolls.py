"""Reading a parent's children back, wherever they are kept."""

from collections.abc import Iterator
from itertools import chain, islice

from processor.messages import limits
from processor.rules.parent import Archive, Children, Parent, Roll
from processor.rules.tally import Tally

DECLARED_PER_PASS = 1 << 19  # Held in memory, for one pass over the results.


def number_of(child: str) -> int | None:
    """The integer that an ID spells. "007" spells none: it is another ID than 7."""
    return int(child) if child.isascii() and child.isdigit() and (child[0] != "0" or child == "0") else None


def pages(archive: Archive | None, parent_id: str, parent: Parent, roll: Roll, start: int = 0) -> Iterator[Children]:
    """A roll from page `start` on. The last page may repeat archived children."""
    if archive is not None and parent.archived is not None:
        yield from archive.pages(parent_id, parent, roll, start)
    yield parent.roll(roll)


def unreported(archive: Archive | None, parent_id: str, parent: Parent) -> Iterator[list[str]]:
    """The named children without a result of their own, in order and in steps."""
    if parent.numbered_from is not None:
        return (list(children.values()) for _, children in Tally().unreported(archive, parent_id, parent))
    return _unreported_declared(archive, parent_id, parent)


def _unreported_declared(archive: Archive | None, parent_id: str, parent: Parent) -> Iterator[list[str]]:
    # Asking the archive about each child would read a page for each, when results came out of order.
    declared = chain.from_iterable(pages(archive, parent_id, parent, Roll.DECLARED))
    while window := list(islice(declared, DECLARED_PER_PASS)):
        missing = set(window)
        for roll in (Roll.SUCCESSES, Roll.FAILURES):
            for page in pages(archive, parent_id, parent, roll):
                missing.difference_update(page)
        yield [child for child in window if child in missing]


def first_unreported(archive: Archive | None, parent_id: str, parent: Parent) -> list[str]:
    found: dict[str, None] = {}
    for child in chain.from_iterable(unreported(archive, parent_id, parent)):
        found[child] = None
        if len(found) == limits.LISTED_CHILDREN:
            break
    return list(found)


def first_failures(archive: Archive | None, parent_id: str, parent: Parent) -> Children:
    found: Children = {}
    for page in pages(archive, parent_id, parent, Roll.FAILURES):
        for child, reason in page.items():
            found.setdefault(child, reason)
            if len(found) == limits.LISTED_CHILDREN:
                return found
    if parent.resolved == "failure" and parent.named:
        room = limits.LISTED_CHILDREN - len(found)
        found |= dict.fromkeys(islice(first_unreported(archive, parent_id, parent), room))
    return found
