"""JSON Schema for each message, and the AsyncAPI document. `make schemas` writes them to `schemas/`."""

import inspect
import sys
from importlib.metadata import version
from pathlib import Path
from typing import Any

import msgspec
import orjson

from processor.messages.inputs import Amend, Cancel, Register, ResolveRemaining, Result, Results
from processor.messages.outputs import CloudEvents, Event, Outcome, Standing, Summary
from processor.messages.refusals import HEADER_PREFIX, Code
from processor.settings import Settings

Json = dict[str, Any]

INPUTS = {
    "result": Result,
    "register": Register,
    "results": Results,
    "resolve_remaining": ResolveRemaining,
    "cancel": Cancel,
    "amend": Amend,
}
OUTPUTS: dict[Event, type] = {"outcome": Outcome, "summary": Summary, "update": Standing}

_DRAFT = "http://json-schema.org/draft-07/schema#"  # The one draft that every AsyncAPI 3 tool must read.
_EXCLUSIVE = [
    ("threshold_percentage", "min_successes"),
    ("deadline", "timeout_seconds"),
    ("deadline", "extend_seconds"),
    ("children", "numbered_from"),
]


def documents() -> dict[str, bytes]:
    """The content of each file, by name."""
    found = {f"{name}.json": _schema(kind) for name, kind in [*INPUTS.items(), *OUTPUTS.items()]}
    found |= {"reject-headers.json": _reject_headers(), "asyncapi.json": _asyncapi()}
    options = orjson.OPT_INDENT_2 | orjson.OPT_APPEND_NEWLINE
    return {name: orjson.dumps(document, option=options) for name, document in found.items()}


def _schema(kind: type) -> Json:
    # msgspec cannot write a Raw default into a schema.
    raw = [
        (field.name, field.type, None) for field in msgspec.structs.fields(kind) if type(field.default) is msgspec.Raw
    ]
    plain = msgspec.defstruct(kind.__name__, raw, bases=(kind,), namespace={"__doc__": kind.__doc__}, kw_only=True)
    _, parts = msgspec.json.schema_components([plain], ref_template="#/definitions/{name}")
    if kind in OUTPUTS.values():
        parts = with_all_required(parts)
    schema = {"$schema": _DRAFT, **parts.pop(kind.__name__)}
    if kind is Result:
        del schema["additionalProperties"]
    if pairs := [pair for pair in _EXCLUSIVE if schema["properties"].keys() >= set(pair)]:
        schema["allOf"] = [{"anyOf": [{"properties": {term: {"type": "null"}}} for term in pair]} for pair in pairs]
    whole: Json = cleaned(schema | ({"definitions": parts} if parts else {}))
    return whole


def with_all_required(schemas: Json) -> Json:
    """A worker writes every field. The types have defaults only so that they read what earlier releases wrote."""
    return {name: schema | {"required": list(schema["properties"])} for name, schema in schemas.items()}


def cleaned(node: Any) -> Any:
    """With each `wire_type` in place of the type that msgspec derives, and without the null defaults."""
    if isinstance(node, list):
        return list(map(cleaned, node))
    if isinstance(node, dict):
        if "wire_type" in node:
            node["type"] = node.pop("wire_type")
        return {key: cleaned(value) for key, value in node.items() if key != "default"}
    return node


def _reject_headers() -> Json:
    number = {"type": "string", "pattern": r"^\d+$"}
    headers = {
        "code": {"description": "Why the record was refused.", "enum": list(Code)},
        "message": {"description": "The field, the value and the fix.", "type": "string"},
        "topic": {"description": "The topic that held the record.", "type": "string"},
        "partition": {"description": "Its partition. Absent for the roll-up of a deadline.", **number},
        "offset": {"description": "Its offset. Absent for the roll-up of a deadline.", **number},
    }
    return {
        "$schema": _DRAFT,
        "title": "RejectHeaders",
        "description": "The headers that a reject adds to the original record's, as UTF-8 text.",
        "type": "object",
        "properties": {HEADER_PREFIX + name: schema for name, schema in headers.items()},
        "required": [HEADER_PREFIX + name for name in ("code", "message", "topic")],
    }


def _cloud_events(kind: Event) -> Json:
    [(_, _, sample)] = CloudEvents("{app_id}", kind, "{commit}").records([(b"{parent_id}", b"")])
    headers = {name: (value or b"").decode() for name, value in sample}
    properties = {
        name: {"type": "string", "description" if "{" in value else "const": value} for name, value in headers.items()
    }
    return {"type": "object", "properties": properties, "required": list(properties)}


def _message(name: str, kind: type) -> Json:
    return {
        "summary": inspect.getdoc(kind),
        "contentType": "application/json",
        "payload": {"schemaFormat": "application/schema+json;version=draft-07", "schema": {"$ref": f"./{name}.json"}},
        "bindings": {"kafka": {"key": {"type": "string", "description": "The parent's ID."}}},
    }


def _asyncapi() -> Json:
    outputs = {name: _message(name, kind) | {"headers": _cloud_events(name)} for name, kind in OUTPUTS.items()}
    reject = {
        "summary": "A refused record, with its original key, value and headers.",
        "contentType": "application/octet-stream",
        "headers": {"$ref": "./reject-headers.json"},
    }
    channels: dict[str, Json] = {
        "input": {name: _message(name, kind) for name, kind in INPUTS.items()},
        "outcomes": {"outcome": outputs["outcome"]},
        "summaries": {"summary": outputs["summary"]},
        "updates": {"update": outputs["update"]},
        "rejects": {"reject": reject},
    }
    return {
        "asyncapi": "3.0.0",
        "info": {
            "title": "threshold-processor",
            "version": version("threshold-processor"),
            "description": "One outcome for each parent. Read with isolation.level=read_committed.",
        },
        "channels": {
            name: {"address": Settings.model_fields[f"{name}_topic"].default, "messages": messages}
            for name, messages in channels.items()
        },
        "operations": {
            name: {"action": "receive" if name == "input" else "send", "channel": {"$ref": f"#/channels/{name}"}}
            for name in channels
        },
    }


if __name__ == "__main__":
    for file_name, content in documents().items():
        Path(sys.argv[1], file_name).write_bytes(content)
