"""Workers that stop, and what they say."""

import json

from tests.support.messages import homed, result


def last_words(worker):
    assert worker.wait_exit() == 1
    assert "Traceback" not in worker.log()
    [*_, line] = (json.loads(line) for line in worker.log().splitlines() if '"critical"' in line)
    return line["message"]


def stopped_with_state(deployment, **options):
    """A stopped worker whose parent on partition 0 has one of its two children."""
    worker = deployment.start_worker(**options)
    deployment.send(result(homed(0), "a", expected=2))
    deployment.wait_drained()
    assert worker.stop() == 0
    return worker
