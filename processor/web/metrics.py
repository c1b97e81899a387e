"""Prometheus metrics. Counters move once for each commit, and gauges are read at the scrape. No label holds an ID."""

import collections
from collections.abc import Iterable, Iterator, Mapping
from typing import get_args

from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector, disable_created_metrics
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from processor.kafka import link, tasks
from processor.messages.outputs import Verdict
from processor.messages.refusals import Code
from processor.state.ledger import Commit
from processor.web.vitals import MOST_OVERDUE, Monitor
from processor.worker import Worker

_COMMIT_SECONDS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30)


class Metrics:
    def __init__(self, worker: Worker, monitor: Monitor) -> None:
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self.registry = CollectorRegistry()
        self._worker = worker
        self._monitor = monitor
        self._results = self._counters(
            "results", "Child results that were taken.", "disposition", ("counted", "duplicate", "pending")
        )
        self._outcomes = self._counters("outcomes", "Outcomes committed.", "outcome", get_args(Verdict))
        self._rejects = self._counters("rejects", "Records refused.", "code", Code)
        self._routed = self._counters("routed", "Records sent to the routing topic.", "kind", ("forward", "roll_up"))
        self._summaries = Counter("threshold_summaries", "Parents closed.", registry=self.registry)
        self._commits = Histogram(
            "threshold_commit_duration_seconds", "From seal to disk.", buckets=_COMMIT_SECONDS, registry=self.registry
        )
        ProcessCollector(registry=self.registry)
        self.registry.register(self)

    def _counters(self, name: str, text: str, label: str, values: Iterable[str]) -> dict[str, Counter]:
        """Each starts at 0: Prometheus would not see the first rise of one that appeared later."""
        family = Counter(f"threshold_{name}", text, [label], registry=self.registry)
        return {value: family.labels(value) for value in values}

    def on_commit(self, commit: Commit, seconds: float) -> None:
        outbox = commit.outbox
        roll_ups = sum(record.rolled_up for record in outbox.upward)
        _add(self._results, {"counted": commit.counted, "duplicate": commit.duplicates, "pending": commit.pendings})
        _add(self._outcomes, collections.Counter(outbox.verdicts))
        _add(self._rejects, outbox.codes)
        _add(self._routed, {"forward": sum(map(len, outbox.forwards.values())), "roll_up": roll_ups})
        self._summaries.inc(len(outbox.summaries))
        self._commits.observe(seconds)
        self._monitor.count(commit.counted + commit.duplicates + commit.pendings)

    def collect(self) -> Iterator[Metric]:
        vitals = self._monitor.read()
        restored = [shard for shard in vitals.shards if shard.restored]
        yield GaugeMetricFamily("threshold_ready", "1 when in the group, and restored.", self._worker.is_ready)
        yield CounterMetricFamily("threshold_kafka_retries", "Retries after 2 s of failure.", tasks.retries.total())
        stalls = sorted((stall.work, stall.cause, stall.seconds) for stall in list(tasks.stalls))
        longest = {(work, cause): seconds for work, cause, seconds in stalls}
        rows = ((*labels, seconds) for labels, seconds in longest.items())
        yield _gauge("stalled_seconds", "How long work has failed, and why.", ["work", "cause"], rows)
        throttled = CounterMetricFamily(
            "threshold_kafka_throttled_seconds", "Waits that quotas imposed.", labels=["request"]
        )
        for request, waited_ms in link.throttled_ms.items():
            throttled.add_metric([request], waited_ms / 1000)
        yield throttled
        for name, text, shards, field in (
            ("partition_restored", "1 when the partition is restored.", vitals.shards, "restored"),
            ("restore_remaining_offsets", "Changelog offsets to replay.", vitals.shards, "restore_remaining"),
            ("open_parents", "Parents that have not closed.", restored, "open_parents"),
            ("oldest_open_parent_age_seconds", "Since its first record; 0 with none.", restored, "oldest_seconds"),
            ("overdue_parents", f"Open past their deadline, counted up to {MOST_OVERDUE}.", restored, "overdue"),
        ):
            yield _gauge(name, text, ["partition"], ((shard.partition, getattr(shard, field)) for shard in shards))
        flags = ((each.partition, each.caught_up) for each in vitals.standbys)
        yield _gauge("standby_caught_up", "1 when the standby could take over at once.", ["partition"], flags)
        behind = ((each.partition, each.behind) for each in vitals.standbys if each.behind is not None)
        yield _gauge("standby_lag_offsets", "Changelog offsets that the standby lacks.", ["partition"], behind)
        lags = ((topic, shard.partition, lag) for shard in restored for topic, lag in shard.lag.items())
        yield _gauge("lag_offsets", "Readable offsets not yet committed.", ["topic", "partition"], lags)
        yield GaugeMetricFamily(
            "threshold_deadline_wait_seconds", "How long deadlines have been held up.", vitals.deadline_wait_seconds
        )
        yield GaugeMetricFamily("threshold_deadlines_on_hold", "1 with hold_deadlines.", vitals.deadlines_on_hold)
        differing = len(vitals.differing_settings)
        yield GaugeMetricFamily("threshold_differing_settings", "Those in which another worker differs.", differing)
        held = vitals.deadline_held_by
        yield _gauge("deadline_held_offsets", "Offsets that hold deadlines up.", ["topic", "partition"], held)


def _add(counters: Mapping[str, Counter], amounts: Mapping[str, int]) -> None:
    for value, amount in amounts.items():
        if amount:
            counters[value].inc(amount)


def _gauge(name: str, text: str, labels: list[str], samples: Iterable[tuple[str | float, ...]]) -> Metric:
    family = GaugeMetricFamily(f"threshold_{name}", text, labels=labels)
    for *values, number in samples:
        family.add_metric(list(map(str, values)), float(number))
    return family
