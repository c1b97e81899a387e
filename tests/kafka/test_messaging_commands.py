import asyncio
import itertools
import json
import os
import signal
import subprocess
from datetime import UTC, datetime, timedelta
from select import select

import pytest
from click.testing import CliRunner

from processor.cli import answers, main
from processor.clock import now_ms
from processor.localkafka import free_port
from tests.support import THRESHOLD, wait_until

ESCAPE = "\x1b[2J"


@pytest.fixture
def idle(deployment):
    deployment.create_topics()
    return deployment


def run(deployment, *arguments, lines=None):
    text = lines and "".join((line if isinstance(line, str) else json.dumps(line)) + "\n" for line in lines)
    return CliRunner().invoke(main, arguments, text, deployment.environment(), catch_exceptions=False, color=True)


def result(parent_id, child_id, status="success", **fields):
    return {"parent_id": parent_id, "child_id": child_id, "status": status, **fields}


def register(parent_id, **terms):
    return {"type": "register", "parent_id": parent_id, **terms}


def test_send_reads_a_file_whose_outcomes_watch_then_shows(live, tmp_path):
    rows = "".join(f"{parent},{n},success,20000\n" for n in range(20_000) for parent in ("big-1", "big-2"))
    (tmp_path / "results.csv").write_text("Parent ID,Child ID,Status,Expected\n" + rows + "bad,1,failure,1\n")
    sent = run(live, "send", str(tmp_path / "results.csv"))
    assert (sent.exit_code, sent.stdout) == (0, f"Sent 40,001 messages to {live.input_topic}\n")

    passed = run(live, "watch", "big-1", "big-2", "--json", "--timeout", "90")
    assert passed.exit_code == 0
    assert [json.loads(line)["succeeded"] for line in passed.stdout.splitlines()] == [20_000, 20_000]
    failed = run(live, "watch", "big-1", "bad", "--summaries", "--timeout", "90")
    assert failed.exit_code == 4
    assert "bad  0/1 succeeded, 1 failed" in failed.stdout
    stored = run(live, "watch", "--no-follow", "--json").stdout.splitlines()
    assert sorted(map(json.loads, stored), key=str) == sorted(live.outcomes(), key=str)


def test_send_leaves_out_a_bad_line_and_keeps_timestamps(idle):
    earlier = datetime.now(UTC).replace(microsecond=0) - timedelta(hours=2)
    sent = run(idle, "send", "-", lines=[result("p", 1, timestamp=earlier.isoformat()), "{oops", result("p", 2)])
    assert sent.exit_code == 1
    assert "line 2: malformed" in sent.stderr
    records = idle.client.read(idle.input_topic)
    assert [(record.key(), record.timestamp()[1]) for record in records] == [(b"p", earlier.timestamp() * 1000)] * 2


@pytest.mark.parametrize(("days", "why"), [(-2, "over a day old"), (1, "over an hour ahead")])
def test_send_stops_at_a_time_that_kafka_may_not_keep(idle, days, why):
    lines = [result("p", 1, timestamp=(datetime.now(UTC) + timedelta(days)).isoformat())]
    stopped = run(idle, "send", "-", lines=lines)
    assert stopped.exit_code == 2
    assert "line 1: timestamp" in stopped.stderr
    assert why in stopped.stderr
    assert run(idle, "send", "-", "--ignore-timestamps", lines=lines).exit_code == 0
    assert len(idle.client.read(idle.input_topic)) == 1


def test_send_does_not_hold_back_the_lines_of_a_quiet_pipe_and_stops_on_ctrl_c(idle):
    pipes = {"stdin": subprocess.PIPE, "stderr": subprocess.PIPE}
    # A background job ignores SIGINT, and so would its children. A handler is not inherited, and gives the default.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        send = subprocess.Popen([THRESHOLD, "send", "-"], env=idle.environment(), **pipes)
    finally:
        signal.signal(signal.SIGINT, before)
    with send:
        send.stdin.write(json.dumps(result("p", 1)).encode() + b"\n")
        send.stdin.flush()
        assert len(idle.client.read(idle.input_topic, 1)) == 1
        send.send_signal(signal.SIGINT)
        assert (send.wait(90), send.stderr.read()) == (130, b"")


def test_send_ends_with_a_regular_file_whose_end_the_event_loop_never_reports(idle, tmp_path, monkeypatch):
    def add_reader(_loop, descriptor, ready):
        """As kqueue does: a regular file is readable only while bytes are left, and else the wait never ends."""
        assert os.lseek(descriptor, 0, os.SEEK_CUR) < os.fstat(descriptor).st_size
        ready()

    monkeypatch.setattr(asyncio.SelectorEventLoop, "add_reader", add_reader)
    (tmp_path / "one.jsonl").write_text(json.dumps(result("p", 1)) + "\n")
    assert run(idle, "send", str(tmp_path / "one.jsonl")).stdout == f"Sent 1 message to {idle.input_topic}\n"


