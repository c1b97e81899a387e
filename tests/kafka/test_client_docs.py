"""Runs the snippets of docs/clients.md as they stand, but for the broker's address and the topics' names."""

import re
import sys
from pathlib import Path

from processor.localkafka import Tether, find_java, kafka_classpath
from tests.support import require_program, wait_until

PAGE = (Path(__file__).parents[2] / "docs/clients.md").read_text()
BLOCKS = re.findall(r"^```(\w+)\n(.*?)^```$", PAGE, re.M | re.S)


def blocks(language):
    return [text for kind, text in BLOCKS if kind == language]


def expect(live, command, name, snippet, pattern):
    """Runs the snippet until it prints the pattern. Those that read a topic never end by themselves."""
    names = {
        "127.0.0.1:9092": live.settings["brokers"],
        "child-results": live.input_topic,
        "threshold-outcomes": live.outcomes_topic,
    }
    for default, ours in names.items():
        snippet = snippet.replace(default, ours)
    tether = Tether()
    try:
        source, log = tether.directory / name, tether.directory / "log"
        source.write_text(snippet)
        process = tether.spawn([*command, source], log, live.environment())
        wait_until(lambda: process.poll() is not None or re.search(pattern, log.read_text()), pattern)
        assert re.search(pattern, log.read_text()), log.read_text()
    finally:
        tether.close()


def test_no_snippet_is_left_out():
    assert [kind for kind, _ in BLOCKS] == ["python", "text", "python", "python", "text", "java", "sh"]


def test_python(live):
    (sending, reading, in_process), (outcome, simulated) = blocks("python"), blocks("text")
    for snippet, printed in [(sending, outcome), (reading, outcome), (in_process, simulated)]:
        expect(live, [sys.executable], "example.py", snippet, re.escape(printed))


def test_java(live, kafka_version):
    require_program("javac")
    command = [find_java(), "-XX:TieredStopAtLevel=1", "-cp", kafka_classpath(kafka_version)]
    expect(live, command, "Example.java", *blocks("java"), '"parent_id":"java-1","outcome":"THRESHOLD_PASSED"')


def test_kcat(live):
    require_program("kcat")
    expect(live, ["bash", "-e"], "example.sh", *blocks("sh"), '"parent_id":"kcat-1","outcome":"THRESHOLD_FAILED"')
    assert live.client.read(live.routing_topic) == []
