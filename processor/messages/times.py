"""Instants: milliseconds since 1970 inside, RFC 3339 outside."""

from datetime import UTC, datetime, timedelta
from functools import lru_cache

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MILLISECOND = timedelta(milliseconds=1)
PLAUSIBLE_FROM_MS = 946_684_800_000  # The year 2000. What is earlier is an unset value, or seconds for milliseconds.
LATEST_MS = (datetime.max.replace(tzinfo=UTC) - _EPOCH) // _MILLISECOND


def to_ms(instant: datetime) -> int:
    return (instant - _EPOCH) // _MILLISECOND


def from_ms(instant_ms: int) -> datetime:
    return _EPOCH + in_range(instant_ms) * _MILLISECOND


def in_range(instant_ms: int) -> int:
    """A producer may stamp a record with any number, or with -1 for none."""
    return min(max(instant_ms, 0), LATEST_MS)


@lru_cache(maxsize=1024)
def rfc3339(instant_ms: int) -> str:
    return from_ms(instant_ms).isoformat(timespec="milliseconds").replace("+00:00", "Z")
