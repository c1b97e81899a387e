"""`threshold replay`, as a user runs it."""

import gc
import json
import os
import subprocess
from pathlib import Path

import pytest
from click.testing import CliRunner

from processor.cli import main
from tests.support import THRESHOLD

EXAMPLES = Path(__file__).parents[2] / "docs" / "examples"


@pytest.fixture(autouse=True)
def _restore_collections():
    before = gc.get_threshold()
    yield
    gc.set_threshold(*before)


def replay(messages, *options):
    content = messages if isinstance(messages, str) else "".join(json.dumps(message) + "\n" for message in messages)
    return CliRunner().invoke(main, ["replay", "-", *options], content, {"FORCE_COLOR": None}, catch_exceptions=False)


def outcomes(messages, *options):
    return [json.loads(line) for line in replay(messages, "--json", *options).stdout.splitlines()]


def result(parent, child, status="success", **fields):
    return {"parent_id": parent, "child_id": child, "status": status, **fields}


def register(parent, expected, **terms):
    return {"type": "register", "parent_id": parent, "expected": expected, **terms}


def rows(ran):
    return [" ".join(line.split()) for line in ran.stdout.splitlines()]


@pytest.mark.parametrize("name", ["payments.csv", "payments.jsonl"])
def test_prints_the_tree_that_the_manual_shows(name):
    ran = replay((EXAMPLES / name).read_text("utf-8"))
    manual = (EXAMPLES.parent / "files.md").read_text("utf-8")
    assert ran.exit_code == 0
    assert "├ batch-2 IN_PROGRESS 1/2 2 0 50% due 2027-01-02T12:00:00.000Z" in rows(ran)
    assert "\n".join(line.rstrip() for line in ran.stdout.splitlines()) in manual


def test_json_keeps_standard_output_for_outcomes_and_gives_the_line_as_the_source():
    ran = replay("parent_id,child_id,status,expected\np,1,oops,1\np,1,failure,1\n", "--json")
    [outcome] = map(json.loads, ran.stdout.splitlines())
    assert (outcome["outcome"], outcome["source"]) == ("THRESHOLD_FAILED", {"partition": 0, "offset": 3})
    assert "line 2: malformed: status is 'oops'" in ran.stderr
    assert ran.exit_code == 1


def test_a_failed_parent_is_no_failure_of_the_command():
    assert replay([result("p", "a", "failure", expected=1)]).exit_code == 0


def test_a_file_that_breaks_off_exits_with_2_and_shows_no_table():
    ran = replay('parent_id,child_id,status,expected\np,a,success,1\np,"b\n')
    assert (ran.exit_code, ran.stdout) == (2, "")
    assert "line 3: a quoted cell" in ran.stderr


@pytest.mark.parametrize(
    "option", ["--until=tomorrow", "--start=2027-01-02", "--encoding=zip", "--timezone=../x", "--percentage=120"]
)
def test_a_bad_option_is_named(option):
    ran = replay([], option)
    assert ran.exit_code == 2
    assert option.partition("=")[2] in ran.stderr


def test_settings_reach_the_rules():
    [outcome] = outcomes([result("p", "a", "ACSC", expected=2)], "--percentage=50", "--status-preset=iso20022-settled")
    assert (outcome["outcome"], outcome["required"]) == ("THRESHOLD_PASSED", 1)


def test_199_of_200_is_not_shown_as_done():
    assert "p IN_PROGRESS 199/200 200 0 99%" in rows(replay([result("p", n, expected=200) for n in range(199)]))


def test_time_runs_on_to_until():
    messages = [register("p", 2, timeout_seconds=60, children=["a", "b"]), result("p", "a")]
    start = "--start=2027-01-02T09:00:00Z"
    assert outcomes(messages, start, "--until=2027-01-02T09:01:00Z") == []
    [outcome] = outcomes(messages, start, "--until=2027-01-02T09:01:01Z")
    assert (outcome["reason"], outcome["decided_at"]) == ("deadline", "2027-01-02T09:01:00.000Z")
    assert "deadline; missing: b" in replay(messages, start, "--until=2027-01-03T00:00:00Z").stdout


def test_a_deadline_waits_for_an_earlier_result_further_down_the_file():
    messages = [
        *(register(parent, 1, timeout_seconds=60, timestamp="2020-01-01T09:00:00Z") for parent in "pq"),
        result("q", "a", timestamp="2020-01-01T10:00:00Z"),
        result("p", "a", timestamp="2020-01-01T09:00:30Z"),
    ]
    assert [(it["parent_id"], it["reason"]) for it in outcomes(messages)] == [
        ("p", "threshold_reached"),
        ("q", "deadline"),
    ]
    assert "line 3: late" in replay(messages).stdout


def test_a_refused_roll_up_names_the_line_that_caused_it():
    ran = replay([register("top", 0), result("p", "a", expected=1, reports_to="top")])
    assert "line 2, rolled up to 'top': surplus_child" in ran.stdout


def test_output_is_bounded_and_puts_trouble_first():
    messages = [result(f"p{n}", "a", expected=1) for n in range(300)]
    messages += [result("open", "a", expected=2), result("bad", "a", "failure", expected=1), *[{}] * 300]
    shown = rows(replay(messages))
    assert [row.split()[0] for row in shown[2:5]] == ["open", "bad", "p0"]
    assert len(shown) < 110
    assert "and 250 more: 250 malformed; --limit 0 shows all" in shown
    assert "302 parents: 300 passed, 1 failed, 1 in progress" in shown
    assert sum(row.startswith("line ") for row in rows(replay(messages, "--limit=0"))) == 300


def test_a_circle_and_a_deep_chain_show_each_parent_once():
    circle = [register("a", 1, reports_to="b"), register("b", 1, reports_to="a")]
    chain = [register(f"n{n}", 1, reports_to=f"n{n + 1}") for n in range(1100)]
    shown = replay(circle + chain, "--limit=0").stdout.splitlines()
    assert sum("IN_PROGRESS" in line for line in shown) == 1102
    assert max(len(line) for line in shown if "IN_PROGRESS" in line) < 120
    assert sum("line 2: conflicting_registration: reports_to is 'a', which is below 'b'" in line for line in shown) == 1


def test_a_users_text_stays_text():
    odd = "[red]:smile:\x1b[2J\n\u202e"
    ran = replay([result(odd, odd, "failure", reason=odd, expected=1), {"type": "cancel", "parent_id": "p", odd: 1}])
    assert ran.stdout.count(r"[red]:smile:\x1b[2J\n\u202e") == 4
    assert all(line.isprintable() for line in ran.stdout.split("\n"))


def test_a_terminal_with_few_characters_still_gets_the_tree():
    command = [THRESHOLD, "replay", EXAMPLES / "payments.csv"]
    ran = subprocess.run(command, capture_output=True, env=os.environ | {"PYTHONIOENCODING": "ascii"}, check=True)
    assert b"+ batch-1" in ran.stdout
    assert rb"cl\xf4tur\xe9" in ran.stdout
