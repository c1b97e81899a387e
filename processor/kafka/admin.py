"""Requests about topics and about the consumer group."""

from collections.abc import Iterable
from typing import NamedTuple

from aiokafka import errors
from aiokafka.protocol.admin import CreatePartitionsRequest, CreateTopicsRequest, DescribeConfigsRequest
from aiokafka.protocol.commit import OffsetCommitRequest, OffsetFetchRequest

from processor.kafka.cluster import GROUP, REQUEST_TIMEOUT_MS, Cluster, Partition, by_topic, numbers_by_topic
from processor.kafka.errors import Fatal, Setback
from processor.kafka.membership import Membership

_TOPIC = 2
_BROKERS_DEFAULT = -1
_DENIED = (
    errors.TopicAuthorizationFailedError.errno,
    errors.ClusterAuthorizationFailedError.errno,
    errors.PolicyViolationError.errno,
)


class GroupOffset(NamedTuple):
    offset: int
    note: str


async def create_topic(cluster: Cluster, topic: str, partitions: int, config: dict[str, str]) -> None:
    wanted: list[object] = [(topic, partitions, _BROKERS_DEFAULT, [], list(config.items()))]
    [(_, code, reason)] = (
        await cluster.send(cluster.controller, CreateTopicsRequest(wanted, REQUEST_TIMEOUT_MS, False))
    ).topic_errors
    if code in _DENIED:
        settings = "".join(f", {name}={value}" for name, value in config.items())
        raise Fatal(
            f"topic {topic} is missing and may not be created ({reason}); create it: {partitions} partitions{settings}"
        )
    if code not in (0, errors.TopicAlreadyExistsError.errno):
        raise Setback(f"topic {topic} was not created ({reason})", "TopicMissing")


async def grow_topic(cluster: Cluster, topic: str, partitions: int) -> None:
    request = CreatePartitionsRequest([(topic, (partitions, None))], REQUEST_TIMEOUT_MS, False)
    [(_, code, _)] = (await cluster.send(cluster.controller, request)).topic_errors
    if code in _DENIED:
        raise Fatal(f"topic {topic} has fewer partitions than the input and may not be grown; give it {partitions}")
    if code != errors.InvalidPartitionsError.errno:  # Another worker was first.
        cluster.check(code, f"topic {topic}")


async def topic_configs(cluster: Cluster, topics: Iterable[str], names: list[str]) -> dict[str, dict[str, str]]:
    answer = await cluster.send(None, DescribeConfigsRequest([(_TOPIC, topic, names) for topic in topics]))
    for code, _, _, topic, _ in answer.resources:
        cluster.check(code, f"the configuration of topic {topic}")
    return {topic: {name: value for name, value, *_ in entries} for *_, topic, entries in answer.resources}


async def check_writable(cluster: Cluster) -> None:
    """Raise a Setback that names a partition with no leader or too few replicas in sync, if a known topic has one."""
    views = {topic: view for topic, view in (await cluster.describe(cluster.topics)).items() if view.partitions}
    for topic, config in (await topic_configs(cluster, views, ["min.insync.replicas"])).items():
        for partition in (Partition(topic, number) for number in views[topic].partitions):
            leader, least = cluster.leader(partition), int(config.get("min.insync.replicas") or 1)
            if leader.in_sync < min(least, leader.replicas):
                cause = f"{partition} has {leader.in_sync} in-sync replicas, and min.insync.replicas={least}"
                raise Setback(cause, "NotEnoughReplicas")


async def group_offsets(cluster: Cluster, group: str, partitions: Iterable[Partition]) -> dict[Partition, GroupOffset]:
    """Those of the partitions that the group has an offset for."""
    topics = numbers_by_topic(partitions)
    answer = await cluster.send(await cluster.coordinator(GROUP, group), OffsetFetchRequest(group, topics))
    cluster.check(answer.error_code, f"group {group}")
    offsets = {}
    for topic, rows in answer.topics:
        for number, offset, note, code in rows:
            cluster.check(code, Partition(topic, number))
            if offset >= 0:
                offsets[Partition(topic, number)] = GroupOffset(offset, note or "")
    return offsets


async def commit_group_offsets(
    cluster: Cluster, group: str, membership: Membership, offsets: dict[Partition, GroupOffset]
) -> None:
    request = OffsetCommitRequest(group, *membership, _BROKERS_DEFAULT, by_topic(offsets.items()))
    answer = await cluster.send(await cluster.coordinator(GROUP, group), request, "offsets")
    for topic, rows in answer.topics:
        for number, code in rows:
            cluster.check(code, f"the offset of group {group} on {Partition(topic, number)}")
