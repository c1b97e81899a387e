"""`python -m tests.faults.chaos`: seeded, overlapping faults on three brokers, with three workers for each seed."""

import logging
import signal
import statistics
import sys
import time
import traceback
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from threading import Lock
from typing import NamedTuple

import click

from processor.localkafka import LocalKafka
from tests.faults import faults, kafka_faults
from tests.faults.fleet import launch
from tests.faults.launcher import MUTATIONS
from tests.faults.nemesis import Nemesis, deal
from tests.faults.trial import Trial

WORKERS = 3
BROKER_PROPERTIES = {
    "log.cleaner.backoff.ms": 1000,
    # Kafka notices a lost broker, and a client over its quota, within the few seconds that a fault lasts.
    "broker.session.timeout.ms": 3000,
    "quota.window.num": 2,
}
EAGER_COMPACTION = {"segment.ms": 3000, "min.cleanable.dirty.ratio": 0.01}
SHORT_LIVED_TOMBSTONES = {"delete.retention.ms": 15_000}


class Result(NamedTuple):
    problems: list[str]
    figures: Counter
    recoveries_seconds: list[float]


def run_seed(kafka, seed, fault_count, *, outage=False, mutation=None, kafka_busy=None):
    # Where tombstones are short-lived a worker trusts few of its disks, so most seeds keep Kafka's default.
    tombstones = seed % 3 == 0
    config = EAGER_COMPACTION | (SHORT_LIVED_TOMBSTONES if tombstones else {})
    with Trial(
        kafka, seed, partitions=4, command=launch(mutation), changelog_config=config, kafka_busy=kafka_busy
    ) as trial:
        with trial.kafka_busy:
            # Copied while one worker holds every partition, so that it is stale for whichever it is given later.
            stale_disk = faults.StaleDisk(trial, trial.fleet.members[0], tombstones=tombstones)
        for _ in range(WORKERS - 1):
            trial.fleet.join()
        nemesis = Nemesis(trial, stale_disk, lambda line: _say(seed, line))
        once = [kafka_faults.add_partition, stale_disk.put_back, *[kafka_faults.outage] * outage]
        with trial.noting_hangs():
            nemesis.run(deal(trial.rng, fault_count, once))
        verdict = trial.judge()
        figures = nemesis.counts + _figures(trial, verdict)
    with trial.kafka_busy:
        trial.client.delete_topics(*(topic for topic in trial.client.topics() if trial.deployment.app_id in topic))
    return Result(verdict.problems, figures, nemesis.recoveries_seconds)


def _figures(trial, verdict):
    figures = Counter(f"sends {send.fate}" for send in verdict.history.sends)
    figures.update(f"anomalies: {anomaly.kind} {anomaly.subject}" for anomaly in verdict.anomalies)
    figures.update("exits on a full disk" if each.on_full_disk else "other exits" for each in verdict.exits)
    for proxy in (member.proxy for member in trial.fleet.all_members):
        figures.update("late commits refused" if code else "late commits taken" for code in proxy.late_commit_answers)
        figures["commits"] += proxy.commits.total()
    figures["hangs"] = len(verdict.hangs)
    figures["outcomes"] = len(verdict.history.outcomes)
    figures["summaries"] = len(verdict.history.summaries)
    figures["outcomes and summaries aborted"] = verdict.aborted_outputs
    figures["disks that a worker rejected"] = sum(each.log().count("Wiping") for each in trial.deployment.workers)
    return figures


def _say(seed, text):
    click.echo(f"{time.strftime('%X')} seed {seed}: {text}")


@click.command()
@click.option("--seeds", default="1,2", show_default=True, help="Separated by commas.")
@click.option("--faults", "fault_count", type=click.IntRange(4), default=100, show_default=True, help="For each seed.")
@click.option("--at-once", type=click.IntRange(1), default=2, show_default=True, help="Seeds that share the brokers.")
@click.option("--outage-seed", default=1, show_default=True, help="The seed in which all brokers die for a minute.")
@click.option("--mutation", type=click.Choice(sorted(MUTATIONS)), help="Break the worker; the run should then fail.")
def main(seeds, fault_count, at_once, outage_seed, mutation):
    """Exits with 1 after any anomaly, hang or unexpected exit of a worker."""
    # Ctrl-C would otherwise wait for the seeds' threads. The brokers and workers end with this process.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    # The test clients complain of every broker that dies.
    logging.getLogger("librdkafka").disabled = True
    seeds, started, kafka_busy = [click.INT(text) for text in seeds.split(",")], time.monotonic(), Lock()

    def run(seed):
        try:
            options = {"outage": seed == outage_seed, "mutation": mutation, "kafka_busy": kafka_busy}
            result = run_seed(kafka, seed, fault_count, **options)
        except Exception:  # The other seeds still have something to tell.
            result = Result([traceback.format_exc()], Counter(), [])
        verdict = f"FAILED with {len(result.problems)} problems" if result.problems else "passed"
        figures = f"{result.figures['faults']} faults and {result.figures['outcomes']} outcomes"
        _say(seed, "\n  ".join([f"{verdict}, after {figures}", *(problem[:2000] for problem in result.problems[:10])]))
        return result

    with LocalKafka(nodes=3, properties=BROKER_PROPERTIES) as kafka, ThreadPoolExecutor(at_once) as threads:
        results = list(threads.map(run, seeds))
    for name, count in sorted(sum((result.figures for result in results), Counter()).items()):
        click.echo(f"{count:8} {name}")
    if recoveries := [seconds for result in results for seconds in result.recoveries_seconds]:
        median, longest = statistics.median(recoveries), max(recoveries)
        click.echo(f"{len(recoveries):8} recoveries, in {median:.1f} s at the median and {longest:.1f} s at most")
    failed = sum(bool(result.problems) for result in results)
    click.echo(f"{failed} of {len(seeds)} seeds failed, in {(time.monotonic() - started) / 60:.1f} minutes.")
    sys.exit(bool(failed))


if __name__ == "__main__":
    main()
