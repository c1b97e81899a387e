"""Who owns each partition and who stands by for it, in the manner of Kafka's KIP-441. No I/O and no clock.

1. The goal is an even layout over the workers that stay. It changes only when they or the partitions do.
2. A partition moves only to a replica that has caught up. Until then its owner works on, and the goal's workers follow.
3. With no such replica and no working owner, it goes to the replica that is least behind.
4. A standby that the goal drops is kept until its successor has caught up.
5. A worker asks for the next rebalance when a replica that is `awaited` has caught up.
"""

import math
from collections.abc import Callable, Mapping

from msgspec import Struct, field

Layout = dict[str, set[int]]  # Partitions by worker.
Behind = Callable[[str, int], float]


class Share(Struct):
    """What one worker is to hold."""

    owned: set[int] = field(default_factory=set)
    followed: set[int] = field(default_factory=set)
    kept: set[int] = field(default_factory=set)  # Owned, and by nobody else since the share that it claimed.
    awaited: set[int] = field(default_factory=set)
    goal_owned: set[int] = field(default_factory=set)
    goal_followed: set[int] = field(default_factory=set)


class Claim(Struct):
    """What a worker brings to a rebalance. The group's leader remembers nothing."""

    generation: int = 0
    share: Share = field(default_factory=Share)  # As of that generation.
    behind: dict[int, int] = {}  # For each replica that it has: 0 once caught up, and else the less the better.
    leaving: bool = False


def assign(claims: Mapping[str, Claim], partitions: int, standbys: int) -> dict[str, Share]:
    def behind(worker: str, partition: int) -> float:
        return claims[worker].behind.get(partition, math.inf)

    # A worker that was out of the group claims what has since gone to others, so the newest claim counts.
    workers = sorted(claims, key=lambda worker: (-claims[worker].generation, worker))
    staying = [worker for worker in workers if not claims[worker].leaving] or workers
    standbys = min(standbys, len(staying) - 1)
    numbers = range(partitions)
    before = {number: worker for worker in reversed(workers) for number in claims[worker].share.owned}
    goal_owned = _spread(
        {worker: claims[worker].share.goal_owned for worker in staying},
        {worker: set() for worker in staying},
        numbers,
        1,
        behind,
    )
    goal_followed = _spread(
        {worker: claims[worker].share.goal_followed for worker in staying}, goal_owned, numbers, standbys, behind
    )

    shares = {
        worker: Share(goal_owned=goal_owned.get(worker, set()), goal_followed=goal_followed.get(worker, set()))
        for worker in workers
    }
    for number in numbers:
        [goal] = (worker for worker in staying if number in goal_owned[worker])
        wanted = [goal, *(worker for worker in staying if number in goal_followed[worker])]
        caught_up = [worker for worker in staying if not behind(worker, number)]
        last = before.get(number)
        if goal in caught_up:
            owner = goal
        elif last in (caught_up or staying) or (last is not None and not caught_up and not behind(last, number)):
            owner = last
        else:
            owner = min(staying, key=lambda each: (behind(each, number), each != goal, len(shares[each].owned)))
        shares[owner].owned.add(number)
        if owner == last:
            shares[owner].kept.add(number)

        followers = [worker for worker in wanted if worker != owner]
        cold = [worker for worker in followers if worker not in caught_up]
        lacking = max(0, standbys - len(followers) + len(cold))
        spares = [worker for worker in caught_up if worker != owner and worker not in wanted][:lacking]
        for worker in followers + spares:
            shares[worker].followed.add(number)
        if owner != goal or spares or behind(owner, number):
            for worker in cold:
                shares[worker].awaited.add(number)
    return shares


def _spread(before: Layout, barred: Layout, numbers: range, copies: int, behind: Behind) -> Layout:
    """So many workers for each partition, evenly, with few changes, and where there is least to restore."""
    layout: Layout = {worker: set() for worker in before}
    lacking = []
    for number in numbers:
        holders = [worker for worker in layout if number in before[worker] and number not in barred[worker]][:copies]
        lacking += [number] * (copies - len(holders))
        for worker in holders:
            layout[worker].add(number)
    for number in lacking:
        free = (worker for worker in layout if number not in layout[worker] and number not in barred[worker])
        layout[min(free, key=lambda worker: (behind(worker, number), len(layout[worker])))].add(number)
    while _move_one(layout, barred, behind):
        pass
    return layout


def _move_one(layout: Layout, barred: Layout, behind: Behind) -> bool:
    """Move a partition to a worker that has at least two fewer, if there is such a move."""
    by_load = sorted(layout, key=lambda worker: len(layout[worker]))
    for taker in by_load:
        for giver in reversed(by_load):
            if len(layout[giver]) - len(layout[taker]) < 2:
                break
            if movable := layout[giver] - layout[taker] - barred[taker]:
                number = min(movable, key=lambda each: (behind(taker, each), -behind(giver, each), each))
                layout[giver].remove(number)
                layout[taker].add(number)
                return True
    return False
