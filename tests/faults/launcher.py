"""`python launcher.py [MUTATION]` is `threshold worker`, fitted for faults and, if asked, broken on purpose."""

import os
import signal
import subprocess
import sys
import time
import uuid

# Flushes come as often under the tests' light load as under a heavy one. Otherwise a disk would hold next to nothing.
MEMTABLE_BYTES = 16 << 10


def after(owner, name):
    """Runs the decorated function after a method, with the object and the method's result."""

    def patch(addition):
        original = getattr(owner, name)

        def patched(self, *arguments):
            result = original(self, *arguments)
            addition(self, result)
            return result

        setattr(owner, name, patched)

    return patch


def remove_fencing():
    """Each process has transactional IDs of its own, so a new owner does not shut out the old one."""
    from processor.worker.leader import Leader
    from processor.worker.member import Member

    suffix, dropped = uuid.uuid4().hex[:6], Member._dropped
    # A zombie that hears of its dismissal in time stops by itself, which is luck and no guard.
    Member._dropped = lambda member: (time.sleep(2), dropped(member))

    @after(Leader, "__init__")
    def _(leader, _):
        leader._transactional_id += f"-{suffix}"


def write_rocksdb_early():
    """As stock Faust does: the state reaches the disk first, and the input offsets move only with the commit."""
    from processor.state import keys
    from processor.state.ledger import Ledger

    @after(Ledger, "seal")
    def _(ledger, commit):
        state = {key: value for key, value in commit.changes.items() if key != keys.POSITION}
        ledger.store.apply(state, ledger.store.mark(), timed=())
        ledger.store.flush(wait=True)


MUTATIONS = {"no-fencing": remove_fencing, "early-rocksdb": write_rocksdb_early}


def main(mutations):
    # The request for stacks must not end a worker that is still starting.
    signal.signal(signal.SIGUSR1, signal.SIG_IGN)
    from processor import cli
    from processor.state.memory import Memory

    # The log goes through a pipe, which a limit on file sizes leaves alone.
    relay = subprocess.Popen(["cat"], stdin=subprocess.PIPE)
    for stream in (sys.stdout, sys.stderr):
        os.dup2(relay.stdin.fileno(), stream.fileno())

    @after(Memory, "__init__")
    def _(memory, _):
        memory.memtable_bytes = MEMTABLE_BYTES

    for name in mutations:
        MUTATIONS[name]()
    cli.main(["worker"])


if __name__ == "__main__":
    main(sys.argv[1:])
