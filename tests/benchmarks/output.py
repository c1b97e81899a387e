"""Reads what a contender wrote, as its users would: committed records only."""

import time

from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaError, KafkaException, TopicPartition

from tests.benchmarks.audit import Answers, decode_answer


def open_reader(bootstrap: str, settings: dict[str, object]) -> Consumer:
    common = {"group.id": "reader", "enable.auto.commit": False, "isolation.level": "read_committed", "log_level": 2}
    return Consumer({"bootstrap.servers": bootstrap, "fetch.queue.backoff.ms": 5, **common, **settings})


class Output:
    """The three output topics, each record read once. Between reads it fetches nothing."""

    def __init__(self, bootstrap: str, outcomes: str, summaries: str, rejects: str, partitions: int) -> None:
        self._outcomes, self._summaries = outcomes, summaries
        self._next = {
            (topic, n): OFFSET_BEGINNING for topic in (outcomes, summaries, rejects) for n in range(partitions)
        }
        self._consumer = open_reader(bootstrap, {"enable.partition.eof": True, "fetch.wait.max.ms": 10})

    def read(self, count: int, patience_seconds: float) -> Answers:
        """Reads to the end of every topic, and on until it has `count` records or none has come for that long."""
        seen = Answers()
        lists = {self._outcomes: seen.outcomes, self._summaries: seen.summaries}
        unfinished = set(self._next)
        self._consumer.assign([TopicPartition(*place, offset) for place, offset in self._next.items()])
        give_up = time.monotonic() + patience_seconds
        while (unfinished or len(seen) < count) and time.monotonic() < give_up:
            for message in self._consumer.consume(10_000, timeout=0.01):
                topic = message.topic()
                place = topic, message.partition()
                if error := message.error():
                    if error.code() != KafkaError._PARTITION_EOF:
                        raise KafkaException(error)
                    unfinished.discard(place)
                    self._next[place] = message.offset()
                    continue
                unfinished.add(place)
                if topic in lists:
                    lists[topic].append(decode_answer(message.value()))
                else:
                    seen.rejects += 1
                give_up = time.monotonic() + patience_seconds
        self._consumer.unassign()
        return seen

    def close(self) -> None:
        self._consumer.close()
