"""docs/examples/iso20022.py, on its own sample and on bank reports that are kept beside the checkout."""

import io
import runpy
import sys
from contextlib import redirect_stdout
from pathlib import Path
from unittest.mock import patch

import pytest

from processor.files import read
from processor.messages.lookups import leaves_of
from processor.messages.outputs import FAILED, IN_PROGRESS, PASSED, PASSED_WITH_ERRORS
from processor.rules import Simulator

ROOT = Path(__file__).parents[2]
EXAMPLES = ROOT / "docs" / "examples"
ORIGINAL, REPORT = EXAMPLES / "pain001.xml", EXAMPLES / "pain002.xml"
RETURN = EXAMPLES / "pacs004.xml"
BANKS = ROOT.parent / "shared" / "samples" / "iso20022"

from_banks = pytest.mark.skipif(not BANKS.is_dir(), reason="the bank samples are not in ../shared/samples/iso20022")


def run(submission="s", into=None, **options):
    """Each parent as it stands after the script's messages, in the order of their registration."""
    script = str(EXAMPLES / "iso20022.py")
    arguments = [script, submission, *(f"--{name}={value}" for name, value in options.items())]
    with patch.object(sys, "argv", arguments), redirect_stdout(io.StringIO()) as printed:
        runpy.run_path(script, run_name="__main__")
    simulator = into or Simulator()
    for batch in read(io.BytesIO(printed.getvalue().encode())):
        simulator.fold(batch.entries())
    assert simulator.rejects == []
    return [simulator.standing(parent_id) for parent_id in simulator.parents]


def bank(name, **options):
    return run(report=BANKS / f"{name}.pain002.xml", **options)


def counts(parent):
    return parent.outcome, parent.succeeded, parent.failed, parent.expected


def changed(path, tmp_path, *replacements):
    content = path.read_text()
    for old, new in replacements:
        assert old in content
        content = content.replace(old, new)
    (tmp_path / path.name).write_text(content)
    return tmp_path / path.name


def test_the_sample_passes_with_errors_at_75_percent():
    file, wages, rent = run(original=ORIGINAL, report=REPORT, percentage=75)
    assert list(map(counts, (file, wages, rent))) == [
        (PASSED_WITH_ERRORS, 2, 0, 2),
        (PASSED_WITH_ERRORS, 3, 1, 4),
        (PASSED, 2, 0, 2),
    ]
    assert [(child.child_id, child.reason) for child in wages.failed_children] == [("W-3", "AC04")]


def test_the_sample_counted_by_transactions():
    [file] = run(original=ORIGINAL, report=REPORT, count="transactions")
    assert counts(file) == (FAILED, 5, 1, 6)


def test_the_original_may_go_ahead_and_the_report_may_be_repeated():
    simulator = Simulator()
    assert {parent.outcome for parent in run(into=simulator, original=ORIGINAL)} == {IN_PROGRESS}
    for _ in range(2):
        run(into=simulator, original=ORIGINAL, report=REPORT)
    assert sorted(outcome.outcome for outcome in simulator.outcomes) == [FAILED, FAILED, PASSED]


@pytest.mark.parametrize("count", ["batches", "transactions"])
@pytest.mark.parametrize("order", ["AB", "BA", "ABAB"])
@pytest.mark.parametrize("kind", ["reject", "return"])
def test_a_later_reject_or_return_corrects_an_acceptance_in_any_order(tmp_path, kind, order, count):
    # Like real ones, the second report does not repeat the first one's reject.
    later = changed(REPORT, tmp_path, (">W-3<", ">W-1<"), (">AC04<", ">AC06<")) if kind == "reject" else RETURN
    simulator = Simulator()
    for report in order:
        parents = run(into=simulator, original=ORIGINAL, report=REPORT if report == "A" else later, count=count)
    leaves = leaves_of(parents[0])
    assert (leaves.succeeded, leaves.failed) == (4, 2)
    failures = {child.child_id[-3:]: child.reason for parent in parents for child in parent.failed_children}
    assert failures.items() >= {("W-3", "AC04"), ("W-1" if kind == "reject" else "R-2", "AC06")}


