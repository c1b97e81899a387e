"""How the naive model reads a message. Times are milliseconds, and decimals are Fractions."""

import json
from datetime import UTC, datetime, timedelta
from fractions import Fraction
from typing import NamedTuple

WORDS = {"success": "success", "succeeded": "success", "failure": "failure", "failed": "failure", "pending": "pending"}
TERMS = {
    "expected",
    "threshold_percentage",
    "min_successes",
    "decide",
    "deadline",
    "timeout_seconds",
    "reports_to",
    "numbered_from",
    "count",
}
AMENDABLE = {"expected", "threshold_percentage", "min_successes", "deadline", "extend_seconds"}
REPAIR = {"reason", "by", "must_exist", "below"}
FIELDS = {
    "register": TERMS | {"children", "metadata"},
    "results": {"succeeded", "failed"},
    "resolve_remaining": REPAIR | {"status", "succeeded", "failed"},
    "cancel": REPAIR,
    "amend": REPAIR | AMENDABLE | {"revision"},
}
YEAR_2000 = 946_684_800_000
EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


class Refused(Exception):
    pass


def need(condition, code="malformed"):
    if not condition:
        raise Refused(code)


def instant(ms):
    return (EPOCH + timedelta(milliseconds=ms)).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def read_id(value):
    need(type(value) in (str, int) and value != "")
    need(len(str(value).encode()) <= 256, "too_large")
    return str(value)


def read_key(key):
    need(key is not None)
    text = json.loads(key) if key.startswith('"') else key
    need(text != "null" and all(char >= " " for char in text))
    return text


def read_number(value):
    try:
        need(type(value) in (str, int, Fraction))
        return Fraction(value)
    except ValueError:
        raise Refused("malformed") from None


def read_terms(message, parent_id, now):
    terms = {name: message[name] for name in FIELDS["register"] if name in message}
    for name in terms.keys() & {
        "expected",
        "min_successes",
        "numbered_from",
        "threshold_percentage",
        "timeout_seconds",
    }:
        terms[name] = read_number(terms[name])
        need(terms[name] >= 0)
    for name in terms.keys() & {"expected", "min_successes", "numbered_from"}:
        need(terms[name].denominator == 1)
        terms[name] = int(terms[name])
    need(terms.get("threshold_percentage", 0) <= 100)
    need(terms.get("numbered_from", 0) in (0, 1))
    need(terms.get("decide", "early") in ("early", "when_complete"))
    need(terms.get("count", "leaves") in ("children", "leaves"))
    need(type(terms.get("metadata", {})) is dict)
    need(len(json.dumps(terms.get("metadata"), default=float)) <= 4096, "too_large")
    for pair in (
        {"threshold_percentage", "min_successes"},
        {"deadline", "timeout_seconds"},
        {"children", "numbered_from"},
    ):
        need(not pair <= terms.keys())
    if "deadline" in terms:
        terms["deadline"] = (datetime.fromisoformat(terms["deadline"]) - EPOCH) // timedelta(milliseconds=1)
        need(terms["deadline"] >= YEAR_2000)
    if "timeout_seconds" in terms:
        terms["timeout_seconds"] = now + round(terms["timeout_seconds"] * 1000)
    if "reports_to" in terms:
        terms["reports_to"] = read_id(terms["reports_to"])
        need(terms["reports_to"] != parent_id)
    if "children" in terms:
        terms["children"] = [read_id(child) for child in terms["children"]]
    return terms


def read_reason(holder):
    text = None if holder.get("reason") is None else str(holder["reason"])
    return text[:999] + "…" if text and len(text) > 1000 else text


def read_entries(message):
    """The (child, status, reason, revision) entries of a message's lists, failures first."""
    entries = []
    for name, status in (("failed", "failure"), ("succeeded", "success")):
        for entry in message.get(name, []):
            entry = entry if type(entry) is dict else {"child_id": entry}
            need(type(entry.get("child_id")) in (str, int) and entry.keys() <= {"child_id", "reason"})
            entries.append((entry["child_id"], status, read_reason(entry), 0))
    return entries


def read_revision(value):
    revision = read_number(value)
    need(revision >= 0 and revision.denominator == 1)
    return int(revision)


def read_amendment(message, parent_id):
    """What an amend changes. Two amendments are the same if this is."""
    amendment = read_terms(message, parent_id, None)
    if "extend_seconds" in message:
        amendment["extend_ms"] = round(read_number(message["extend_seconds"]) * 1000)
        need(amendment["extend_ms"] >= 0 and "deadline" not in amendment)
    need(amendment)
    return amendment | {"below": message.get("below", True)}


class Repair(NamedTuple):
    type: str
    at: int
    source: dict | None
    by: str | None
    reason: str | None
    below: bool
    via: str | None = None


def read_repair(kind, message, now, source):
    by = str(message["by"]) if "by" in message else None
    return Repair(kind, now, source, by, read_reason(message), message.get("below", True))
