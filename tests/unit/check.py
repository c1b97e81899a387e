"""A shard that takes short scripts: "a+" is child a's success, "a-" its failure, "a?" pending."""

from tests.unit.logs import START_MS
from tests.unit.model import FAILED, PASSED, WITH_ERRORS, instant
from tests.unit.shard import Shard

__all__ = ["FAILED", "PASSED", "WITH_ERRORS", "Check", "at", "register", "result"]

_STATUSES = {"+": "success", "-": "failure", "?": "pending"}


def at(seconds):
    return instant(START_MS + seconds * 1000)


def register(expected=None, percentage=None, **terms):
    return {"type": "register", "expected": expected, "threshold_percentage": percentage, **terms}


def result(step, **fields):
    return {"child_id": step[:-1], "status": _STATUSES[step[-1]], **fields}


class Check(Shard):
    def __init__(self, *arguments, **options):
        super().__init__(*arguments, **options)
        self.clock_ms = START_MS

    def play(self, *steps, parent="p"):
        """A step is a message, a script of results, or a number of seconds to wait."""
        for step in steps:
            if isinstance(step, int | float):
                self.advance(self.clock_ms + round(step * 1000))
            else:
                messages = map(result, step.split()) if isinstance(step, str) else [step]
                self.send(*({"parent_id": parent, **message} for message in messages))
                self.advance(self.clock_ms)

    def verdicts(self, parent="p"):
        return [outcome["outcome"] for outcome in self.outcomes if outcome["parent_id"] == parent]

    def reject_messages(self):
        return [dict(headers)["threshold.reject.message"].decode() for _, _, headers in self.rejects]
