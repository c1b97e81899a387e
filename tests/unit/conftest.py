import pytest

from tests.unit.check import Check


@pytest.fixture
def check(tmp_path):
    with Check(tmp_path / "db") as check:
        yield check
