"""`python -m tests.faults.chaos`: seeded, overlapping faults on three brokers and three workers."""

import logging
import random
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from itertools import cycle, islice
from pathlib import Path
from threading import Event, Lock

import click

from processor.localkafka import LocalKafka
from tests.faults import faults
from tests.faults.launcher import MUTATIONS
from tests.faults.proxy import Point
from tests.faults.trial import HANG_SECONDS, Trial
from tests.support import wait_until

WORKERS = 3
AIM_SECONDS = 4
BROKER_PROPERTIES = {"log.cleaner.backoff.ms": 1000}
EAGER_COMPACTION = {"segment.ms": 3000, "min.cleanable.dirty.ratio": 0.01}
SHORT_LIVED_TOMBSTONES = {"delete.retention.ms": 15_000}

ON_KAFKA = [faults.kill_leader, faults.kill_group_coordinator, faults.kill_transaction_coordinator]
ON_WORKERS = [faults.kill, faults.wipe, faults.pause, faults.cut, faults.delay_commit, faults.damage]
IDLE_ON_A_STARTING_WORKER = [faults.pause, faults.delay_commit, faults.fill_disk]
# Dealt from the top. A run also gets one stale disk and one more partition.
DECK = [*ON_WORKERS, faults.fill_disk, *ON_KAFKA, *ON_WORKERS, faults.kill, faults.pause, faults.cut]


class Nemesis:
    """Starts a fault every 2 to 3 s, with at most one at a time on each worker and one on Kafka."""

    def __init__(self, trial, stale_disk):
        self.counts = Counter()
        self._trial, self._stale_disk = trial, stale_disk
        self._kafka_busy = Lock()

    def run(self, deck):
        rng, over = self._trial.rng, Event()
        with ThreadPoolExecutor(len(deck) + 1) as threads, ExitStack() as on_leaving:
            on_leaving.callback(over.set)
            compaction = threads.submit(
                wait_until, lambda: over.wait(3) or self._stale_disk.is_stale(), "compaction", 4 * HANG_SECONDS
            )
            deck = [(fault, random.Random(rng.random())) for fault in deck]
            running = []
            while deck:
                time.sleep(rng.uniform(2, 3))
                fault, own_rng = wait_until(
                    lambda: next((card for card in deck if self._is_due(card[0], compaction)), None),
                    "a fault to end",
                    5 * HANG_SECONDS,
                )
                deck.remove((fault, own_rng))
                strike, lock = self._aim(fault, own_rng)
                running.append(threads.submit(self._strike, fault, strike, lock))
            for each in [compaction, *running]:
                each.result()

    def _is_due(self, fault, compaction):
        if fault == self._stale_disk.put_back:
            return compaction.done() and compaction.result()
        return not (_is_on_kafka(fault) and self._kafka_busy.locked())

    def _aim(self, fault, rng):
        """Most faults wait for a worker at work. The rest hit anywhere: a start, a restore, a rebalance."""
        point = rng.choice([*Point, *Point, None])
        topic = rng.choice(["", self._trial.deployment.outcomes_topic])
        members = rng.sample(self._trial.fleet.members, WORKERS)

        def first_free(working):
            for member in members:
                if not member.busy.locked() and (not working or time.monotonic() - member.proxy.last_commit_at < 1):
                    return member

        member = None
        with suppress(TimeoutError):
            patience = HANG_SECONDS if fault in IDLE_ON_A_STARTING_WORKER else AIM_SECONDS if point else 0
            member = wait_until(lambda: first_free(working=True), timeout=patience)
        member = member or wait_until(lambda: first_free(working=False), "a worker to be free", 2 * HANG_SECONDS)
        lock = self._kafka_busy if _is_on_kafka(fault) else member.busy
        lock.acquire()
        return faults.Strike(self._trial, member, rng, point, topic), lock

    def _strike(self, fault, strike, lock):
        started = time.strftime("%X")
        try:
            fault(strike)
        finally:
            lock.release()
        name = fault.__name__.replace("put_back", "stale_disk")
        landed = strike.point if strike.landed_in_transaction else "outside a transaction"
        click.echo(f"{started} to {time.strftime('%X')}: {name}, {strike.member.worker.name}, {landed}", err=True)
        self.counts.update(["faults", f"faults: {name}", *["faults in a transaction"] * strike.landed_in_transaction])


