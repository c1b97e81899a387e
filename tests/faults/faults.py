"""Faults on workers. Each takes a Strike, does its harm, and has undone what can be undone when it returns."""

import random
import shutil
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass

import psutil
from confluent_kafka import KafkaException

from tests.faults.fleet import Member
from tests.faults.plan import LONGEST_TIMEOUT_MS
from tests.faults.proxy import Point
from tests.faults.trial import HANG_SECONDS, SESSION_TIMEOUT_SECONDS, Trial
from tests.support import wait_until


class Missed(Exception):
    """The fault found no chance to strike, or did not bite. It does not count, and is dealt again."""


@dataclass
class Strike:
    """A fault's victim, and the step of the victim's next transaction on `topic` at which it should land."""

    trial: Trial
    member: Member
    rng: random.Random
    point: Point | None = None
    topic: str = ""
    patience_seconds: float = 2
    landed_in_transaction: bool = False

    @contextmanager
    def moment(self, then="deliver"):
        """The transaction stands still inside this block. Where none comes by in time, the block runs anyway."""
        trap = self.point and self.member.proxy.hold(self.point, self.topic, self.patience_seconds)
        self.landed_in_transaction = bool(trap)
        try:
            yield trap
        finally:
            if trap:
                self.member.proxy.release(trap, then)

    @contextmanager
    def mid_commit(self, then="deliver"):
        """As `moment`, for a fault that means nothing outside a transaction. Gives the transactional ID."""
        self.point = self.point or Point.COMMITTING
        with self.moment(then) as trap:
            if not trap:
                raise Missed
            yield trap.transactional_id


def wait_or_miss(condition, seconds):
    try:
        return wait_until(condition, timeout=seconds, interval=0.1)
    except TimeoutError:
        raise Missed from None


# Workers and their disks


@contextmanager
def _dead(strike):
    with strike.moment(then="drop"):
        strike.member.kill()
    yield strike.member.worker.data_dir
    strike.member.start()


def kill(strike):
    with _dead(strike):
        pass


def kill_all(strike):
    """For so long that every deadline which is open passes meanwhile."""
    members = strike.trial.fleet.members
    with strike.moment(then="drop"):
        for member in members:
            member.kill()
    time.sleep(LONGEST_TIMEOUT_MS / 1000)
    for member in members:
        member.start()


def wipe(strike):
    with _dead(strike) as disk:
        shutil.rmtree(disk, ignore_errors=True)


def pause(strike, until=None):
    with strike.moment():
        strike.member.worker.pause()
        if until:
            wait_until(until, "the pause to end", HANG_SECONDS)
        else:
            time.sleep(SESSION_TIMEOUT_SECONDS + strike.rng.uniform(0.5, 2))
        strike.member.worker.resume()


def damage(strike):
    """Harms one file of each RocksDB on the disk."""
    with _dead(strike) as disk:
        for database in sorted(current.parent for current in disk.rglob("CURRENT")):
            kinds = [sorted(database.glob(pattern)) for pattern in ("CURRENT", "MANIFEST-*", "*.sst", "*.log")]
            path = strike.rng.choice(strike.rng.choice([paths for paths in kinds if paths]))
            content = path.read_bytes()
            head = content[: strike.rng.randint(0, len(content))]
            match strike.rng.choice(["delete", "truncate", "overwrite"]):
                case "delete":
                    path.unlink()
                case "truncate":
                    path.write_bytes(head)
                case "overwrite":
                    path.write_bytes(head + strike.rng.randbytes(16) + content[len(head) + 16 :])


def fill_disk(strike):
    """No file of the worker's can grow, until it ends or for five seconds."""
    member = strike.member
    wait_or_miss(member.worker.is_ready, strike.patience_seconds)
    with suppress(psutil.NoSuchProcess):
        process = psutil.Process(member.worker.process.pid)
        limits = process.rlimit(psutil.RLIMIT_FSIZE)
        with strike.moment():
            member.disk_was_full = True
            process.rlimit(psutil.RLIMIT_FSIZE, (0, limits[1]))
        with suppress(TimeoutError):
            wait_until(lambda: not member.worker.running, timeout=5)
        process.rlimit(psutil.RLIMIT_FSIZE, limits)


class StaleDisk:
    """A copy of a worker's disk, to be put back once Kafka has compacted away records that the copy lacks."""

    def __init__(self, trial, member, *, tombstones):
        self._trial, self._tombstones = trial, tombstones
        self._copy = trial.deployment.directory / "stale"
        self._seen = set()
        member.worker.pause()
        shutil.copytree(member.worker.data_dir, self._copy)
        self._ends = trial.client.end_offsets(trial.deployment.changelog_topic)
        member.worker.resume()

    def is_stale(self):
        """Whether a record after the copy, or with `tombstones` a deletion, was in the changelog and is gone."""
        try:
            records = self._trial.client.read(self._trial.deployment.changelog_topic, timeout=10)
        except (TimeoutError, KafkaException):
            return False
        last = {record.partition(): record.offset() for record in records}
        newest = {(record.partition(), record.key()): record for record in records}
        present = {(record.partition(), record.offset()) for record in records}
        # A gap counts only below a record that was read, or a short read would pass for compaction.
        compacted = any(offset < last.get(partition, -1) for partition, offset in self._seen - present)
        self._seen |= {
            (record.partition(), record.offset())
            for record in newest.values()
            if record.offset() >= self._ends.get(record.partition(), 0)
            and (record.value() is None or not self._tombstones)
        }
        return compacted

    def put_back(self, strike):
        with _dead(strike) as disk:
            shutil.rmtree(disk, ignore_errors=True)
            shutil.copytree(self._copy, disk)


# The network


def cut(strike):
    with strike.moment(then="drop"):
        strike.member.proxy.refuse(True)
    time.sleep(strike.rng.choice([0, 1, SESSION_TIMEOUT_SECONDS + 1]))
    strike.member.proxy.refuse(False)


def delay_commit(strike):
    """The worker loses its connection; its commit arrives in the middle of the next transaction under that ID."""
    strike.point = Point.COMMITTING
    with strike.mid_commit(then="delay"):
        pass
