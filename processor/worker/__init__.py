"""One member of the consumer group: the Faust app, its agent, and the shards that it restores and commits."""

from processor.worker.process import run
from processor.worker.worker import Worker

__all__ = ["Worker", "run"]