def test_a_return_moves_the_counts_but_not_the_outcome():
    simulator = Simulator()
    run(into=simulator, original=ORIGINAL, report=REPORT)
    rent = run(into=simulator, original=ORIGINAL, report=RETURN)[2]
    assert (counts(rent), rent.current) == ((PASSED, 1, 1, 2), FAILED)


def test_a_later_reject_corrects_a_payment_that_no_report_had_named(tmp_path):
    sized = "wages</OrgnlPmtInfId>", "wages</OrgnlPmtInfId><OrgnlNbOfTxs>4</OrgnlNbOfTxs>"
    simulator = Simulator()
    run(into=simulator, report=changed(REPORT, tmp_path, sized), percentage=75)
    wages = run(into=simulator, report=changed(REPORT, tmp_path, sized, (">W-3<", ">W-1<")), percentage=75)[1]
    assert (counts(wages), wages.current) == ((PASSED_WITH_ERRORS, 2, 2, 4), FAILED)


@pytest.mark.parametrize(
    ("old", "new", "said"), [(">R-2<", ">R-9<", "0 of the original's batches"), ("TxInf>", "Other>", "no transactions")]
)
def test_a_return_that_does_not_fit_is_refused(tmp_path, old, new, said):
    with pytest.raises(SystemExit, match=said):
        run(original=ORIGINAL, report=changed(RETURN, tmp_path, (old, new)))


def test_a_pending_transaction_is_not_settled_with_the_rest(tmp_path):
    report = changed(REPORT, tmp_path, ("<TxSts>RJCT", "<TxSts>PDNG"), ("<PmtInfSts>PART", "<PmtInfSts>ACCP"))
    assert run(original=ORIGINAL, report=report)[1].outcome == IN_PROGRESS
    assert counts(run(original=ORIGINAL, report=report, count="transactions")[0]) == (IN_PROGRESS, 5, 0, 6)


@pytest.mark.parametrize("code", ["RCVC", "RVCM", "RVMC", "RVNA", "RVNC", "RVNM"])
def test_a_payee_check_leaves_everything_open(tmp_path, code):
    report = changed(REPORT, tmp_path, *((f">{old}<", f">{code}<") for old in ("PART", "RJCT", "ACCP")))
    parents = run(original=ORIGINAL, report=report)
    assert [counts(parent) for parent in parents] == [(IN_PROGRESS, 0, 0, size) for size in (2, 4, 2)]


def without_ids(tmp_path, shared):
    return changed(ORIGINAL, tmp_path, *((f">W-{n}<", f">{shared}<") for n in (1, 2, 3, 4)))


@pytest.mark.parametrize("shared", ["NOTPROVIDED", "SALARY"])
def test_transactions_without_an_id_of_their_own_are_named_by_position(tmp_path, shared):
    original = without_ids(tmp_path, shared)
    assert run(original=original)[1].missing_children == [f"position-{n}" for n in (1, 2, 3, 4)]
    accepted = changed(REPORT, tmp_path, (">PART<", ">ACCP<"), (">RJCT<", ">ACCP<"), (">W-3<", f">{shared}<"))
    assert counts(run(original=original, report=accepted)[1]) == (PASSED, 4, 0, 4)
    with pytest.raises(SystemExit, match="no ID of its own"):
        run(original=original, report=changed(REPORT, tmp_path, (">W-3<", f">{shared}<")))


def test_a_shared_id_is_told_apart_by_the_instruction_id(tmp_path):
    original = changed(ORIGINAL, tmp_path, ("<EndToEndId>W-3", "<InstrId>i</InstrId><EndToEndId>W-1"))
    report = changed(REPORT, tmp_path, ("<OrgnlEndToEndId>W-3", "<OrgnlInstrId>i</OrgnlInstrId><OrgnlEndToEndId>W-1"))
    wages = run(original=original, report=report)[1]
    assert (counts(wages), wages.failed_children[0].child_id) == ((FAILED, 3, 1, 4), "position-3")


def test_a_line_with_no_status_in_a_mixed_batch_is_not_taken_as_accepted(tmp_path):
    line = "<TxInfAndSts><OrgnlEndToEndId>W-1</OrgnlEndToEndId></TxInfAndSts>"
    report = changed(REPORT, tmp_path, ("<TxInfAndSts>", line + "<TxInfAndSts>"))
    assert counts(run(original=ORIGINAL, report=report, percentage=75)[1]) == (IN_PROGRESS, 0, 1, 4)


