"""A throw-away KRaft cluster: every node is a broker and a controller."""

import base64
import signal
import subprocess
import time
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from processor.localkafka.errors import LocalKafkaError
from processor.localkafka.java import fetch_classpath, find_java
from processor.localkafka.ports import LOOPBACK, free_port, is_free
from processor.localkafka.tether import Tether

DEFAULT_VERSION = "4.4.0"
# Each has a .sha256 file here: kafka_2.13, its runtime dependencies (`mvn dependency:list`) and slf4j-simple.
VERSIONS = (DEFAULT_VERSION, "3.9.1")

# Quick to start and small, at some cost in peak speed.
QUICK_JVM = ("-Xmx512m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1")

_START_TIMEOUT_SECONDS = 120
_STARTED = "Kafka Server started"
_LOGGING = (
    "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
    "-Dorg.slf4j.simpleLogger.log.kafka.server.KafkaRaftServer=info",
    "-Dorg.slf4j.simpleLogger.showDateTime=true",
    "-Dorg.slf4j.simpleLogger.dateTimeFormat=HH:mm:ss.SSS",
)
_QUICK_BROKER = {
    "group.initial.rebalance.delay.ms": 0,
    "group.min.session.timeout.ms": 1000,
    "offsets.topic.num.partitions": 3,
    "transaction.state.log.num.partitions": 3,
    "transaction.abort.timed.out.transaction.cleanup.interval.ms": 1000,
    "broker.heartbeat.interval.ms": 500,
    "broker.session.timeout.ms": 6000,
    "log.cleaner.dedupe.buffer.size": 16 * 2**20,
}


@dataclass(frozen=True)
class Listener:
    """A further listener on each node. `advertised_ports`, one for each node, sends its clients through a proxy."""

    protocol: str = "PLAINTEXT"
    advertised_host: str = LOOPBACK
    advertised_ports: Sequence[int] | None = None


def kafka_classpath(version: str | None = None) -> str:
    """The class path of the broker and the Java clients, fetched on first use."""
    version = version or DEFAULT_VERSION
    if version not in VERSIONS:
        raise LocalKafkaError(f"Kafka version is {version}; use {' or '.join(VERSIONS)}.")
    return fetch_classpath(Path(__file__).with_name(f"kafka-{version}.sha256"))


