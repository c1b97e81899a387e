"""The fields of a result that are not its own. Most are ignored, but never another spelling of a term."""

import re
from collections.abc import Callable, Iterable
from functools import lru_cache
from typing import Any, cast

import msgspec

from processor.messages.inputs import Id, Result, ResultWithExtras, Terms

MISSPELT_PARENT_ID = "misspelt_parent_id"  # The attribute that holds `parentId` or the like.

_MOST_EXTRAS = 200
_LONGEST_NAME = 100
_NOT_A_LETTER = re.compile(r"[\W_]+")
_NEEDS_AN_ESCAPE = re.compile(r'["\\\x00-\x1f]')  # msgspec cannot give a field such a name.


def squeezed(name: str) -> str:
    """Parent ID, parentId and PARENT_ID are one name."""
    return _NOT_A_LETTER.sub("", name).casefold()


_OWN = frozenset(Result.__struct_fields__)
_MEANT = {squeezed(name): name for name in _OWN} | {
    **dict.fromkeys(("thresholdpercent", "thresholdpct"), "threshold_percentage"),
    **dict.fromkeys(("minsuccess", "minimumsuccesses"), "min_successes"),
    **dict.fromkeys(("timeoutsecs", "timeoutsec"), "timeout_seconds"),
}
TERMS = frozenset({*Terms.__struct_fields__, "revision"}) - {"parent_id"}  # Each can change a verdict.


def extras(names: Iterable[str]) -> list[str]:
    return [name for name in names if name not in _OWN]


def meant(name: str) -> str | None:
    """The field of a result that a name spells."""
    return _meant(name) if len(name) <= _LONGEST_NAME else None


@lru_cache(maxsize=4096)
def _meant(name: str) -> str | None:
    return _MEANT.get(squeezed(name))


def passing_over(names: tuple[str, ...]) -> Callable[[bytes], Result]:
    """A decoder for results with these extra fields and no others, so that each name is judged only once.

    It fails where a closer look is needed: on a value in a field that spells a term, and on any extra field
    if the names are too many or too odd.
    """
    fit = len(names) <= _MOST_EXTRAS and max(map(len, names), default=0) <= _LONGEST_NAME
    return _decoder(names if fit and not _NEEDS_AN_ESCAPE.search("".join(names)) else ())


@lru_cache(maxsize=64)
def _decoder(names: tuple[str, ...]) -> Callable[[bytes], Result]:
    if not names:
        return msgspec.json.Decoder(Result, strict=False).decode
    parent = next((name for name in names if meant(name) == "parent_id"), None)
    slots = {MISSPELT_PARENT_ID if name == parent else f"extra_{at}": name for at, name in enumerate(names)}
    fields = [(slot, Id | None if name == parent else _type_for(name), None) for slot, name in slots.items()]
    kind = msgspec.defstruct("ResultWithExtras", fields, bases=(ResultWithExtras,), rename=slots, kw_only=True)
    return msgspec.json.Decoder(cast(type[Result], kind), strict=False).decode


def _type_for(name: str) -> Any:
    return None if meant(name) in TERMS or meant(name) == "parent_id" else msgspec.Raw
