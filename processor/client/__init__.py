"""An async, typed client: send a parent's terms and results, and read or await its outcome. It does not load Faust."""

from processor.client.client import Client
from processor.client.cluster import ClientError
from processor.client.rejects import Reject
from processor.messages.outputs import Outcome, Standing, Summary, Totals

__all__ = ["Client", "ClientError", "Outcome", "Reject", "Standing", "Summary", "Totals"]
