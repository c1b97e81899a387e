"""One run: start the load and a worker; let the caller do harm; then heal, drain and judge."""

import json
import random
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from threading import Lock

from confluent_kafka import IsolationLevel, TopicPartition
from confluent_kafka.admin import OffsetSpec

from tests.faults import evidence
from tests.faults.auditor import audit
from tests.faults.fleet import Exit, Fleet, launch
from tests.faults.history import RETENTION_MS, Fate, History, Output, Send
from tests.faults.load import SEND_HEADER, Load, now_ms
from tests.faults.plan import LEVELS, LONGEST_TIMEOUT_MS, family, rfc3339
from tests.faults.progress import Progress
from tests.support import Deployment, wait_until

SESSION_TIMEOUT_SECONDS = 3
# A healed cluster that takes longer than this over one step of the drain has hung.
HANG_SECONDS = 120
SLOW_SECONDS = 15
# With this many, every partition is home to one, but for a chance below one in 100,000.
PROBES = 48
# Otherwise Kafka itself refuses a stamp from the future, and soon deletes one from the past.
ANY_CLOCK = {"message.timestamp.after.max.ms": 2**63 - 1, "retention.ms": -1}


@dataclass
class Verdict:
    history: History
    anomalies: list
    exits: list[Exit]
    # Outcomes and summaries that were written and then aborted: the mark of a fault inside a transaction.
    aborted_outputs: int
    hangs: list[str] = field(default_factory=list)

    @property
    def problems(self):
        exits = [
            f"{each.worker} ended with code {each.code}:\n{each.log}" for each in self.exits if not each.on_full_disk
        ]
        return [*(f"hang: {hang}" for hang in self.hangs), *exits, *map(str, self.anomalies)]


