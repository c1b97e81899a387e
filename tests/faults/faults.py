"""The faults. Each takes a Strike, does its harm, and has undone what can be undone when it returns."""

import random
import shutil
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass

import psutil
from confluent_kafka import KafkaException

from tests.faults.fleet import Member
from tests.faults.proxy import ADD_PARTITIONS, HEARTBEAT, PRODUCE, Point
from tests.faults.trial import HANG_SECONDS, SESSION_TIMEOUT_SECONDS, Trial
from tests.support import wait_until

OUTAGE_SECONDS = 60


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
            yield
        finally:
            if trap:
                self.member.proxy.release(trap, then)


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


def wipe(strike):
    with _dead(strike) as disk:
        shutil.rmtree(disk, ignore_errors=True)


def pause(strike, until=None):
    with strike.moment():
        strike.member.worker.pause()
        if until:
            wait_until(until, "the pause to end", HANG_SECONDS)
        else:
            time.sleep(SESSION_TIMEOUT_SECONDS + strike.rng.uniform(1, 4))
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
    """No file of the worker's can grow, until it ends or for ten seconds."""
    member = strike.member
    with suppress(psutil.NoSuchProcess):
        process = psutil.Process(member.worker.process.pid)
        limits = process.rlimit(psutil.RLIMIT_FSIZE)
        with strike.moment():
            member.disk_was_full = True
            process.rlimit(psutil.RLIMIT_FSIZE, (0, limits[1]))
        with suppress(TimeoutError):
            wait_until(lambda: not member.worker.running, timeout=10)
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
    time.sleep(strike.rng.choice([0, 1, SESSION_TIMEOUT_SECONDS + 2]))
    strike.member.proxy.refuse(False)


def delay_commit(strike):
    """The worker loses its connection; its commit arrives in the middle of the next transaction under that ID."""
    strike.point, strike.patience_seconds = Point.COMMITTING, HANG_SECONDS
    with strike.moment(then="delay"):
        pass


# Kafka


def _kill_broker(strike, asked_for):
    kafka, ports = strike.trial.kafka, strike.member.proxy.last_port
    wait_until(lambda: asked_for in ports, "the worker to use a broker", HANG_SECONDS)
    with strike.moment():
        node = kafka.ports["PLAINTEXT"].index(ports[asked_for])
        kafka.kill(node)
    time.sleep(strike.rng.uniform(0, 3))
    kafka.start(node)


def kill_leader(strike):
    _kill_broker(strike, PRODUCE)


def kill_group_coordinator(strike):
    _kill_broker(strike, HEARTBEAT)


def kill_transaction_coordinator(strike):
    _kill_broker(strike, ADD_PARTITIONS)


def outage(strike):
    kafka = strike.trial.kafka
    with strike.moment():
        kafka.kill(*kafka.nodes)
    time.sleep(OUTAGE_SECONDS)
    kafka.start(*kafka.nodes)


def add_partition(strike):
    client, topic = strike.trial.client, strike.trial.deployment.input_topic
    wanted = strike.trial.deployment.settings["partitions"] + 1

    def grown():
        with suppress(KafkaException):
            if len(client.partitions(topic)) >= wanted:
                return True
            client.grow_topic(topic, wanted)

    wait_until(grown, f"{topic} to grow", HANG_SECONDS)
