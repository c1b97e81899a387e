"""A naive model of the documented rules. It imports nothing from the product, and keeps no counters.

Each message works on a deep copy of its parent, which replaces the parent unless the message is refused.
Records come in order of time, and all that one sets off happens before the next: there are no workers to be down.
"""

import copy
import json
from fractions import Fraction
from operator import attrgetter

from tests.unit.model_messages import (
    FIELDS,
    REPAIR,
    TERMS,
    WORDS,
    Refused,
    instant,
    need,
    read_amendment,
    read_entries,
    read_id,
    read_key,
    read_reason,
    read_repair,
    read_revision,
    read_terms,
)
from tests.unit.model_parent import FAILED, PASSED, WITH_ERRORS, Final, Parent

__all__ = ["DAY", "FAILED", "FIELDS", "PASSED", "WITH_ERRORS", "Model", "instant"]

DAY = 86_400_000
CLASH = "conflicting_registration"
# Where several apply, the first is given.
CODES = [
    *("too_large", "malformed", "unknown_parent", CLASH, "conflicting_result", "late"),
    *("expected_unknown", "levels_open", "unknown_child", "surplus_child"),
]
THRESHOLDS = {"min_successes", "threshold_percentage"}


class Model:
    """Appends to `outcomes`, `summaries` and `rejects`.

    `reached` notes which rules a log has used, so that a test can tell whether its logs are varied enough.
    """

    def __init__(self, percentage=100, timeout=None, retention=14 * DAY, parent_retention=400 * DAY):
        self.percentage, self.timeout = Fraction(percentage), timeout
        self.retention, self.parent_retention = retention, parent_retention
        self.clock = 0
        self.cause = None  # The time and the source of the record or the deadline at hand.
        self.parents = {}
        self.outcomes, self.summaries, self.rejects, self.roll_ups = [], [], [], []
        self.reached = set()
        self.has_raced = False  # Something crossed a cycle before it was cut. The rules leave open how far it gets.

    def send(self, key, value, now, source):
        self.pass_time(now)
        self.cause = now, source
        try:
            try:
                message = json.loads(value, parse_float=Fraction)
            except ValueError:
                raise Refused("malformed") from None
            need(type(message) is dict)
            message = {name: given for name, given in message.items() if given is not None}
            parent_id = read_id(message.pop("parent_id") if "parent_id" in message else read_key(key))
            for name in message.keys() - TERMS:
                need(name.lower().replace("_", "") not in {term.replace("_", "") for term in TERMS})
            self.apply(parent_id, message, now, source)
        except Refused as refusal:
            self.rejects.append((source, str(refusal)))
        self.pass_time(now)

    def advance(self, now):
        """Fires deadlines and ends retention."""
        self.clock = now
        self.pass_time(now)
        for parent in [parent for parent in self.parents.values() if not parent.is_open]:
            parent.forgotten = parent.retained_from + self.retention < now
            if parent.retained_from + self.parent_retention < now:
                if above := self.above(parent):
                    above.departed[parent.id] = self.totals(parent) or parent.counts()
                del self.parents[parent.id]
                self.reached.add("dropped parent")

    def standings(self):
        return {name: parent.standing(self.totals(parent)) for name, parent in self.parents.items()}

    # Levels.

    def above(self, parent):
        return self.parents.get(parent.terms.get("reports_to"))

    def below(self, parent):
        return [each for each in self.parents.values() if each.terms.get("reports_to") == parent.id]

    def all_below(self, parent):
        below = [child for child in self.below(parent) if not self.closes_a_cycle(child)]
        return [each for child in below for each in (child, *self.all_below(child))]

    def shares(self, parent):
        """What each parent directly below adds."""
        below = [each for each in self.below(parent) if not self.closes_a_cycle(each)]
        return parent.departed | {each.id: self.totals(each) or each.counts() for each in below}

    def totals(self, parent):
        shares = self.shares(parent)
        return parent.totals(shares) if shares or parent.counts_leaves else None

    def deliver(self, child):
        """Counts a decided parent as a child of the one above."""
        outcome = child.outcome
        message = {"child_id": child.id, "status": "success"}
        if outcome["outcome"] == FAILED:
            message |= {"status": "failure", "reason": outcome["reason"]}
        errors = outcome["outcome"] == WITH_ERRORS
        self.cause = max(child.decided_at, child.known_at), outcome["source"]
        try:
            self.apply(child.terms["reports_to"], message, *self.cause, errors)
            self.reached.add(f"roll-up of {outcome['outcome']}")
        except Refused as refusal:
            if (above := self.above(child)) and above.cancel_below:
                self.reached.add("roll-up to a cancelled parent")
            else:
                self.rejects.append((outcome["source"], str(refusal)))
                self.reached.add("refused roll-up")

    def closes_a_cycle(self, parent):
        path = [parent]
        while (above := self.above(path[-1])) and above not in path:
            path.append(above)
        return above is parent and parent is max(path, key=lambda each: (each.link[0], each.id))

    def cut_cycles(self):
        for parent in filter(self.closes_a_cycle, self.parents.values()):
            del parent.terms["reports_to"]
            self.rejects.append((parent.link[1], CLASH))
            self.reached.add("cycle")

    def settle(self):
        """Takes one step of what the last record or deadline has set off, if one is left."""
        is_cyclic = any(map(self.closes_a_cycle, self.parents.values()))
        if self.roll_ups:
            self.has_raced |= is_cyclic
            self.deliver(self.roll_ups.pop(0))
            return True
        for parent in self.parents.values():
            if (above := self.above(parent)) and (cancel := above.cancel_below) and not parent.cancel_below:
                self.reached.add("cancel from above" if parent.link[0] <= cancel.at else "joined a cancelled parent")
                cancel = cancel._replace(at=max(cancel.at, parent.link[0]), via=above.id)
                self.keep_waiting(parent, cancel.at)
                self.cancel(parent, cancel)
                self.has_raced |= is_cyclic
                return True
        self.cut_cycles()
        for parent in self.parents.values():
            if parent.closed_by and parent.is_open and not any(each.is_open for each in self.below(parent)):
                self.reached.add("summary released from below")
                self.finish(parent, "complete", *self.cause)
                return True
        return False

    # Time.

    def waits(self, parent):
        """A deadline from the setting waits for every deadline below."""
        is_timed = (each.is_open and each.deadline is not None for each in self.below(parent))
        return parent.is_open and "deadline" not in parent.terms and any(is_timed)

    def keep_waiting(self, parent, now):
        if parent and parent.is_open and "deadline" not in parent.terms and (parent.deadline or now) < now:
            parent.default_deadline = now
            self.reached.add("default deadline waits")

    def pass_time(self, now):
        """Fires the deadlines before now, one by one: by time, and from the bottom up."""
        while True:
            while self.settle():
                pass
            due = [p for p in self.parents.values() if p.is_open and p.deadline is not None and p.deadline < now]
            if not (due := [parent for parent in due if not self.waits(parent)]):
                return
            first = [each for each in due if each.deadline == min(other.deadline for other in due)]
            parent = min((each for each in first if set(first).isdisjoint(self.all_below(each))), key=attrgetter("id"))
            self.cause = parent.deadline, None
            self.close(parent, "deadline", *self.cause)

    # Messages.

    def apply(self, parent_id, message, now, source, errors_below=False):
        kind = message.pop("type", "result").strip().lower()
        need(kind == "result" or (kind in FIELDS and message.keys() <= FIELDS[kind]))
        status = WORDS.get(str(message.get("status")).strip().lower())
        repair = read_repair(kind, message, now, source) if FIELDS.get(kind, set()) >= REPAIR else None
        if kind == "result":
            need(status)
            message = {name: given for name, given in message.items() if name not in ("children", "metadata")}
            revision = read_revision(message.get("revision", 0))
            entries = [(read_id(message.get("child_id")), status, read_reason(message), revision)]
        else:
            need(kind != "resolve_remaining" or status in ("success", "failure"))
            entries = read_entries(message)
        if kind == "amend":
            amendment = read_revision(message.get("revision")), read_amendment(message, parent_id)
        terms = {} if repair else read_terms(message, parent_id, now)

        known = self.parents.get(parent_id)
        need(known or not (kind == "amend" or (repair and message.get("must_exist"))), "unknown_parent")
        self.keep_waiting(known, now)
        parent = copy.deepcopy(known) or Parent(parent_id, None if self.timeout is None else now + self.timeout)
        refused = self.set_terms(parent, dict(terms), now)
        for entry in entries:
            try:
                if self.count(parent, *entry, now) and errors_below:
                    parent.errors_below = True
            except Refused as refusal:
                refused.append(str(refusal))
        if kind == "resolve_remaining":
            refused += self.resolve(parent, status, repair)
        if kind == "amend":
            self.amend(parent, *amendment, repair)
        if refused:
            need(kind == "results", min(refused, key=CODES.index))
            need(known or parent.results, refused[0])
            self.rejects.append((source, refused[0]))
            self.reached.add("results refused in part")

        self.parents[parent_id] = parent
        self.reached |= {kind, *terms}
        if not known or parent.counts() != known.counts():
            parent.moved_at = max(parent.moved_at, now)
        if parent.deadline is not None and parent.deadline < now and parent.deadline != (known and known.deadline):
            parent.known_at = now
        if "reports_to" in parent.terms and not (known and "reports_to" in known.terms):
            parent.link, parent.moved_at = (now, source), now
            if parent.outcome:
                parent.known_at = now
                self.roll_ups.append(parent)
                self.reached.add("reports_to after the outcome")
        if kind == "cancel":
            self.cancel(parent, repair)
        elif parent.leaves_below_open and parent.closed_by and parent.is_open:
            self.finish(parent, "complete", now, source)
        elif not parent.closed_by:
            self.check(parent, now, source)

    def set_terms(self, parent, terms, now):
        """Raises on a contradiction. Returns the codes that rank lower."""
        for name, value in parent.replaced:
            if terms.get(name) == value:
                del terms[name]
                self.reached.add(f"replaced {name} repeated")
        timeout, deadline = terms.pop("timeout_seconds", None), terms.pop("deadline", None)
        declared = list(dict.fromkeys(parent.declared + terms.pop("children", [])))
        need(all(parent.terms.get(name, given) == given for name, given in terms.items()), CLASH)
        merged = parent.terms | terms
        need(not merged.keys() >= THRESHOLDS, CLASH)
        need(not (declared and "numbered_from" in merged), CLASH)
        extends = None not in (deadline, parent.deadline) and deadline > parent.deadline
        if parent.closed_by or parent.over(now):
            if "reports_to" in terms:
                parent.terms["reports_to"] = terms["reports_to"]
            if extends and parent.is_open and not parent.over(now):
                parent.terms["deadline"] = deadline
            return ["late"] if extends and parent.closed_by != "complete" else []

        if extends:
            self.reached.add("extension")
        if extends or ("deadline" not in merged and (deadline, timeout) != (None, None)):
            merged["deadline"] = timeout if deadline is None else deadline
        parent.terms, parent.declared = merged, declared
        self.fix_terms(parent)
        return []

    def fix_terms(self, parent):
        if parent.expected is not None:
            parent.terms.setdefault("decide", "early")
            parent.terms.setdefault("count", "children")
            if "min_successes" not in parent.terms:
                parent.terms.setdefault("threshold_percentage", self.percentage)
        need(parent.fits(), CLASH)

    def count(self, parent, child, status, reason, revision, now):
        """Whether the result is the child's first."""
        child = read_id(child)
        if parent.forgotten:
            self.reached.add("result for forgotten children")
            raise Refused("late")
        if status == "pending":
            return False
        standing = parent.results.get(child, None if parent.is_stranger(child) else parent.rest)
        if standing and revision <= standing.revision:
            need(revision < standing.revision or standing.status == status, "conflicting_result")
            self.reached.add("duplicate" if revision == standing.revision else "lower revision")
            return False
        need(standing or not parent.over(now), "late")
        need(not parent.is_stranger(child), "unknown_child")
        need(not parent.overflows(child), "surplus_child")
        if standing:
            self.reached.add("correction" if parent.is_open else "correction after the summary")
            self.reached |= {"correction of a resolved child"} if child not in parent.results else set()
        if (child, status) not in parent.given:
            parent.given.append((child, status))
        parent.results[child] = Final(status, reason, revision)
        return not standing

    # Repairs.

    def resolve(self, parent, status, repair):
        """Returns the codes that refuse it."""
        refusals = {
            "late": parent.forgotten or (parent.over(repair.at) and parent.closed_by != "complete"),
            "expected_unknown": parent.expected is None,
            "levels_open": repair.below and not parent.closed_by and not all(p.outcome for p in self.all_below(parent)),
        }
        if not parent.closed_by:
            parent.rest, parent.settled_by = Final(status, repair.reason, 0), repair
        if not parent.closed_by or (parent.is_open and not repair.below):
            parent.leaves_below_open = not repair.below
            parent.note(repair)
        return [code for code, applies in refusals.items() if applies]

    def cancel(self, parent, repair):
        goes_down, closes = repair.below and not parent.cancel_below, parent.is_open and not parent.over(repair.at)
        if goes_down:
            parent.cancel_below = repair
        if closes or (goes_down and self.shares(parent)):
            parent.note(repair)
        if closes:
            parent.settled_by = parent.settled_by or repair
            self.close(parent, "cancelled", repair.at, repair.source)

    def amend(self, parent, revision, amendment, repair):
        if parent.amendment and revision <= parent.amendment[0]:
            need(revision < parent.amendment[0] or amendment == parent.amendment[1], CLASH)
            self.reached.add("amend repeated")
            return
        terms = {name: amendment[name] for name in amendment.keys() & {"expected", *THRESHOLDS}}
        need(parent.is_open and not parent.over(repair.at) and not (terms and parent.outcome), "late")
        need(not parent.closed_by or terms.get("expected", parent.expected) == parent.expected, "late")
        need("extend_ms" not in amendment or parent.deadline is not None, CLASH)
        before = dict(parent.terms)
        for name in THRESHOLDS if terms.keys() & THRESHOLDS else ():
            parent.terms.pop(name, None)
        parent.terms |= terms
        self.fix_terms(parent)
        changes = {name: [before.get(name), parent.terms.get(name)] for name in {"expected", *THRESHOLDS}}
        changes = {name: pair for name, pair in changes.items() if pair[0] != pair[1]}
        parent.replaced |= {(name, old) for name, (old, _) in changes.items() if old is not None}
        parent.amendment = revision, amendment
        self.reached |= {f"amended {name}" for name in changes}

        was = parent.deadline
        deadline = was + amendment["extend_ms"] if "extend_ms" in amendment else amendment.get("deadline", was)
        if deadline == was and "deadline" in amendment:
            parent.terms["deadline"] = deadline
        if deadline != was:
            changes |= self.move_deadline(parent, deadline, "deadline" in amendment)
            for each in self.all_below(parent) if repair.below and was is not None else ():
                if each.is_open and each.deadline is not None:
                    self.keep_waiting(each, repair.at)
                    moved = self.move_deadline(each, each.deadline + deadline - was)
                    if each.deadline < repair.at <= deadline:  # Else the levels fire in turn, as if it had been known.
                        each.known_at = repair.at
                    each.note(repair._replace(via=each.terms["reports_to"]), **moved)
                    self.reached.add("deadline below moved " + ("later" if deadline > was else "earlier"))
        parent.note(repair, **changes)

    def move_deadline(self, parent, deadline, is_named=False):
        """One from the setting stays that, unless the amend names an instant."""
        was = parent.deadline
        if is_named or "deadline" in parent.terms:
            parent.terms["deadline"] = deadline
        else:
            parent.default_deadline = deadline
        if was is not None:
            parent.replaced.add(("deadline", was))
        return {"deadline": [was and instant(was), instant(deadline)]}

    # Outcomes and summaries.

    def check(self, parent, now, source):
        if parent.counts()["pending"] == 0:
            self.close(parent, "complete", now, source)
        elif parent.terms.get("decide") == "early" and not parent.counts_leaves and (verdict := parent.verdict(None)):
            self.decide(parent, *verdict, now, source, None)

    def decide(self, parent, outcome, reason, now, source, totals):
        if parent.outcome:
            return
        parent.decided_at = now
        parent.outcome = {"outcome": outcome, "reason": reason, "decided_at": instant(now), "source": source}
        self.outcomes.append({"id": f"outcome/{parent.id}", **parent.fields(totals)})
        self.reached |= {f"leaves give {outcome}"} if parent.counts_leaves else set()
        if "reports_to" in parent.terms:
            self.roll_ups.append(parent)

    def close(self, parent, cause, now, source):
        if parent.closed_by:
            self.reached.add(f"summary released as {cause}")
        else:
            parent.closed_by, parent.closed_at = cause, now
        if cause != "complete" or parent.leaves_below_open or not any(each.is_open for each in self.below(parent)):
            self.finish(parent, cause, now, source)
        elif not parent.counts_leaves:
            self.decide(parent, *parent.verdict(None), now, source, self.totals(parent))

    def finish(self, parent, cause, now, source):
        """Writes the summary, and the outcome if there is none yet."""
        totals = self.totals(parent)
        verdict = parent.verdict(totals)
        if cause == "cancelled":
            verdict = FAILED, "cancelled"
        elif not verdict:
            verdict = FAILED, "deadline" if cause == "deadline" else "threshold_unreachable"
        elif verdict[0] != FAILED and cause == "deadline":
            verdict = WITH_ERRORS, "deadline"
        if parent.counts_leaves and cause == "complete":
            now = max([now, parent.closed_at, *(each.moved_at for each in self.all_below(parent))])
        self.decide(parent, *verdict, now, source, totals)
        if parent.deadline is not None:
            above = self.above(parent)
            self.keep_waiting(above if above and self.waits(above) else None, max(now, parent.known_at))
        parent.is_open, parent.retained_from = False, self.clock
        parent.moved_at = max(parent.moved_at, now, parent.known_at)
        self.summaries.append(parent.summary(totals))
