"""What a run leaves behind: each send with its fate, and what the topics hold."""

import math
from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple

# Children are soon forgotten, so that retention sweeps run among the faults.
RETENTION_MS = 5000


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
    # Each parent's row in the workers' list at the end, by ID. None if a hang kept them from answering.
    standings: dict[str, dict] | None = None


class Anomaly(NamedTuple):
    kind: str
    subject: str
    parent_id: str
    detail: str

    def __str__(self):
        return f"{self.kind} {self.subject} for {self.parent_id}: {self.detail}"
