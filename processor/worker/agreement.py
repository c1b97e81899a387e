"""Whether the workers of a group have the same topics and rules. Each shard's note says what its leader has."""

import asyncio
import hashlib
import logging

import msgspec

from processor.kafka.cluster import Cluster, Partition
from processor.kafka.errors import Fatal
from processor.kafka.tasks import persist
from processor.rules.policy import Policy
from processor.settings import Settings
from processor.worker.group import Group

log = logging.getLogger(__name__)

OUTPUTS = ("outcomes_topic", "summaries_topic", "rejects_topic", "updates_topic")
_COMPARE_SECONDS = 3


def outputs_of(settings: Settings) -> dict[str, str]:
    """A topic that is off is ""."""
    return {name: getattr(settings, name) or "" for name in OUTPUTS}


def terms_of(settings: Settings) -> dict[str, str]:
    """The settings that decide a verdict or where it goes, by name. They must fit the 4 KiB of an offset's note."""
    words = msgspec.json.encode(sorted(Policy.from_settings(settings).words.items()))
    return {
        "input_topic": settings.input_topic,
        **outputs_of(settings),
        "percentage": repr(float(settings.percentage)),
        "timeout_seconds": repr(settings.timeout_seconds and float(settings.timeout_seconds)),
        "status words": hashlib.sha256(words).hexdigest()[:12],
    }


def check_topics(settings: Settings, theirs: dict[str, str]) -> None:
    """Refuse to work beside, or after, workers that have these topics."""
    if (topic := theirs.get("input_topic", settings.input_topic)) != settings.input_topic:
        raise Fatal(
            f"the state is that of input topic {topic}, not {settings.input_topic}; "
            "set it back, or start over with a new THRESHOLD_APP_ID"
        )
    for name, ours in outputs_of(settings).items():
        if (theirs.get(name) or ours) != ours and not settings.change_output_topics:
            raise Fatal(
                f"{name} is {ours or 'unset'}, but group {settings.app_id} writes to {theirs[name]}; set it back, or "
                "to move the output on purpose, stop all workers and start them once with "
                "THRESHOLD_CHANGE_OUTPUT_TOPICS=true"
            )


class Agreement:
    def __init__(self, settings: Settings, cluster: Cluster, group: Group) -> None:
        self.differing: list[str] = []  # The names of the settings in which another worker differs from this one.
        self._settings = settings
        self._cluster = cluster
        self._group = group

    async def check(self) -> None:
        """Raises Fatal for a worker with other topics than its group."""
        for theirs in await self._others():
            check_topics(self._settings, theirs)

    async def run(self) -> None:
        """Other rules stop nothing, since a change of them must be able to roll through the workers."""
        before: set[str] = set()
        while True:
            await asyncio.sleep(_COMPARE_SECONDS)
            ours, others = self._group.terms, await self._others()
            now = {name for theirs in others for name in ours if theirs.get(name, ours[name]) != ours[name]}
            # Twice in a row: a partition's note is that of its last leader until the next one has committed.
            if (differing := sorted(now & before)) and differing != self.differing:
                log.error("Workers differ in %s, so equal parents may end differently.", ", ".join(differing))
            self.differing, before = differing, now

    async def _others(self) -> list[dict[str, str]]:
        topic = self._settings.routing_topic  # Its name follows from the group's.
        counts = await persist("compare the workers' settings", lambda: self._cluster.partition_counts([topic]))
        notes = await self._group.notes(Partition(topic, number) for number in range(counts[topic]))
        return [note.terms for note in notes]
