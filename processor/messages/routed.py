"""Decoding what has come through the routing topic, or was held: users' records, roll-ups and notices."""

from collections.abc import Sequence

import msgspec

from processor.messages.decoding import Decoded, decode
from processor.messages.inputs import RollUp
from processor.messages.notices import Notice
from processor.messages.records import Record

_decode_roll_up = msgspec.json.Decoder(RollUp).decode


def decode_routed(records: Sequence[Record]) -> tuple[list[str], Sequence[Decoded | Notice]]:
    """Like `decode`. The workers' own records are keyed by the parent's ID as it is, whatever it holds."""
    users = [record for record in records if record.is_input]
    if len(users) == len(records):
        return decode(users)
    theirs = zip(*decode(users), strict=True)
    parent_ids: list[str] = []
    messages: list[Decoded | Notice] = []
    for record in records:
        ours = _decode_roll_up(record.value or b"") if record.rolled_up else record.notice
        parent_id, message = next(theirs) if ours is None else ((record.key or b"").decode(), ours)
        parent_ids.append(parent_id)
        messages.append(message)
    return parent_ids, messages