def _is_on_kafka(fault):
    return fault in (*ON_KAFKA, faults.outage, faults.add_partition)


def _latest_place(fault):
    """As a share of the deck. Brokers are slow to come back, so their faults come early and overlap with others."""
    return 0.1 if fault is faults.outage else 0.5 if _is_on_kafka(fault) else 1


def run_seed(kafka, seed, fault_count, *, outage=False, mutation=None, logs=None):
    """Returns the problems found, and the figures."""
    # Where tombstones are short-lived a worker trusts few of its disks, so most seeds keep Kafka's default.
    tombstones = seed % 3 == 0
    config = EAGER_COMPACTION | (SHORT_LIVED_TOMBSTONES if tombstones else {})
    with Trial(kafka, seed, partitions=4, mutation=mutation, changelog_config=config) as trial:
        try:
            # Copied while one worker holds every partition, so that it is stale for whichever it is given later.
            stale_disk = faults.StaleDisk(trial, trial.fleet.members[0], tombstones=tombstones)
            for _ in range(WORKERS - 1):
                trial.fleet.join()
            deck = [stale_disk.put_back, faults.add_partition, *[faults.outage] * outage]
            deck += islice(cycle(DECK), fault_count - len(deck))
            deck.sort(key=lambda fault: trial.rng.random() * _latest_place(fault))
            nemesis = Nemesis(trial, stale_disk)
            nemesis.run(deck)
            verdict = trial.judge()
            figures = nemesis.counts + _figures(trial, verdict)
        finally:
            if logs:
                logs.mkdir(parents=True, exist_ok=True)
                for worker in trial.deployment.workers:
                    (logs / f"seed-{seed}-{worker.name}.log").write_text(worker.log())
    trial.client.delete_topics(*(topic for topic in trial.client.topics() if trial.deployment.app_id in topic))
    return verdict.problems, figures


def _figures(trial, verdict):
    figures = Counter(f"sends {send.fate}" for send in verdict.history.sends)
    figures.update(f"anomalies: {anomaly.kind} {anomaly.subject}" for anomaly in verdict.anomalies)
    figures.update("exits on a full disk" if each.on_full_disk else "other exits" for each in verdict.exits)
    for proxy in trial.fleet.proxies:
        figures.update("late commits refused" if code else "late commits taken" for code in proxy.late_commit_answers)
    figures["hangs"] = len(verdict.hangs)
    figures["outcomes"] = len(verdict.history.outcomes)
    figures["summaries"] = len(verdict.history.summaries)
    figures["outcomes and summaries aborted"] = verdict.aborted_outputs
    figures["disks that a worker rejected"] = sum(each.log().count("Wiping") for each in trial.deployment.workers)
    return figures


@click.command()
@click.option("--seeds", default="1,2,3,4,5,6,7,8,9,10", show_default=True, help="Separated by commas.")
@click.option("--faults", "fault_count", type=click.IntRange(3), default=21, show_default=True, help="For each seed.")
@click.option("--outage-seed", default=1, show_default=True, help="The seed in which all brokers die for a minute.")
@click.option("--mutation", type=click.Choice(sorted(MUTATIONS)), help="Break the worker; the run should then fail.")
@click.option("--logs", type=click.Path(file_okay=False, path_type=Path), help="Keep the workers' logs here.")
def main(seeds, fault_count, outage_seed, mutation, logs):
    """Exits with 1 after any anomaly, hang or unexpected exit of a worker."""
    # The test clients complain of every broker that dies.
    logging.getLogger("librdkafka").disabled = True
    totals, failed = Counter(), []
    with LocalKafka(nodes=3, properties=BROKER_PROPERTIES) as kafka:
        for seed in [click.INT(text) for text in seeds.split(",")]:
            options = {"outage": seed == outage_seed, "mutation": mutation, "logs": logs}
            problems, figures = run_seed(kafka, seed, fault_count, **options)
            click.echo(f"seed {seed}: {len(problems)} problems; {dict(sorted(figures.items()))}")
            for problem in problems[:20]:
                click.echo(f"  {problem}")
            totals += figures
            failed += problems
    for name, count in sorted(totals.items()):
        click.echo(f"{count:8} {name}")
    sys.exit(bool(failed))


if __name__ == "__main__":
    main()
