import pytest

from tests.web.site import fill, two_workers


@pytest.fixture(scope="package")
def site(kafka):
    """Two workers that hold the parents of `fill`. Tests only read from it."""
    with two_workers(kafka) as deployment:
        fill(deployment)
        yield deployment
