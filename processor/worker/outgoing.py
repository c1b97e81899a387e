"""A sealed commit as records for each partition."""

from collections import defaultdict
from collections.abc import Iterable
from itertools import chain, repeat

from processor.kafka.cluster import Cluster, Partition
from processor.kafka.producer import Outgoing
from processor.messages.outputs import CloudEvents
from processor.messages.partitioning import partitions_of
from processor.messages.records import Headers
from processor.settings import Settings
from processor.state import formats
from processor.state.ledger import Commit

FORWARDS = b"f"  # The key of a parcel of forwards. Their home notes how far it has taken them.
_NO_HEADERS: Headers = []


def records_of(commit: Commit, shard: int, settings: Settings, cluster: Cluster) -> dict[Partition, Iterable[Outgoing]]:
    outbox, homes = commit.outbox, commit.position.homes
    records: dict[Partition, Iterable[Outgoing]] = {
        Partition(settings.changelog_topic, shard): zip(commit.changes, commit.changes.values(), repeat(_NO_HEADERS))
    }

    for topic, events, cloud in (
        (settings.outcomes_topic, outbox.outcomes, CloudEvents(settings.app_id, "outcome")),
        (settings.summaries_topic, outbox.summaries, CloudEvents(settings.app_id, "summary")),
        (settings.updates_topic, outbox.updates, CloudEvents(settings.app_id, "update", commit.position.commits)),
    ):
        if events and topic:
            for number, group in _by_partition(events, cluster.known_partitions(topic), shard, homes).items():
                records[Partition(topic, number)] = cloud.records(group)

    if outbox.rejects:
        topic = settings.rejects_topic
        records[Partition(topic, shard % cluster.known_partitions(topic))] = outbox.rejects

    notices = defaultdict(list, {home: [*outbox.for_all] for home in range(homes) if outbox.for_all})
    if outbox.upward:
        above = partitions_of([record.key or b"" for record in outbox.upward], homes)
        for record, home in zip(outbox.upward, above, strict=True):
            notices[home].append(record)
    for key, routed in ((FORWARDS, outbox.forwards), (None, notices)):
        for home, carried in routed.items():
            partition = Partition(settings.routing_topic, home)
            parcels = zip(repeat(key), formats.parcels(carried), repeat(_NO_HEADERS))
            records[partition] = chain(records.get(partition, ()), parcels)
    return records


def _by_partition(
    events: list[tuple[bytes, bytes]], partitions: int, shard: int, homes: int
) -> dict[int, list[tuple[bytes, bytes]]]:
    """Where Java's partitioner would put each."""
    if homes % partitions == 0:  # The shard already is the hash of its parents, modulo `homes`.
        return {shard % partitions: events}
    groups = defaultdict(list)
    for event, number in zip(events, partitions_of([key for key, _ in events], partitions), strict=True):
        groups[number].append(event)
    return groups
