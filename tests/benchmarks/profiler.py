"""Samples a Python contender with py-spy while the clock runs."""

import signal
import subprocess
import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

_SHOWN = 20


@contextmanager
def profiling(pid: int, stacks: Path | None) -> Iterator[None]:
    """Writes collapsed stacks to `stacks`, and prints where the time went. With no path it does nothing."""
    if stacks is None:
        yield
        return
    stacks.parent.mkdir(parents=True, exist_ok=True)
    command = [Path(sys.executable).with_name("py-spy"), "record", f"--pid={pid}", f"--output={stacks}"]
    with subprocess.Popen([*command, "--format=raw", "--rate=250", "--nonblocking"], stdout=subprocess.PIPE) as spy:
        spy.stdout.readline()  # its first line says that sampling has begun
        try:
            yield
        finally:
            spy.send_signal(signal.SIGINT)
            spy.communicate()
    _summarise(stacks)


def _summarise(stacks: Path) -> None:
    lines, functions = Counter[str](), Counter[str]()
    for entry in stacks.read_text().splitlines():
        stack, samples = entry.rsplit(" ", 1)
        frames = stack.split(";")
        lines[frames[-1]] += int(samples)
        functions.update(dict.fromkeys((frame.rsplit(":", 1)[0] + ")" for frame in frames), int(samples)))
    for title, counts in (("own time, by line", lines), ("with callees, by function", functions)):
        print(f"  {title} ({lines.total()} samples in {stacks})")
        for name, samples in counts.most_common(_SHOWN if counts is lines else 2 * _SHOWN):
            print(f"  {samples / lines.total():6.1%} {name}")
