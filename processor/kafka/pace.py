"""How much a commit may hold. Under a produce quota, a large one would outlast its transaction, every time."""

from collections.abc import Iterator
from contextlib import contextmanager

from processor.kafka.link import throttled_ms

_LEAST_BYTES = 1 << 20  # About one request to each broker, and a broker takes the first at once, quota or not.


class Pace:
    """One for all producers with the same client ID, since they share its quota."""

    def __init__(self) -> None:
        self.commit_bytes = _LEAST_BYTES

    @contextmanager
    def committing(self, size_bytes: int) -> Iterator[None]:
        """Allow twice what went through freely, and start small again after any throttling."""
        before = throttled_ms["produce"]
        try:
            yield
            self.commit_bytes = max(self.commit_bytes, 2 * size_bytes)
        finally:
            if throttled_ms["produce"] != before:
                self.commit_bytes = _LEAST_BYTES
