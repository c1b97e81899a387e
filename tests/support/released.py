"""Release 0.1.0, taken from this repository's history and run with the present dependencies."""

import subprocess
import sys
from pathlib import Path

from tests.support.programs import give_up, require_program

COMMIT = "e65f8eb"


def install_release(directory):
    """Unpacks it into an empty directory, and returns what stands for the `threshold` command.

    deployment.start_worker(command=[*install_release(tmp_path), "worker"])
    """
    git = [require_program("git"), "-C", Path(__file__).parents[2]]
    archive = subprocess.run([*git, "archive", COMMIT, "processor"], capture_output=True)
    if archive.returncode:
        give_up(f"commit {COMMIT} is not in this checkout's history: {archive.stderr.decode().strip()}")
    subprocess.run(["tar", "-xC", directory], input=archive.stdout, check=True)
    # Python puts a directory that it runs first on its path, ahead of the installed package.
    (directory / "__main__.py").write_text("import processor.__main__\n")
    return [sys.executable, str(directory)]
