import signal
import subprocess
from contextlib import contextmanager

import psutil
import pytest

from processor.localkafka import DEFAULT_VERSION, free_port
from tests.support import THRESHOLD, KafkaClient, clean_environment, has_ended, wait_until


@contextmanager
def running(*arguments, scratch, **variables):
    env = clean_environment() | {"TMPDIR": str(scratch), **variables}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([THRESHOLD, *arguments], env=env, cwd=scratch, **pipes) as process:
        try:
            yield process
        finally:
            process.kill()


@pytest.mark.kafka
def test_the_demo_shows_all_three_outcomes_whatever_the_settings(tmp_path):
    with running("demo", scratch=tmp_path, THRESHOLD_SASL_MECHANISM="PLAIN", COLUMNS="80") as demo:
        printed, errors = demo.communicate(timeout=240)
    assert demo.returncode == 0, errors
    rows = [" ".join(line.split()) for line in printed.splitlines()]
    assert "batch-2 100% success success failure success success" in rows
    assert [row for row in rows if "THRESHOLD_" in row] == [
        "batch-1 THRESHOLD_PASSED 5 of 5 5",
        "batch-2 THRESHOLD_FAILED 5 of 5 2 tx-3",
        "batch-3 THRESHOLD_PASSED_WITH_ERRORS 4 of 5 4 tx-2",
        "file-1 THRESHOLD_PASSED_WITH_ERRORS 2 of 3 2 batch-2",
    ]
    assert rows[-2] == "file-1 15 13 2 0"
    assert not list(tmp_path.iterdir())


def test_the_broker_serves_until_ctrl_c_and_leaves_nothing(tmp_path, kafka_version):
    port, version = free_port(), kafka_version or DEFAULT_VERSION
    with running("broker", f"--port={port}", f"--kafka-version={version}", scratch=tmp_path) as broker:
        assert broker.stdout.readline() == f"127.0.0.1:{port}\n"
        assert KafkaClient(f"127.0.0.1:{port}").topics() == set()
        children = psutil.Process(broker.pid).children(recursive=True)
        assert "java" in [child.name() for child in children]
        broker.send_signal(signal.SIGINT)
        assert broker.wait(90) == 0
    wait_until(lambda: all(map(has_ended, children)), "the broker's processes to end")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("arguments", [["demo"], ["broker", f"--port={free_port()}"]], ids=["demo", "broker"])
def test_without_java_one_line_says_how_to_get_it(tmp_path, arguments):
    with running(*arguments, scratch=tmp_path, PATH=str(tmp_path), JAVA_HOME="") as command:
        _, errors = command.communicate(timeout=90)
    assert command.returncode == 1
    assert errors.splitlines()[-1].startswith("Error: The local Kafka broker needs Java 17 or later")
