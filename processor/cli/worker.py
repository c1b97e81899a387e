"""`threshold worker`."""

import sys

import click

from processor.cli.options import with_settings
from processor.settings import Settings


@click.command()
@with_settings()
def worker(settings: Settings) -> None:
    """Run one member of the consumer group, until SIGTERM or Ctrl-C.

    Each flag is also a THRESHOLD_* variable and a key of the --config file.
    """
    # Faust is slow to import, and a mistake in the settings should be reported at once.
    from processor.web import serve
    from processor.worker import run

    sys.exit(run(settings, serve=serve))
