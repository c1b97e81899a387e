"""One real `threshold worker` process."""

import os
import shutil
import signal
import sys
import urllib.error
import urllib.request
from pathlib import Path

from tests.support.waiting import TIMEOUT_SECONDS, wait_until

THRESHOLD = str(Path(sys.executable).with_name("threshold"))


def clean_environment():
    """This process's variables, less any that would change the product's settings."""
    return {name: value for name, value in os.environ.items() if not name.startswith(("THRESHOLD_", "IPF_"))}


class Worker:
    """`settings` and `command` may be changed between starts. A setting of None is left unset."""

    def __init__(self, name, tether, command, settings, env):
        self.name = name
        self.command = command
        self.settings = settings
        self.env = env
        self.process = None
        self._tether = tether
        self._log = tether.directory / f"{name}.log"

    @property
    def url(self):
        return f"http://127.0.0.1:{self.settings['http_port']}"

    @property
    def data_dir(self):
        return Path(self.settings["data_dir"])

    @property
    def running(self):
        return self.process is not None and self.process.poll() is None

    def start(self, wait=True):
        """Starts the process, again if it has ended, on the same disk and port."""
        if self.running:
            raise RuntimeError(f"{self.name} is already running")
        env = clean_environment() | as_variables(self.settings) | self.env
        self.process = self._tether.spawn(self.command, self._log, env)
        if wait:
            self.wait_ready()
        return self

    def get(self, path, headers=None):
        """The status and the text of an HTTP answer."""
        request = urllib.request.Request(self.url + path, headers=headers or {})
        try:
            response = urllib.request.urlopen(request, timeout=10)
        except urllib.error.HTTPError as error:
            response = error
        with response:
            return response.status, response.read().decode()

    def is_ready(self):
        try:
            return self.get("/readyz")[0] == 200
        except OSError:
            return False

    def wait_ready(self, timeout=TIMEOUT_SECONDS):
        wait_until(lambda: not self.running or self.is_ready(), f"{self.name} to be ready", timeout)
        if not self.running:
            raise RuntimeError(f"{self.name} ended with code {self.process.returncode}:\n{self.log()[-3000:]}")

    def wait_exit(self, timeout=TIMEOUT_SECONDS):
        return self.process.wait(timeout)

    def stop(self):
        """Sends SIGTERM, and returns the exit code."""
        self.process.terminate()
        return self.wait_exit()

    def kill(self):
        self.process.kill()
        self.process.wait()

    def pause(self):
        self.process.send_signal(signal.SIGSTOP)

    def resume(self):
        self.process.send_signal(signal.SIGCONT)

    def wipe(self):
        shutil.rmtree(self.data_dir)

    def log(self):
        """All that it has printed, over all its starts."""
        return self._log.read_text(errors="replace")


def as_variables(settings):
    return {f"THRESHOLD_{name.upper()}": str(value) for name, value in settings.items() if value is not None}