@pytest.mark.parametrize(
    ("given", "kept"),
    [
        ("<Rsn><Cd>NARR</Cd></Rsn><AddtlInf>Compte\n</AddtlInf><AddtlInf>clos</AddtlInf>", "NARR: Compte clos"),
        ("<Rsn><Prtry>901</Prtry></Rsn><AddtlInf>closed</AddtlInf>", "901: closed"),
        ("<AddtlInf>closed</AddtlInf></StsRsnInf><StsRsnInf><Rsn><Cd>AM04</Cd></Rsn>", "closed; AM04"),
    ],
)
def test_the_bank_s_text_is_kept_where_no_code_says_why(tmp_path, given, kept):
    report = changed(REPORT, tmp_path, ("<Rsn><Cd>AC04</Cd></Rsn>", given))
    assert run(original=ORIGINAL, report=report)[1].failed_children[0].reason == kept


def test_the_payments_of_a_rejected_batch_are_listed_with_its_reason(tmp_path):
    rejected = ">RJCT</PmtInfSts><StsRsnInf><Rsn><Cd>AM04</Cd></Rsn></StsRsnInf>"
    rent = run(original=ORIGINAL, report=changed(REPORT, tmp_path, (">ACCP</PmtInfSts>", rejected)))[2]
    assert [(child.child_id, child.reason) for child in rent.failed_children] == [("R-1", "AM04"), ("R-2", "AM04")]


def test_long_reasons_do_not_overfill_a_record(tmp_path):
    line = "<TxInfAndSts><OrgnlEndToEndId>{}</OrgnlEndToEndId><TxSts>RJCT</TxSts><StsRsnInf><AddtlInf>{}</AddtlInf>"
    lines = "".join(line.format(n, "é" * 1000) + "</StsRsnInf></TxInfAndSts>" for n in range(300))
    report = changed(REPORT, tmp_path, ("wages</OrgnlPmtInfId>", "wages</OrgnlPmtInfId>" + lines))
    assert run(report=report, percentage=75)[1].failed == 301


def test_a_long_report_is_split_into_several_messages(tmp_path):
    line = "<TxInfAndSts><OrgnlEndToEndId>{:035}</OrgnlEndToEndId><TxSts>ACCP</TxSts></TxInfAndSts>"
    lines = "<OrgnlNbOfTxs>30001</OrgnlNbOfTxs>" + "".join(map(line.format, range(30_000)))
    report = changed(REPORT, tmp_path, ("wages</OrgnlPmtInfId>", "wages</OrgnlPmtInfId>" + lines))
    assert counts(run(report=report, percentage=75)[1]) == (PASSED_WITH_ERRORS, 30_000, 1, 30_001)


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ("<Document", '<!DOCTYPE d [<!ENTITY e "x">]><Document', "DTDForbidden"),
        ("</Document>", "", "pain002.xml cannot be read as XML: no element found"),
        (">JAN<", ">FEB<", "cannot be tied to a parent"),
        (">rent<", ">tax<", "batch 'tax', which the original does not have"),
        (">W-3<", ">W-9<", "'W-9', which does not identify"),
        (">RJCT<", ">OOPS<", "unknown status 'OOPS'"),
        ("<GrpSts>", "<OrgnlNbOfTxs>5</OrgnlNbOfTxs><GrpSts>", "5 transactions, but holds 6"),
    ],
)
def test_a_report_that_does_not_fit_is_refused(tmp_path, old, new, said):
    with pytest.raises(SystemExit, match=said):
        run(original=ORIGINAL, report=changed(REPORT, tmp_path, (old, new)))


