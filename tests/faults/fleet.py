"""Workers, each behind its own proxy, and the supervisor that restarts them."""

import sys
import threading
from pathlib import Path
from typing import NamedTuple

from tests.faults.proxy import Proxy

LAUNCHER = Path(__file__).with_name("launcher.py")


class Exit(NamedTuple):
    worker: str
    code: int
    on_full_disk: bool
    log: str


class Member:
    """A fault holds `busy` while it acts on the worker, which keeps other faults and the supervisor off."""

    def __init__(self, deployment, mutation, exits):
        self.busy = threading.Lock()
        self.proxy = Proxy(deployment.settings["brokers"])
        self.disk_was_full = False
        self._exits = exits
        command = [sys.executable, "-P", LAUNCHER, *filter(None, [mutation])]
        self.worker = deployment.start_worker(wait=False, command=command, brokers=self.proxy.bootstrap)

    def start(self):
        self.disk_was_full = False
        self.worker.start(wait=False)

    def kill(self):
        self._note_exit()
        self.worker.kill()

    def stop(self):
        """As for a roll-out. Anything but exit code 0 is noted."""
        self._note_exit()
        if self.worker.running and self.worker.stop() != 0:
            self._note_exit()

    def revive(self):
        if self._note_exit():
            self.start()

    def _note_exit(self):
        if self.worker.running:
            return False
        code = self.worker.process.returncode
        self._exits.append(Exit(self.worker.name, code, self.disk_was_full and code > 0, self.worker.log()[-2000:]))
        return True


class Fleet:
    def __init__(self, deployment, mutation=None):
        self.members = []
        # Those that no fault or request brought about.
        self.exits = []
        self._deployment, self._mutation = deployment, mutation
        self.proxies = []
        self._closing = threading.Event()
        self._supervisor = threading.Thread(target=self._supervise, daemon=True)
        self._supervisor.start()

    def join(self):
        member = Member(self._deployment, self._mutation, self.exits)
        self.proxies.append(member.proxy)
        self.members = [*self.members, member]
        return member

    def leave(self, member):
        with member.busy:
            self.members = [other for other in self.members if other is not member]
            member.stop()

    def is_ready(self):
        return all(member.worker.is_ready() for member in self.members)

    def close(self):
        self._closing.set()
        self._supervisor.join()
        for member in self.members:
            member.worker.kill()
        for proxy in self.proxies:
            proxy.close()

    def _supervise(self):
        while not self._closing.wait(0.2):
            for member in self.members:
                if not member.worker.running and member.busy.acquire(blocking=False):
                    if member in self.members:
                        member.revive()
                    member.busy.release()
