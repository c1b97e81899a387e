"""The figures of every run, kept in a JSON file that is rewritten as each one ends."""

import json
import os
import platform
import re
import statistics
import subprocess
import sysconfig
from datetime import UTC, datetime
from pathlib import Path

import psutil

from processor.localkafka import DEFAULT_VERSION, find_java

Figures = dict[str, float | str]


class Results:
    """`tests[test][contender]` is a list of runs. The first new run replaces those of earlier commands."""

    def __init__(self, path: Path) -> None:
        self.path = path
        stored = json.loads(path.read_text()) if path.exists() else {}
        self.machine: dict[str, str] = stored.get("machine", {})
        self.tests: dict[str, dict[str, list[Figures]]] = stored.get("tests", {})
        self._fresh: set[tuple[str, str]] = set()

    def add(self, test: str, contender: str, figures: Figures) -> None:
        if not self._fresh:
            self.machine = _machine()
        runs = self.tests.setdefault(test, {}).setdefault(contender, [])
        if (test, contender) not in self._fresh:
            self._fresh.add((test, contender))
            runs.clear()
        runs.append({name: value if isinstance(value, str) else round(value, 4) for name, value in figures.items()})
        self.path.parent.mkdir(parents=True, exist_ok=True)
        self.path.write_text(json.dumps({"machine": self.machine, "tests": self.tests}, indent=1) + "\n")

    def values(self, test: str, figure: str, contender: str = "threshold") -> list[float]:
        """One for each run; none at all if any run was wrong."""
        runs = self.tests.get(test, {}).get(contender, [])
        return [run[figure] for run in runs] if all(figure in run for run in runs) else []

    def median(self, test: str, figure: str, contender: str = "threshold") -> float:
        """NaN where there is no figure, so that whatever is worked out from it has none either."""
        return statistics.median(self.values(test, figure, contender) or [float("nan")])


def _machine() -> dict[str, str]:
    cpu = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    java = subprocess.run([find_java(), "--version"], capture_output=True, text=True, check=True).stdout
    optimised = "--enable-optimizations" in (sysconfig.get_config_var("CONFIG_ARGS") or "")
    python = f"Python {platform.python_version()} built {'with' if optimised else 'without'} PGO"
    return {
        "Processor": f"{len(os.sched_getaffinity(0))} cores of {cpu[1] if cpu else platform.machine()}",
        "Memory": f"{psutil.virtual_memory().total / 2**30:.0f} GiB",
        "Software": f"Linux, {python}, {' '.join(java.split()[:2])}, Kafka {DEFAULT_VERSION}",
        "Measured": f"{datetime.now(UTC):%Y-%m-%d}",
    }
