"""Faults on standbys and failover. Each lands while an owner's transaction stands still."""

import time
from contextlib import suppress

from tests.faults.faults import Missed, wait_or_miss
from tests.faults.trial import SESSION_TIMEOUT_SECONDS
from tests.support import wait_until

TAKEOVER_SECONDS = 2 * SESSION_TIMEOUT_SECONDS


def _others(strike):
    return [member for member in strike.trial.fleet.members if member is not strike.member]


def _standby(strike, transactional_id):
    """A worker under no other fault that stands by for the partition, and has caught up."""
    caught_up = f'threshold_standby_caught_up{{partition="{transactional_id.rpartition("-")[2]}"}} 1'
    for member in _others(strike):
        with suppress(OSError):
            if not member.busy.locked() and caught_up in member.worker.get("/metrics")[1]:
                return member
    raise Missed


def _commits(members, transactional_id):
    return sum(member.proxy.commits[transactional_id] for member in members)


def _wait_for_takeover(strike, transactional_id):
    """Other faults may keep every heir away, so it does not wait for ever."""
    before = _commits(_others(strike), transactional_id)
    with suppress(TimeoutError):
        wait_until(lambda: _commits(_others(strike), transactional_id) > before, timeout=TAKEOVER_SECONDS)


def kill_standby(strike):
    """It dies before the commit can reach it, or as it does."""
    with strike.mid_commit() as transactional_id:
        standby = _standby(strike, transactional_id)
        if not standby.busy.acquire(timeout=0.1):
            raise Missed
        if early := strike.rng.random() < 0.5:
            standby.kill()
    if not early:
        time.sleep(strike.rng.uniform(0, 0.05))
        standby.kill()
    standby.start()
    standby.busy.release()


def promote_standby(strike):
    """The owner dies, and stays away until its standby has committed."""
    with strike.mid_commit() as transactional_id:
        _standby(strike, transactional_id)
        strike.member.kill()
    _wait_for_takeover(strike, transactional_id)
    strike.member.start()


def wrong_suspicion(strike):
    """The owner looks dead to the others until one has it removed. Then it goes on with its transaction."""

    def removals():
        return sum(
            member.worker.log().count(f"Removed the worker at {strike.member.relay.url}") for member in _others(strike)
        )

    before = removals()
    with strike.mid_commit():
        strike.member.worker.pause()
        strike.member.hide()
        try:
            wait_or_miss(lambda: removals() > before, SESSION_TIMEOUT_SECONDS - 1)
        finally:
            strike.member.worker.resume()


def evict(strike):
    """The group is told that an owner in good health has left."""
    with strike.mid_commit():
        if not strike.member.proxy.leave_group():
            raise Missed
        time.sleep(strike.rng.uniform(0, 1.5))
