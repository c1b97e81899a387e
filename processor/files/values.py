"""Times, numbers and IDs as people and spreadsheets write them. What could mean two things is refused."""

import re
from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from datetime import datetime
from decimal import Decimal
from functools import partial
from typing import Any, TypeVar

import msgspec

from processor.files.batch import ReadOptions, Stamp
from processor.messages.keys import NO_VALUE
from processor.messages.refusals import Code, Refusal, shown
from processor.messages.times import LATEST_MS, to_ms

_Given = TypeVar("_Given", bound=Hashable)
_Meant = TypeVar("_Meant")

_UNIX_SECONDS = re.compile(r"[1-9][0-9]{9}([.,][0-9]{1,9})?")
_UNIX_MILLISECONDS = re.compile(r"[1-9][0-9]{12}([.,]0{1,9})?")
_ZEROED = bytes.maketrans(b"123456789", b"000000000")
_UTC_SHAPE = re.compile(rb"0000-00-00[T ]00:00:00(\.0{1,9})?Z\n")
WORTH_AN_ARRAY = 100
_DAY_CHARACTERS = len("2027-01-02")

_PLAIN = re.compile(r"([0-9]+)(?:[.,]([0-9]+))?")
_FRACTION = re.compile(r"0?[.,](?=0*[1-9])[0-9]{1,20}")
_GROUPED = re.compile(r"([1-9][0-9]{0,2}([.,'\u2019\s])[0-9]{3}(?:\2[0-9]{3})*)(?:(?!\2)[.,]([0-9]+))?")
_SCIENTIFIC = re.compile(r"[0-9]+(?:[.,][0-9]+)?[Ee]\+[0-9]+")
_WHOLE_FLOAT = re.compile(r"-?(0|[1-9][0-9]*)[.,]0+|-?[1-9]\.[0-9]+E[0-9]+")  # The second is Java's, and Spark's.
_FLOAT_ENDS = re.compile(r"\.0+\n"), re.compile(r",0+\n"), re.compile(r"\.[0-9]+E")
_MISHAPS = NO_VALUE | dict.fromkeys(("#N/A", "#REF!", "#VALUE!", "#NAME?", "#DIV/0!", "#NUM!"), "a spreadsheet's error")
_NO_ID = frozenset(_MISHAPS)
_NULLS = frozenset({"NULL", "\\N"})
_SWITCHES = dict.fromkeys(("true", "t", "yes", "1"), True) | dict.fromkeys(("false", "f", "no", "0"), False)
NOT_IDS = _NO_ID | _NULLS
_TEXT_FORMULA = re.compile(r'="((?:[^"]|"")*)"')


def each(
    convert: Callable[[_Given], _Meant], column: Sequence[_Given], refusals: dict[int, Refusal]
) -> list[_Meant | None]:
    """Convert a column, each distinct cell once. An empty or refused cell gives None."""
    meanings: dict[_Given, _Meant] = {}
    refused: dict[_Given, Refusal] = {}
    for cell in set(column):
        if cell is not None and cell != "":
            try:
                meanings[cell] = convert(cell)
            except Refusal as refusal:
                refused[cell] = refusal.with_traceback(None)
    if refused:
        for index, cell in enumerate(column):
            if cell in refused:
                refusals.setdefault(index, refused[cell])
    return list(map(meanings.get, column))


def _malformed(field: str, value: object, fix: str) -> Refusal:
    return Refusal(Code.MALFORMED, f"{field} is {shown(value)}{fix}")


def timestamps(column: Sequence[Stamp], options: ReadOptions, refusals: dict[int, Refusal]) -> Sequence[int | None]:
    """`instant_ms` of each cell. A column that a program wrote is converted whole, which is many times faster."""
    stated = column if all(column) else [cell for cell in column if cell is not None and cell != ""]
    if not stated or options.time_format or not (instants := _regular_instants(stated)):
        return each(partial(instant_ms, "timestamp", options), column, refusals)
    return instants if stated is column else list(map(dict(zip(stated, instants, strict=True)).get, column))


def _regular_instants(cells: Sequence[Any]) -> list[int] | None:
    with suppress(TypeError, ValueError):  # Also from a time with no zone.
        earliest, latest = 0, LATEST_MS
        if _UNIX_MILLISECONDS.fullmatch(str(cells[0])):
            instants, earliest, latest = msgspec.convert(cells, list[int], strict=False), 10**12, 10**13 - 1
            if cells != instants and cells != list(map(str, instants)):  # Such as 1.8E+12.
                return None
        else:
            instants = _utc_instants(cells) or list(map(to_ms, map(datetime.fromisoformat, cells)))
        if earliest <= min(instants) and max(instants) <= latest:
            return instants
    return None


def _utc_instants(cells: Sequence[str]) -> list[int] | None:
    """For times in UTC that differ only in their digits."""
    if len(cells) < WORTH_AN_ARRAY:
        return None
    import numpy as np  # Slow to import, and a small file does not need it.

    joined = "\n".join(cells).encode() + b"\n"
    shape = joined[: len(cells[0]) + 1].translate(_ZEROED)
    if not _UTC_SHAPE.fullmatch(shape) or joined.translate(_ZEROED) != shape * len(cells):
        return None
    times = np.frombuffer(joined.translate(None, b"Z\n"), f"S{len(shape) - 2}")
    instants: list[int] = times.astype("datetime64[ms]").astype(np.int64).tolist()
    return instants


