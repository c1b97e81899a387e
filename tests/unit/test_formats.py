"""Stored data outlives releases. A fixture is never rewritten: a new format gets a new one beside it.

To write the current format's: python -m tests.unit.test_formats
"""

import json
import tempfile
from fractions import Fraction
from pathlib import Path

import msgspec
import pytest

from processor.messages.records import Record
from processor.state import formats, keys, retelling, sweeps
from tests.unit.check import FAILED, PASSED, WITH_ERRORS, Check, register, result
from tests.unit.logs import START_MS
from tests.unit.model import instant

FIXTURES = Path(__file__).parents[1] / "fixtures"
CURRENT = FIXTURES / f"format-{formats.VERSION}.json"
DAY = 86_400
WRITTEN_MS = START_MS + 15 * DAY * 1000
KINDS = {1: b"!psodbcf", 2: b"!psodbcfmhjuewyrx"}
FORWARD = Record(b"far", b'{"type":"cancel"}', START_MS, 41, 3, 1, [("trace", b"\xff"), ("empty", None)])


def sample():
    """A changelog with every kind of key, and a record of the routing topic."""
    with tempfile.TemporaryDirectory() as directory, Check(Path(directory, "db")) as check:
        check.play(register(1), "a+", 15 * DAY, parent="forgotten")
        check.play(register(3), {"type": "resolve_remaining", "status": "failure", "reason": "why"}, parent="resolved")
        check.play(register(min_successes=2, numbered_from=1), "3+", parent="numbered")
        terms = {"decide": "when_complete", "timeout_seconds": 60, "reports_to": "top", "metadata": {"k": 1.5}}
        check.play(register(80, 50.5, children=list(range(70)), **terms), parent="large")
        failed = [{"child_id": n, "reason": f"R{n}"} for n in range(33)]
        check.play({"type": "results", "failed": failed, "succeeded": list(range(33, 68))}, "x+", parent="large")
        check.play(register(2, 50, reports_to="top"), "a- b+", parent="below")
        check.play(register(1, deadline=instant(WRITTEN_MS + 60_000), metadata={"k": "v" * 200}), parent="above")
        check.play(register(1, deadline=instant(WRITTEN_MS + 60_000), reports_to="above"), parent="under")
        check.fold([Record(b"under", json.dumps(result("late+")).encode(), WRITTEN_MS + 60_002, 99, 0)])
        check.play(register(3), result("a-", revision=1), result("a+", revision=2), parent="revised")
        check.fold([Record(b"above", b'{"type":"amend","revision":1,"extend_seconds":0.001}', WRITTEN_MS + 1, 98, 0)])
        check.fold([Record(b"waits", b'{"type":"cancel"}', WRITTEN_MS + 1, 100, 0)])
        check.deliver()
        check.send(
            *({"parent_id": "last", **each} for each in (register(2, 50, reports_to="top"), result("a-"), result("b+")))
        )
        [parcel] = formats.parcels([FORWARD, *check.take_routed()])
        return {
            "changelog": {key.hex(): check.changelog[key].hex() for key in sorted(check.changelog)},
            "routing": parcel.hex(),
        }


def pick(output, *names):
    return [output[name] for name in names]


