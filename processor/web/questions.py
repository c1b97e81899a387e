"""What a worker asks the owner of some partitions, which may be itself, and how the owner answers."""

import msgspec
from msgspec import Struct

from processor.messages.encoding import encode_output
from processor.messages.lookups import ChildrenQuery, ChildStatus, ParentsQuery
from processor.messages.refusals import shown
from processor.state import leaves, lookups
from processor.state.ledger import Ledger
from processor.state.store import StoreError
from processor.web.errors import Incomplete, NotFound, Unavailable
from processor.web.vitals import Monitor
from processor.worker import Worker


class AboutParent(Struct, tag="parent"):
    """Its standing, or a page of its children."""

    parent_id: str
    children: ChildrenQuery | None = None


class AboutParents(Struct, tag="parents"):
    query: ParentsQuery
    now_ms: int


class AboutLeaves(Struct, tag="leaves"):
    status: ChildStatus
    visits: list[leaves.Visit]


class AboutVitals(Struct, tag="vitals"):
    pass


Topic = AboutParent | AboutParents | AboutLeaves | AboutVitals


class Question(Struct):
    app_id: str
    partitions: list[int]
    about: Topic


def answer(worker: Worker, monitor: Monitor, question: Question) -> bytes:
    """JSON, from this worker's own shards alone."""
    if question.app_id != worker.settings.app_id:  # An address can pass from one application's worker to another's.
        raise Unavailable("its address now belongs to another application")
    if isinstance(about := question.about, AboutVitals):
        return msgspec.json.encode(monitor.read())
    ledgers = [_ledger(worker, partition) for partition in question.partitions]
    try:
        if isinstance(about, AboutParents):
            stores = [ledger.store for ledger in ledgers]
            return msgspec.json.encode(lookups.parents(stores, about.query, about.now_ms, lookups.budget()))
        if isinstance(about, AboutLeaves):
            by_home = dict(zip(question.partitions, ledgers, strict=True))
            harvest = leaves.harvest(by_home, about.visits, about.status, lookups.budget())
            worker.memory.trim_derived()
            return msgspec.json.encode(harvest)
        for ledger in ledgers:
            if (parent := lookups.load(ledger.store, about.parent_id)) is None:
                continue
            found = (
                lookups.standing(ledger, about.parent_id, parent, lookups.budget())
                if about.children is None
                else lookups.children(ledger, about.parent_id, parent, about.children, lookups.budget())
            )
            worker.memory.trim_derived()
            return encode_output(found)
    except leaves.Gap as gap:
        raise Incomplete(f"the export cannot be complete: {gap}") from None
    except (StoreError, OSError) as error:
        raise Unavailable(f"the disk cannot be read ({error})") from None
    raise NotFound(f"no parent has the ID {shown(about.parent_id)}, as of the last commit")


def _ledger(worker: Worker, partition: int) -> Ledger:
    if (shard := worker.shards.leading.get(partition)) is None:
        raise Unavailable(f"partition {partition} is moving to another worker")
    if shard.leader is None:
        raise Unavailable(f"partition {partition} is being restored")
    return shard.leader.ledger