def instant_ms(field: str, options: ReadOptions, value: object) -> int:
    """ISO 8601, the user's own format, or Unix time in seconds or milliseconds."""
    text, instant = str(value).strip(), None
    if options.time_format:
        with suppress(ValueError):
            instant = datetime.strptime(text, options.time_format)  # noqa: DTZ007
    if instant is None:
        if _UNIX_MILLISECONDS.fullmatch(text):
            return int(text[:13])
        if _UNIX_SECONDS.fullmatch(text):
            return int(Decimal(text.replace(",", ".")) * 1000)
        # A day alone could mean its start or its end, and a long number is no date.
        if len(text) > _DAY_CHARACTERS and not text.isdigit():
            with suppress(ValueError):
                instant = datetime.fromisoformat(text.upper().replace(" UTC", "Z"))
    if instant is None and options.time_format:
        raise _malformed(field, value, f"; use RFC 3339, or what fits the --time-format, {options.time_format!r}")
    if instant is None:
        fix = "; use RFC 3339, such as 2027-01-02T16:00:00Z, or give a --time-format, such as '%d/%m/%Y %H:%M'"
        raise _malformed(field, value, fix)
    if instant.tzinfo is None:
        if options.timezone is None:
            raise _malformed(field, value, ", with no zone; add Z or an offset, or give a --timezone, such as UTC")
        instant = instant.replace(tzinfo=options.timezone)
        if instant.utcoffset() != instant.replace(fold=1).utcoffset():
            raise _malformed(field, value, f", when the clocks change in {options.timezone}; add its offset")
    if not 0 <= (since_1970_ms := to_ms(instant)) <= LATEST_MS:
        raise _malformed(field, value, "; use a time in the years 1970 to 9999")
    return since_1970_ms


def percentage(text: str) -> str:
    """It has no thousands, so either mark is the decimal one."""
    return text.removesuffix("%").rstrip().replace(",", ".").removeprefix("+")


def fraction_among(percentages: Sequence[str]) -> tuple[int, str] | None:
    """The place of the first that may be a share of 1, as a spreadsheet stores a percentage, and what to say of it."""
    if not (doubtful := set(filter(_FRACTION.fullmatch, set(percentages)))):
        return None
    at = next(at for at, cell in enumerate(percentages) if cell in doubtful)
    taken = Decimal(percentage(percentages[at]))
    meant = f"{(100 * taken).normalize():f}"
    return (
        at,
        f"threshold_percentage is {shown(percentages[at])}, which is {taken}%; write {meant} if you mean {meant}%",
    )


def number(field: str, whole: bool, delimiter: str, text: str) -> str:
    """The digits that a message takes. What is no number at all is left for the decoder to refuse."""
    if _SCIENTIFIC.fullmatch(text):
        raise _malformed(field, text, ", which a spreadsheet may have rounded; write all its digits")
    text = text.removeprefix("+")
    plain, grouped = _PLAIN.fullmatch(text), _GROUPED.fullmatch(text)
    # Where commas part the cells, the decimal mark is a point.
    if plain and grouped and not (delimiter == grouped[2] == ",") and not (whole and int(plain[2])):
        fix = f", which could be {plain[1]}{plain[2]} or {Decimal(f'{plain[1]}.{plain[2]}').normalize():f}"
        raise _malformed(field, text, f"{fix}; write it with no thousands separator, or with fewer decimals")
    if grouped:
        units, decimals = grouped[1].replace(grouped[2], ""), grouped[3]
    elif plain:
        units, decimals = plain[1].lstrip("0") or "0", plain[2]
    else:
        return text
    return f"{units}.{decimals}" if decimals and decimals.strip("0") else units


def switch(field: str, text: str) -> bool:
    if (meant := _SWITCHES.get(text.lower())) is None:
        raise _malformed(field, text, "; use true or false")
    return meant


def without_nulls(column: list[str]) -> list[str]:
    """A database writes its missing value as a word."""
    return ["" if cell in _NULLS else cell for cell in column]


def may_be_disguised(ids: Sequence[str]) -> bool:
    """Whether `identifier` could change or refuse any of these IDs."""
    text = "\n".join(ids) + "\n"
    if "+" in text or "=" in text or not _NO_ID.isdisjoint(ids):
        return True
    return ("." in text or "," in text) and any(end.search(text) for end in _FLOAT_ENDS)


def identifier(field: str, text: str) -> str:
    """An ID is never read as a number, so its leading zeros stay."""
    if _SCIENTIFIC.fullmatch(text):
        fix = ", a long number that a spreadsheet has rounded; import the column as text and save the file again"
        raise _malformed(field, text, fix)
    if _WHOLE_FLOAT.fullmatch(text):
        cause = ", a whole number that a data frame or spreadsheet has made a decimal"
        raise _malformed(field, text, f'{cause}; write the column as text or integers, or ="{text}" if that is the ID')
    if text in _NO_ID:
        raise _malformed(field, text, f', {_MISHAPS[text]}; leave the cell empty, or write ="{text}" if that is the ID')
    return formula[1].replace('""', '"') if (formula := _TEXT_FORMULA.fullmatch(text)) else text
