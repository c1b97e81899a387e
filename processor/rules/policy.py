"""The settings that the rules read."""

from dataclasses import dataclass, field
from decimal import Decimal
from typing import TYPE_CHECKING, Self

from processor.messages.statuses import Status, status_words

if TYPE_CHECKING:
    from processor.settings import Settings


@dataclass(frozen=True)
class Policy:
    """Defaults for the terms that a parent leaves unset, and the status words."""

    percentage: int | Decimal = 100
    timeout_seconds: float | None = None
    words: dict[str, Status] = field(default_factory=status_words)
    hold_deadlines: bool = False  # While lost input is sent again, with new timestamps, none of it is late.

    @classmethod
    def from_settings(cls, settings: "Settings") -> Self:
        words = status_words(
            settings.status_preset, settings.success_words, settings.failure_words, settings.pending_words
        )
        return cls(settings.percentage, settings.timeout_seconds, words, settings.hold_deadlines)
