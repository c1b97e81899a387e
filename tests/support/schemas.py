"""The committed schemas, as an outside client would use them."""

import json
from pathlib import Path

from jsonschema import Draft7Validator

SCHEMAS = Path(__file__).parents[2] / "schemas"


def load(name):
    return json.loads((SCHEMAS / f"{name}.json").read_text())


def errors(schema, value):
    """Why a value does not fit a schema, which is given whole or by name."""
    validator = Draft7Validator(load(schema) if isinstance(schema, str) else schema)
    return [error.message for error in validator.iter_errors(value)]
