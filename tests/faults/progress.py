"""Follows the summaries while a run lasts, to show that the workers get on between faults."""

import json
import threading

from confluent_kafka import OFFSET_BEGINNING, TopicPartition

from tests.faults.model import instant_ms


class Progress:
    def __init__(self, client, summaries_topic):
        self.summaries = 0
        # The latest deadline that has fired. Every partition has been read that far, so none was stuck then.
        self.deadline_ms = 0
        self._consumer = client.consumer({"fetch.wait.max.ms": 500, "topic.metadata.refresh.interval.ms": 3000})
        self._consumer.assign([TopicPartition(summaries_topic, 0, OFFSET_BEGINNING)])
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._follow, daemon=True)
        self._thread.start()

    def close(self):
        self._closing.set()
        self._thread.join()
        self._consumer.close()

    def _follow(self):
        while not self._closing.is_set():
            for record in self._consumer.consume(1000, 0.1):
                if not record.error():
                    self.summaries += 1
                    summary = json.loads(record.value())
                    if summary["closed_by"] == "deadline":
                        self.deadline_ms = max(self.deadline_ms, instant_ms(summary["closed_at"]))
