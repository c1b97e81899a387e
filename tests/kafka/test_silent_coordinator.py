from processor.kafka.cluster import GROUP
from processor.kafka.membership import Coordinator
from processor.kafka.tasks import race
from processor.localkafka import LocalKafka
from processor.settings import Settings
from processor.worker.member import Member
from tests.support import Deployment
from tests.support.wire import until


async def test_a_member_keeps_its_place_when_the_groups_coordinator_goes_silent(kafka_version, monkeypatch):
    async def heartbeat(coordinator, membership):
        answer = await send_heartbeat(coordinator, membership)
        answered.append(await coordinator._cluster.coordinator(GROUP, deployment.app_id))
        return answer

    async def silence():
        await until(lambda: answered)
        kafka.pause(answered[0])
        await until(lambda: answered[-1] != answered[0])
        assert (len(memberships), drops) == (1, [])

    answered, memberships, drops, send_heartbeat = [], [], [], Coordinator.heartbeat
    monkeypatch.setattr(Coordinator, "heartbeat", heartbeat)
    with LocalKafka(3, kafka_version) as kafka, Deployment(kafka.bootstrap, session_timeout_seconds=10) as deployment:
        deployment.create_topics()
        settings = Settings(**deployment.settings)
        member = Member(settings, "http://127.0.0.1:1", lambda ids, _: memberships.append(ids), lambda: drops.append(1))
        try:
            await race(member.run(), silence())
        finally:
            await member.leave()
