"""The OpenAPI document, generated from the look-ups' types. `make schemas` writes it to `schemas/`."""

import inspect
import sys
from importlib.metadata import version
from pathlib import Path
from typing import Any

import msgspec
import orjson

from processor.files import sheet
from processor.messages import limits
from processor.messages.lookups import (
    EXPORT_TYPES,
    ChildrenPage,
    ChildrenQuery,
    ExportQuery,
    Leaf,
    ParentsPage,
    ParentsQuery,
    Problem,
)
from processor.messages.outputs import Standing
from processor.messages.schemas import Json, cleaned, with_all_required
from processor.web.errors import BadRequest, Forbidden, Incomplete, NoAnswer, NotFound, Unauthorized, Unavailable

_REFERENCE = "#/components/schemas/{name}"
_ID = {
    "name": "id",
    "in": "path",
    "required": True,
    "description": f"The parent's ID, of up to {limits.ID_BYTES} bytes of UTF-8, percent-encoded.",
    "schema": {"type": "string", "minLength": 1},
}


def document() -> bytes:
    _, schemas = msgspec.json.schema_components(
        [Standing, ParentsPage, ChildrenPage, Leaf, Problem], ref_template=_REFERENCE
    )
    paths = {
        "/v1/parents": _look_up("listParents", ParentsPage, _parameters(ParentsQuery)),
        "/v1/parents/{id}": _look_up("getParent", Standing, [_ID], NotFound),
        "/v1/parents/{id}/children": _look_up(
            "listChildren", ChildrenPage, [_ID, *_parameters(ChildrenQuery)], NotFound
        ),
        "/v1/parents/{id}/export": _export(),
        "/healthz": _public("getLiveness", {"200": "The process is alive."}),
        "/readyz": _public("getReadiness", {"200": "In the group, and restored.", "503": "Joining or restoring."}),
        "/metrics": _public("getMetrics", {"200": "This worker's metrics, in Prometheus's text format."}),
    }
    whole = {
        "openapi": "3.1.0",
        "info": {
            "title": "threshold-processor",
            "version": version("threshold-processor"),
            "description": "Read-only look-ups of committed state. Any worker answers for any parent.",
        },
        "security": [{"bearer": []}, {"basic": []}],
        "paths": paths,
        "components": {
            "schemas": cleaned(with_all_required(schemas)),
            "securitySchemes": {
                "bearer": {"type": "http", "scheme": "bearer", "description": "The http_token, if one is set."},
                "basic": {"type": "http", "scheme": "basic", "description": "Any user, with the token as password."},
            },
        },
    }
    return orjson.dumps(whole, option=orjson.OPT_INDENT_2 | orjson.OPT_APPEND_NEWLINE)


def _parameters(kind: type) -> list[Json]:
    query: Json = msgspec.json.schema_components([kind])[1][kind.__name__]
    found = []
    for name, schema in query["properties"].items():
        description = schema.pop("description")
        if "anyOf" in schema:  # A parameter is never null: it is left out.
            [schema] = [choice for choice in schema["anyOf"] if choice != {"type": "null"}]
        required = name in query["required"]
        found.append({"name": name, "in": "query", "required": required, "description": description, "schema": schema})
    return found


def _look_up(name: str, answer: type, parameters: list[Json], *more: type[NoAnswer]) -> Json:
    def response(described: type, kind: type) -> Json:
        schema = {"$ref": _REFERENCE.format(name=kind.__name__)}
        return {"description": inspect.getdoc(described), "content": {"application/json": {"schema": schema}}}

    errors: list[type[NoAnswer]] = [BadRequest, Unauthorized, Forbidden, *more, Unavailable]
    responses = {"200": response(answer, answer)} | {str(error.status): response(error, Problem) for error in errors}
    return {"get": {"operationId": name, "parameters": parameters, "responses": responses}}


def _export() -> Json:
    path = _look_up("exportLeaves", Leaf, [_ID, *_parameters(ExportQuery)], NotFound, Incomplete)
    path["get"]["responses"]["200"] = {
        "description": (
            f"Every such leaf below the parent, one a line. CSV has the header {sheet.HEADER.decode().strip()}. "
            "If the export fails later, its last line gives the cause, and the chunked body is left unfinished."
        ),
        "content": {
            EXPORT_TYPES["csv"]: {"schema": {"type": "string"}},
            EXPORT_TYPES["json"]: {"schema": {"$ref": _REFERENCE.format(name=Leaf.__name__)}},
        },
    }
    return path


def _public(name: str, answers: dict[str, str]) -> Json:
    content: dict[str, Any] = {"text/plain": {"schema": {"type": "string"}}}
    responses = {status: {"description": text, "content": content} for status, text in answers.items()}
    return {"get": {"operationId": name, "security": [], "responses": responses}}


if __name__ == "__main__":
    Path(sys.argv[1]).write_bytes(document())
