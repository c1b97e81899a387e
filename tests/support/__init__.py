"""What tests on real Kafka share. The fixtures that hand these out are in tests/conftest.py."""

from tests.support.cluster import KafkaClient
from tests.support.deployment import Deployment
from tests.support.programs import has_ended, require_program
from tests.support.released import install_release
from tests.support.waiting import wait_until
from tests.support.worker import THRESHOLD, Worker, clean_environment

__all__ = [
    "THRESHOLD",
    "Deployment",
    "KafkaClient",
    "Worker",
    "clean_environment",
    "has_ended",
    "install_release",
    "require_program",
    "wait_until",
]
