"""A ledger over a real RocksDB, driven as the worker drives it. Lists stand where the topics would."""

import json
import shutil
from fractions import Fraction

from processor.messages.decoding import decode
from processor.messages.encoding import encode_output
from processor.messages.records import Record, headers_bytes
from processor.messages.routed import decode_routed
from processor.rules import Policy
from processor.state import formats, keys, lookups, sweeps
from processor.state.batches import Batch
from processor.state.ledger import Ledger
from processor.state.memory import Memory
from processor.state.position import Position
from processor.state.store import Store, open_rocksdb

DAY_MS = 86_400_000
RETENTION = sweeps.Retention(14 * DAY_MS, 400 * DAY_MS)


def exact(value):
    """JSON with exact decimals. A number with an exponent stays text: it may be too large to work out."""
    return json.loads(value, parse_float=lambda text: text if "e" in text.lower() else Fraction(text))


class Shard:
    """Output and changes count only once they are applied, as they do in a transaction."""

    def __init__(self, directory, policy=None, retention=RETENTION, memory=None, changelog=(), partition=0, homes=1):
        self.directory, self.retention = directory, retention
        self.policy, self.memory = policy or Policy(), memory or Memory(256)
        self.clock_ms, self.offset, self.largest_record_bytes = 1, 0, 0
        self.changelog = dict(changelog)  # Compacted: the last value of each key, and no tombstones.
        self.outcomes, self.summaries, self.rejects, self.parcels = [], [], [], []
        self.partition, self.homes, self.store = partition, homes, None
        self.restart(wipe=True)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.store.close()
        shutil.rmtree(self.directory)

    def restart(self, wipe=False):
        """Loses all that is not applied. With `wipe`, the disk is rebuilt from the changelog."""
        if wipe:
            if self.store:
                self.__exit__()
            self.store = Store(open_rocksdb(self.directory, self.memory), self.memory)
            self.store.apply(self.changelog, None)
        position = self.store.position() or Position("lineage", self.homes, "input", 0, 0)
        self.ledger = Ledger(self.store, position, self.partition, self.policy, self.memory)
        self.sealed = None

    def send(self, *messages):
        """Folds and commits messages, stamped with the clock. No deadline fires, but what else waited is applied."""
        values = [json.dumps(message).encode() for message in messages]
        self.fold([Record(None, value, self.clock_ms, at, 0) for at, value in enumerate(values, self.offset)])
        self.offset += len(values)
        self.commit()
        while due := [key for key, _ in self.store.scan(keys.WAKE) if keys.time_of(key) < self.clock_ms]:
            self.ledger.begin_step()
            self.ledger.wake(keys.parent_of(due[0]), self.clock_ms)
            self.commit()

    def fold(self, records):
        """Returns how often the ledger asked to be called again."""
        batch, waits = Batch(records, *(decode_routed if records[0].hops else decode)(records)), 0
        while not batch.fold_into(self.ledger):
            waits += 1
        return waits

    def seal(self):
        self.apply()
        self.sealed = self.ledger.seal(self.clock_ms)

    def apply(self):
        if not (commit := self.sealed):
            return
        self.outcomes += [exact(value) for _, value in commit.outbox.outcomes]
        self.summaries += [exact(value) for _, value in commit.outbox.summaries]
        self.rejects += commit.outbox.rejects
        self.parcels += formats.parcels(routed) if (routed := commit.outbox.for_all + commit.outbox.upward) else ()
        pairs = [*commit.outbox.outcomes, *commit.outbox.summaries, *commit.changes.items()]
        for key, value, headers in [*((*pair, []) for pair in pairs), *commit.outbox.rejects]:
            size = len(key or b"") + len(value or b"") + headers_bytes(headers)
            self.largest_record_bytes = max(self.largest_record_bytes, size)
        for key, value in commit.changes.items():
            self.changelog[key] = value
            if value is None:
                del self.changelog[key]
        self.store.apply(commit.changes, None, commit.timed)
        self.ledger.applied()
        self.sealed = None

    def commit(self):
        self.seal()
        self.apply()

    def take_routed(self):
        parcels, self.parcels = self.parcels, []
        return [record for parcel in parcels for record in formats.decode_parcel(parcel)]

    def deliver(self, fold=None):
        """Commits, and folds what comes back through the routing topic until nothing does."""
        self.commit()
        while routed := self.take_routed():
            (fold or self.fold)(routed)
            self.commit()

    def advance(self, now_ms, between=lambda: None, fold=None):
        """Moves the horizon: sweeps until nothing is due, and calls `between` after each step."""
        self.clock_ms = now_ms
        self.apply()
        while True:
            self.deliver(fold)
            is_retelling = self.ledger.position.retell_from is not None
            sweeps.sweep(self.ledger, min(now_ms, self.ledger.position.first_order_ms or now_ms), self.retention)
            self.commit()
            between()
            due_times_ms = sweeps.due_times_ms(self.store, self.retention)
            if not (is_retelling or self.parcels or any(due_ms < now_ms for due_ms in due_times_ms)):
                return

    def standing(self, parent_id):
        """What a look-up answers."""
        parent = lookups.load(self.store, parent_id)
        return exact(encode_output(lookups.standing(self.ledger, parent_id, parent, lambda: False)))

    def stored_keys(self):
        """Every key on the disk but the shard's position."""
        return {key for key, _ in self.store._db.items()} - {keys.POSITION}

    def reject_codes(self):
        return [dict(headers)["threshold.reject.code"].decode() for _, _, headers in self.rejects]
