"""Workers of one group that differ in their settings."""

import json

from tests.support import wait_until
from tests.support.messages import homed, result
from tests.support.stops import last_words


def test_other_output_topics_are_refused_unless_the_move_is_meant(deployment):
    worker, other = deployment.start_worker(), f"{deployment.app_id}-other"
    deployment.send(result(homed(0), "a", expected=1), result(homed(1), "a", expected=1))
    deployment.wait_drained()
    stray = deployment.start_worker(wait=False, outcomes_topic=other)
    assert f"outcomes_topic is {other}, but group {deployment.app_id} writes to" in last_words(stray)
    assert other not in deployment.client.topics()

    assert worker.stop() == 0
    stray.settings["change_output_topics"] = True
    assert stray.start().stop() == 0
    stray.settings["change_output_topics"] = None
    stray.start()
    deployment.send(result("moved", "a", expected=1))
    assert [json.loads(each.value())["parent_id"] for each in deployment.client.read(other, 1)] == ["moved"]
    assert len(deployment.outcomes()) == 2


def test_other_rules_are_shown_until_the_change_has_rolled_through(deployment):
    old = deployment.start_worker()
    new = deployment.start_worker(percentage=80, success_words="fine")
    wait_until(lambda: "threshold_differing_settings 2.0" in new.get("/metrics")[1])
    assert "Workers differ in percentage, status words" in new.log()
    wait_until(lambda: "Workers differ</strong> in percentage, status words" in new.get("/")[1])

    assert old.stop() == 0
    wait_until(lambda: "threshold_differing_settings 0.0" in new.get("/metrics")[1])
    assert "Workers differ" not in new.get("/")[1]
