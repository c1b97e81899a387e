import json
import re

import click
import pytest

from processor.localkafka import free_port
from tests.web.site import MARKUP, ODD_IDS, ask, path_of, threshold


def test_list_shows_the_oldest_first_and_never_rounds_up(site):
    done = threshold(site, "list", "--older-than", "25m")
    rows = [line.split() for line in done.stdout.splitlines()[2:]]
    assert [row[0] for row in rows] == ["file", "stuck", "nearly"]
    assert rows[2][1:5] == ["IN_PROGRESS", "█████████░", "99%", "4,999/5,000"]


def test_a_narrow_terminal_gets_each_id_whole(site, monkeypatch):
    monkeypatch.setenv("TTY_COMPATIBLE", "1")
    monkeypatch.setenv("COLUMNS", "60")
    lines = click.unstyle(threshold(site, "list").stdout).splitlines()
    assert "w" * 256 in lines
    assert lines[lines.index("stuck") + 2] == "  2/5 succeeded, needs 4, 1 failed"


def test_list_says_when_there_are_more(site):
    done = threshold(site, "list", "--reports-to", "odd", "--limit", "5", "--json")
    assert [json.loads(line)["parent_id"] for line in done.stdout.splitlines()] == sorted(ODD_IDS)[:5]
    assert "--limit 0" in done.stderr


def test_list_takes_an_outcome_as_its_table_shows_it(site):
    words = ("passed", "THRESHOLD_PASSED")
    short, whole = (threshold(site, "list", "--json", "--outcome", word).stdout for word in words)
    assert short == whole
    assert {json.loads(line)["outcome"] for line in short.splitlines()} == {"THRESHOLD_PASSED"}


def test_status_shows_what_is_missing_and_what_is_open_below(site):
    shown = threshold(site, "status", "file").stdout
    assert "Missing: 2\n  stuck\n  unsent\n" in shown
    assert re.search(r"\n├ stuck +IN_PROGRESS .* 2/5 .*\n└ done +PASSED ", shown)
    assert re.search(r"Reports to: +day", shown)


def test_status_prints_json_or_all_children(site):
    assert json.loads(threshold(site, "status", "..", "--json").stdout) == ask(site.workers[0], path_of(".."))[1]
    assert threshold(site, "status", "nearly", "--children", "succeeded").stdout.split() == [
        str(number) for number in range(1, 5000)
    ]


def test_ids_and_reasons_stay_text(site):
    shown = threshold(site, "status", "\x1b[2J").stdout + threshold(site, "list").stdout
    assert shown.replace("\n", "").isprintable()
    assert f"  \\x1b[2J  {MARKUP}\\x1b[31m\n" in shown


@pytest.mark.parametrize(
    ("arguments", "settings", "code", "complaint"),
    [
        (["status", "nobody"], {}, 1, "no parent has the ID 'nobody'"),
        (["list"], {"http_token": None}, 2, "THRESHOLD_HTTP_TOKEN"),
        (["list", "--older-than", "soon"], {}, 2, "such as 20m"),
    ],
)
def test_a_failure_is_one_clear_line(site, arguments, settings, code, complaint):
    done = threshold(site, *arguments, **settings)
    assert (done.returncode, done.stdout) == (code, "")
    assert complaint in done.stderr.splitlines()[-1]


def test_a_wrong_path_in_the_url_shows_the_servers_answer(site):
    done = threshold(site, "list", "--url", f"{site.workers[0].url}/v1")
    assert done.returncode == 3
    assert "(Not Found)" in done.stderr


def test_says_when_no_worker_answers(site):
    done = threshold(site, "list", "--url", f"http://127.0.0.1:{free_port()}")
    assert done.returncode == 3
    assert "no worker answers" in done.stderr
