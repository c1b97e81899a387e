"""A file as one unit: its export, and its totals in the commands and on the page."""

import csv
import io
import json
import re
import socket
import subprocess
from contextlib import closing
from http.client import HTTPConnection, IncompleteRead

import click
import pytest

from tests.support import THRESHOLD, wait_until
from tests.web.site import (
    BEARER,
    MARKUP,
    ODD_IDS,
    TOKEN,
    ask,
    path_of,
    register,
    results,
    threshold,
    two_workers,
    wait_shared,
)

SMALL = [f"small-{number:04}" for number in range(1200)]  # More than an owner is asked about at once.
LONG_REASON = "x" * 1000
LEAVES = {
    "failed": [
        *((name, "b", "AC04") for name in SMALL),
        *(("large", str(number), "AC04") for number in range(7000)),
        *((name, name, MARKUP) for name in ODD_IDS),
        ("file", "own-2", "AC04"),
        ("settled", "q", "by phone"),
        ("returned", "a", "MD06"),
    ],
    "succeeded": [
        *((name, "a", None) for name in SMALL),
        *(("large", str(number), None) for number in range(7000, 13_000)),
        ("file", "own-1", None),
        ("settled", "p", None),
    ],
    "missing": [*(("large", str(number), None) for number in range(13_000, 20_000)), (SMALL[-1], "c", None)],
}


def batch(name, above, expected, succeeded=(), failed=(), reason="AC04", **terms):
    return register(name, expected=expected, reports_to=above, **terms), results(name, succeeded, failed, reason)


@pytest.fixture(scope="module")
def files(kafka):
    with two_workers(kafka) as deployment:
        deployment.send(
            *batch("file", None, 7, ["own-1"], ["own-2"], threshold_percentage=10),
            register("group", expected=len(SMALL), min_successes=0, reports_to="file"),
            *(message for name in SMALL[:-1] for message in batch(name, "group", 2, "a", "b")),
            *batch(SMALL[-1], "group", 3, "a", "b", children=list("abc")),
            *batch("large", "file", 20_000, range(7000, 13_000), range(7000), numbered_from=0),
            register("odd", expected=len(ODD_IDS), reports_to="file"),
            *(message for name in ODD_IDS for message in batch(name, "odd", 1, (), [name], MARKUP)),
            *batch("settled", "file", 2, "p", children=["p", "q"]),
            {
                "type": "resolve_remaining",
                "parent_id": "settled",
                "status": "failure",
                "reason": "by phone",
                "by": "ops",
            },
            *batch("returned", "file", 1, "a"),
            {"parent_id": "returned", "child_id": "a", "status": "failure", "reason": "MD06", "revision": 1},
            register("young", expected=2, count="leaves", threshold_percentage=95),
            *(message for name in "xy" for message in batch(name, "young", 10, range(9))),
            *batch("long", None, 20_002, numbered_from=0),
            *({"type": "register", "parent_id": name, "reports_to": "long"} for name in ("20000", "20001")),
        )
        wait_until(lambda: ask(deployment.workers[0], path_of("file"))[1].get("closed_by"), "the file to close")
        deployment.wait_drained()
        yield deployment


def download(worker, parent_id, query):
    with closing(HTTPConnection("127.0.0.1", worker.settings["http_port"], timeout=60)) as connection:
        connection.request("GET", path_of(parent_id, f"/export?{query}"), headers=BEARER)
        response = connection.getresponse()
        return response, response.read()


def leaves_in(lines):
    return sorted((leaf["parent_id"], leaf["child_id"], leaf["reason"]) for leaf in map(json.loads, lines.splitlines()))


@pytest.mark.parametrize("status", LEAVES)
def test_either_worker_exports_each_leaf_once_and_no_parent(files, status):
    totals = ask(files.workers[0], path_of("file"))[1]["totals"]
    assert totals["pending" if status == "missing" else status] == len(LEAVES[status])
    for worker in files.workers:
        assert leaves_in(download(worker, "file", f"status={status}&format=json")[1]) == sorted(LEAVES[status])


def test_the_command_prints_what_the_route_gives(files):
    response, body = download(files.workers[1], "settled", "status=failed")
    assert (response.headers["Content-Type"], response.headers["Cache-Control"]) == (
        "text/csv; charset=utf-8",
        "no-store",
    )
    done = threshold(files, "export", "settled", "--status", "failed")
    assert done.stdout == body.decode() == "parent_id,child_id,status,reason\nsettled,q,failed,by phone\n"
    assert (done.returncode, done.stderr) == (0, "Exported 1 row\n")
    assert threshold(files, "export", "settled", "--status", "missing").stdout == "parent_id,child_id,status,reason\n"
    as_json = threshold(files, "export", "file", "--status", "missing", "--json").stdout
    assert leaves_in(as_json) == sorted(LEAVES["missing"])


