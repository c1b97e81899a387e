"""The script behind `Tether`: when standard input closes, kills its process group and removes a directory."""

import os
import shutil
import signal
import sys
import time


def watch(directory: str) -> None:
    # The kernel hangs up on an orphaned group that has a stopped member.
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    sys.stdin.buffer.read()
    group = os.getpgrp()
    # A group's leader cannot leave it, so a child does the work from outside.
    if os.fork():
        os.wait()
        return
    os.setsid()
    os.killpg(group, signal.SIGKILL)
    time.sleep(0.5)  # A killed process may still finish creating a file.
    shutil.rmtree(directory, ignore_errors=True)


if __name__ == "__main__":
    watch(sys.argv[1])
