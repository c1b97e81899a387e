"""A shard that takes short scripts: "a+" is child a's success, "a-" its failure, "a?" pending."""

from operator import itemgetter

from tests.unit.logs import START_MS
from tests.unit.model import FAILED, PASSED, WITH_ERRORS, instant
from tests.unit.shard import Shard

__all__ = ["FAILED", "PASSED", "WITH_ERRORS", "Check", "amend", "at", "register", "result", "totals"]

_STATUSES = {"+": "success", "-": "failure", "?": "pending"}


def register(expected=None, percentage=None, **terms):
    return {"type": "register", "expected": expected, "threshold_percentage": percentage, **terms}


def result(step, **fields):
    return {"child_id": step[:-1], "status": _STATUSES[step[-1]], **fields}


def amend(revision=1, **fields):
    return {"type": "amend", "revision": revision, **fields}


def at(seconds):
    return instant(START_MS + seconds * 1000)


def totals(expected, succeeded, failed, pending):
    return {"expected": expected, "succeeded": succeeded, "failed": failed, "pending": pending}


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

    def file(self, *batches, **terms):
        """Registers "file" and below it "b0", "b1" and so on. Each batch is its register, then further steps."""
        self.play(register(len(batches), **terms), parent="file")
        for number, (first, *steps) in enumerate(batches):
            self.play(first | {"reports_to": "file"}, *steps, parent=f"b{number}")

    def summary(self, parent="p"):
        """Its one summary, or None."""
        [summary] = [each for each in self.summaries if each["parent_id"] == parent] or [None]
        return summary

    def shows(self, parent, *fields):
        return itemgetter(*fields)(self.standing(parent))

    def reject_messages(self):
        return [dict(headers)["threshold.reject.message"].decode() for _, _, headers in self.rejects]
