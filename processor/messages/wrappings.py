"""Names what stands between a refused value and the message that it may hold."""

import re
from collections.abc import Collection

_UNWRAP = "send the message itself as plain JSON"
_BY_START = {
    rb"\xff\xfe|\xfe\xff|\{\0|\0\{\0": "is UTF-16; send UTF-8",
    rb"\0....": f"has a schema registry's prefix; {_UNWRAP}, with a serializer that uses no registry",
    rb"\x03[\0\x05].{16}": f"has the prefix of AWS Glue's schema registry; {_UNWRAP}",
    rb"Obj\x01|\xc3\x01": f"is Avro; {_UNWRAP}",
    rb"\xac\xed": f"is a serialized Java object; {_UNWRAP}",
    rb"\x80[\x02-\x05]": f"is a Python pickle; {_UNWRAP}",
    rb"\x1f\x8b": f"is gzip; {_UNWRAP}, and leave compression to the producer's compression.type",
    rb"Struct\{": "is a struct, as Connect's StringConverter prints one; use JsonConverter with schemas.enable=false",
    rb"b['\"]\{|\{'": "is what Python's str() prints; use json.dumps",
    rb'\s*"\{': "is a JSON string that holds JSON; encode the message once, not twice",
    rb'"?eyJ': f"is JSON in Base64; {_UNWRAP}",
    rb"\s*\[\s*\{": "is a JSON array; send each message as a record of its own",
}
_NOT_FINITE = re.compile(rb'"\s*:\s*(NaN|-?Infinity)\s*[,}]')


def around_bytes(value: bytes) -> str | None:
    """For a value that is no JSON object."""
    for start, what in _BY_START.items():
        if re.match(start, value, re.DOTALL):
            return f"the value {what}"
    if found := _NOT_FINITE.search(value):
        return f"the value holds {found[1].decode()}, which is not JSON; write a data frame's missing value as null"
    return None


def around_fields(names: Collection[str]) -> str | None:
    """For a JSON object that is no message."""
    if "specversion" in names:
        return "the value is a structured CloudEvent; send its data alone, as CloudEvents' binary mode does"
    if "schema" in names and "payload" in names:
        return "the value is a Kafka Connect envelope; set value.converter.schemas.enable=false to send its payload"
    if "op" in names and ("after" in names or "before" in names):
        return "the value is a Debezium envelope; unwrap it with the ExtractNewRecordState or EventRouter transform"
    return None
