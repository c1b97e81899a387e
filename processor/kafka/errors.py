"""The two ways in which a worker's own work fails. Bad input is neither: it is data."""

from aiokafka import errors

_START_OVER = "start over with a new THRESHOLD_APP_ID and new output topics"
_ACL_FIX = "grant the ACLs in docs/security.md"
BROKER_FIX = "use a cluster with transactions and the protocol of Kafka 1.1 or later"
_FIXES = {
    errors.TopicAuthorizationFailedError: _ACL_FIX,
    errors.GroupAuthorizationFailedError: _ACL_FIX,
    errors.ClusterAuthorizationFailedError: _ACL_FIX,
    errors.TransactionalIdAuthorizationFailed: _ACL_FIX,
    errors.MessageSizeTooLargeError: "set the topic's max.message.bytes to 1048588 or more",
    errors.RecordListTooLargeError: "set the topic's segment.bytes to 1048588 or more",
    errors.InvalidTransactionTimeout: "set the brokers' transaction.max.timeout.ms to 30000 or more",
    errors.InvalidSessionTimeoutError: "set session_timeout_seconds within the brokers' group.*.session.timeout.ms",
    errors.InconsistentGroupProtocolError: "another program uses this consumer group; choose another app_id",
    errors.UnsupportedVersionError: BROKER_FIX,
    errors.UnsupportedForMessageFormatError: BROKER_FIX,
}
# Codes that aiokafka does not know, or knows by a name that misleads.
_NAMES = {
    6: "NotLeaderOrFollower",
    13: "NetworkException",
    14: "CoordinatorLoadInProgress",
    15: "CoordinatorNotAvailable",
    16: "NotCoordinator",
    74: "FencedLeaderEpoch",
    75: "UnknownLeaderEpoch",
    78: "OffsetNotAvailable",
    87: "InvalidRecord",
    89: "ThrottlingQuotaExceeded",
    90: "ProducerFenced",
    100: "UnknownTopicId",
    103: "InconsistentTopicId",
}


class Fatal(Exception):
    """Going on could lose or repeat an outcome. The message gives the cause and the way out."""


class Setback(Exception):
    """Kafka did not do as asked, or did not say. It may pass, so the work is tried again.

    `cause` is one word out of few, fit for a metric's label.
    """

    def __init__(self, message: str, cause: str = "Other") -> None:
        super().__init__(message)
        self.cause = cause


class Unanswered(Setback):
    """The request may have been carried out, or may yet be."""


class OutOfRange(Exception):
    """A partition does not hold the offset asked for."""


class Recreated(Fatal):
    """The topic of this name is not the one that was read or written before."""

    def __init__(self, topic: str) -> None:
        super().__init__(f"topic {topic} was deleted and created again; {_START_OVER}")
        self.topic = topic


class LostTail(Fatal):
    """A partition's leader lacks records that were read from it. The two logs agree below `offset`."""

    def __init__(self, partition: object, offset: int) -> None:
        super().__init__(
            f"{partition} lost its records from offset {offset} on, as after an unclean leader election; {_START_OVER}"
        )
        self.offset = offset


def failure(error: type[Exception], subject: object) -> Fatal | Setback:
    """What one of aiokafka's errors means for a worker."""
    if fix := _FIXES.get(error):
        return Fatal(f"Kafka answered {error.__name__} for {subject}; {fix}")
    return _setback(error.__name__.removesuffix("Error"), subject)


def refusal(code: int, subject: object) -> Fatal | Setback:
    """What an error code in a broker's answer means for a worker."""
    if code in _NAMES or code not in errors.kafka_errors:
        return _setback(_NAMES.get(code, f"Code{code}"), subject)
    return failure(errors.for_code(code), subject)


def _setback(name: str, subject: object) -> Setback:
    return Setback(f"Kafka answered {name} for {subject}", name)
