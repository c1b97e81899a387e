"""How to start the worker and its three peers. All read the same THRESHOLD_* variables."""

import hashlib
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from processor.localkafka import fetch_classpath, find_java
from tests.support import install_release

THRESHOLD = str(Path(sys.executable).with_name("threshold"))
QUIX = "quixstreams==3.28.0"

_PEERS = Path(__file__).with_name("peers")
_CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "threshold", "benchmarks")

# The best settings found for Kafka Streams, for each kind of test.
_BACKLOG = ["commit.interval.ms=1000", "max.partition.fetch.bytes=8388608", "buffered.records.per.partition=100000"]
STREAMS_SETTINGS = {
    "backlog": _BACKLOG,
    "latency": ["commit.interval.ms=10", "linger.ms=0", "poll.ms=5"],
    # Streams does not leave its group on close: without a static ID, a restart would wait out the session.
    "restore": [*_BACKLOG[1:], "commit.interval.ms=100", "poll.ms=5", "group.instance.id=peer"],
    "failover": ["num.standby.replicas=1"],
    # Brokers refuse a session under 6 s by default. A dead instance's open transaction must end within that too.
    "tuned failover": [
        "num.standby.replicas=1",
        "session.timeout.ms=6000",
        "heartbeat.interval.ms=200",
        "transaction.timeout.ms=4000",
        "linger.ms=0",
        "poll.ms=5",
    ],
}


@dataclass(frozen=True)
class Contender:
    name: str
    title: str
    command: Callable[[str], list[str]]  # given the kind of test
    backlog_share: float = 1  # slow peers get a smaller backlog, and one round


@cache
def _streams_classpath() -> str:
    jars = fetch_classpath(_PEERS / "kafka-streams.sha256")
    source = _PEERS / "Peer.java"
    classes = _CACHE / f"peer-{hashlib.sha256(source.read_bytes()).hexdigest()[:12]}"
    if not (classes / "Peer.class").exists():
        subprocess.run([find_java(), "com.sun.tools.javac.Main", "-cp", jars, "-d", classes, source], check=True)
    return f"{classes}{os.pathsep}{jars}"


def _streams(test: str) -> list[str]:
    quiet = "-Dorg.slf4j.simpleLogger.defaultLogLevel=error"
    return [find_java(), quiet, "-cp", _streams_classpath(), "Peer", *STREAMS_SETTINGS[test]]


def _quix(_: str) -> list[str]:
    """Quix pins libraries that the product uses too, so it gets an environment of its own."""
    home = _CACHE / QUIX.replace("==", "-")
    python, installed = str(home / "bin" / "python"), home / "installed"
    if not installed.exists():
        subprocess.run([sys.executable, "-m", "venv", home], check=True)
        subprocess.run([python, "-m", "pip", "install", "--quiet", QUIX], check=True)
        installed.touch()
    return [python, str(_PEERS / "quix_peer.py")]


def _faust(_: str) -> list[str]:
    return [sys.executable, str(_PEERS / "faust_peer.py"), "worker", "--without-web"]


@cache
def _released() -> tuple[tempfile.TemporaryDirectory[str], list[str]]:
    """The directory lasts as long as this process."""
    directory = tempfile.TemporaryDirectory()
    return directory, [*install_release(Path(directory.name)), "worker"]


WORKER = Contender("threshold", "This worker", lambda _: [THRESHOLD, "worker"])
STREAMS = Contender("streams", "Kafka Streams", _streams)
TUNED_STREAMS = Contender("tuned-streams", "Kafka Streams, tuned", lambda test: _streams(f"tuned {test}"))
RELEASED = Contender("0.1.0", "Release 0.1.0", lambda _: _released()[1])
CONTENDERS = {
    each.name: each
    for each in (
        WORKER,
        STREAMS,
        Contender("quix", "Quix Streams", _quix, backlog_share=0.04),
        Contender("faust", "Stock Faust", _faust, backlog_share=0.003),
    )
}
