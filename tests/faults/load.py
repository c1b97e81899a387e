"""Sends the plan to Kafka with librdkafka, and records the fate of each send."""

import json
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from confluent_kafka import KafkaException

from tests.faults.history import Fate
from tests.faults.plan import ABORTED, COMMITTED, HOME, KEYLESS, PARTITIONERS

SEND_HEADER = "send"
# Sending in bursts keeps the number of commits within what three brokers on two cores can take.
TICK_SECONDS = 0.4
GIVE_UP_SECONDS = 30


def now_ms():
    return time.time_ns() // 1_000_000


class Load:
    """A new family on every tick, from `start` until `stop`."""

    def __init__(self, client, topic, seed, plan):
        self.sends = []
        self._client = client
        self._topic = topic
        self._plan = plan
        self._rng = random.Random(f"load {seed}")
        self._options = {"message.timeout.ms": GIVE_UP_SECONDS * 1000, "topic.metadata.refresh.interval.ms": 3000}
        self._producers = {name: client.producer(self._options | {"partitioner": name}) for name in PARTITIONERS}
        self._transactional = None
        self._transactions = []
        self._numbering = threading.Lock()
        self._stopping = threading.Event()
        self._threads = ThreadPoolExecutor(2)
        self._running = []

    def start(self):
        self._running = [self._threads.submit(self._run), self._threads.submit(self._run_transactions)]

    def stop(self):
        """Drops what is not yet due, and returns when each send has its fate."""
        self._stopping.set()
        for thread in self._running:
            thread.result()

    def send_now(self, sends):
        for send in sends:
            self._send(send, HOME)
        self._producers[HOME].flush()

    def _run(self):
        planned, families = [], 0
        while not self._stopping.is_set():
            now = now_ms()
            planned += self._plan(self._rng, f"p{families}", now)
            families += 1
            planned.sort(key=lambda step: step.send.timestamp_ms, reverse=True)
            while planned and planned[-1].send.timestamp_ms <= now:
                self._send(*planned.pop())
            self._poll(TICK_SECONDS)
        for producer in self._producers.values():
            producer.flush()

    def _poll(self, seconds):
        # Often, because an acknowledgement is timed when it is polled.
        end = time.monotonic() + seconds
        while time.monotonic() < end:
            time.sleep(0.04)
            for producer in self._producers.values():
                producer.poll(0)

    def _send(self, send, route):
        if route in (COMMITTED, ABORTED):
            self._transactions.append((send, route))
        elif route == KEYLESS:
            self._produce(self._producers[HOME], send, None, partial(_delivered, send))
        else:
            self._produce(self._producers[route], send, send.parent_id, partial(_delivered, send))

    def _produce(self, producer, send, key, on_delivery=None):
        with self._numbering:
            headers = {SEND_HEADER: str(len(self.sends))}
            self.sends.append(send)
        value = json.dumps({"parent_id": send.parent_id, **send.message}, ensure_ascii=False)
        stamp_ms = send.skewed_ms or send.timestamp_ms
        producer.produce(self._topic, value, key, timestamp=stamp_ms, headers=headers, on_delivery=on_delivery)

    def _run_transactions(self):
        while not self._stopping.wait(3 * TICK_SECONDS):
            steps = [self._transactions.pop(0) for _ in range(len(self._transactions))]
            for route in (ABORTED, COMMITTED):
                if sends := [send for send, its_route in steps if its_route == route]:
                    self._transact(sends, commit=route == COMMITTED)

    def _transact(self, sends, *, commit):
        # Until a commit is asked for, no reader may see them.
        _settle(sends, Fate.FAILED)
        try:
            if self._transactional is None:
                own = {"transactional.id": f"load-{self._topic}", "transaction.timeout.ms": GIVE_UP_SECONDS * 1000}
                self._transactional = self._client.producer(self._options | own)
                self._transactional.init_transactions(GIVE_UP_SECONDS)
            producer = self._transactional
            producer.begin_transaction()
            for send in sends:
                self._produce(producer, send, send.parent_id)
            # Without this, an abort would drop the records before they reached the log.
            producer.flush(GIVE_UP_SECONDS)
            if commit:
                _settle(sends, Fate.UNKNOWN)
                producer.commit_transaction(GIVE_UP_SECONDS)
                _settle(sends, Fate.ACKNOWLEDGED)
            else:
                producer.abort_transaction(GIVE_UP_SECONDS)
        except KafkaException:
            self._transactional = None


def _delivered(send, error, _record):
    # An error leaves the fate unknown: the broker may have written the record and died before answering.
    if error is None:
        _settle([send], Fate.ACKNOWLEDGED)


def _settle(sends, fate):
    for send in sends:
        send.fate = fate
        if fate is Fate.ACKNOWLEDGED:
            send.acknowledged_ms = now_ms() + 1
