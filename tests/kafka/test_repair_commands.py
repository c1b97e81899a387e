"""`amend`, `cancel` and `resolve` on files with levels below, and the client's repairs, new and released."""

import getpass
import json
import subprocess
import sys
from datetime import UTC, datetime, timedelta

import pytest
from click.testing import CliRunner
from msgspec.structs import replace

from processor.cli import asking, main, preview, repair
from processor.client import Client
from processor.localkafka import free_port
from processor.settings import load_settings
from tests.support import install_release, wait_until

CUT_OFF = (datetime.now(UTC) + timedelta(days=1)).replace(microsecond=0)


@pytest.fixture
def on_a_terminal(monkeypatch):
    monkeypatch.setattr(repair, "_is_terminal", lambda: True)


def run(live, command, typed=None, reaches_worker=True):
    port = live.workers[0].settings["http_port"] if reaches_worker else free_port()
    arguments = [*command.split(), "--wait", "90"]
    return CliRunner().invoke(main, arguments, typed, live.environment(http_port=port), catch_exceptions=False)


def look_up(live, parent_id):
    return json.loads(live.workers[0].get(f"/v1/parents/{parent_id}")[1])


def later(minutes):
    return (CUT_OFF + timedelta(minutes=minutes)).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def register(parent_id, **terms):
    return {"type": "register", "parent_id": parent_id, "deadline": later(0), **terms}


def open_file(live, name, batches=2, expected=None, paid=()):
    """Each batch passes with one of its two payments, and stays open. Those in `paid` have done so."""
    terms = {"expected": 2, "min_successes": 1, "reports_to": name}
    live.send(
        register(name, expected=expected or batches),
        *(register(f"{name}-{n}", **terms) for n in range(batches)),
        *({"parent_id": f"{name}-{n}", "child_id": "a", "status": "success"} for n in paid),
    )
    live.wait_drained()
    wait_until(lambda: look_up(live, name)["succeeded"] == len(paid))


def sent(live):
    return live.client.end_offsets(live.input_topic)


@pytest.mark.parametrize("command", ["cancel", "resolve --status success", "amend --expected 1"])
def test_an_unknown_id_is_refused_and_creates_nothing(live, command):
    for flags in ("", "--dry-run"):
        refused = run(live, f"{command} typo {flags}")
        assert (refused.exit_code, "unknown_parent" in refused.stderr) == (1, True)
    assert look_up(live, "typo")["error"] == "not_found"


def test_cancel_creates_a_parent_when_asked_to(live):
    assert "ahead (unknown, so it is created): closed_by none" in run(live, "cancel ahead --create --dry-run").stdout
    done = run(live, "cancel ahead --create --json", reaches_worker=False)
    assert (done.exit_code, json.loads(done.stdout)["by"]) == (0, getpass.getuser())


def test_amend_previews_then_moves_the_deadlines_below_with_the_next_revision(live):
    open_file(live, "late")
    before = sent(live)
    dry = json.loads(run(live, "amend late --extend 30m --dry-run --json").stdout)
    moved = {"deadline": [later(0), later(30)]}
    assert (dry["changes"], dry["below"]) == (moved, [{"parent_id": f"late-{n}", "changes": moved} for n in (0, 1)])
    assert json.loads(run(live, "amend late --extend 30m --only-this --dry-run --json").stdout)["below"] == []
    assert sent(live) == before

    first = run(live, "amend late --extend 30m --by ops-3 --reason slow")
    assert (first.exit_code, f"deadline {later(0)} to {later(30)}" in first.stdout) == (0, True)
    second = json.loads(run(live, f"amend late --deadline {later(45)} --percentage 49.5 --only-this --json").stdout)
    assert (second["revision"], second["deadline"], second["required"]) == (2, later(45), 1)
    assert [(each["by"], each["reason"]) for each in second["history"]] == [
        ("ops-3", "slow"),
        (getpass.getuser(), None),
    ]
    live.wait_drained()
    assert look_up(live, "late-1")["deadline"] == later(30)