class LocalKafka:
    """Runs Apache Kafka for the length of a `with` block, and deletes its data afterwards.

    Node IDs count from 0. With `port`, node n listens on `port + n`; without, on any free port.
    `ports[listener][node]` is known before the start. `properties` override the broker's settings,
    and `format_arguments` go to `kafka-storage format` (such as `--add-scram`).
    """

    def __init__(
        self,
        nodes: int = 1,
        version: str | None = None,
        port: int | None = None,
        properties: Mapping[str, object] | None = None,
        *,
        listeners: Mapping[str, Listener] | None = None,
        format_arguments: Sequence[str] = (),
        java_options: Sequence[str] = QUICK_JVM,
    ) -> None:
        self.nodes = range(nodes)
        self.version = version or DEFAULT_VERSION
        self._properties = properties or {}
        self._listeners = {"PLAINTEXT": Listener(), **(listeners or {})}
        self._format_arguments = format_arguments
        self._java_options = java_options
        self.ports = {name: [free_port() for _ in self.nodes] for name in (*self._listeners, "CONTROLLER")}
        if port is not None:
            self.ports["PLAINTEXT"] = [port + node for node in self.nodes]
        self.processes: dict[int, subprocess.Popen[bytes]] = {}

    @property
    def bootstrap(self) -> str:
        return self.address("PLAINTEXT")

    def address(self, listener: str) -> str:
        """The bootstrap servers for clients of `listener`."""
        return ",".join(self._advertised(listener, node) for node in self.nodes)

    def __enter__(self) -> Self:
        for port in self.ports["PLAINTEXT"]:
            if not is_free(port):
                raise LocalKafkaError(f"Cannot listen on port {port}; stop what uses it, or choose another.")
        self._java = [find_java(), *self._java_options, *_LOGGING, "-cp", kafka_classpath(self.version)]
        self._tether = Tether()
        self.directory = self._tether.directory
        try:
            self._format()
            self.start(*self.nodes)
        except BaseException:
            self._tether.close()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self._tether.close()

    def start(self, *nodes: int, wait: bool = True) -> None:
        """Starts the nodes that are down. A node serves only once most of the cluster runs."""
        down = [node for node in nodes if not self.is_running(node)]
        earlier_starts = {node: self.log(node).count(_STARTED) for node in down}
        for node in down:
            self.processes[node] = self._run(node, "kafka.Kafka", self._file(node, "properties"))
        deadline = time.monotonic() + _START_TIMEOUT_SECONDS
        while wait and (starting := [node for node in down if self.log(node).count(_STARTED) == earlier_starts[node]]):
            for node in starting:
                if not self.is_running(node) or time.monotonic() > deadline:
                    raise self.failure(node, "did not start")
            time.sleep(0.05)

    def kill(self, *nodes: int) -> None:
        """Ends the nodes with SIGKILL. Their data stays for `start`."""
        for node in nodes:
            self.processes[node].kill()
            self.processes[node].wait()

    def pause(self, *nodes: int) -> None:
        """Stops the nodes with SIGSTOP. Their connections stay open, and nothing answers."""
        for node in nodes:
            self.processes[node].send_signal(signal.SIGSTOP)

    def resume(self, *nodes: int) -> None:
        for node in nodes:
            self.processes[node].send_signal(signal.SIGCONT)

    def move(self, listener: str, ports: Sequence[int]) -> None:
        """Gives the listener's clients other ports, one for each node, from each node's next start.

        For a listener behind a proxy, these are the advertised ports. For any other, the nodes listen there.
        """
        if self._listeners[listener].advertised_ports:
            self._listeners[listener] = replace(self._listeners[listener], advertised_ports=ports)
        else:
            self.ports[listener] = list(ports)
        for node in self.nodes:
            self._configure(node)

    def is_running(self, node: int) -> bool:
        return node in self.processes and self.processes[node].poll() is None

    def log(self, node: int = 0) -> str:
        return self._file(node, "log").read_text(errors="replace")

    def failure(self, node: int, what: str) -> LocalKafkaError:
        """An error that quotes the end of the node's log, less its stack frames."""
        lines = [line for line in self.log(node).splitlines() if not line.startswith("\t")]
        return LocalKafkaError("\n".join([f"Kafka node {node} {what}. Its log ends:", *lines[-10:]]))

    def _format(self) -> None:
        cluster_id = base64.urlsafe_b64encode(uuid.uuid4().bytes).decode().rstrip("=")
        runs = []
        for node in self.nodes:
            arguments = [f"--cluster-id={cluster_id}", f"--config={self._configure(node)}", *self._format_arguments]
            runs.append(self._run(node, "kafka.tools.StorageTool", "format", *arguments))
        for node, run in enumerate(runs):
            if run.wait() != 0:
                raise self.failure(node, "could not format its storage")

    def _configure(self, node: int) -> Path:
        path = self._file(node, "properties")
        path.write_text("".join(f"{key}={value}\n" for key, value in self._config(node).items()))
        return path

    def _config(self, node: int) -> dict[str, object]:
        replicas = min(len(self.nodes), 3)
        in_sync = replicas // 2 + 1
        protocols = {"CONTROLLER": "PLAINTEXT"} | {name: each.protocol for name, each in self._listeners.items()}
        return {
            "node.id": node,
            "process.roles": "broker,controller",
            "log.dirs": self._file(node, "data"),
            "listeners": ",".join(f"{name}://{LOOPBACK}:{ports[node]}" for name, ports in self.ports.items()),
            "advertised.listeners": ",".join(f"{name}://{self._advertised(name, node)}" for name in self._listeners),
            "listener.security.protocol.map": ",".join(f"{name}:{protocol}" for name, protocol in protocols.items()),
            "inter.broker.listener.name": "PLAINTEXT",
            "controller.listener.names": "CONTROLLER",
            "controller.quorum.voters": ",".join(f"{n}@{LOOPBACK}:{p}" for n, p in enumerate(self.ports["CONTROLLER"])),
            # A topic made by a stray client would have the wrong partitions and clean-up policy.
            "auto.create.topics.enable": "false",
            "default.replication.factor": replicas,
            "offsets.topic.replication.factor": replicas,
            "transaction.state.log.replication.factor": replicas,
            "min.insync.replicas": in_sync,
            "transaction.state.log.min.isr": in_sync,
            **_QUICK_BROKER,
            **self._properties,
        }

    def _advertised(self, name: str, node: int) -> str:
        listener = self._listeners[name]
        return f"{listener.advertised_host}:{(listener.advertised_ports or self.ports[name])[node]}"

    def _run(self, node: int, *arguments: str | Path) -> subprocess.Popen[bytes]:
        return self._tether.spawn([*self._java, *arguments], self._file(node, "log"))

    def _file(self, node: int, kind: str) -> Path:
        return self.directory / f"node-{node}.{kind}"
