"""Bounds on input. Together they keep every outcome, reject and forward under Kafka's default record size."""

ID_BYTES = 256
SURELY_SHORT_ID_CHARACTERS = ID_BYTES // 4  # UTF-8 spends at most four bytes on a character.
KEY_BYTES = 2048  # Room for an ID in JSON quotes, with every character escaped.
VALUE_BYTES = 1_000_000
SENT_RECORD_BYTES = 1_040_000  # Key, value and headers of anything that the worker writes.
METADATA_BYTES = 4096
METADATA_DEPTH = 32
REASON_CHARACTERS = 1000
CHILDREN = 10**10
PERCENTAGE_DECIMALS = 30
TIMEOUT_SECONDS = 100 * 366 * 86400
LISTED_CHILDREN = 100
BY_CHARACTERS = 200
REVISION = 2**63 - 1
HISTORY = 20
