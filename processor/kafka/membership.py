"""The requests of Kafka's group protocol. What the members tell each other is bytes here."""

from typing import Any, NamedTuple

from aiokafka import errors
from aiokafka.protocol.group import HeartbeatRequest, JoinGroupRequest, LeaveGroupRequest, SyncGroupRequest

from processor.kafka.cluster import GROUP, Cluster
from processor.kafka.errors import Setback

_ANSWER_SECONDS = 3  # Leaves time to find the next coordinator within a session.
_REBALANCING = errors.RebalanceInProgressError.errno


class Membership(NamedTuple):
    generation: int
    member_id: str


class Outdated(Setback):
    """The group has moved on to another generation."""


class Dismissed(Setback):
    """The group does not know this member, or no longer."""


class Coordinator:
    """The broker that runs a group."""

    def __init__(self, cluster: Cluster, group: str) -> None:
        self._cluster = cluster
        self._group = group

    async def join(
        self, member_id: str, session_seconds: int, protocol: str, greeting: bytes
    ) -> tuple[Membership, dict[str, bytes]]:
        """Ends when all members have joined. The group's leader gets everybody's greeting, and the others none.

        A newcomer may first get only its ID, with generation -1, and has to join again with that.
        """
        session_ms = 1000 * session_seconds
        request = JoinGroupRequest(
            self._group, session_ms, session_ms, member_id, None, "consumer", [(protocol, greeting)]
        )
        answer = await self._ask(request, "member", session_seconds, errors.MemberIdRequired.errno)
        return Membership(answer.generation_id, answer.member_id), {row[0]: row[-1] for row in answer.members}

    async def sync(self, membership: Membership, session_seconds: int, assignments: dict[str, bytes]) -> bytes:
        """This member's assignment, once the group's leader has sent them all."""
        request = SyncGroupRequest(self._group, *membership, None, list(assignments.items()))
        return bytes((await self._ask(request, "member", session_seconds)).member_assignment)

    async def heartbeat(self, membership: Membership) -> bool:
        """Whether a rebalance has begun. Raises unless the assignment of this generation still stands."""
        answer = await self._ask(HeartbeatRequest(self._group, *membership), "member", allowed=_REBALANCING)
        return bool(answer.error_code)

    async def remove(self, member_id: str) -> None:
        """Any member, this one or another."""
        await self._ask(LeaveGroupRequest(self._group, member_id), "control")

    async def _ask(self, request: object, lane: str, held_seconds: int = 0, allowed: int = 0) -> Any:
        node = await self._cluster.coordinator(GROUP, self._group)
        answer = await self._cluster.send(node, request, lane, held_seconds, held_seconds + _ANSWER_SECONDS)
        if (code := answer.error_code) == allowed:
            return answer
        if code == errors.UnknownMemberIdError.errno:
            raise Dismissed(f"group {self._group} has dropped this worker", "UnknownMemberId")
        if code in (_REBALANCING, errors.IllegalGenerationError.errno):
            raise Outdated(f"group {self._group} is rebalancing", "RebalanceInProgress")
        self._cluster.check(code, f"group {self._group}")
        return answer
