"""Turn an ISO 20022 payment file (pain.001, pain.008) and a report on it (pain.002, pacs.002, pacs.004) into messages.

python iso20022.py acme/0001 --original pain001.xml --report pain002.xml | threshold replay -
"""

import argparse
import json
import sys
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any
from xml.etree.ElementTree import Element, ParseError, SubElement

from defusedxml.ElementTree import parse

from processor.messages.limits import REASON_CHARACTERS
from processor.messages.statuses import FAILURE, PENDING, PRESETS, SUCCESS, Status

Message = dict[str, Any]
LIST_BYTES = 500_000  # Well within a record.
# An acceptance has revision 0. So a reject or a return corrects it, in whatever order the reports are sent.
FAILURE_REVISION = 1


@dataclass
class Group:
    """A file or a batch: what the original and the report say about its transactions."""

    size: int | None = None
    children: list[str] = field(default_factory=list)  # Only the original has them all.
    # The child that each of the original's IDs stands for, or None where several share it.
    by_id: dict[tuple[str, str], str | None] = field(default_factory=dict)
    results: dict[str, tuple[Status, str | None]] = field(default_factory=dict)
    unidentified: list[Status] = field(default_factory=list)  # Of lines that could be about several transactions.
    code: str | None = None
    reason: str | None = None
    rest: Status = PENDING  # Of the transactions that the report does not list.


def find(element: Element, path: str) -> list[Element]:
    """Banks use their own namespaces, or none, so any will do."""
    return element.findall("/".join(step if step in ("", ".") else "{*}" + step for step in path.split("/")))


def text(element: Element, path: str) -> str | None:
    return next((found.text.strip() for found in find(element, path) if found.text and found.text.strip()), None)


def ids_of(element: Element, prefix: str) -> list[tuple[str, str]]:
    """A transaction's IDs, the best first. The instruction ID is optional, and repeats in real reports."""
    found = ((tag, text(element, prefix + tag)) for tag in ("EndToEndId", "InstrId", "UETR"))
    return [(tag, value) for tag, value in found if value and value.upper() != "NOTPROVIDED"]


def reason_of(element: Element) -> str | None:
    """The bank's codes, with its own text where a code says nothing."""
    reasons = []
    for reason in find(element, "StsRsnInf") + find(element, "RtrRsnInf"):
        code = text(reason, "Rsn/Cd")
        words = " ".join(word for line in find(reason, "AddtlInf") for word in (line.text or "").split())
        parts = [code] if code and code != "NARR" else [code or text(reason, "Rsn/Prtry"), words]
        reasons.append(": ".join(filter(None, parts)))
    return "; ".join(filter(None, reasons))[:REASON_CHARACTERS] or None


def name_children(payments: list[Element]) -> Group:
    """Each has its best ID for a name, or its position if it has none or shares it."""
    ids = [ids_of(payment, "") for payment in payments]
    uses = Counter(own[0][1] for own in ids if own)
    batch = Group(len(ids))
    for position, own in enumerate(ids, 1):
        child = own[0][1] if own and uses[own[0][1]] == 1 else f"position-{position}"
        batch.children.append(child)
        for each in own:
            batch.by_id[each] = None if each in batch.by_id else child
    return batch


def child_of(line: Element, group: Group, name: str) -> str | None:
    """None if the line could be about several transactions."""
    ids = ids_of(line, "Orgnl")
    if not ids:
        return None
    if not group.children:
        child: str | None = ids[0][1]
    else:
        child = next(filter(None, map(group.by_id.get, ids)), None)
    if child in group.results or (group.children and ids[0] not in group.by_id):
        raise ValueError(f"{name} reports on {ids[0][1]!r}, which does not identify one of its transactions")
    return child


def set_size(group: Group, stated: str | None, name: str) -> None:
    # A bank that cannot read a file reports 0 transactions, and 0 of 0 would pass.
    if stated and int(stated):
        if group.size not in (None, int(stated)):
            raise ValueError(f"{name} is said to have {stated} transactions, but holds {group.size}")
        group.size = int(stated)


def read_original(root: Element) -> tuple[str, Group, dict[str, Group]]:
    batches: dict[str, Group] = {}
    for element in find(root, ".//PmtInf"):
        name = text(element, "PmtInfId")
        batch = name_children(find(element, ".//PmtId"))
        if not name or name in batches or not batch.size or len(set(batch.children)) < batch.size:
            raise ValueError(f"batch {name!r} needs an ID of its own, and transactions that can be told apart")
        batches[name] = batch
        set_size(batches[name], text(element, "NbOfTxs"), f"batch {name!r}")
    if not (message_id := text(root, ".//GrpHdr/MsgId")) or not batches:
        raise ValueError("the original is not a pain.001 or pain.008 file")
    file = Group(sum(batch.size or 0 for batch in batches.values()))
    set_size(file, text(root, ".//GrpHdr/NbOfTxs"), "the file")
    return message_id, file, batches


