import os
import shutil

import psutil
import pytest


def require_program(name):
    """The path of an outside program. Without it the test skips, or fails in CI, where .ci/run installs it."""
    if path := shutil.which(name):
        return path
    give_up = pytest.fail if os.environ.get("CI") else pytest.skip
    give_up(f"{name} is not on PATH")


def has_ended(process):
    """True for a psutil.Process that is gone, or dead and not yet reaped."""
    try:
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
