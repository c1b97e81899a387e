"""What workers tell each other in a rebalance.

The envelope is that of Faust's assignor, which is all that release 0.1.0 speaks, and ours is one more field in it.
A worker of that release cannot stand by, so it counts as one that is leaving.
"""

import zlib
from collections.abc import Mapping

import msgspec
from aiokafka.coordinator.protocol import ConsumerProtocolMemberAssignment, ConsumerProtocolMemberMetadata
from msgspec import Struct, field

from processor.worker.assignment import Claim, Share, assign

NAME = "faust"
_VERSION = 4

ByTopic = dict[str, list[int]]


class Peer(Struct):
    url: str
    process: str  # Outlasts a member's ID, which changes when the group drops it.
    leaving: bool


class Plan(Struct):
    """The result of a rebalance, for one worker."""

    share: Share
    owned_by_url: dict[str, list[int]]  # Of every worker, also one that owns nothing.
    peers: dict[str, Peer]  # By member ID, this worker included. Empty while release 0.1.0 leads the group.


class _Held(Struct):
    actives: ByTopic
    standbys: ByTopic = {}


class _Envelope(Struct):
    assignment: _Held
    url: str
    changelog_distribution: dict[str, ByTopic] = {}
    external_topic_distribution: dict[str, ByTopic] = {}
    # To the group's leader.
    process: str = ""
    claim: Claim | None = None
    # From it.
    share: Share | None = None
    peers: dict[str, Peer] = field(default_factory=dict)


def greeting(topic: str, url: str, process: str, claim: Claim) -> bytes:
    envelope = _Envelope(_Held({topic: sorted(claim.share.owned)}), url, process=process, claim=claim)
    return bytes(ConsumerProtocolMemberMetadata(_VERSION, [topic], msgspec.json.encode(envelope)).encode())


def assignments(topic: str, greetings: Mapping[str, bytes], partitions: int, standbys: int) -> dict[str, bytes]:
    """The work of the group's leader."""
    claims, peers = {}, {}
    for member, data in greetings.items():
        envelope = msgspec.json.decode(ConsumerProtocolMemberMetadata.decode(data).user_data, type=_Envelope)
        owned = set(envelope.assignment.actives.get(topic, ()))
        claims[member] = envelope.claim or Claim(0, Share(owned), dict.fromkeys(owned, 0), leaving=True)
        peers[member] = Peer(envelope.url, envelope.process or member, claims[member].leaving)
    shares = assign(claims, partitions, standbys)
    owners = {peers[member].url: {topic: sorted(share.owned)} for member, share in shares.items()}

    def encode(member: str, share: Share) -> bytes:
        held = {topic: sorted(share.owned)}
        envelope = _Envelope(_Held(held), peers[member].url, {}, owners, share=share, peers=peers)
        data = zlib.compress(msgspec.json.encode(envelope))
        return bytes(ConsumerProtocolMemberAssignment(_VERSION, list(held.items()), data).encode())

    return {member: encode(member, share) for member, share in shares.items()}


def plan(topic: str, assignment: bytes) -> Plan:
    data = zlib.decompress(ConsumerProtocolMemberAssignment.decode(assignment).user_data)
    envelope = msgspec.json.decode(data, type=_Envelope)
    owned = set(envelope.assignment.actives.get(topic, ()))
    owners = {url: held.get(topic, []) for url, held in envelope.external_topic_distribution.items()}
    return Plan(envelope.share or Share(owned, kept=owned, goal_owned=owned), owners, envelope.peers)
