"""One contender with topics and a disk of its own: started, fed, timed and checked from outside."""

import os
import re
import shutil
import subprocess
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from http.client import HTTPConnection
from pathlib import Path
from typing import Self
from urllib.request import urlopen

import psutil
from confluent_kafka import Consumer, KafkaException, TopicPartition
from confluent_kafka.admin import AdminClient, NewTopic, OffsetSpec

from processor.localkafka import LocalKafka, Tether, free_port
from tests.benchmarks.audit import Answers, WrongRunError, judge
from tests.benchmarks.contenders import Contender
from tests.benchmarks.loader import Backlog, Loaded, load
from tests.benchmarks.output import Output
from tests.benchmarks.profiler import profiling

PARTITIONS = 4
_PATIENCE_SECONDS = 150


class Deployment:
    def __init__(
        self,
        kafka: LocalKafka,
        contender: Contender,
        *,
        test: str = "backlog",
        partitions: int = PARTITIONS,
        settings: dict[str, object] | None = None,
    ) -> None:
        self.kafka, self.contender, self.partitions = kafka, contender, partitions
        self.profile: Path | None = None
        self.app_id = f"{contender.name}-{uuid.uuid4().hex[:8]}"
        self.topics = {role: f"{self.app_id}-{role}" for role in ("input", "outcomes", "summaries", "rejects")}
        self.settings = {
            "brokers": kafka.bootstrap,
            "app_id": self.app_id,
            "partitions": partitions,
            **{f"{role}_topic": name for role, name in self.topics.items()},
            **(settings or {}),
        }
        self.processes: list[subprocess.Popen[bytes]] = []
        self._ports: dict[int, int] = {}  # by process ID
        self._command = contender.command(test)

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            client = {"bootstrap.servers": self.kafka.bootstrap, "log_level": 2}
            self._admin = AdminClient(client)
            stack.callback(self._delete_topics)
            new = [NewTopic(name, self.partitions) for name in self.topics.values()]
            for created in self._admin.create_topics(new).values():
                created.result()
            self._await_leaders()
            self._tether = Tether()
            stack.callback(self._tether.close)
            self.directory = self._tether.directory
            self._group = Consumer({**client, "group.id": self.app_id, "isolation.level": "read_uncommitted"})
            stack.callback(self._group.close)
            self.output = Output(self.kafka.bootstrap, *list(self.topics.values())[1:], self.partitions)
            stack.callback(self.output.close)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def environment(self, **settings: object) -> dict[str, str]:
        """Nothing of the caller's own THRESHOLD_* variables gets through: figures are for default settings."""
        inherited = {name: value for name, value in os.environ.items() if "THRESHOLD_" not in name}
        return inherited | {f"THRESHOLD_{k.upper()}": str(v) for k, v in (self.settings | settings).items()}

    def start(self, disk: str = "") -> None:
        """Starts one more process."""
        self._port = free_port()
        data_dir = self.directory / "state" / (disk or str(len(self.processes)))
        data_dir.mkdir(parents=True, exist_ok=True)
        env = self.environment(data_dir=data_dir, http_port=self._port)
        env["ROCKSDB_SHAREDLIB_DIR"] = str(data_dir)  # Kafka Streams unpacks its library there; two would collide
        self.processes.append(self._spawn(env))
        self._ports[self.processes[-1].pid] = self._port

    def start_two(self) -> None:
        self.await_that(self._has_coordinator, "a new broker has loaded the group's coordinator")
        self.start()
        self.start()
        self.await_that(lambda: self.members() == 2, "both hold partitions")

    def lose_oldest(self, signal_number: int) -> None:
        """It is no longer expected to live, and is ended with the deployment."""
        self.processes.pop(0).send_signal(signal_number)

    def _spawn(self, env: dict[str, str]) -> subprocess.Popen[bytes]:
        return self._tether.spawn(self._command, self.directory / "log", env)

    def stop(self, *, wipe: bool = False) -> None:
        for process in self.processes:
            process.terminate()
            process.wait(_PATIENCE_SECONDS)
        self.processes.clear()
        if wipe:
            shutil.rmtree(self.directory / "state")

    def status_of(self, path: str) -> int | None:
        """The HTTP status that the newest process gives; None if it does not listen yet."""
        try:
            with closing(self.connect()) as connection:
                connection.request("GET", path)
                return connection.getresponse().status
        except ConnectionError:
            return None

    def connect(self, process: subprocess.Popen[bytes] | None = None) -> HTTPConnection:
        return HTTPConnection(
            "127.0.0.1", self._ports[process.pid] if process else self._port, timeout=_PATIENCE_SECONDS
        )

    def await_ready(self) -> None:
        self.await_that(lambda: self.status_of("/readyz") == 200, "it is ready")

    def await_standbys(self) -> None:
        """Until every process has standbys, and all have caught up."""

        def caught_up(process: subprocess.Popen[bytes]) -> bool:
            try:
                with urlopen(f"http://127.0.0.1:{self._ports[process.pid]}/metrics") as answer:
                    flags = re.findall(rb"^threshold_standby_caught_up\S* (\d)", answer.read(), re.MULTILINE)
            except OSError:
                return False
            return set(flags) == {b"1"}

        self.await_that(lambda: all(map(caught_up, self.processes)), "the standbys have caught up", 0.25)

    def load(self, backlog: Backlog, before_commit: Callable[[], None] = lambda: None) -> Loaded:
        return load(backlog, self.kafka.bootstrap, self.topics["input"], before_commit)

    def consume(self, backlog: Backlog, answers: Answers | None, *, indirect: bool = False) -> dict[str, float]:
        """Times a backlog, from its commit until the group has committed its last offset, and checks the output.

        `indirect` is for work that goes on through the routing topic: the clock runs until the last output is read.
        Without `answers`, the caller checks later.
        """
        with ExitStack() as timed:
            figures: dict[str, float] = {}
            loaded = self.load(backlog, lambda: timed.enter_context(self.measuring(figures)))
            self.await_offsets(loaded.ends)
            if indirect:
                seen = self.read(answers)
        if answers is not None:
            judge(answers, seen if indirect else self.read(answers))
        return {"records": backlog.records, "rate": backlog.records / figures["seconds"], **figures}

    @contextmanager
    def measuring(self, figures: dict[str, float]) -> Iterator[None]:
        """Puts the block's seconds, the CPU seconds used in it and the peak memory so far into `figures`."""
        with profiling(self.processes[0].pid, self.profile):
            cpu, broker_cpu, start = self.cpu_seconds(), _cpu_seconds(self.kafka.processes[0]), time.monotonic()
            yield
            figures["seconds"] = time.monotonic() - start
            figures["cpu_seconds"] = self.cpu_seconds() - cpu
            figures["broker_cpu_seconds"] = _cpu_seconds(self.kafka.processes[0]) - broker_cpu
            figures["peak_mib"] = max(map(peak_mib, self.processes))

    def read(self, answers: Answers) -> Answers:
        return self.output.read(len(answers), _PATIENCE_SECONDS / 5)

    def check(self, answers: Answers) -> None:
        """Judges all that was written since the last check."""
        judge(answers, self.read(answers))

    def committed(self) -> dict[int, int]:
        partitions = [TopicPartition(self.topics["input"], n) for n in range(self.partitions)]
        return {each.partition: each.offset for each in self._group.committed(partitions, timeout=30)}

    def await_offsets(self, ends: dict[int, int], poll_seconds: float = 0.01) -> None:
        before, give_up = None, 0.0
        while (offsets := self.committed()) and any(offsets[partition] < end for partition, end in ends.items()):
            if offsets != before:
                before, give_up = offsets, time.monotonic() + _PATIENCE_SECONDS
            self._ensure_alive(give_up, f"stalled at offsets {offsets} of {ends}")
            time.sleep(poll_seconds)

    def await_that(self, condition: Callable[[], bool], what: str, poll_seconds: float = 0.05) -> None:
        give_up = time.monotonic() + _PATIENCE_SECONDS
        while not condition():
            self._ensure_alive(give_up, f"timed out waiting until {what}")
            time.sleep(poll_seconds)

    def members(self) -> int:
        """How many members of the group hold partitions."""
        group = self._admin.describe_consumer_groups([self.app_id])[self.app_id].result()
        return sum(bool(member.assignment.topic_partitions) for member in group.members)

    def cpu_seconds(self) -> float:
        return sum(map(_cpu_seconds, self.processes))

    def stored_bytes(self) -> dict[str, int]:
        """The size of the local state, and of the changelog as it was written, before any compaction."""
        return {
            "disk_bytes": _size(self.directory.glob("state/**/*")),
            "changelog_bytes": _size(self.kafka.directory.glob(f"*/{self.app_id}-*changelog-*/*.log")),
        }

    def _ensure_alive(self, give_up: float, stall: str) -> None:
        codes = [process.returncode for process in self.processes if process.poll() is not None]
        if codes or time.monotonic() > give_up:
            log = (self.directory / "log").read_text(errors="replace").splitlines()[-25:]
            raise WrongRunError("\n".join([f"exited with {codes[0]}" if codes else stall, *log]))

    def _has_coordinator(self) -> bool:
        try:
            self.committed()
        except KafkaException:
            return False
        return True

    def _await_leaders(self) -> None:
        partitions = [TopicPartition(topic, n) for topic in self.topics.values() for n in range(self.partitions)]
        request = dict.fromkeys(partitions, OffsetSpec.latest())
        while any(answer.exception() for answer in self._admin.list_offsets(request).values()):
            time.sleep(0.02)

    def _delete_topics(self) -> None:
        names = [name for name in self._admin.list_topics(timeout=30).topics if name.startswith(self.app_id)]
        for deleted in self._admin.delete_topics(names).values():
            deleted.result()


def _cpu_seconds(process: subprocess.Popen[bytes]) -> float:
    return sum(psutil.Process(process.pid).cpu_times()[:2])


def peak_mib(process: subprocess.Popen[bytes]) -> float:
    return int(re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{process.pid}/status").read_text())[1]) / 1024


def _size(paths: Iterator[Path]) -> int:
    return sum(path.stat().st_size for path in paths if path.is_file())