def test_a_preview_of_an_amend_gives_what_the_worker_then_does(live):
    live.send(register("miscounted", expected=5), {"type": "results", "parent_id": "miscounted", "succeeded": [1, 2]})
    live.wait_drained()
    for flags in ("--dry-run", ""):
        refused = run(live, f"amend miscounted --expected 1 {flags}")
        assert (refused.exit_code, "refused as conflicting_registration" in refused.stderr) == (1, True)
    changes = json.loads(run(live, "amend miscounted --expected 2 --dry-run --json").stdout)["changes"]
    done = json.loads(run(live, "amend miscounted --expected 2 --json").stdout)
    assert changes["outcome"] == ["IN_PROGRESS", "THRESHOLD_PASSED"]
    assert {name: after for name, (_, after) in changes.items()}.items() <= done.items()
    assert [run(live, f"amend miscounted --expected 3 {flags}").exit_code for flags in ("--dry-run", "")] == [1, 1]


@pytest.mark.parametrize("revision", [1, 2])
def test_an_amend_that_another_has_overtaken_fails(live, monkeypatch, revision):
    name, ask = f"raced-{revision}", asking.Worker.standing
    live.send(register(name), {"type": "amend", "parent_id": name, "revision": revision, "extend_seconds": 60})
    wait_until(lambda: look_up(live, name).get("revision"))
    stale = [{"revision": None, "history": []}]
    monkeypatch.setattr(asking.Worker, "standing", lambda *it: replace(ask(*it), **(stale.pop() if stale else {})))
    assert run(live, f"amend {name} --extend 30m").exit_code == 1
    assert look_up(live, name)["deadline"] == later(1)


def test_a_preview_is_bounded(live, monkeypatch):
    open_file(live, "wide", batches=40)
    assert "Below it, 40 parents would change too" in run(live, "cancel wide --dry-run").stdout
    monkeypatch.setattr(preview, "MOST_COUNTED", 30)
    shown = run(live, "cancel wide --dry-run").stdout
    assert ("at least 30 parents" in shown, shown.count("  wide-")) == (True, preview.SHOWN)


def test_a_preview_finds_the_open_parents_under_a_closed_one(live):
    open_file(live, "middle")
    live.send(register("top", expected=2), register("middle", reports_to="top"))
    assert run(live, "cancel middle --only-this").exit_code == 0
    live.wait_drained()
    dry = json.loads(run(live, "cancel top --dry-run --json").stdout)
    assert ([each["parent_id"] for each in dry["below"]], dry["below_is_whole"]) == (["middle-0", "middle-1"], True)
    assert run(live, "cancel top").exit_code == 0
    wait_until(lambda: not look_up(live, "middle-1")["is_open"])


def test_on_a_terminal_a_repair_is_shown_and_sent_only_on_a_yes(live, on_a_terminal):
    open_file(live, "asked")
    before = sent(live)
    declined = run(live, "cancel asked", typed="\n")
    assert (declined.exit_code, "asked-1: closed_by none to cancelled" in declined.stderr) == (1, True)
    unseen = run(live, "cancel asked", typed="y\n", reaches_worker=False)
    assert (unseen.exit_code, "Nothing was sent; --yes" in unseen.stderr) == (3, True)
    assert sent(live) == before
    assert run(live, "cancel asked-0 --yes", reaches_worker=False).exit_code == 0
    assert run(live, "cancel asked", typed="y\n").exit_code == 0
    wait_until(lambda: look_up(live, "asked-1")["closed_by"] == "cancelled")


def test_resolve_is_refused_over_open_levels_unless_it_is_only_for_this_one(live):
    open_file(live, "over", paid=[0])
    dry = run(live, "resolve over --status success --dry-run")
    assert (dry.exit_code, "levels_open" in dry.stderr, dry.stdout.split()[-1]) == (1, True, "over-1")
    refused = run(live, "resolve over --status success", reaches_worker=False)
    assert (refused.exit_code, "refused as levels_open" in refused.stderr) == (1, True)
    done = run(live, "resolve over --status success --only-this --json", reaches_worker=False)
    assert (done.exit_code, json.loads(done.stdout)["resolved"], look_up(live, "over-1")["is_open"]) == (0, 1, True)

    # The file has closed, and a cancel still reaches its batches.
    assert run(live, "cancel over --only-this").exit_code == 1
    assert json.loads(run(live, "cancel over --dry-run --json").stdout)["below_count"] == 2
    assert run(live, "cancel over", reaches_worker=False).exit_code == 0
    wait_until(lambda: not any(look_up(live, f"over-{n}")["is_open"] for n in (0, 1)))
    assert run(live, "cancel over --dry-run").exit_code == 1


