"""Apache Kafka on loopback, for the demo, the tests and the benchmarks."""

from processor.localkafka.cluster import DEFAULT_VERSION, VERSIONS, Listener, LocalKafka, kafka_classpath
from processor.localkafka.errors import LocalKafkaError
from processor.localkafka.java import fetch_classpath, find_java
from processor.localkafka.ports import free_port
from processor.localkafka.tether import Tether

__all__ = [
    "DEFAULT_VERSION",
    "VERSIONS",
    "Listener",
    "LocalKafka",
    "LocalKafkaError",
    "Tether",
    "fetch_classpath",
    "find_java",
    "free_port",
    "kafka_classpath",
]
