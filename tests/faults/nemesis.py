"""Deals faults in rounds. Within a round they overlap; after it, the workers must recover with no further help."""

import random
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from itertools import cycle, islice
from threading import Event, Lock

from tests.faults import faults, group_faults, kafka_faults
from tests.faults.faults import Missed, Strike
from tests.faults.proxy import Point
from tests.faults.trial import HANG_SECONDS
from tests.support import wait_until

ROUND = 20
GAP_SECONDS = (0.4, 1.4)
AIM_SECONDS = 2
# With more misses than this in a row, the workers have stopped doing what the fault needs.
TRIES = 20

# Brokers are slow to come back, so a round has one of these, and starts with it.
ON_BROKERS = [
    kafka_faults.kill_leader,
    kafka_faults.silence_broker,
    kafka_faults.kill_group_coordinator,
    kafka_faults.too_few_in_sync,
    kafka_faults.kill_transaction_coordinator,
]
ON_THE_APP = [kafka_faults.fetch_quota, kafka_faults.produce_quota, kafka_faults.new_addresses]
ON_ONE_WORKER = [faults.kill, faults.wipe, faults.damage, faults.pause, faults.cut, faults.delay_commit]
ON_THE_GROUP = [
    group_faults.kill_standby,
    group_faults.promote_standby,
    group_faults.wrong_suspicion,
    group_faults.evict,
]
MID_COMMIT = [*ON_THE_GROUP, faults.delay_commit]
DECK = [*ON_THE_APP, *2 * ON_ONE_WORKER, *2 * ON_THE_GROUP, faults.fill_disk, faults.kill_all]


def deal(rng, count, once):
    """`count` faults in rounds. Those in `once` are among the first round's."""
    on_brokers = cycle(rng.sample(ON_BROKERS, len(ON_BROKERS)))
    others = (fault for _ in range(count) for fault in rng.sample(DECK, len(DECK)))
    rounds = []
    for start in range(0, count, ROUND):
        size, fixed = min(ROUND, count - start), [] if rounds else once
        rounds.append([next(on_brokers), *islice(others, size - 1 - len(fixed)), *fixed])
    return rounds


def _is_free(member, working):
    return not member.busy.locked() and (not working or time.monotonic() - member.proxy.last_commit_at < 1)


class Nemesis:
    """At most one fault at a time acts on each worker, one on the brokers, and one on what Kafka grants the app."""

    def __init__(self, trial, stale_disk, report):
        self.counts = Counter()
        self.recoveries_seconds = []
        self._trial, self._stale_disk, self._report = trial, stale_disk, report
        self._app_busy = Lock()
        self._summaries = 0

    def run(self, rounds):
        """Raises TimeoutError for a hang."""
        over = Event()
        with ThreadPoolExecutor(ROUND + 1) as self._threads, ExitStack() as on_leaving:
            on_leaving.callback(over.set)
            self._compaction = self._threads.submit(
                wait_until, lambda: over.wait(3) or self._stale_disk.is_stale(), "compaction", 4 * HANG_SECONDS
            )
            missed = []
            for cards in rounds:
                missed = self._play([*cards, *missed])
            for _ in range(TRIES):
                missed = missed and self._play(missed)
            if missed:
                raise TimeoutError(f"no chance came for {[fault.__name__ for fault in missed]}")

    def _play(self, cards):
        """Returns the faults that found no chance to strike."""
        trial, running, before = self._trial, [], self._trial.progress.summaries
        while cards:
            time.sleep(trial.rng.uniform(*GAP_SECONDS))
            fault = wait_until(lambda: self._pick(cards), "a fault to end", 5 * HANG_SECONDS)
            cards.remove(fault)
            running.append((fault, self._threads.submit(self._strike, fault, *self._aim(fault))))
        missed = [fault for fault, struck in running if not struck.result()]
        self.recoveries_seconds.append(trial.wait_recovered())
        self._report(
            f"{self.counts['faults']} faults; {trial.progress.summaries - before} parents closed in this round; "
            f"recovered in {self.recoveries_seconds[-1]:.1f} s"
        )
        return missed

    def _pick(self, cards):
        """What needs the group at work goes first while it is, and last while it is not."""
        at_work, due = self._is_at_work(), filter(self._is_due, cards)
        return min(due, key=lambda fault: (fault not in ON_BROKERS, (fault in MID_COMMIT) != at_work), default=None)

    def _is_at_work(self):
        return sum(_is_free(member, working=True) for member in self._trial.fleet.members) >= 2

    def _is_due(self, fault):
        if fault == self._stale_disk.put_back:
            return self._compaction.done() and self._compaction.result()
        return not ((lock := self._wider_lock(fault)) and lock.locked())

    def _wider_lock(self, fault):
        if fault in (*ON_BROKERS, kafka_faults.outage):
            return self._trial.kafka_busy
        return self._app_busy if fault in (*ON_THE_APP, kafka_faults.add_partition) else None

    def _aim(self, fault):
        """Most faults wait for a worker at work. The rest hit anywhere: a start, a restore, a rebalance."""
        rng = random.Random(self._trial.rng.random())
        point = rng.choice([*Point, *Point, None])
        topic = rng.choice(["", self._trial.deployment.outcomes_topic])
        members = rng.sample(self._trial.fleet.members, len(self._trial.fleet.members))

        def first_free(working):
            return next((member for member in members if _is_free(member, working)), None)

        member = None
        with suppress(TimeoutError):
            if fault in ON_THE_GROUP:
                wait_until(self._is_at_work, timeout=5 * AIM_SECONDS)
            member = wait_until(lambda: first_free(working=True), timeout=AIM_SECONDS if point else 0)
        member = member or wait_until(lambda: first_free(working=False), "a worker to be free", 2 * HANG_SECONDS)
        held = ExitStack()
        victims = members if fault is faults.kill_all else [member]
        for lock in [wider] if (wider := self._wider_lock(fault)) else [victim.busy for victim in victims]:
            held.enter_context(lock)
        return Strike(self._trial, member, rng, point, topic), held

    def _strike(self, fault, strike, held):
        started, summaries = time.strftime("%X"), self._trial.progress.summaries
        progressed, self._summaries = summaries > self._summaries, summaries
        name = fault.__name__.replace("put_back", "stale_disk")
        try:
            with held:
                fault(strike)
            landed = strike.point if strike.landed_in_transaction else "outside a transaction"
        except Missed:
            landed = "missed"
        self._trial.diary.append(f"{started} to {time.strftime('%X')}: {name}, {strike.member.worker.name}, {landed}")
        if landed == "missed":
            return False
        self.counts.update(
            {
                "faults": 1,
                f"faults: {name}": 1,
                "faults in a transaction": int(strike.landed_in_transaction),
                "faults with a parent closed since the one before": int(progressed),
            }
        )
        return True
