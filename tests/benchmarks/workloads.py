"""Seeded input of a given shape, and the answers that it must get, worked out without the product's rules."""

import base64
import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from confluent_kafka import murmur2

from tests.benchmarks.audit import Answer, Answers

PASSED, WITH_ERRORS, FAILED = "THRESHOLD_PASSED", "THRESHOLD_PASSED_WITH_ERRORS", "THRESHOLD_FAILED"

_REGISTER, _BAD = -1, -2
_CHUNK = 100_000
_REASON = b',"reason":"AM04: the account has insufficient funds"'
_BAD_VALUES = (
    b'{"child_id":"%b","status":"succ',
    b'{"child_id":"%b","status":"skipped"}',
    b'{"child":"%b","status":"success"}',
    b'{"type":"register","expected":5,"treshold":"%b"}',
)


@dataclass(frozen=True)
class Shape:
    children: int | None  # None: one parent has them all
    open_at_once: int | None  # None: all of them
    percentage: int = 100
    registered: bool = True  # False: `expected` rides on every result
    id_length: int = 24
    extra_bytes: int = 0
    failures: float = 0.01
    reasons: bool = False
    repeats: float = 0.01  # for each result
    bad_records: float = 0  # for each result
    pack: int = 1
    timeout_seconds: int | None = None
    fan_outs: tuple[int, ...] = ()  # of each level above the parents that get results


SHAPES = {
    "files": Shape(children=1000, open_at_once=50, percentage=99),
    "small": Shape(children=5, open_at_once=200, registered=False),
    "huge": Shape(children=None, open_at_once=None, percentage=98),
    "scattered": Shape(children=10, open_at_once=None, percentage=90),
}
FILES = SHAPES["files"]
KINDS = {
    "plain": FILES,
    "long IDs": replace(FILES, id_length=200),
    "1 KB of extra fields": replace(FILES, extra_bytes=1024),
    "50% failures with reasons": replace(FILES, failures=0.5, reasons=True, percentage=50),
    "50% duplicates": replace(FILES, repeats=1),
    "mixed": replace(FILES, id_length=64, failures=0.5, reasons=True, percentage=50, repeats=0.25),
}


