"""What a run leaves behind: each send with its fate, and what the topics hold."""

import math
from dataclasses import dataclass, field
from enum import StrEnum


class Fate(StrEnum):
    ACKNOWLEDGED = "acknowledged"
    FAILED = "failed"
    UNKNOWN = "unknown"


@dataclass
class Send:
    parent_id: str
    message: dict
    # The true time. A producer with a wrong clock puts `skewed_ms` on the record instead.
    timestamp_ms: int
    fate: Fate = Fate.UNKNOWN
    acknowledged_ms: float = math.inf
    # (partition, offset) of each copy that a read_committed reader found in the input afterwards.
    places: list[tuple[int, int]] = field(default_factory=list)
    skewed_ms: int | None = None


@dataclass
class Output:
    value: dict
    appended_ms: int


@dataclass
class History:
    sends: list[Send]
    outcomes: list[Output]
    summaries: list[Output]
    # A deadline after this instant is not yet due.
    ended_ms: float = math.inf
