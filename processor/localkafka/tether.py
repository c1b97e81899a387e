"""Child processes and a scratch directory that do not outlive this process, even after kill -9."""

import os
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Self


class Tether:
    """Starts children in the process group of a watchdog, which ends the group when this process is gone."""

    def __init__(self) -> None:
        self.directory = Path(tempfile.mkdtemp(prefix="threshold-"))
        self._children: list[subprocess.Popen[bytes]] = []
        self._watchdog = subprocess.Popen(
            [sys.executable, "-I", "-S", Path(__file__).with_name("watchdog.py"), self.directory],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            process_group=0,
        )

    def spawn(
        self, command: Sequence[str | Path], log: Path, env: Mapping[str, str] | None = None
    ) -> subprocess.Popen[bytes]:
        """Starts `command`, appending all its output to `log`."""
        with log.open("ab") as output:
            child = subprocess.Popen(
                command,
                env=env,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=subprocess.STDOUT,
                process_group=self._watchdog.pid,
            )
        self._children.append(child)
        return child

    def close(self) -> None:
        """Kills every child and removes the directory."""
        if self._watchdog.returncode is not None:
            return
        os.killpg(self._watchdog.pid, signal.SIGKILL)
        self._watchdog.communicate()
        for child in self._children:
            child.wait()
        shutil.rmtree(self.directory, ignore_errors=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
