"""Going through every parent that reports to another, so that it tells that one how it stands.

Format 1 kept nothing about the levels below, so this is its migration. It also mends a loss of routed records.
How far it has come is part of the position: it goes on after any crash, and deadlines wait until it is done.
"""

from itertools import islice

from processor.state import keys
from processor.state.ledger import Ledger

PARENTS_PER_STEP = 512


def step(ledger: Ledger) -> bool:
    """Take one step, with no commit in flight. False if there is nothing to do."""
    position = ledger.position
    if position.retell_from is None:
        return False
    found = [key for key, _ in islice(ledger.store.scan(keys.BELOW, position.retell_from), PARENTS_PER_STEP)]
    parent_ids = list(map(keys.lower_of, found))
    ledger.load(parent_ids)
    for parent_id in parent_ids:
        ledger.engine.retell(parent_id, position.retell_outcomes and not ledger.parents[parent_id].forgotten)
    if found:
        position.retell_from = found[-1] + b"\0"
    else:
        position.retell_from, position.retell_outcomes = None, False
    return True
