"""The example that `threshold demo` plays: a file of three batches, each of five payments."""

from dataclasses import dataclass

from rich import box
from rich.table import Table
from rich.text import Text

from processor.cli.terminal import known, verdict
from processor.client import Client, Outcome, Summary
from processor.messages.lookups import leaves_of
from processor.settings import Settings


@dataclass(frozen=True)
class Batch:
    id: str
    percentage: int
    # The reason why each failed payment failed. The others succeed.
    failures: dict[str, str]


FILE = "file-1"
FILE_MIN_SUCCESSES = 2
PAYMENTS = ("tx-1", "tx-2", "tx-3", "tx-4", "tx-5")
BATCHES = (
    Batch("batch-1", 100, {}),
    Batch("batch-2", 100, {"tx-3": "AC04"}),
    Batch("batch-3", 80, {"tx-2": "AM04"}),
)


async def play(settings: Settings) -> tuple[list[Outcome], Summary]:
    """Sends the example, and reads each parent's outcome and the file's summary from their topics."""
    async with Client(settings) as client:
        await client.register(FILE, expected=len(BATCHES), min_successes=FILE_MIN_SUCCESSES, decide="when_complete")
        for batch in BATCHES:
            await client.register(
                batch.id, expected=len(PAYMENTS), threshold_percentage=batch.percentage, reports_to=FILE
            )
        for payment in PAYMENTS:
            for batch in BATCHES:
                reason = batch.failures.get(payment)
                await client.report(batch.id, payment, "failure" if reason else "success", reason=reason)
        outcomes = [await client.outcome(parent) for parent in (*(batch.id for batch in BATCHES), FILE)]
        return outcomes, await client.summary(FILE)


def sent_table(settings: Settings) -> Table:
    caption = f"Each batch reports to {FILE}, which waits for all {len(BATCHES)} and needs {FILE_MIN_SUCCESSES}."
    table = _table(f"Sent to {settings.input_topic}", caption, "parent", "needs", *PAYMENTS)
    for batch in BATCHES:
        results = [
            Text("failure", "red") if payment in batch.failures else Text("success", "green") for payment in PAYMENTS
        ]
        table.add_row(batch.id, f"{batch.percentage}%", *results)
    return table


def outcomes_table(settings: Settings, outcomes: list[Outcome]) -> Table:
    caption = "Counts are those at the result that decided the parent."
    table = _table(
        f"Read from {settings.outcomes_topic}", caption, "parent", "outcome", "needed", "succeeded", "failed"
    )
    for outcome in outcomes:
        table.add_row(
            outcome.parent_id,
            verdict(outcome.outcome),
            f"{outcome.required} of {outcome.expected}",
            str(outcome.succeeded),
            ", ".join(child.child_id for child in outcome.failed_children),
        )
    return table


def totals_table(settings: Settings, file: Summary) -> Table:
    caption = "Totals count the payments of all batches."
    table = _table(
        f"Read from {settings.summaries_topic}", caption, "parent", "payments", "succeeded", "failed", "pending"
    )
    totals = leaves_of(file)
    table.add_row(file.parent_id, *map(known, (totals.expected, totals.succeeded, totals.failed, totals.pending)))
    return table


def _table(title: str, caption: str, *columns: str) -> Table:
    return Table(
        *columns,
        title=title,
        caption=caption,
        box=box.SIMPLE_HEAD,
        show_edge=False,
        title_style="bold",
        title_justify="left",
        caption_justify="left",
    )
