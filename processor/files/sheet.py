"""CSV out. A spreadsheet shows each cell as the text that it is, and `read` gives the same IDs back."""

import re
from collections.abc import Sequence

from processor.files import values
from processor.messages.lookups import Leaf

HEADER = b"parent_id,child_id,status,reason\n"

_FORMULA_CHARACTERS = 255  # Excel's longest text in a formula.
_FORMULA_START = "[\\s=+@\\-\uff1d\uff0b\uff20\uff0d]"  # The last four are full-width.
_MONTH = "(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)(?:r?uary|ch|il|e|y|ust|t?ember|ober|t)?"
_starts_formula = re.compile(_FORMULA_START).match
_is_misread = re.compile(
    rf"""(?![1-9][0-9]{{0,10}}\Z|0\Z)  # A short integer is shown and saved as it is.
    (?: {_FORMULA_START} | [\#'\ufeff] | (?:true|false)\Z | .*\s\Z
      # A number, a date or a time.
      | (?=\D*\d) (?: [\d\W] | (?<=[\d.])[et](?=[\d+-]) | (?<=\d)z | (?<=[\d\s])[ap]m | {_MONTH} )++ \Z
    )""",
    re.IGNORECASE | re.DOTALL | re.VERBOSE,
).match
_needs_quotes = re.compile('[",;\t\r\n]').search


def rows(leaves: Sequence[Leaf]) -> bytes:
    parents = {parent: _id(parent) for parent in {leaf.parent_id for leaf in leaves}}
    reasons = {reason: _reason(reason or "") for reason in {leaf.reason for leaf in leaves}}
    return "".join(
        [f"{parents[leaf.parent_id]},{_id(leaf.child_id)},{leaf.status},{reasons[leaf.reason]}\n" for leaf in leaves]
    ).encode()


def last_words(cause: str) -> bytes:
    """The row that ends a file which is not whole."""
    return f"{_quoted(f'Error: {cause}')}\n".encode()


def _id(text: str) -> str:
    if _is_misread(text) or text in values.NOT_IDS:
        return _quoted("=" + _quoted(text))
    return _quoted(text) if _needs_quotes(text) else text


def _reason(text: str) -> str:
    """It need not be read back, and may be too long for a formula."""
    if _starts_formula(text):
        return _quoted("'" + text)
    return _id(text) if len(text) <= _FORMULA_CHARACTERS else _quoted(text)


def _quoted(text: str) -> str:
    return '"' + text.replace('"', '""') + '"'