def read_status(element: Element, group: Group, name: str, above: Group, words: dict[str, Status]) -> None:
    def status(code: str | None) -> Status:
        if code and code.lower() not in words:
            raise ValueError(f"{name} has the unknown status {code!r}")
        return words[code.lower()] if code else PENDING

    set_size(group, text(element, "OrgnlNbOfTxs"), name)
    group.code = text(element, "PmtInfSts") or text(element, "GrpSts")
    group.reason = reason_of(element) or above.reason
    stated_totals = find(element, "NbOfTxsPerSts")
    for line in find(element, "TxInfAndSts"):
        # Where only the list tells the rejected from the rest, a line with no status must not count as accepted.
        if (code := text(line, "TxSts")) or (group.code == "PART" and not stated_totals):
            if child := child_of(line, group, name):
                group.results[child] = status(code), reason_of(line)
            else:
                group.unidentified.append(status(code))
                group.reason = group.reason or reason_of(line)

    listed = Counter(status for status, _ in group.results.values())
    totals: Counter[Status] = Counter()
    for total in stated_totals:
        totals[status(text(total, "DtldSts"))] += int(text(total, "DtldNbOfTxs") or 0)
    if totals:
        unlisted = list(totals - listed)
        group.rest = unlisted[0] if len(unlisted) == 1 and totals.total() == group.size else PENDING
    elif group.code == "PART":
        only_rejects = set(listed) == {FAILURE} and not group.unidentified
        group.rest = status("ACCP") if only_rejects else PENDING
    else:
        group.rest = status(group.code) if group.code else above.rest


def place_unidentified(group: Group, name: str) -> None:
    """Such lines can be counted only if it makes no difference which transactions they are about."""
    statuses = set(group.unidentified)
    if statuses == {PENDING} or (len(statuses) == 1 and len(group.unidentified) + len(group.results) == group.size):
        group.rest = statuses.pop()
    elif statuses - {group.rest}:
        raise ValueError(f"{name} reports on a transaction with no ID of its own; give each an EndToEndId or InstrId")


def interbank_lines(report: Element) -> list[Element]:
    """The lines of a pacs.002 or pacs.004, which have no batches. A return reads as a reject."""
    returns = find(report, ".//PmtRtr/TxInf")
    if find(report, ".//PmtRtr") and not returns:
        raise ValueError("the return lists no transactions")
    for line in returns:
        line.tag = "TxInfAndSts"
        SubElement(line, "TxSts").text = "RJCT"
    return returns + find(report, ".//FIToFIPmtStsRpt/TxInfAndSts")


def into_batches(lines: list[Element], batches: dict[str, Group]) -> list[Element]:
    """The lines as a pain.002 would have them: each under the batch that holds its transaction."""
    elements: dict[str, Element] = {}
    for line in lines:
        ids = ids_of(line, "Orgnl")
        names = [name for name, batch in batches.items() if ids and ids[0] in batch.by_id]
        if len(names) != 1:
            raise ValueError(f"the report is about a transaction that {len(names)} of the original's batches have")
        if names[0] not in elements:
            elements[names[0]] = Element("")
            SubElement(elements[names[0]], "OrgnlPmtInfId").text = names[0]
        elements[names[0]].append(line)
    return list(elements.values())


def read(
    original: Element | None, report: Element | None, words: dict[str, Status]
) -> tuple[str, Group, dict[str, Group]]:
    message_id, file, batches = read_original(original) if original is not None else ("", Group(), {})
    if report is None:
        return message_id, file, batches
    named = {(element.text or "").strip() for element in find(report, ".//OrgnlMsgId")} - {""}
    if len(named) != 1 or (message_id and named != {message_id}):
        wanted = f"the original, {message_id!r}" if message_id else "one original"
        raise ValueError(f"the report must name {wanted}, but names {sorted(named)}: it cannot be tied to a parent")
    header = Element("")
    header.extend(part for group in find(report, ".//OrgnlGrpInfAndSts") for part in group)
    reported_batches = find(report, ".//OrgnlPmtInfAndSts")
    if batches:
        reported_batches += into_batches(interbank_lines(report), batches)
    else:
        header.extend(interbank_lines(report))
    read_status(header, file, "the file", Group(), words)
    place_unidentified(file, "the file")
    for batch in batches.values():
        batch.rest, batch.reason = file.rest, file.reason
    for element in reported_batches:
        name = text(element, "OrgnlPmtInfId") or ""
        if not name or (message_id and name not in batches):
            raise ValueError(f"the report is about batch {name!r}, which the original does not have")
        read_status(element, batches.setdefault(name, Group()), f"batch {name!r}", file, words)
    for name, batch in batches.items():
        place_unidentified(batch, f"batch {name!r}")
        if batch.rest is not PENDING:
            rest = batch.rest, batch.reason if batch.rest is FAILURE else None
            batch.results |= {child: rest for child in batch.children if child not in batch.results}
    return named.pop(), file, batches