class Workload:
    """About `results` distinct results. Workloads with different seeds share no parent."""

    def __init__(self, shape: Shape, results: int, seed: int) -> None:
        self.shape = shape
        self._random = np.random.default_rng(seed)
        self.children = shape.children or results
        in_tree = int(np.prod(shape.fan_outs))
        parents = max(results // (self.children * in_tree), 1) * in_tree
        self.results = parents * self.children
        self.parent_ids = self._ids(parents).tolist()
        self._levels = [self.parent_ids]
        for fan_out in shape.fan_outs:
            self._levels.append(self._ids(len(self._levels[-1]) // fan_out).tolist())
        self.child_ids = self._ids(self.results).reshape(parents, -1)
        self.failed = self._random.random(self.child_ids.shape) < shape.failures
        self._parent, self._step = self._interleave(parents, self.children // shape.pack)

    def __len__(self) -> int:
        return len(self._step)

    def first_of(self, child: int) -> int:
        """The place of the first record about any parent's nth child."""
        return int(np.argmax(self._step == child))

    def last_to_close(self, count: int) -> list[bytes]:
        """Of a shape whose parents are all open at once."""
        parents = self._parent[self._step == self.children - 1]
        firsts = np.sort(np.unique(parents, return_index=True)[1])
        return [self.parent_ids[parent] for parent in parents[firsts[-count:]]]

    def witnesses(self, count: int, partitions: int) -> list[bytes]:
        """New parents on the first one's partition. An outcome of theirs shows that all before it is committed."""
        first = self.parent_ids[0]
        names = (b"%b/%d" % (first, number) for number in itertools.count())
        beside = (name for name in names if murmur2(name, partitions) == murmur2(first, partitions))
        return list(itertools.islice(beside, count))

    def records(self, start: int = 0, stop: int | None = None) -> Iterator[tuple[bytes, bytes]]:
        """Keys and values, in the order of sending."""
        if start == 0:
            for level in range(1, len(self._levels)):
                for index, key in enumerate(self._levels[level]):
                    terms = b',"expected":%d,"threshold_percentage":50' % self.shape.fan_outs[level - 1]
                    yield key, self._register(level, index, terms + b',"decide":"when_complete"')
        shape = self.shape
        terms = b',"expected":%d' % self.children
        if shape.percentage != 100:
            terms += b',"threshold_percentage":%d' % shape.percentage
        if shape.timeout_seconds:
            terms += b',"timeout_seconds":%d' % shape.timeout_seconds
        rest = b"" if shape.registered else terms
        for field in range(shape.extra_bytes // 64):
            rest += b',"field_%02d":"%b"' % (field, b"x" * 50)
        templates = [
            b'{"parent_id":"%b","child_id":"%b","status":' + status + rest + b"}"
            for status in (b'"success"', b'"failure"' + _REASON * shape.reasons)
        ]
        keys, single = self.parent_ids, shape.pack == 1
        stop = len(self) if stop is None else stop
        for first in range(start, stop, _CHUNK):
            chunk = slice(first, min(first + _CHUNK, stop))
            parents, steps = self._parent[chunk], self._step[chunk]
            at = parents, np.maximum(steps, 0)
            columns = parents, steps, self.child_ids[at], self.failed[at]
            for parent, step, child, failed in zip(*(column.tolist() for column in columns), strict=True):
                key = keys[parent]
                if step >= 0:
                    yield key, templates[failed] % (key, child) if single else self._pack(parent, step)
                elif step == _REGISTER:
                    yield key, self._register(0, parent, terms)
                else:
                    yield key, _BAD_VALUES[self._random.integers(len(_BAD_VALUES))] % child

    def answers(self) -> Answers:
        pack = self.shape.pack
        failed = self.failed.cumsum(axis=1, dtype=np.int32)[:, pack - 1 :: pack]
        succeeded = np.arange(pack, self.children + 1, pack, dtype=np.int32) - failed
        required = -(-self.children * self.shape.percentage // 100)
        deciding = np.argmax((succeeded >= required) | (failed > self.children - required), axis=1)
        at = np.arange(len(deciding)), deciding
        passed, errors = succeeded[at] >= required, failed[at] > 0
        answers = Answers(
            outcomes=_answers(self.parent_ids, passed, errors, succeeded[at], failed[at]),
            summaries=_answers(self.parent_ids, passed, errors, succeeded[:, -1], failed[:, -1]),
            rejects=int(np.sum(self._step == _BAD)),
        )
        for ids, fan_out in zip(self._levels[1:], self.shape.fan_outs, strict=True):
            good = passed.reshape(-1, fan_out).sum(axis=1)
            passed, errors = 2 * good >= fan_out, (errors | ~passed).reshape(-1, fan_out).any(axis=1)
            level = _answers(ids, passed, errors, good, fan_out - good)
            answers += Answers(level, level)
        return answers

    def _ids(self, count: int) -> np.ndarray:
        length = self.shape.id_length
        return np.frombuffer(base64.urlsafe_b64encode(self._random.bytes(count * length * 3 // 4)), f"S{length}")

    def _interleave(self, parents: int, steps: int) -> tuple[np.ndarray, np.ndarray]:
        """Gives each record a moment, and sorts by it. A parent's results keep their order; a repeat comes later."""
        shape, random = self.shape, self._random
        parent, step = np.divmod(np.arange(parents * steps, dtype=np.int32), steps)
        opens = np.arange(parents) * steps / shape.open_at_once if shape.open_at_once else np.zeros(parents)
        moment = opens[parent] + step + random.random(len(step))
        again = np.flatnonzero(random.random(len(step)) < shape.repeats)
        near = random.integers(len(step), size=int(len(step) * shape.bad_records))
        groups = [
            (moment, parent, step),
            (moment[again] + random.random(len(again)) * min(steps, 100_000), parent[again], step[again]),
            (moment[near], parent[near], np.full(len(near), _BAD, np.int32)),
        ]
        if shape.registered:
            groups.append((opens - 1e-6, np.arange(parents, dtype=np.int32), np.full(parents, _REGISTER, np.int32)))
        moment, parent, step = map(np.concatenate, zip(*groups, strict=True))
        order = np.argsort(moment)
        return parent[order], step[order]

    def _register(self, level: int, index: int, terms: bytes) -> bytes:
        if level < len(self.shape.fan_outs):
            terms += b',"reports_to":"%b"' % self._levels[level + 1][index // self.shape.fan_outs[level]]
        return b'{"type":"register","parent_id":"%b"%b}' % (self._levels[level][index], terms)

    def _pack(self, parent: int, step: int) -> bytes:
        at = parent, slice(step * self.shape.pack, (step + 1) * self.shape.pack)
        ids, failed = self.child_ids[at], self.failed[at]
        failure = b'{"child_id":"%b"' + _REASON + b"}" if self.shape.reasons else b'"%b"'
        return b'{"type":"results","parent_id":"%b","succeeded":[%b],"failed":[%b]}' % (
            self.parent_ids[parent],
            b",".join([b'"%b"' % child for child in ids[~failed].tolist()]),
            b",".join([failure % child for child in ids[failed].tolist()]),
        )


def _answers(ids: list[bytes], passed, errors, succeeded, failed) -> list[Answer]:
    outcomes = np.array([FAILED, PASSED, WITH_ERRORS], object)[passed * (1 + errors)]
    return list(map(Answer, map(bytes.decode, ids), outcomes.tolist(), succeeded.tolist(), failed.tolist()))