class Trial:
    def __init__(self, kafka, seed, partitions=2, *, command=None, plan=family, changelog_config=None, kafka_busy=None):
        self.kafka = kafka
        # Held by a fault on the brokers, and by what needs them whole. Trials that share brokers share it.
        self.kafka_busy = kafka_busy or Lock()
        self.diary = []
        self.rng = random.Random(f"faults {seed}")
        self._seed, self._partitions, self._command, self._plan = seed, partitions, command or launch(), plan
        self._changelog_config = {"cleanup.policy": "compact", **(changelog_config or {})}
        self._probes = 0
        self._hangs = []
        self._standings = None
        self._verdict = None

    def __enter__(self):
        with self.kafka_busy, ExitStack() as stack:
            settings = {"session_timeout_seconds": SESSION_TIMEOUT_SECONDS, "retention_seconds": RETENTION_MS // 1000}
            self.deployment = Deployment(self.kafka.bootstrap, partitions=self._partitions, **settings)
            stack.enter_context(self.deployment)
            self.client = self.deployment.client
            self._create_topics()
            self.fleet = Fleet(self.deployment, self._command)
            stack.callback(self.fleet.close)
            stack.push(self._keep_evidence)
            self.progress = Progress(self.client, self.deployment.summaries_topic)
            stack.callback(self.progress.close)
            first = self.fleet.join()
            self.load = Load(self.client, self.deployment.input_topic, self._seed, self._plan)
            self.load.start()
            stack.callback(self.load.stop)
            first.worker.wait_ready()
            self.wait_working(first)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *error):
        self._stack.__exit__(*error)

    def wait_working(self, member, commits=5):
        enough = member.proxy.commits.total() + commits
        wait_until(lambda: member.proxy.commits.total() >= enough, f"{member.worker.name} to commit", HANG_SECONDS)

    def wait_recovered(self):
        """The seconds until every worker is ready and a deadline from after this call has fired."""
        started, since_ms = time.monotonic(), now_ms()
        recovered = lambda: self.progress.deadline_ms > since_ms and self.fleet.is_ready()  # noqa: E731
        try:
            wait_until(recovered, timeout=SLOW_SECONDS, interval=0.2)
        except TimeoutError:
            states = "; ".join(f"{member.worker.name} {member.readiness()}" for member in self.fleet.members)
            behind_ms = since_ms - self.progress.deadline_ms
            self.diary.append(f"{time.strftime('%X')}: slow to recover; deadlines {behind_ms} ms behind; {states}")
            # Another trial's faults must neither be the cause of a hang nor shake it loose.
            with self.kafka_busy:
                wait_until(recovered, "every worker to be ready and a deadline to fire", HANG_SECONDS, interval=0.2)
        return time.monotonic() - started

    @contextmanager
    def noting_hangs(self):
        try:
            yield
        except (TimeoutError, subprocess.TimeoutExpired) as hang:
            self._hangs.append(str(hang))
            self._log_stacks()

    def judge(self, patience_seconds=HANG_SECONDS):
        """Call it when every fault has ended."""
        with self.kafka_busy:
            self.load.stop()
            with self.noting_hangs():
                self._drain(patience_seconds)
                self._log_stacks()  # An anomaly shows only after the workers have gone.
                with ThreadPoolExecutor() as threads:
                    list(threads.map(self.fleet.leave, self.fleet.members))
            self._verdict = self._audit()
        return self._verdict

    def _log_stacks(self):
        for member in self.fleet.members:
            member.log_stacks()

    def _keep_evidence(self, error, *_):
        if error:
            self._log_stacks()
        if error or (self._verdict and self._verdict.problems):
            directory = evidence.keep(self.deployment, self.kafka, self.diary, self._verdict)
            print(f"Seed {self._seed} keeps its logs, stacks and history in {directory}", file=sys.stderr)

    def _audit(self):
        history = self._history()
        written = sum(
            len(self.client.read(topic, config={"isolation.level": "read_uncommitted"}))
            for topic in (self.deployment.outcomes_topic, self.deployment.summaries_topic)
        )
        aborted = written - len(history.outcomes) - len(history.summaries)
        return Verdict(history, audit(history), self.fleet.exits, aborted, self._hangs)

    def _create_topics(self):
        deployment = self.deployment
        # The broker's clock then shows whether a deadline fired early.
        stamped = {"message.timestamp.type": "LogAppendTime"}
        self.client.create_topic(deployment.input_topic, self._partitions, ANY_CLOCK)
        self.client.create_topic(deployment.outcomes_topic, 2, stamped)
        self.client.create_topic(deployment.summaries_topic, 1, stamped)
        self.client.create_topic(deployment.rejects_topic, 1)
        self.client.create_topic(deployment.changelog_topic, self._partitions, self._changelog_config)

    def _drain(self, patience_seconds):
        """A deadline fires only after all earlier input, so a late one on each partition marks the end.

        What it set off may still be rolling up, a level for each further round.
        """
        deadline_ms = max(send.timestamp_ms for send in self.load.sends) + LONGEST_TIMEOUT_MS + 1
        for _ in range(LEVELS + 1):
            self._probe(max(deadline_ms, now_ms()), patience_seconds)
            self._standings = self._look_up(patience_seconds)
            if not any(each.kind == "lost" or each.subject == "look-up" for each in audit(self._history())):
                break

    def _probe(self, deadline_ms, patience_seconds):
        self._probes += 1
        terms = {"type": "register", "expected": 1, "deadline": rfc3339(deadline_ms)}
        probes = [Send(f"probe-{self._probes}-{number}", terms, now_ms()) for number in range(PROBES)]
        self.load.send_now(probes)
        due = {probe.parent_id for probe in probes if probe.fate is Fate.ACKNOWLEDGED}
        if len(due) < PROBES:
            raise TimeoutError("Kafka did not take the probes")
        closed = lambda: due <= {summary["parent_id"] for summary in self.deployment.summaries()}  # noqa: E731
        wait_until(closed, "a deadline to fire on every partition", patience_seconds, interval=0.3)

    def _look_up(self, patience_seconds):
        def page(query):
            status, text = self.fleet.members[0].worker.get(f"/v1/parents?state=all&limit=500{query}")
            return status == 200 and json.loads(text)

        wait_until(self.fleet.is_ready, "every worker to be ready", patience_seconds)
        rows, query = [], ""
        while query is not None:
            found = wait_until(partial(page, query), "a page of parents", patience_seconds)
            rows += found["parents"]
            query = found["next_cursor"] and f"&cursor={found['next_cursor']}"
        return {row["parent_id"]: row for row in rows}

    def _history(self):
        sends = [replace(send, places=[]) for send in self.load.sends]
        for record in self._read(self.deployment.input_topic):
            sends[int(dict(record.headers())[SEND_HEADER])].places.append((record.partition(), record.offset()))
        outcomes, summaries = (
            [Output(json.loads(record.value()), record.timestamp()[1]) for record in self._read(topic)]
            for topic in (self.deployment.outcomes_topic, self.deployment.summaries_topic)
        )
        return History(sends, outcomes, summaries, now_ms(), self._standings)

    def _read(self, topic):
        """An open transaction hides all that follows it, so wait until none is open from before this call."""
        ends = self.client.end_offsets(topic)

        def settled():
            request = {TopicPartition(topic, partition): OffsetSpec.latest() for partition in ends}
            stable = self.client.admin.list_offsets(request, isolation_level=IsolationLevel.READ_COMMITTED)
            return all(end.result().offset >= ends[place.partition] for place, end in stable.items())

        wait_until(settled, f"the open transactions in {topic} to end", HANG_SECONDS)
        return self.client.read(topic)