def test_a_resolve_whose_summary_waits_has_worked_once(live):
    open_file(live, "waits", batches=1, expected=2, paid=[0])
    first, again = (run(live, "resolve waits --status failure", reaches_worker=False) for _ in range(2))
    assert (first.exit_code, again.exit_code, "The summary waits" in first.stderr) == (0, 1, True)
    released = run(live, "cancel waits --only-this --json", reaches_worker=False)
    assert (released.exit_code, json.loads(released.stdout)["closed_by"]) == (0, "complete")


def test_after_an_early_outcome_a_look_up_confirms_such_a_resolve(live):
    live.send(register("early", min_successes=1))
    open_file(live, "early", batches=1, expected=2, paid=[0])
    done = run(live, "resolve early --status failure")
    assert (done.exit_code, "The summary waits" in done.stderr) == (0, True)
    assert run(live, "resolve early --status success --by another").exit_code == 1


@pytest.mark.parametrize(
    "flags", ["", "--extend 0", "--percentage 120", "--deadline 2027-01-02", "--extend 1 --deadline now"]
)
def test_a_wrong_amend_is_a_mistake_that_needs_no_worker(flags):
    assert CliRunner().invoke(main, ["amend", "p", *flags.split()]).exit_code == 2


async def test_the_client_counts_leaves_amends_and_corrects(live):
    async with Client(load_settings(**live.settings)) as client:
        await client.register("py", expected=1, count="leaves", threshold_percentage=60)
        await client.register("py-0", expected=9, reports_to="py")
        await client.amend("py-0", revision=1, expected=3, by="ops-3")
        await client.report_many("py-0", failed=["a", "b"])
        await client.report("py-0", "a", "success", revision=1)
        await client.resolve("py-0", "success", by="ops-4", must_exist=True)
        await client.cancel("py-typo", must_exist=True, below=False)
        file, batch = await client.summary("py", timeout=90), await client.summary("py-0", timeout=90)
    assert (file.outcome, file.totals.succeeded, file.totals.failed) == ("THRESHOLD_PASSED_WITH_ERRORS", 2, 1)
    assert (batch.outcome, batch.resolved, batch.by) == ("THRESHOLD_FAILED", 1, "ops-4")
    wait_until(
        lambda: [each for each in live.rejects() if (each["key"], each["code"]) == (b"py-typo", "unknown_parent")]
    )


RELEASED_PROGRAM = """
import asyncio
from processor.client import Client

async def main():
    async with Client() as client:
        print(hasattr(client, "amend"))
        await client.register("old", expected=2, threshold_percentage=50)
        await client.register("old-0", expected=3, reports_to="old", min_successes=2)
        await client.register("old-1", expected=1, reports_to="old")
        await client.report("old-0", "a", "failure", reason="AC04")
        await client.report_many("old-0", succeeded=["b"])
        await client.resolve("old-0", "success", reason="phoned")
        await client.cancel("old-1")
        for name in ("old", "old-0", "old-1"):
            outcome, summary = await client.outcome(name, timeout=90), await client.summary(name, timeout=90)
            print(outcome.outcome[:16], summary.closed_by, summary.succeeded, summary.failed)
        for stored in (client.outcomes, client.summaries, client.rejects):
            print("stored" in [each.parent_id async for each in stored(follow=False)])

asyncio.run(main())
"""


def test_the_released_client_sends_to_new_workers_and_reads_all_that_they_write(live, tmp_path):
    open_file(live, "stored")
    assert [run(live, f"{it} stored").exit_code for it in ("resolve --status success", "cancel")] == [1, 0]
    install_release(tmp_path)
    (tmp_path / "program.py").write_text(RELEASED_PROGRAM)
    command = [sys.executable, tmp_path / "program.py"]
    done = subprocess.run(command, env=live.environment(), capture_output=True, text=True, timeout=300)
    outcomes = ["THRESHOLD_PASSED complete 1 1", "THRESHOLD_PASSED complete 2 1", "THRESHOLD_FAILED cancelled 0 0"]
    assert done.stdout.splitlines() == ["False", *outcomes, "True", "True", "True"], done.stderr
