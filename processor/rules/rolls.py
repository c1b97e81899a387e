"""Reading a parent's children back, wherever they are kept."""

from collections.abc import Iterable, Iterator
from itertools import islice

from processor.messages import limits
from processor.messages.statuses import FAILURE, SUCCESS
from processor.rules.parent import Archive, Children, Parent, Roll
from processor.rules.shelves import Shelves

Listed = tuple[int, str, str | None]  # A place on a page, a child, and its reason.


def number_of(child: str) -> int | None:
    """The integer that an ID spells. "007" spells none: it is another ID than 7."""
    return int(child) if child.isascii() and child.isdigit() and (child[0] != "0" or child == "0") else None


def note_numbers(parent: Parent, children: Iterable[str]) -> None:
    """Note what `numbered_from` must know of these counted children."""
    for child in children if parent.unnumbered is None else ():
        if (number := number_of(child)) is None or number > limits.CHILDREN:
            parent.unnumbered = child
            return
        parent.highest_number = max(parent.highest_number, number)
        parent.has_zero |= number == 0


def numbers(parent: Parent) -> range:
    """The children under `numbered_from`. Without `expected`, those up to the highest one seen."""
    first = parent.numbered_from or 0
    return range(first, parent.highest_number + 1 if parent.expected is None else first + parent.expected)


def pages(archive: Archive | None, parent_id: str, parent: Parent, roll: Roll, start: int = 0) -> Iterator[Children]:
    """A roll from page `start` on. The last page may repeat archived children."""
    if archive is not None and parent.archived is not None:
        yield from archive.pages(parent_id, parent, roll, start)
    yield parent.roll(roll)


def first_unreported(archive: Archive | None, parent_id: str, parent: Parent) -> list[str]:
    """The first of the named children that have no result of their own."""
    named: Iterable[str]
    if archive is not None and parent.archived is not None:
        named = archive.unreported(parent_id, parent)
    else:
        named = parent.roll(Roll.DECLARED) if parent.numbered_from is None else map(str, numbers(parent))
    found: dict[str, None] = {}
    for child in named:
        if not parent.holds_result(child):
            found[child] = None
            if len(found) == limits.LISTED_CHILDREN:
                break
    return list(found)


def as_corrected(shelves: Shelves, parent_id: str, parent: Parent, roll: Roll, page: Children) -> Iterator[Listed]:
    """Those children of a page of results whose result still is the roll's, each with its place and its reason."""
    status = FAILURE if roll is Roll.FAILURES else SUCCESS
    for at, (child, reason) in enumerate(page.items()):
        revised = shelves.revised.get(parent_id, (0, child)) if parent.corrected else None
        if revised is None or revised.status == status:
            yield at, child, revised.reason if revised else reason


def first_failures(shelves: Shelves, parent_id: str, parent: Parent) -> Children:
    if parent.archived is None and not parent.corrected and parent.resolved is None:
        return dict(islice(parent.failures.items(), limits.LISTED_CHILDREN))
    found: Children = {}
    for page in pages(shelves.archive, parent_id, parent, Roll.FAILURES):
        for _, child, reason in as_corrected(shelves, parent_id, parent, Roll.FAILURES, page):
            found.setdefault(child, reason)
            if len(found) == min(parent.failed, limits.LISTED_CHILDREN):
                return found
    if parent.resolved == FAILURE and parent.named:
        room = limits.LISTED_CHILDREN - len(found)
        found |= dict.fromkeys(first_unreported(shelves.archive, parent_id, parent)[:room], parent.note)
    return found