@pytest.mark.parametrize(
    ("parent_id", "status", "code", "said"),
    [
        ("young", "missing", 409, "has no names for 1 of its missing children"),
        ("20000", "missing", 409, "the expected of '20000' is unknown"),
        ("nobody", "failed", 404, "no parent has the ID"),
    ],
)
def test_an_export_that_cannot_be_complete_says_why(files, parent_id, status, code, said):
    for worker in files.workers:
        answer, problem = ask(worker, path_of(parent_id, "/export"), status=status)
        assert (answer, said in problem["message"]) == (code, True)
    done = threshold(files, "export", parent_id, "--status", status)
    assert (done.returncode, done.stdout, said in done.stderr) == (1, "", True)


def test_an_export_that_fails_after_rows_were_sent_cannot_pass_for_the_whole(files):
    with pytest.raises(IncompleteRead) as broken:
        download(files.workers[0], "long", "status=missing")
    *rows, [last] = csv.reader(io.StringIO(broken.value.partial.decode()))
    assert len(rows) > 1000
    assert last.startswith("Error: the export cannot be complete: the expected of '2000")
    done = threshold(files, "export", "long", "--status", "missing")
    assert done.returncode == 1
    assert f"The output stops after {done.stdout.count(',missing,'):,} rows" in done.stderr
    assert "the expected of '2000" in done.stderr


def test_an_export_needs_the_token_and_a_protocol_that_shows_a_break(files):
    assert files.workers[0].get(path_of("file", "/export?status=failed"))[0] == 401
    with socket.create_connection(("127.0.0.1", files.workers[0].settings["http_port"])) as old:
        old.sendall(
            f"GET /v1/parents/file/export?status=failed HTTP/1.0\r\nAuthorization: Bearer {TOKEN}\r\n\r\n".encode()
        )
        assert b" 400 " in old.recv(100)


def test_status_shows_a_few_of_each_level_with_the_unfinished_first(files):
    shown = threshold(files, "status", "file").stdout
    tree = [re.match(r"[├│└ ]*\S*", line)[0] for line in shown.split("\n\n")[0].splitlines()[2:-1]]
    assert tree[:4] == ["file", "├ large", "├ group", f"│ ├ {SMALL[-1]}"]
    assert len(tree) == 1 + 5 + 5 + 5
    assert "more may be below" in shown
    assert re.search(r"\nfile .* summary waits", shown)
    assert re.search(r"returned +PASSED, now FAILED", shown)
    assert f"{len(LEAVES['failed']):,} failed, {len(LEAVES['missing']):,} pending" in shown


def test_status_shows_who_repaired_a_parent(files):
    shown = threshold(files, "status", "settled").stdout
    assert re.search(r"Settled by: ops\n", shown)
    assert re.search(r"History:\n  \S+  resolve_remaining by ops: .*failed 0 to 1.* \(by phone\)\n", shown)


def test_a_file_that_is_nearly_done_shows_it_though_no_batch_has_an_outcome(files):
    listed = threshold(files, "list").stdout
    assert re.search(r"\nyoung +IN_PROGRESS +█{9}░ +90% +0/2 +19 leaves .* 18/20 succeeded, 0 failed", listed)
    page = files.workers[0].get("/parent?id=young", BEARER)[1]
    assert 'aria-label="18 succeeded and 0 failed of 20; 19 needed"' in page
    assert "Now failed" in files.workers[0].get("/parent?id=file", BEARER)[1]


def test_a_terminal_of_usual_width_gets_the_leaves_under_the_children(files, monkeypatch):
    monkeypatch.setenv("TTY_COMPATIBLE", "1")
    monkeypatch.setenv("COLUMNS", "100")
    rows = [line.split() for line in click.unstyle(threshold(files, "status", "young").stdout).splitlines()]
    assert (rows[2][0], rows[2][4], rows[3], rows[4][:2]) == (
        "young",
        "0/2",
        ["leaves", "18/20", "19", "0"],
        ["├", "x"],
    )


def test_an_export_outlasts_a_failover_but_not_its_own_worker(deployment):
    deployment.create_topics(internal=True)
    stays, goes = (deployment.start_worker(wait=False) for _ in range(2))
    wait_shared([stays, goes])
    names = [f"batch-{number}" for number in range(40)]  # Far more bytes than the sockets hold.
    batches = (message for name in names for message in batch(name, "file", 800, (), range(800), LONG_REASON))
    deployment.send(register("file", expected=len(names)), *batches)
    deployment.summaries(len(names) + 1)

    def export_during(event):
        command = [THRESHOLD, "export", "file", "--status=failed", f"--url={stays.url}", "--wait=60"]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        with subprocess.Popen(command, env=deployment.environment(), **pipes) as process:
            process.stdout.readline()
            event()
            rows = process.stdout.readlines()
            return process.wait(), rows, process.stderr.read()

    code, rows, _ = export_during(goes.kill)
    assert (code, len(rows), len(set(rows))) == (0, 32_000, 32_000)
    code, _, said = export_during(stays.kill)
    assert (code, "The output stops after" in said) == (3, True)
