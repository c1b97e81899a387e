"""A short chaos run. `make chaos` is the long one."""

import sys

import pytest

from processor.localkafka import LocalKafka
from tests.faults.chaos import BROKER_PROPERTIES, run_seed


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux can limit the files of a running process")
def test_ten_overlapping_faults_on_three_brokers(kafka_version):
    with LocalKafka(nodes=3, version=kafka_version, properties=BROKER_PROPERTIES) as kafka:
        problems, figures, _ = run_seed(kafka, seed=1, fault_count=10)
    assert problems == []
    assert figures["faults"] == 10
    assert figures["faults in a transaction"] > 0
