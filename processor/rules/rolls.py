"""Reading a parent's children back, wherever they are kept."""

from collections.abc import Iterable, Iterator

from processor.messages import limits
from processor.rules.parent import Archive, Children, Parent, Roll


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


def first_failures(archive: Archive | None, parent_id: str, parent: Parent) -> Children:
    found: Children = {}
    for page in pages(archive, parent_id, parent, Roll.FAILURES):
        for child, reason in page.items():
            found.setdefault(child, reason)
            if len(found) == limits.LISTED_CHILDREN:
                return found
    if parent.resolved == "failure" and parent.named:
        room = limits.LISTED_CHILDREN - len(found)
        found |= dict.fromkeys(first_unreported(archive, parent_id, parent)[:room])
    return found