def flatten(file: Group, batches: dict[str, Group]) -> None:
    """Make each transaction a child of the file itself."""
    for name, batch in batches.items():
        file.children += [f"{name}/{child}" for child in batch.children]
        if batch.rest is not PENDING:
            unlisted = range((batch.size or 0) - len(batch.results))
            file.results |= {f"{name}/unlisted-{n}": (batch.rest, batch.reason) for n in unlisted}
        file.results |= {f"{name}/{child}": result for child, result in batch.results.items()}
    if any(batch.rest is PENDING or (not batch.size and batch.rest is not file.rest) for batch in batches.values()):
        file.rest = PENDING


def is_lost(group: Group, percentage: float) -> bool:
    """Whether the bank's verdict alone settles a group whose size is unknown."""
    return group.rest is FAILURE or (percentage == 100 and group.code in ("PART", "RJCT"))


def parts(entries: list[str]) -> list[list[str]]:
    """The entries in as few lists as fit a record each, and at least one."""
    found: list[list[str]] = [[]]
    size = 0
    for entry in entries:
        if size > LIST_BYTES:
            found.append([])
            size = 0
        found[-1].append(entry)
        size += len(json.dumps(entry)) + len(", ")
    return found


def register(parent_id: str, group: Group, percentage: float, above: str | None = None) -> Iterator[Message]:
    terms = {"expected": group.size, "threshold_percentage": percentage, "reports_to": above}
    for children in parts(group.children):
        yield {"type": "register", "parent_id": parent_id, **terms, "children": children}


def settle(parent_id: str, group: Group, lost: bool) -> Iterator[Message]:
    # Failures go first, so that an early pass does not leave them out. Only a single result can carry a revision.
    for child, (status, reason) in group.results.items():
        if status is FAILURE:
            correction = {"reason": reason, "revision": FAILURE_REVISION}
            yield {"parent_id": parent_id, "child_id": child, "status": status, **correction}
    for part in parts([child for child, (status, _) in group.results.items() if status is SUCCESS]):
        if part:
            yield {"type": "results", "parent_id": parent_id, "succeeded": part}
    if group.size and PENDING not in {group.rest, *(status for status, _ in group.results.values())}:
        yield {"type": "resolve_remaining", "parent_id": parent_id, "status": group.rest, "reason": group.reason}
    if not group.size and lost:
        yield {"type": "cancel", "parent_id": parent_id, "reason": group.reason or group.code}


def messages(file_id: str, file: Group, batches: dict[str, Group], percentage: float, count: str) -> Iterator[Message]:
    lost = is_lost(file, percentage) or (percentage == 100 and any(is_lost(b, percentage) for b in batches.values()))
    if count == "transactions" or not batches:
        flatten(file, batches)
        yield from register(file_id, file, percentage)
        yield from settle(file_id, file, lost)
        return
    # A report may leave batches out. Only if their sizes add up to the file's are they all there.
    whole = all(b.size for b in batches.values()) and file.size == sum(b.size or 0 for b in batches.values())
    yield from register(file_id, Group(len(batches) if whole else None), percentage)
    above = None if lost and not whole else file_id  # A roll-up would reach a cancelled file too late.
    for name, batch in batches.items():
        yield from register(f"{file_id}/{name}", batch, percentage, above)
        yield from settle(f"{file_id}/{name}", batch, is_lost(batch, percentage))
    if not above:
        yield {"type": "cancel", "parent_id": file_id, "reason": file.reason or "a batch failed"}


def load(path: str | None) -> Element | None:
    try:
        return parse(path, forbid_dtd=True).getroot() if path else None
    except (ParseError, LookupError, ValueError) as error:
        raise ValueError(f"{path} cannot be read as XML: {error}") from None


def main() -> None:
    parser = argparse.ArgumentParser(description="Print the messages for a payment file and its status report.")
    parser.add_argument("submission", help="a prefix for parent IDs, new for each upload: message IDs get reused")
    parser.add_argument("--original", help="the pain.001 or pain.008 file")
    parser.add_argument("--report", help="the pain.002, pacs.002 or pacs.004 file")
    parser.add_argument("--percentage", type=float, default=100, help="the threshold, for the file and each batch")
    parser.add_argument("--count", choices=["batches", "transactions"], default="batches", help="the file's children")
    parser.add_argument("--success", choices=["accepted", "settled"], default="accepted", help="what counts as one")
    given = parser.parse_args()
    if not given.original and not given.report:
        parser.error("give --original, --report or both")
    try:
        message_id, file, batches = read(load(given.original), load(given.report), PRESETS[f"iso20022-{given.success}"])
    except (OSError, ValueError) as error:
        sys.exit(f"Error: {error}")
    for message in messages(f"{given.submission}/{message_id}", file, batches, given.percentage, given.count):
        print(json.dumps({name: value for name, value in message.items() if value not in (None, [])}))


if __name__ == "__main__":
    main()