@pytest.mark.parametrize("version", [*range(1, formats.VERSION + 1), "fresh"])
def test_a_stored_format_opens_whole_and_runs_on(tmp_path, monkeypatch, version):
    monkeypatch.setattr("time.time_ns", lambda: WRITTEN_MS * 10**6)
    fixture = sample() if version == "fresh" else json.loads((FIXTURES / f"format-{version}.json").read_text())
    changelog = {bytes.fromhex(key): bytes.fromhex(value) for key, value in fixture["changelog"].items()}
    assert {key[:1] for key in changelog} == {bytes([kind]) for kind in KINDS.get(version, KINDS[formats.VERSION])}
    with Check(tmp_path / "db", changelog=changelog) as check:
        check.clock_ms = WRITTEN_MS
        assert check.store.position().open_parents == (3 if version == 1 else 6)
        routed = formats.decode_parcel(bytes.fromhex(fixture["routing"]))
        assert (routed[0], [each.with_errors for each in routed if each.rolled_up]) == (FORWARD, [True])
        check.fold(routed)
        check.play("a+", parent="forgotten")
        check.play("z- z+", parent="resolved")
        check.play("3+", register(2), register(3), "1+", parent="numbered")
        check.play("0- 40+ x+ 5+ 68+ y+ z+ u+ v+", 61, parent="large")
        check.play(register(3), parent="top")

        codes = ["late", "conflicting_result", "conflicting_registration", "conflicting_result"]
        verdicts = {"far": FAILED, "numbered": PASSED, "large": WITH_ERRORS, "top": WITH_ERRORS}
        summaries = {summary["parent_id"]: summary for summary in check.summaries}
        if version != 1:
            codes, verdicts = [*codes, "late"], verdicts | dict.fromkeys(["above", "under", "waits"], FAILED)
            check.play("a-", result("a-", revision=1), "b+ c+", parent="revised")
            assert pick(check.summaries[-1], "parent_id", "succeeded") == ["revised", 3]
            assert summaries["under"]["closed_at"] == instant(WRITTEN_MS + 60_001)
            assert pick(summaries["above"], "failed", "metadata") == [1, {"k": "v" * 200}]
        assert check.reject_codes() == codes
        assert {outcome["parent_id"]: outcome["outcome"] for outcome in check.outcomes} == verdicts
        large = summaries["large"]
        assert pick(large, "required", "succeeded", "failed", "missing_children") == [41, 41, 33, ["69"]]
        assert pick(large, "threshold_percentage", "metadata") == [Fraction("50.5"), {"k": Fraction("1.5")}]
        assert large["failed_children"][32] == {"child_id": "32", "reason": "R32"}
        assert large["closed_at"] == instant(WRITTEN_MS + 60_000)

        check.play("2+", 401 * DAY, parent="numbered")
        assert check.stored_keys() == set()


def test_a_tree_of_format_1_gets_its_deadlines_from_the_bottom_up_whenever_the_migration_is_cut_short(
    tmp_path, monkeypatch
):
    monkeypatch.setattr(retelling, "PARENTS_PER_STEP", 1)
    fixture = json.loads((FIXTURES / "format-1.json").read_text())
    changelog = {bytes.fromhex(key): bytes.fromhex(value) for key, value in fixture["changelog"].items()}
    with Check(tmp_path / "db", changelog=changelog) as check:
        check.clock_ms = WRITTEN_MS
        terms = register(3, min_successes=1, decide="when_complete", deadline=instant(WRITTEN_MS + 60_000))
        check.send({"parent_id": "top", **terms})  # With the deadline of "large".
        while sweeps.sweep(check.ledger, 0, check.retention):
            check.commit()
            check.restart(wipe=True)
        check.advance(WRITTEN_MS + 61_000)
        assert (check.store.position().version, check.rejects) == (formats.VERSION, [])
        assert pick(check.summaries[-1], "parent_id", "succeeded", "failed") == ["top", 1, 1]


def test_a_newer_format_is_refused_with_the_way_out(tmp_path):
    newer = msgspec.msgpack.encode({"version": formats.VERSION + 1, "records": "laid out otherwise"})
    advice = f"has format {formats.VERSION + 1}, and this release reads up to format {formats.VERSION}; run the release"
    with pytest.raises(formats.NewerFormat, match=f"the routing topic {advice}"):
        formats.decode_parcel(newer)
    with Check(tmp_path / "db") as check:
        check.store.apply({keys.POSITION: newer}, None)
        with pytest.raises(formats.NewerFormat, match=f"the stored state {advice}"):
            check.restart()


if __name__ == "__main__":
    with CURRENT.open("x") as file:
        print(json.dumps(sample(), indent=1), file=file)
