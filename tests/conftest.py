import os

import pytest

from processor.localkafka import LocalKafka
from tests.support import Deployment


@pytest.fixture(scope="session")
def kafka_version():
    return os.environ.get("KAFKA_VERSION")


@pytest.fixture(scope="session")
def kafka(kafka_version):
    """One broker for the whole run. A test that harms or reconfigures a broker starts its own."""
    with LocalKafka(version=kafka_version) as broker:
        yield broker


@pytest.fixture
def deployment(kafka):
    with Deployment(kafka.bootstrap) as deployment:
        yield deployment


@pytest.fixture(scope="module")
def live(kafka):
    """One worker for a file of tests, each of which has parents of its own."""
    with Deployment(kafka.bootstrap) as deployment:
        deployment.start_worker()
        yield deployment


def pytest_collection_modifyitems(items):
    for item in items:
        if "kafka_version" in item.fixturenames:
            item.add_marker("kafka")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    """Adds the workers' logs to a failure, for each Deployment that the test took as a fixture."""
    report = yield
    if report.failed:
        for value in getattr(item, "funcargs", {}).values():
            if isinstance(value, Deployment) and value.directory.exists():
                report.sections.append((f"Workers of {value.app_id}", value.logs()))
    return report
