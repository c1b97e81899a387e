"""A steady load, and the time from sending each parent's last result to reading its outcome."""

import random
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np
from confluent_kafka import Consumer, Producer, TopicPartition

from tests.benchmarks.audit import Answer, Answers
from tests.benchmarks.deployment import Deployment
from tests.benchmarks.output import open_reader
from tests.benchmarks.workloads import PASSED, SHAPES, Shape, Workload

LEAD_IN_SHARE = 0.05  # of the samples, left out: the sender is still connecting
_SHORTEST_TICK_SECONDS = 0.005
PROBE_RATE = 50
_MARGIN_SECONDS = 1  # Of load, before an event and after its end.

Records = Iterator[tuple[bytes, bytes]]


def steady_shape(children: int) -> Shape:
    """With no failures or repeats, a parent's last record is the one that decides it."""
    return replace(SHAPES["small"], children=children, failures=0, repeats=0)


def open_producer(deployment: Deployment) -> Producer:
    settings = {"bootstrap.servers": deployment.kafka.bootstrap, "partitioner": "murmur2", "log_level": 2}
    # `flush` ends the lingering, so that each burst is one request for each partition.
    producer = Producer({**settings, "linger.ms": 1000})
    producer.list_topics(deployment.topics["input"], timeout=30)
    return producer


def follow_outcomes(deployment: Deployment) -> Consumer:
    """Reads outcomes from now on. It also reports, as an error, each time that it meets a partition's end."""
    consumer = open_reader(deployment.kafka.bootstrap, {"fetch.wait.max.ms": 100, "enable.partition.eof": True})
    partitions = [TopicPartition(deployment.topics["outcomes"], n) for n in range(deployment.partitions)]
    for partition in partitions:
        partition.offset = consumer.get_watermark_offsets(partition, timeout=30)[1]
    consumer.assign(partitions)
    # Once it has met the end of every partition, its fetches are under way.
    for _ in partitions:
        consumer.poll(30)
    return consumer


def measure_latency(deployment: Deployment, workload: Workload, rate: int) -> dict[str, float]:
    records = list(workload.records())
    figures: dict[str, float] = {}
    with Arrivals(deployment) as arrivals, deployment.measuring(figures):
        sent = _send(deployment, records, rate)
        sending_seconds = max(sent.values()) - min(sent.values())
        deployment.await_that(lambda: len(arrivals.times) >= len(sent), "every outcome has come")
    deployment.check(workload.answers())
    latencies_ms = [(arrivals.times[key] - sent[key]) * 1000 for key in sorted(sent, key=sent.get)]
    del latencies_ms[: int(len(latencies_ms) * LEAD_IN_SHARE)]
    p50, p99, worst = np.percentile(latencies_ms, [50, 99, 100]).tolist()
    return {
        "p50_ms": p50,
        "p99_ms": p99,
        "max_ms": worst,
        "samples": len(latencies_ms),
        "sending_seconds": sending_seconds,
        **figures,
    }


def _send(deployment: Deployment, records: list[tuple[bytes, bytes]], rate: int) -> dict[bytes, float]:
    """Sends in bursts at uneven gaps, which cannot fall into step with a commit interval.

    A record counts as sent when its burst was due, so a sender that is held up hides no delay.
    """
    producer, topic = open_producer(deployment), deployment.topics["input"]
    burst = max(round(rate * _SHORTEST_TICK_SECONDS), 1)
    jitter = random.Random(0)
    sent = {}
    start = time.monotonic() + _SHORTEST_TICK_SECONDS
    for first in range(0, len(records), burst):
        due = start + (first + burst * jitter.random()) / rate
        time.sleep(max(due - time.monotonic(), 0))
        for key, value in records[first : first + burst]:
            producer.produce(topic, value, key)
            sent[key] = due
        producer.flush()
    return sent


def longest_wait(
    deployment: Deployment, results: Records, event: Callable[[], None], also: Answers | None = None
) -> float:
    """For an outcome, around an event. Each result must pass its parent. `also` is what the event itself writes."""
    sent: dict[bytes, float] = {}
    producer, done = open_producer(deployment), threading.Event()

    def send() -> None:
        start = time.monotonic()
        for key, value in results:
            sent[key] = due = start + len(sent) / PROBE_RATE
            time.sleep(max(due - time.monotonic(), 0))
            producer.produce(deployment.topics["input"], value, key)
            producer.flush()
            if done.is_set():
                return

    def await_outcomes() -> None:
        keys = set(sent)
        deployment.await_that(lambda: keys <= arrivals.times.keys(), "the outcomes have come")

    with Arrivals(deployment) as arrivals:
        sender = threading.Thread(target=send)
        sender.start()
        try:
            time.sleep(_MARGIN_SECONDS)
            event()
            time.sleep(_MARGIN_SECONDS)
            await_outcomes()
            time.sleep(_MARGIN_SECONDS)
        finally:
            done.set()
            sender.join()
        await_outcomes()
    answers = [Answer(key.decode(), PASSED, 1, 0) for key in sent]
    deployment.check(Answers(answers, answers) + (also or Answers()))
    return max(arrivals.times[key] - due for key, due in sent.items())


class Arrivals(threading.Thread):
    """Notes when each new outcome can first be read."""

    def __init__(self, deployment: Deployment) -> None:
        super().__init__()
        self.times: dict[bytes, float] = {}
        self._done = False
        self._consumer = follow_outcomes(deployment)

    def run(self) -> None:
        while not self._done:
            if (message := self._consumer.poll(0.1)) is not None and not message.error():
                self.times[message.key()] = time.monotonic()

    def __enter__(self) -> "Arrivals":
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._done = True
        self.join()
        self._consumer.close()
