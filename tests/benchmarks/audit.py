"""Judges a run's output. A wrong run has no speed."""

from collections import Counter
from dataclasses import dataclass, field

import msgspec


class WrongRunError(Exception):
    """The contender gave wrong output, stalled or died."""


class Answer(msgspec.Struct, frozen=True, gc=False):
    """The fields of an outcome or a summary that every contender writes."""

    parent_id: str
    outcome: str
    succeeded: int
    failed: int


decode_answer = msgspec.json.Decoder(Answer).decode


@dataclass
class Answers:
    outcomes: list[Answer] = field(default_factory=list)
    summaries: list[Answer] = field(default_factory=list)
    rejects: int = 0

    def __add__(self, other: "Answers") -> "Answers":
        return Answers(self.outcomes + other.outcomes, self.summaries + other.summaries, self.rejects + other.rejects)

    def __len__(self) -> int:
        return len(self.outcomes) + len(self.summaries) + self.rejects


def judge(expected: Answers, seen: Answers) -> None:
    """Raises unless each parent has exactly its one outcome and its one summary, and the rejects add up."""
    faults = [
        *_faults("outcomes", expected.outcomes, seen.outcomes),
        *_faults("summaries", expected.summaries, seen.summaries),
    ]
    if seen.rejects != expected.rejects:
        faults.append(f"{seen.rejects} rejects, not {expected.rejects}")
    if faults:
        raise WrongRunError("; ".join(faults))


def _faults(kind: str, expected: list[Answer], seen: list[Answer]) -> list[str]:
    if len(seen) == len(expected) and set(seen) == set(expected):
        return []
    right = {answer.parent_id: answer for answer in expected}
    times = Counter(answer.parent_id for answer in seen)
    found = {
        "lost": [answer for answer in expected if answer.parent_id not in times],
        "repeated": [parent_id for parent_id, count in times.items() if count > 1],
        "wrong": [f"{each} for {right.get(each.parent_id)}" for each in seen if each != right.get(each.parent_id)],
    }
    return [f"{len(cases)} {fault} {kind}, such as {cases[0]}" for fault, cases in found.items() if cases]
