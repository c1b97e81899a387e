"""The versions of requests that aiokafka lacks: those with topic IDs, leader epochs, or a producer's present epoch.

Each `Request` sends the newest of its versions that the broker has. The layouts are those of Kafka's message/*.json.
"""

import base64
from io import BytesIO
from typing import Any

from aiokafka.protocol import fetch, metadata
from aiokafka.protocol.api import Request, RequestStruct, Response
from aiokafka.protocol.types import (
    Array,
    Boolean,
    CompactArray,
    CompactBytes,
    CompactString,
    Int8,
    Int16,
    Int32,
    Int64,
    Schema,
    String,
    TaggedFields,
)

NO_EPOCH = -1
FETCH_BY_ID = 13

_NO_ID = bytes(16)
_CONSUMER = -1
_READ_COMMITTED = 1
_NO_SESSION = 0, -1
_TEXT, _COMPACT_TEXT = String(), CompactString()


class _TopicId(String):  # type: ignore[misc]
    """As Kafka's tools print it, or None."""

    def encode(self, value: str | None) -> bytes:
        return base64.urlsafe_b64decode(f"{value}==") if value else _NO_ID

    def decode(self, data: BytesIO) -> str | None:
        raw = data.read(len(_NO_ID))
        return None if raw == _NO_ID else base64.urlsafe_b64encode(raw).decode().rstrip("=")


def _rows(**fields: object) -> Any:
    return Array(Schema(*fields.items()))


def _flexible(**fields: object) -> Any:
    return Schema(*fields.items(), ("tags", TaggedFields))


def _flexible_rows(**fields: object) -> Any:
    return CompactArray(_flexible(**fields))


def _version(name: str, key: int, version: int, request: Any, response: Any) -> Any:
    numbers = {"API_KEY": key, "API_VERSION": version}
    answer = type(f"{name}Response_v{version}", (Response,), numbers | {"SCHEMA": response})
    layout = {"SCHEMA": request, "RESPONSE_TYPE": answer, "FLEXIBLE_VERSION": "tags" in request.names}
    return type(f"{name}Request_v{version}", (RequestStruct,), numbers | layout)


_Metadata7 = _version(
    "Metadata",
    3,
    7,
    metadata.MetadataRequest_v4.SCHEMA,
    Schema(
        ("throttle_time_ms", Int32),
        ("brokers", _rows(node_id=Int32, host=_TEXT, port=Int32, rack=_TEXT)),
        ("cluster_id", _TEXT),
        ("controller_id", Int32),
        (
            "topics",
            _rows(
                error_code=Int16,
                topic=_TEXT,
                is_internal=Boolean,
                partitions=_rows(
                    error_code=Int16,
                    partition=Int32,
                    leader=Int32,
                    leader_epoch=Int32,
                    replicas=Array(Int32),
                    isr=Array(Int32),
                    offline_replicas=Array(Int32),
                ),
            ),
        ),
    ),
)
_Metadata10 = _version(
    "Metadata",
    3,
    10,
    _flexible(
        topics=_flexible_rows(topic_id=_TopicId(), topic=_COMPACT_TEXT),
        allow_auto_topic_creation=Boolean,
        include_cluster_operations=Boolean,
        include_topic_operations=Boolean,
    ),
    _flexible(
        throttle_time_ms=Int32,
        brokers=_flexible_rows(node_id=Int32, host=_COMPACT_TEXT, port=Int32, rack=_COMPACT_TEXT),
        cluster_id=_COMPACT_TEXT,
        controller_id=Int32,
        topics=_flexible_rows(
            error_code=Int16,
            topic=_COMPACT_TEXT,
            topic_id=_TopicId(),
            is_internal=Boolean,
            partitions=_flexible_rows(
                error_code=Int16,
                partition=Int32,
                leader=Int32,
                leader_epoch=Int32,
                replicas=CompactArray(Int32),
                isr=CompactArray(Int32),
                offline_replicas=CompactArray(Int32),
            ),
            topic_operations=Int32,
        ),
        cluster_operations=Int32,
    ),
)


class MetadataRequest(Request[metadata.MetadataRequest_v4 | _Metadata7 | _Metadata10]):  # type: ignore[misc]
    """Never lets a broker create a topic."""

    API_KEY = 3

    def __init__(self, topics: list[str]) -> None:
        self._topics = topics

    def build(self, version: Any) -> Any:
        if version is _Metadata10:
            return version([(None, topic, {}) for topic in self._topics], False, False, False, {})
        return version(self._topics, False)


