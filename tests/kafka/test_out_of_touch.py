import asyncio

from processor.kafka.membership import Coordinator
from processor.kafka.tasks import race
from processor.settings import Settings
from processor.worker import member
from processor.worker.member import Member
from tests.support.wire import until


async def test_a_member_whose_heartbeats_hang_says_so_and_joins_afresh(deployment, monkeypatch, caplog):
    async def hang(*_):
        await asyncio.Event().wait()

    deployment.create_topics()
    monkeypatch.setattr(member, "_PATIENCE_SECONDS", 1)
    monkeypatch.setattr(Coordinator, "heartbeat", hang)
    settings, plans = Settings(**deployment.settings | {"session_timeout_seconds": 1}), {}
    stuck = Member(settings, "http://127.0.0.1:1", lambda ids, plan: plans.update({ids.member_id: plan}), lambda: None)
    try:
        await race(stuck.run(), until(lambda: len(plans) == 2))
    finally:
        await stuck.leave()
    assert [plan.share.owned for plan in plans.values()] == [{0, 1}, {0, 1}]
    assert f"Out of touch with group {deployment.app_id}" in caplog.text
