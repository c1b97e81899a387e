"""Under a quota, a worker slows down, says so, and keeps what it has in memory."""

import pytest

from tests.support import wait_until
from tests.support.quotas import set_quotas
from tests.web.site import total

PARENTS = 5000


@pytest.mark.parametrize(
    ("request_kind", "quota"),
    [("fetch", {"consumer_byte_rate": 25 << 10}), ("produce", {"producer_byte_rate": 300 << 10})],
)
def test_a_worker_goes_at_the_quota(kafka, deployment, request_kind, quota):
    deployment.create_topics()
    results = ({"parent_id": f"p-{n}", "child_id": "c", "status": "success", "expected": 1} for n in range(PARENTS))
    deployment.send(*results, config={"batch.size": 16384})
    set_quotas(kafka.bootstrap, deployment.app_id, **quota)
    worker = deployment.start_worker()
    wait_until(lambda: total([worker], "kafka_throttled_seconds_total", request=request_kind), "throttling")
    assert sorted(each["parent_id"] for each in deployment.outcomes(PARENTS)) == sorted(
        f"p-{n}" for n in range(PARENTS)
    )
    assert f"holds {request_kind} requests back" in worker.log()
    assert worker.log().count("Restored in") == deployment.settings["partitions"]
