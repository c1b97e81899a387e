"""Talks to Kafka through confluent-kafka, which shares no code with the product's client."""

import logging
import time

from confluent_kafka import (
    OFFSET_BEGINNING,
    Consumer,
    ConsumerGroupTopicPartitions,
    KafkaError,
    KafkaException,
    Producer,
    TopicPartition,
)
from confluent_kafka.admin import AdminClient, NewPartitions, NewTopic, OffsetSpec

from tests.support.waiting import TIMEOUT_SECONDS, wait_until


class KafkaClient:
    def __init__(self, bootstrap, config=None):
        self.config = {
            "bootstrap.servers": bootstrap,
            "reconnect.backoff.max.ms": 500,
            "logger": logging.getLogger("librdkafka"),
            **(config or {}),
        }
        self.admin = AdminClient(self.config)

    def producer(self, config=None):
        """An idempotent producer that places keys as Java does, unless `config` says otherwise."""
        return Producer({**self.config, "enable.idempotence": True, "partitioner": "murmur2_random", **(config or {})})

    def consumer(self, config=None):
        defaults = {"group.id": "test-reader", "enable.auto.commit": False, "isolation.level": "read_committed"}
        return Consumer({**self.config, **defaults, "fetch.wait.max.ms": 50, **(config or {})})

    def create_topic(self, topic, partitions=1, config=None):
        self.admin.create_topics([NewTopic(topic, partitions, config=config or {})])[topic].result()
        wait_until(lambda: len(self.partitions(topic)) == partitions, f"topic {topic}")

    def grow_topic(self, topic, partitions):
        self.admin.create_partitions([NewPartitions(topic, partitions)])[topic].result()
        wait_until(lambda: len(self.partitions(topic)) == partitions, f"{topic} to grow")

    def delete_topics(self, *topics):
        for deletion in self.admin.delete_topics(list(topics)).values():
            deletion.result()
        wait_until(lambda: not self.topics() & set(topics), f"{topics} to go")

    def topics(self):
        return set(self.admin.list_topics(timeout=TIMEOUT_SECONDS).topics)

    def partitions(self, topic):
        """Metadata (leader, replicas, isrs) by partition number; empty while the topic does not exist."""
        return self.admin.list_topics(topic, timeout=TIMEOUT_SECONDS).topics[topic].partitions

    def end_offsets(self, topic):
        request = {TopicPartition(topic, partition): OffsetSpec.latest() for partition in self.partitions(topic)}
        return {place.partition: end.result().offset for place, end in self.admin.list_offsets(request).items()}

    def lag(self, group, topic, ends=None):
        """How far the group's committed offsets are behind the topic's end, or behind `ends`."""
        ends = ends or self.end_offsets(topic)
        answer = self.admin.list_consumer_group_offsets([ConsumerGroupTopicPartitions(group)])[group].result()
        committed = {place.partition: place.offset for place in answer.topic_partitions if place.topic == topic}
        return sum(max(0, end - max(0, committed.get(partition, 0))) for partition, end in ends.items())

    def produce(self, topic, records, config=None):
        """Sends records, each the keyword arguments of `Producer.produce`, and waits until all are acknowledged."""
        errors = []
        producer = self.producer({"delivery.report.only.error": True, **(config or {})})
        for count, record in enumerate(records, 1):
            producer.produce(topic, on_delivery=lambda error, _: errors.append(error), **record)
            if count % 50_000 == 0:
                producer.flush(TIMEOUT_SECONDS)
        if unsent := producer.flush(TIMEOUT_SECONDS):
            raise TimeoutError(f"{unsent} records were not acknowledged")
        if errors:
            raise KafkaException(errors[0])

    def read(self, topic, at_least=0, timeout=TIMEOUT_SECONDS, config=None):
        """Every committed record of the topic, once there are `at_least` that many."""
        partitions = set(wait_until(lambda: self.partitions(topic), f"topic {topic}", timeout))
        consumer = self.consumer({"enable.partition.eof": True, **(config or {})})
        records, unread, deadline = [], set(partitions), time.monotonic() + timeout
        try:
            consumer.assign([TopicPartition(topic, partition, OFFSET_BEGINNING) for partition in partitions])
            while unread or len(records) < at_least:
                if time.monotonic() > deadline:
                    raise TimeoutError(f"{topic} gave {len(records)} of {at_least} records; unread: {sorted(unread)}")
                for record in consumer.consume(10_000, 0.02):
                    if not record.error():
                        records.append(record)
                        unread.add(record.partition())
                    elif record.error().code() == KafkaError._PARTITION_EOF:
                        unread.discard(record.partition())
        finally:
            consumer.close()
        return records
