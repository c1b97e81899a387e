"""Workers, each behind its own proxy, and the supervisor that restarts them."""

import signal
import socket
import sys
import threading
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from tests.faults.proxy import Proxy
from tests.support import wait_until
from tests.support.relay import Relay
from tests.support.switchboard import HOST

LAUNCHER = Path(__file__).with_name("launcher.py")


def launch(mutation=None):
    """The command for a worker."""
    return [sys.executable, "-P", LAUNCHER, *filter(None, [mutation])]


class Exit(NamedTuple):
    worker: str
    code: int
    on_full_disk: bool
    log: str


class Member:
    """A fault holds `busy` while it acts on the worker, which keeps other faults and the supervisor off."""

    def __init__(self, deployment, command, exits):
        self.busy = threading.Lock()
        self.proxy = Proxy(deployment.settings["brokers"])
        # The other workers watch this one here. While the relay is away, it looks dead to them.
        self.relay, self._is_relaying = Relay(), False
        self.disk_was_full = False
        self._exits = exits
        addresses = {
            "brokers": self.proxy.bootstrap,
            "http_port": self.relay.target_port,
            "http_advertised_url": self.relay.url,
        }
        self.worker = deployment.start_worker(wait=False, command=command, **addresses)

    def start(self):
        self.disk_was_full = False
        self.worker.start(wait=False)

    def kill(self):
        self._note_exit()
        self.worker.kill()
        self.hide()

    def stop(self):
        """As for a roll-out. Anything but exit code 0 is noted."""
        self._note_exit()
        if self.worker.running and self.worker.stop() != 0:
            self._note_exit()
        self.hide()

    def hide(self):
        if self._is_relaying:
            self._is_relaying = False
            self.relay.__exit__()

    def look_after(self):
        """Restarts a worker that has ended, and brings the relay back once the worker's own port answers."""
        if self._note_exit():
            self.hide()
            self.start()
        elif not self._is_relaying:
            with suppress(OSError), socket.create_connection((HOST, self.relay.target_port), timeout=1):
                self.relay.__enter__()
                self._is_relaying = True

    def close(self):
        self.worker.kill()
        self.proxy.close()
        self.hide()

    def readiness(self):
        try:
            return self.worker.get("/readyz")[1].strip()
        except OSError as error:
            return str(error)

    def log_stacks(self):
        if self.worker.running:
            size = len(self.worker.log())
            self.worker.process.send_signal(signal.SIGUSR1)
            with suppress(TimeoutError):
                wait_until(lambda: "Stacks of all" in self.worker.log()[size:], timeout=2)

    def _note_exit(self):
        if self.worker.running:
            return False
        code = self.worker.process.returncode
        self._exits.append(Exit(self.worker.name, code, self.disk_was_full and code > 0, self.worker.log()[-2000:]))
        return True


class Fleet:
    def __init__(self, deployment, command):
        self.members = []
        # Those that no fault or request brought about.
        self.exits = []
        self._deployment, self._command = deployment, command
        self.all_members = []  # With those that have left.
        self._closing = threading.Event()
        self._supervisor = threading.Thread(target=self._supervise, daemon=True)
        self._supervisor.start()

    def join(self):
        member = Member(self._deployment, self._command, self.exits)
        self.all_members.append(member)
        self.members = [*self.members, member]
        return member

    def leave(self, member):
        with member.busy:
            member.stop()
            self.members = [other for other in self.members if other is not member]

    def is_ready(self):
        return all(member.worker.is_ready() for member in self.members)

    def close(self):
        self._closing.set()
        self._supervisor.join()
        for member in self.all_members:
            member.close()

    def _supervise(self):
        while not self._closing.wait(0.2):
            for member in self.members:
                if member.busy.acquire(blocking=False):
                    if member in self.members:
                        member.look_after()
                    member.busy.release()
