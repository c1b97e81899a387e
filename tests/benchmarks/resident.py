"""Kafka Streams in one JVM that outlives each run, so that every run has warm code and no state."""

import json
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager

from processor.localkafka import LocalKafka
from tests.benchmarks.contenders import STREAMS
from tests.benchmarks.deployment import Deployment


@contextmanager
def resident_jvm(kafka: LocalKafka) -> Iterator[subprocess.Popen[bytes]]:
    """Peer.java, waiting for applications on its standard input. It ends when that closes."""
    env = {"ROCKSDB_SHAREDLIB_DIR": str(kafka.directory)}
    command = STREAMS.command("backlog")
    with subprocess.Popen(command, env=env, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as jvm:
        try:
            yield jvm
        finally:
            jvm.kill()


class ResidentDeployment(Deployment):
    def __init__(self, kafka: LocalKafka, jvm: subprocess.Popen[bytes]) -> None:
        super().__init__(kafka, STREAMS)
        self._jvm = jvm

    def _spawn(self, env: dict[str, str]) -> subprocess.Popen[bytes]:
        (self.directory / "log").touch()
        variables = {name: value for name, value in env.items() if name.startswith("THRESHOLD_")}
        self._jvm.stdin.write(json.dumps(variables).encode() + b"\n")
        self._stack.callback(self._close_application)
        return self._jvm

    def _close_application(self) -> None:
        if self._jvm.poll() is None:
            self._jvm.stdin.write(b"\n")
            self._jvm.stdout.readline()