@from_banks
@pytest.mark.parametrize(
    ("percentage", "first_batch", "by_batches", "by_transactions"),
    [
        (100, FAILED, (FAILED, 2, 2, 4), FAILED),
        (65, PASSED_WITH_ERRORS, (PASSED_WITH_ERRORS, 3, 1, 4), FAILED),
        (1, PASSED_WITH_ERRORS, (PASSED_WITH_ERRORS, 3, 1, 4), PASSED_WITH_ERRORS),
    ],
)
def test_four_batches(percentage, first_batch, by_batches, by_transactions):
    file, *batches = bank("op-four-batches", percentage=percentage)
    assert [batch.outcome for batch in batches] == [first_batch, FAILED, PASSED, PASSED]
    assert counts(file) == by_batches
    [file] = bank("op-four-batches", percentage=percentage, count="transactions")
    assert counts(file) == (by_transactions, 5, 3, 8)


@from_banks
def test_all_accepted_passes_unless_only_settlement_counts():
    assert list(map(counts, bank("crossriver-all-accepted"))) == [(PASSED, 1, 0, 1), (PASSED, 3, 0, 3)]
    assert {parent.outcome for parent in bank("crossriver-all-accepted", success="settled")} == {IN_PROGRESS}


@from_banks
def test_all_rejected_fails_with_three_named_children_though_the_file_is_valid():
    file, batch = bank("crossriver-all-rejected")
    assert (file.outcome, counts(batch), len(batch.failed_children)) == (FAILED, (FAILED, 0, 3, 3), 3)


@from_banks
def test_a_report_on_an_unreadable_file_has_no_parent():
    with pytest.raises(SystemExit, match="cannot be tied to a parent"):
        bank("crossriver-unreadable-file")


@from_banks
def test_one_of_two_leaves_a_child_outstanding():
    assert {parent.outcome for parent in bank("goldman-one-of-two")} == {IN_PROGRESS}
    [file] = bank("goldman-one-of-two", count="transactions")
    assert (file.outcome, file.succeeded, file.pending) == (IN_PROGRESS, 1, 1)


@from_banks
def test_a_duplicate_file_fails_without_touching_the_first_submission(tmp_path):
    simulator = Simulator()
    run("first", simulator, original=changed(ORIGINAL, tmp_path, (">JAN<", ">MSGID-PS-TEST-0708-01<")))
    *first, second = bank("nordea-duplicate-file", submission="second", into=simulator)
    assert [parent.outcome for parent in first] == [IN_PROGRESS] * 3
    assert (second.parent_id, second.outcome, second.note) == ("second/MSGID-PS-TEST-0708-01", FAILED, "DU01")


@from_banks
@pytest.mark.parametrize("count", ["batches", "transactions"])
def test_rejects_only_fails_at_100_and_stays_open_below(count):
    assert {parent.outcome for parent in bank("postfinance-rejects-only", count=count)} == {FAILED}
    assert {parent.outcome for parent in bank("postfinance-rejects-only", count=count, percentage=50)} == {IN_PROGRESS}


@from_banks
def test_a_bad_control_sum_fails_with_no_result():
    [file] = bank("postfinance-bad-control-sum")
    assert (counts(file), file.note) == ((FAILED, 0, 0, None), "AM10")


@from_banks
def test_a_debit_takes_its_count_from_the_original():
    parents = bank("postfinance-debit", original=BANKS / "postfinance-debit.pain008.xml")
    assert list(map(counts, parents)) == [(PASSED, 1, 0, 1), (PASSED, 2, 0, 2)]


@from_banks
def test_a_wrong_count_in_the_original_is_reported():
    with pytest.raises(SystemExit, match="said to have 7 transactions, but holds 8"):
        run(original=BANKS / "postfinance-five-batches.pain001.xml")


@from_banks
def test_a_report_is_not_tied_to_another_file_with_the_same_message_id(tmp_path):
    original = tmp_path / "original.xml"
    original.write_bytes((BANKS / "postfinance-five-batches.pain001.xml").read_bytes().replace(b"Txs>7<", b"Txs>8<"))
    with pytest.raises(SystemExit, match="which the original does not have"):
        bank("postfinance-rejects-only", original=original)


@from_banks
def test_a_settled_payment_in_an_envelope_waits_for_the_count():
    [file] = run(report=BANKS / "fednow-settled.pacs002.xml", success="settled")
    assert (file.parent_id, counts(file)) == ("s/20230604111111111Sc01Step1MsgId", (IN_PROGRESS, 1, 0, None))
