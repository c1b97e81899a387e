"""Seeded fuzzing of the readers. FUZZ_ROUNDS makes a longer run."""

import csv
import io
import os
import random
from pathlib import Path

import msgspec
import pytest

from processor.files import FileError, ReadOptions, read, table, text, values
from processor.messages.decoding import decode
from processor.messages.encoding import encode_output
from processor.messages.records import Record
from processor.messages.refusals import Refusal
from processor.messages.times import LATEST_MS, from_ms
from processor.rules import Simulator
from tests.unit.plain import plain

ROUNDS = int(os.environ.get("FUZZ_ROUNDS", "400"))
EXAMPLES = Path(__file__).parents[2] / "docs" / "examples"
SAMPLES = {
    "csv": (EXAMPLES / "payments.csv").read_bytes(),
    "jsonl": (EXAMPLES / "payments.jsonl").read_bytes(),
    "plain csv": b"Parent ID;Child;Status;Expected;Timestamp\n" + b'"p";a;success;2;1798880400000\n' * 6,
    "utc csv": b"parent,child,status,reason,decide,timestamp\n" + b"p,a,failed,x,,2028-02-29T23:59:59.9999Z\n" * 4,
    "lists csv": b"type,parent_id,failed,metadata,timeout\n" + b'results,p,[1],,\nregister,q,,"{""a"":1}",5\n' * 3,
}
PIECES = [
    *(bytes([byte]) for byte in b'",;\t|\n\r \0\\{}[]:=+-.%\x1a\x1c\xff\xc3'),
    *(b'""', b'","', b"\r\n", b"\xef\xbb\xbf", b"\xed\xa0\x80", b"\\ud800", b"\\u0000", b"\xe2\x80\xa8", b"\xd9\xa3"),
    *(b"1e999999999", b"1E+400", b"9" * 5000, b"NaN", b"null", b"true", b"[" * 3000, b"1,000", b"0.0000"),
    *(b"0", b"3", b"6", b"9", b"24"),
    *(b'"timestamp":', b'"type":', b"9999-12-31T23:59:59-23:00", b"0001-01-01T00:00+23:00", b"parent_id"),
]


def mutated(rng, data):
    for _ in range(rng.randint(1, 4)):
        edges = [at + side for at, byte in enumerate(data) if byte in b",;:\n" for side in (0, 1)]
        at = rng.choice(edges) if edges and rng.random() < 0.6 else rng.randrange(len(data) + 1)
        copied = data[(start := rng.randrange(len(data) + 1)) : start + 30]
        data = data[:at] + rng.choice([*PIECES, copied, b""]) + data[at + rng.choice([0, 0, 1, 1, 5]) :]
    return data


def read_all(data):
    """The entries, and the line of the error that ended them."""
    entries = []
    try:
        for batch in read(io.BytesIO(data), start_ms=0):
            for (record, parent, message), value in zip(batch.entries(), batch.values, strict=True):
                entries.append((msgspec.structs.replace(record, value=value), parent, plain(message)))
    except FileError as error:
        return entries, str(error).partition(":")[0]
    return entries, None


def comparable(entries, error):
    return [(r.offset, r.timestamp, parent, str(m) if not parent else r.value) for r, parent, m in entries], error


@pytest.mark.parametrize("sample", SAMPLES)
def test_a_damaged_file_gives_messages_refusals_or_one_file_error(sample, monkeypatch):
    rng, seen = random.Random(sample), set()
    monkeypatch.setattr(values, "WORTH_AN_ARRAY", 1)
    for _ in range(ROUNDS):
        data = mutated(rng, SAMPLES[sample])
        entries, error = read_all(data)
        seen |= {"refused" if isinstance(message, Refusal) else "taken" for _, _, message in entries}

        # The worker would read what `send` sends just as `replay` does.
        taken = [(record, parent, message) for record, parent, message in entries if parent]
        sent = [Record(parent.encode(), record.value, 0, 0, 0) for record, parent, _ in taken]
        parent_ids, messages = decode(sent)
        assert parent_ids == [parent for _, parent, _ in taken], data
        assert msgspec.json.encode(list(map(plain, messages))) == msgspec.json.encode(
            [message for _, _, message in taken]
        ), data

        simulator = Simulator()
        simulator.fold(entries)
        simulator.advance(from_ms(LATEST_MS))
        assert encode_output(simulator.outcomes).startswith(b"["), data
        assert all(refusal.message.encode() for _, refusal in simulator.rejects), data

        # Neither the cuts between blocks nor the shortcuts for regular blocks may show.
        with monkeypatch.context() as patch:
            patch.setattr(text, "BLOCK_BYTES", rng.choice([17, 64, 200]))
            if rng.random() < 0.5:
                patch.setattr(table.Table, "_split_plain", lambda *_: None)
                patch.setattr(table, "_plain_results", lambda _: None)
                patch.setattr(values, "_regular_instants", lambda _: None)
            assert comparable(*read_all(data)) == comparable(entries, error), data
    assert seen == {"refused", "taken"}


def test_whatever_the_csv_module_writes_is_read_back():
    rng = random.Random(1)
    for _ in range(ROUNDS):
        alphabet = rng.choice(["ab01", "ab01 ", "ab,;\t|\"'\n é😀\\"])
        ids = [["x" + "".join(rng.choices(alphabet, k=rng.randrange(5))) + "x" for _ in range(2)] for _ in range(5)]
        file = io.StringIO()
        quoting = rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
        writer = csv.writer(file, delimiter=rng.choice(",;\t|"), quoting=quoting)
        writer.writerows([["parent_id", "child_id", "status"], *([*pair, "success"] for pair in ids)])
        entries, error = read_all(file.getvalue().encode())
        assert ([[parent, message.child_id] for _, parent, message in entries], error) == (ids, None)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "utf-7", "cp1252", "shift_jis"])
def test_random_bytes_in_any_encoding_are_refused(encoding):
    rng = random.Random(encoding)
    for _ in range(ROUNDS // 4):
        start = rng.choice(["", '{"a":1}\n', "parent_id,status\n"]).encode(encoding)
        try:
            batches = list(read(io.BytesIO(start + rng.randbytes(200)), ReadOptions(encoding)))
        except FileError:
            continue
        assert all(isinstance(message, Refusal) for batch in batches for message in batch.messages)
