"""The assignment, driven as a group of workers would drive it."""

from hypothesis import given, settings
from hypothesis import strategies as st

from processor.worker.assignment import Claim, assign

ON_DISK = 1000


class Group:
    """Every rebalance is checked against the rules that must always hold."""

    def __init__(self, partitions, standbys, names=""):
        self.partitions, self.standbys = partitions, standbys
        self.claims = {name: Claim() for name in names}
        self.generation = 0
        self.cold_starts = 0  # Partitions given to a new owner that had to restore them.

    def owners(self):
        return {number: name for name, claim in self.claims.items() for number in claim.share.owned}

    def rebalance(self):
        claims, self.generation = self.claims, self.generation + 1
        shares = assign(claims, self.partitions, self.standbys)
        staying = [name for name in claims if not claims[name].leaving] or list(claims)
        for number in range(self.partitions):
            [owner] = (name for name, share in shares.items() if number in share.owned)
            followers = {name for name, share in shares.items() if number in share.followed}
            caught_up = {name for name in staying if claims[name].behind.get(number) == 0}
            claimants = [name for name in claims if number in claims[name].share.owned]
            last = max(claimants, key=lambda name: claims[name].generation, default=None)
            wanted = min(self.standbys, len(staying) - 1)
            assert owner not in followers
            assert followers <= set(staying)
            assert wanted <= len(followers) <= 2 * wanted + 1
            assert len(followers & caught_up) >= min(wanted, len(caught_up - {owner}))
            assert (number in shares[owner].kept) == (owner == last)
            if claims[owner].behind.get(number) != 0:
                assert not caught_up
                assert last is None or claims[last].behind.get(number) != 0
                self.cold_starts += owner != last
        for name, share in shares.items():
            held = share.owned | share.followed
            behind = {number: lag if number in held else ON_DISK for number, lag in claims[name].behind.items()}
            claims[name] = Claim(self.generation, share, behind, claims[name].leaving)

    def catch_up(self, name):
        """Returns whether the worker then asks for a rebalance."""
        claim = self.claims[name]
        claim.behind |= dict.fromkeys(claim.share.owned | claim.share.followed, 0)
        return bool(claim.share.awaited)

    def settle(self):
        self.rebalance()
        for _ in range(2):
            if any([self.catch_up(name) for name in self.claims]):  # noqa: C419
                self.rebalance()
        assert not any(claim.share.awaited for claim in self.claims.values())
        return self

    def layout(self):
        return {name: (claim.share.owned, claim.share.followed) for name, claim in self.claims.items()}


EVENTS = st.tuples(
    st.sampled_from(["join", "join", "catch up", "lag", "leave", "die", "drop out", "grow"]), st.sampled_from("abcde")
)


@settings(max_examples=80, deadline=None)
@given(st.integers(1, 12), st.integers(0, 3), st.lists(EVENTS, max_size=20))
def test_any_history_ends_in_an_even_layout_that_stays(partitions, standbys, events):
    group, away = Group(partitions, standbys, "a"), {}
    for event, name in events:
        claim = group.claims.get(name)
        if claim is None:
            group.claims[name] = away.pop(name, Claim())
        elif event == "catch up":
            group.catch_up(name)
        elif event == "lag":
            claim.behind = dict.fromkeys(claim.behind, 5)
        elif event == "leave":
            claim.leaving = True
        elif event == "grow":
            group.partitions += 1
        elif event != "join" and len(group.claims) > 1:
            del group.claims[name]
            away[name] = claim if event == "drop out" else Claim(behind=dict.fromkeys(claim.behind, ON_DISK))
        group.rebalance()

    layout = group.settle().layout()
    staying = [name for name, claim in group.claims.items() if not claim.leaving] or list(layout)
    owned, followed = ([len(layout[name][kind]) for name in staying] for kind in (0, 1))
    assert sum(owned) == group.partitions
    assert max(owned) - min(owned) <= 1
    assert sum(followed) == group.partitions * min(standbys, len(staying) - 1)
    assert max(followed) - min(followed) <= 2
    for claim in group.claims.values():  # Standbys that fall behind under load move nothing.
        claim.behind |= dict.fromkeys(claim.share.followed, 5)
    group.rebalance()
    assert group.layout() == layout
    assert not any(claim.share.awaited for claim in group.claims.values())


@settings(max_examples=25, deadline=None)
@given(st.integers(1, 12), st.integers(0, 2), st.integers(2, 5), st.booleans())
def test_a_rolling_restart_never_waits_for_a_restore(partitions, standbys, workers, disks_kept):
    group = Group(partitions, standbys, "abcde"[:workers]).settle()
    group.cold_starts = 0
    for name in list(group.claims):
        group.claims[name].leaving = True
        left = group.settle().claims.pop(name)
        assert not left.share.owned
        group.rebalance()
        group.claims[name.upper()] = Claim(behind=dict.fromkeys(left.behind if disks_kept else (), ON_DISK))
        group.settle()
    assert group.cold_starts == 0


def test_a_newcomer_takes_its_share_only_once_it_has_caught_up_and_nothing_else_moves():
    group = Group(12, 1, "abc").settle()
    before = group.owners()
    group.claims["d"] = Claim()
    group.rebalance()
    assert group.owners() == before
    after = group.settle().owners()
    assert [owner for number, owner in after.items() if owner != before[number]] == ["d"] * 3


def test_a_dead_workers_partitions_go_to_their_standbys_at_once():
    group = Group(12, 1, "abcd").settle()
    group.cold_starts = 0
    del group.claims["b"]
    group.rebalance()
    assert group.cold_starts == 0


def test_restarted_workers_take_what_their_disks_hold():
    claims = {"a": Claim(behind={1: ON_DISK, 2: ON_DISK}), "b": Claim(behind={0: ON_DISK, 3: ON_DISK})}
    assert {name: share.owned for name, share in assign(claims, 4, 0).items()} == {"a": {1, 2}, "b": {0, 3}}
