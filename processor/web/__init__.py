"""Look-ups, the status page, probes and metrics."""

from processor.web.server import serve

__all__ = ["serve"]
