"""The words that say how a child ended."""

from collections.abc import Iterable
from typing import Final, Literal

from processor.messages.refusals import Code, Refusal, shown

Status = Literal["success", "failure", "pending"]
SUCCESS: Final = "success"
FAILURE: Final = "failure"
PENDING: Final = "pending"

_BUILT_IN: dict[str, Status] = {
    "success": SUCCESS,
    "succeeded": SUCCESS,
    "failure": FAILURE,
    "failed": FAILURE,
    "pending": PENDING,
}


def _iso20022(accepted: Status) -> dict[str, Status]:
    # PART is left out: it describes a group, never one payment.
    groups: dict[tuple[str, ...], Status] = {
        ("acsc", "accc"): SUCCESS,
        ("accp", "acsp", "acwc", "acfc", "acpd"): accepted,
        ("rcvd", "actc", "patc", "pdng", "acwp", "blck"): PENDING,
        ("rcvc", "rvcm", "rvmc", "rvna", "rvnc", "rvnm"): PENDING,  # A check of the payee, which comes before payment.
        ("rjct", "canc"): FAILURE,
    }
    return {code: status for codes, status in groups.items() for code in codes}


PRESETS = {"iso20022-accepted": _iso20022(SUCCESS), "iso20022-settled": _iso20022(PENDING)}


def status_words(
    preset: str | None = None, success: Iterable[str] = (), failure: Iterable[str] = (), pending: Iterable[str] = ()
) -> dict[str, Status]:
    """Each known word, in its common spellings. A user's word overrides the preset, but not a built-in word."""
    words = dict(PRESETS[preset]) if preset else {}
    words |= {word.lower(): SUCCESS for word in success}
    words |= {word.lower(): FAILURE for word in failure}
    words |= {word.lower(): PENDING for word in pending}
    words |= _BUILT_IN
    return words | {word.upper(): status for word, status in words.items()}


def status_of(word: str, words: dict[str, Status]) -> Status:
    if status := words.get(word.strip().lower()):
        return status
    raise Refusal(
        Code.MALFORMED,
        f"status is {shown(word)}; use success, failure or pending, or map the word with "
        "THRESHOLD_SUCCESS_WORDS, THRESHOLD_FAILURE_WORDS or THRESHOLD_PENDING_WORDS",
    )
