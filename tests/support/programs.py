import os
import shutil

import psutil
import pytest


def give_up(reason):
    """Skips the test for want of something, or fails it in CI, where nothing may be missing."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def require_program(name):
    """The path of an outside program, which .ci/run installs."""
    return shutil.which(name) or give_up(f"{name} is not on PATH")


def has_ended(process):
    """True for a psutil.Process that is gone, or dead and not yet reaped."""
    try:
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