_Fetch13 = _version(
    "Fetch",
    1,
    FETCH_BY_ID,
    _flexible(
        replica_id=Int32,
        max_wait_ms=Int32,
        min_bytes=Int32,
        max_bytes=Int32,
        isolation_level=Int8,
        session_id=Int32,
        session_epoch=Int32,
        topics=_flexible_rows(
            topic_id=_TopicId(),
            partitions=_flexible_rows(
                partition=Int32,
                current_leader_epoch=Int32,
                fetch_offset=Int64,
                last_fetched_epoch=Int32,
                log_start_offset=Int64,
                max_bytes=Int32,
            ),
        ),
        forgotten_topics=_flexible_rows(topic_id=_TopicId(), partitions=CompactArray(Int32)),
        rack_id=_COMPACT_TEXT,
    ),
    _flexible(
        throttle_time_ms=Int32,
        error_code=Int16,
        session_id=Int32,
        topics=_flexible_rows(
            topic_id=_TopicId(),
            partitions=_flexible_rows(
                partition=Int32,
                error_code=Int16,
                high_watermark=Int64,
                last_stable_offset=Int64,
                log_start_offset=Int64,
                aborted_transactions=_flexible_rows(producer_id=Int64, first_offset=Int64),
                preferred_read_replica=Int32,
                records=CompactBytes,
            ),
        ),
    ),
)


class FetchRequest(Request[fetch.FetchRequest_v7 | fetch.FetchRequest_v10 | _Fetch13]):  # type: ignore[misc]
    """Committed records of one partition."""

    API_KEY = 1

    def __init__(
        self, partition: tuple[str, int], topic_id: str | None, leader_epoch: int, offset: int, size: int, wait_ms: int
    ) -> None:
        self._place = *partition, topic_id, leader_epoch, offset, size
        self._head = _CONSUMER, wait_ms, 1, size, _READ_COMMITTED, *_NO_SESSION

    def build(self, version: Any) -> Any:
        topic, number, topic_id, leader_epoch, offset, size = self._place
        if version is fetch.FetchRequest_v7:
            return version(*self._head, [(topic, [(number, offset, -1, size)])], [])
        if version is fetch.FetchRequest_v10 or topic_id is None:
            return fetch.FetchRequest_v10(*self._head, [(topic, [(number, leader_epoch, offset, -1, size)])], [])
        row: tuple[object, ...] = number, leader_epoch, offset, NO_EPOCH, -1, size, {}
        return version(*self._head, [(topic_id, [row], {})], [], "", {})


_EpochEnd3 = _version(
    "OffsetForLeaderEpoch",
    23,
    3,
    Schema(
        ("replica_id", Int32),
        ("topics", _rows(topic=_TEXT, partitions=_rows(partition=Int32, current_epoch=Int32, epoch=Int32))),
    ),
    Schema(
        ("throttle_time_ms", Int32),
        ("topics", _rows(topic=_TEXT, partitions=_rows(error_code=Int16, partition=Int32, epoch=Int32, end=Int64))),
    ),
)


class OffsetForLeaderEpochRequest(Request[_EpochEnd3]):  # type: ignore[misc]
    """Where the records of an epoch end, in the log of the present leader."""

    API_KEY = 23

    def __init__(self, partition: tuple[str, int], leader_epoch: int, epoch: int) -> None:
        topic, number = partition
        self._topics = [(topic, [(number, leader_epoch, epoch)])]

    def build(self, version: Any) -> Any:
        return version(_CONSUMER, self._topics)


_InitProducerId3 = _version(
    "InitProducerId",
    22,
    3,
    _flexible(transactional_id=_COMPACT_TEXT, timeout_ms=Int32, producer_id=Int64, producer_epoch=Int16),
    _flexible(throttle_time_ms=Int32, error_code=Int16, producer_id=Int64, producer_epoch=Int16),
)


class NextEpochRequest(Request[_InitProducerId3]):  # type: ignore[misc]
    """A producer's next epoch, which it gets only if no other producer has had one since its own (KIP-360)."""

    API_KEY = 22

    def __init__(self, transactional_id: str, producer_id: int, epoch: int, timeout_ms: int) -> None:
        self._fields = transactional_id, timeout_ms, producer_id, epoch

    def build(self, version: Any) -> Any:
        return version(*self._fields, {})
