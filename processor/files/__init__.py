"""JSON Lines and CSV in, for `replay` and `send`.

`text` cuts a stream into blocks of whole lines. `jsonl` and `table` turn each line into the value of a record.
`reader` decodes those as the worker does, so a file and a topic cannot disagree on what a message means.
"""

from processor.files.batch import Batch, FileError, ReadOptions
from processor.files.reader import read
from processor.files.values import instant_ms

__all__ = ["Batch", "FileError", "ReadOptions", "instant_ms", "read"]
