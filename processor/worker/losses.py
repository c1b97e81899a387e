"""What a worker says when Kafka has lost records. Each remedy brings every parent to its outcome."""

import logging
from typing import NamedTuple

from processor.kafka.cluster import Cluster, Partition
from processor.kafka.errors import Fatal
from processor.settings import Settings

log = logging.getLogger(__name__)

# Deadlines would fire before the records are back, and records that are sent again get new timestamps.
START_OVER = (
    "start over with a new THRESHOLD_APP_ID and new output topics, which decides every parent in the input again; "
    "if the input lacks records of open parents, also set THRESHOLD_HOLD_DEADLINES=true, send those records again, "
    "and restart without it once the lag is 0"
)


class Gap(NamedTuple):
    """Records of a partition that are gone unread, and the place from which to read on."""

    cause: str
    offset: int
    topic_id: str | None


async def find_gap(cluster: Cluster, partition: Partition, offset: int, topic_id: str | None) -> Gap | None:
    found_id = (await cluster.topic_ids([partition.topic]))[partition.topic]
    [stored] = await cluster.stored([partition])
    start, end = stored.start, stored.stop
    if topic_id and found_id and found_id != topic_id:
        cause = f"topic {partition.topic} was recreated, so what the old {partition} had from offset {offset} is lost"
    elif offset < start:
        cause = f"offsets {offset} to {start - 1} of {partition} expired before they were read"
    elif offset > end:
        cause = f"{partition} ends at offset {end} but was read up to {offset}, so it was recreated or cut short"
    else:
        return None
    return Gap(cause, start, found_id)


def skip_or_stop(settings: Settings, cause: str, shard: int) -> None:
    """For input that only its producers can bring back."""
    if not settings.skip_expired_input:
        raise Fatal(
            f"{cause}; stop all workers, start them with THRESHOLD_SKIP_EXPIRED_INPUT=true and "
            "THRESHOLD_HOLD_DEADLINES=true, send the lost records again (repeats count once), "
            "and restart without both once the lag is 0"
        )
    log.error("Skipping: %s.", cause, extra={"partition": shard})
