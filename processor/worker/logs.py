"""Logs: one JSON object a line on stderr, with no payload and no secret."""

import logging
import sys
import time

import orjson

from processor.messages.times import rfc3339

_REPEAT_SECONDS = 30
_STANDARD_FIELDS = frozenset(vars(logging.makeLogRecord({}))) | {"message"}


class _Json(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {"time": rfc3339(int(record.created * 1000)), "level": record.levelname.lower(), "logger": record.name}
        line["message"] = record.getMessage()
        line |= {name: value for name, value in vars(record).items() if name not in _STANDARD_FIELDS}
        if record.exc_info:
            line["exception"] = self.formatException(record.exc_info)
        return orjson.dumps(line, str).decode()


class _Repeats(logging.Filter):
    """Every shard retries many times a second in an outage. Each kind of complaint gets through now and then."""

    def __init__(self) -> None:
        self._next_at: dict[tuple[str, int], float] = {}

    def filter(self, record: logging.LogRecord) -> bool:
        if not logging.WARNING <= record.levelno < logging.CRITICAL or getattr(record, "partition", None) is not None:
            return True
        if hasattr(record, "cause"):  # A stall keeps its own pace, and one must not hide another.
            return True
        place, now = (record.pathname, record.lineno), time.monotonic()
        if now < self._next_at.get(place, 0):
            return False
        self._next_at[place] = now + _REPEAT_SECONDS
        return True


def configure(level: str) -> None:
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(_Json())
    handler.addFilter(_Repeats())
    # Below ERROR, the libraries log routine rebalances, and at DEBUG whole records.
    logging.basicConfig(level=logging.ERROR, handlers=[handler], force=True)
    logging.getLogger("processor.worker.patches.faust_parts").setLevel(logging.ERROR)
    logging.getLogger("processor").setLevel(level)
