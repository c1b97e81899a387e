"""A stream of bytes as blocks of whole lines, in bounded memory."""

import codecs
import io
from collections.abc import Iterator

from processor.files.batch import FileError
from processor.messages import limits

Block = tuple[int, str]  # The number of its first line, and lines that each end in "\n".

BLOCK_BYTES = 64 * 1024
LINE_CHARACTERS = limits.VALUE_BYTES
ENCODING_FIX = "save the file as UTF-8, or give its --encoding, such as cp1252 or utf-16"


def blocks(stream: io.BufferedIOBase, encoding: str) -> Iterator[Block]:
    """Yields what a pipe has without waiting for more. A line past the limit is cut, but stays past it."""
    # A byte that does not decode spoils only the line that uses it.
    decoder = io.IncrementalNewlineDecoder(codecs.getincrementaldecoder(encoding)("surrogateescape"), translate=True)
    number, rest = 1, ""
    while True:
        data = stream.read1(BLOCK_BYTES)
        try:
            whole, newline, tail = decoder.decode(data, final=not data).rpartition("\n")
        except UnicodeError:
            raise FileError(number, f"the text from here on is not {encoding}; {ENCODING_FIX}") from None
        if number == 1 and "\0" in (rest + (whole or tail))[:16]:
            raise FileError(1, f"this is not {encoding} text; unpack an archive, export a workbook, {ENCODING_FIX}")
        if newline:
            yield number, _without_marks(rest + whole + newline)
            number, rest = number + whole.count("\n") + 1, ""
        if len(rest) <= LINE_CHARACTERS + 1:
            rest += tail
        if not data:
            if rest := rest.removesuffix("\x1a"):  # Windows' `copy` ends a file with Ctrl-Z.
                yield number, _without_marks(rest + "\n")
            return


def _without_marks(text: str) -> str:
    """Files that were joined have a byte-order mark at the start of any line."""
    return text if text.isascii() else text.removeprefix("\ufeff").replace("\n\ufeff", "\n")
