"""Runs the README's commands as they stand. Variables point them at the shared broker and at a free port."""

import re
import shlex
import subprocess
from pathlib import Path

import pytest

from processor.cli import COMMANDS
from tests.support import THRESHOLD, require_program

ROOT = Path(__file__).parents[2]
README = (ROOT / "README.md").read_text()
BLOCKS = re.findall(r"^```(\w+)\n(.*?)^```$", README, re.M | re.S)


def commands(program):
    lines = [line for kind, text in BLOCKS if kind == "sh" for line in text.splitlines()]
    return [words for line in lines if (words := shlex.split(line, comments=True))[0] == program]


def test_no_example_is_left_out():
    assert [kind for kind, _ in BLOCKS] == ["sh", "jsonl", "sh"]
    assert len(commands("make") + commands("threshold")) == sum(
        text.count("\n") for kind, text in BLOCKS if kind == "sh"
    )


def test_the_commands_in_the_text_exist():
    """test_local_commands.py runs `demo` and `broker`, which each start a Kafka of their own."""
    assert set(re.findall(r"`threshold (\w+)", README)) <= COMMANDS.keys()


@pytest.mark.parametrize("command", commands("make"), ids=" ".join)
def test_the_make_targets_exist(command):
    dry_run = [require_program("make"), "--dry-run", *command[1:]]
    done = subprocess.run(dry_run, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_each_view_shows_that_the_example_passed_with_errors(deployment, tmp_path):
    [name] = re.findall(r"save\s+this\s+as\s+`(.*?)`", README)
    (tmp_path / name).write_text(dict(BLOCKS)["jsonl"])
    worker = deployment.start_worker()
    environment = deployment.environment(http_port=worker.settings["http_port"])
    printed = {}
    for _, *arguments in commands("threshold"):
        done = subprocess.run(
            [THRESHOLD, *arguments], cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=90
        )
        assert done.returncode == 0, done.stderr
        printed[arguments[0]] = done.stdout
    assert printed.pop("send").startswith("Sent 4 messages")
    [path] = re.findall(r"http://127\.0\.0\.1:6066(\S*)", README)
    printed["page"] = worker.get(path)[1]
    assert list(printed) == ["replay", "watch", "status", "page"]
    for view in printed.values():
        assert "batch-1" in view
        assert re.search("passed.with.errors", view, re.I)
