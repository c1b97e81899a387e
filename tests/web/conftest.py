import pytest

from tests.support import Deployment
from tests.web.site import TOKEN, fill, wait_shared


@pytest.fixture(scope="package")
def site(kafka):
    """Two workers that hold the parents of `fill`. Tests only read from it."""
    with Deployment(kafka.bootstrap, partitions=4, http_token=TOKEN) as deployment:
        deployment.create_topics(internal=True)
        for _ in range(2):
            deployment.start_worker(wait=False)
        wait_shared(deployment.workers)
        fill(deployment)
        yield deployment