def test_a_repair_from_a_fast_clock_is_known_to_have_worked(live, monkeypatch):
    live.send(register("hasty", expected=2))
    monkeypatch.setattr(answers, "now_ms", lambda: now_ms() + 900_000)
    assert [run(live, "cancel", "hasty", "--wait", "90").exit_code for _ in range(2)] == [0, 1]


def test_resolve_settles_a_stuck_parent_once(live):
    live.send(register("stuck", expected=5, threshold_percentage=80), result("stuck", "a"))
    arguments = ("resolve", "stuck", "--status", "success", "--failed", "b", "--reason", "phoned", "--wait", "90")
    resolved = run(live, *arguments, "--json")
    summary = json.loads(resolved.stdout)
    assert (resolved.exit_code, summary["outcome"]) == (0, "THRESHOLD_PASSED_WITH_ERRORS")
    assert (summary["succeeded"], summary["failed"], summary["note"]) == (4, 1, "phoned")
    for again in (run(live, *arguments), run(live, "cancel", "stuck", "--wait", "90")):
        assert again.exit_code == 1
        assert "(complete), so this changed nothing" in again.stderr


def test_resolve_tells_of_its_refusal_and_cancel_still_works(live):
    live.send(result("uncounted", "a"))
    refused = run(live, "resolve", "uncounted", "--status", "failure", "--wait", "90")
    assert refused.exit_code == 1
    assert refused.stderr.startswith("Error: refused as expected_unknown")
    cancelled = run(live, "cancel", "uncounted", "--by", "ann", "--reason", f"no{ESCAPE}", "--wait", "90")
    assert cancelled.exit_code == 0
    assert "uncounted  1/? succeeded, 0 failed; cancelled; by ann; no\\x1b[2J" in cancelled.stdout


def test_rejects_filters_and_keeps_text_as_text(live):
    live.send(result(f"odd{ESCAPE}", "a", "maybe"), key=None)
    live.send_raw(b"\xff" + ESCAPE.encode(), key=b"binary", headers=[(b"\xfe", b"1")])
    live.wait_drained()
    odd = run(live, "rejects", "--parent", f"odd{ESCAPE}")
    assert (odd.exit_code, odd.stderr) == (0, "1 reject\n")
    assert "status is 'maybe'" in odd.stdout
    assert ESCAPE not in odd.stdout + run(live, "rejects").stdout
    binary = json.loads(run(live, "rejects", "--code", "malformed", "--parent", "binary", "--json").stdout)
    assert (binary["value"], binary["topic"]) == ("\\xff" + ESCAPE, live.input_topic)
    assert run(live, "rejects", "--code", "late", "--parent", "binary").stderr == "0 rejects\n"


def test_watch_new_prints_only_what_comes_later(live):
    live.send(register("before", expected=0))
    assert run(live, "watch", "before", "--timeout", "90").exit_code == 0
    command = [THRESHOLD, "watch", "--new", "--json", "--timeout", "90"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=live.environment()) as watch:
        # Nothing tells when it has started, so new parents come until it prints one.
        numbers = itertools.count()
        wait_until(
            lambda: live.send(register(f"after-{next(numbers)}", expected=0)) or select([watch.stdout], [], [], 0.2)[0]
        )
        watch.terminate()
        assert {json.loads(line)["parent_id"].partition("-")[0] for line in watch.stdout} == {"after"}


def test_with_no_worker_waiting_ends_with_code_3_and_the_message_stays_sent(idle):
    assert run(idle, "watch", "p", "--timeout", "0.5").exit_code == 3
    unanswered = run(idle, "cancel", "p", "--wait", "0.5")
    assert unanswered.exit_code == 3
    assert "the cancel is in Kafka, but no worker answered" in unanswered.stderr
    assert run(idle, "cancel", "q", "--wait", "0").exit_code == 0
    assert sorted(record.key() for record in idle.client.read(idle.input_topic)) == [b"p", b"q"]


@pytest.mark.parametrize("command", ["send -", "watch", "rejects", "cancel p", "resolve p --status success"])
def test_an_unreachable_broker_is_one_line(command):
    done = CliRunner().invoke(main, [*command.split(), "--brokers", f"127.0.0.1:{free_port()}"], "")
    [line] = done.stderr.splitlines()
    assert done.exit_code == 1
    assert line.startswith("Error: Cannot connect to Kafka at 127.0.0.1")
