"""A caller's arguments as the three repairs, for the client and the commands alike."""

from collections.abc import Iterable
from datetime import datetime
from decimal import Decimal
from typing import Any, TypedDict, Unpack

from processor.client.packing import Failures, entries, finite_seconds, id_text, instant_text, percentage
from processor.messages import limits
from processor.messages.inputs import Amend, Cancel, Id, Reason, ResolveRemaining, kept_reason


class Shared(TypedDict, total=False):
    reason: Reason
    by: Reason
    must_exist: bool
    below: bool


def cancel(parent_id: Id, **shared: Unpack[Shared]) -> Cancel:
    return Cancel(**_fields(parent_id, **shared))


def resolve(
    parent_id: Id, status: str, succeeded: Iterable[Id], failed: Failures, **shared: Unpack[Shared]
) -> ResolveRemaining:
    return ResolveRemaining(
        **_fields(parent_id, **shared),
        status=status,
        succeeded=list(entries(succeeded, "succeeded")) or None,
        failed=list(entries(failed, "failed")) or None,
    )


def amend(
    parent_id: Id,
    revision: int,
    *,
    expected: int | None,
    threshold_percentage: Decimal | float | None,
    min_successes: int | None,
    deadline: datetime | None,
    extend_seconds: float | None,
    **shared: Unpack[Shared],
) -> Amend:
    return Amend(
        **_fields(parent_id, **shared),
        revision=revision,
        expected=expected,
        threshold_percentage=percentage(threshold_percentage),
        min_successes=min_successes,
        deadline=instant_text(deadline),
        extend_seconds=finite_seconds(extend_seconds, "extend_seconds"),
    )


def _fields(
    parent_id: Id, reason: Reason = None, by: Reason = None, must_exist: bool = False, below: bool = True
) -> dict[str, Any]:
    """Defaults are left out, since a worker of an earlier release refuses a field that it does not know."""
    for name, switch in (("must_exist", must_exist), ("below", below)):
        if not isinstance(switch, bool):
            raise TypeError(f"{name} is {type(switch).__name__}; use True or False")
    return {
        "parent_id": id_text(parent_id, "parent_id"),
        "reason": kept_reason(reason),
        "by": kept_reason(by, limits.BY_CHARACTERS),
        "must_exist": must_exist or None,
        "below": None if below else False,
    }
