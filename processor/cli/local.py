"""`threshold broker` and `threshold demo`: the commands that run their own Kafka."""

import asyncio
import os
import signal
import sys
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from http.client import HTTPConnection

import click

from processor.cli import example
from processor.cli.terminal import console
from processor.client import ClientError
from processor.localkafka import DEFAULT_VERSION, VERSIONS, LocalKafka, LocalKafkaError, Tether, free_port
from processor.settings import IPF_VARIABLE, PREFIX, Settings

_PATIENCE_SECONDS = 90


@click.command()
@click.option("--port", type=click.IntRange(1, 65_533), default=9092, show_default=True, help="The first node's port.")
@click.option("--nodes", type=click.Choice([1, 3]), default=1, show_default=True, help="Three replicate each topic.")
@click.option("--kafka-version", type=click.Choice(VERSIONS), default=DEFAULT_VERSION, show_default=True)
def broker(port: int, nodes: int, kafka_version: str) -> None:
    """Run Apache Kafka on loopback until Ctrl-C, which deletes its data. Prints its address once it is ready.

    Needs Java 17 or later. Kafka's jars are fetched on first use and kept in ~/.cache/threshold.
    """
    # SIGINT too: a shell starts its background jobs with it ignored.
    for stop in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stop, signal.default_int_handler)
    try:
        with LocalKafka(nodes, kafka_version, port) as kafka:
            click.echo(f"Apache Kafka {kafka.version} is ready. Ctrl-C stops it and deletes its data.", err=True)
            click.echo(kafka.bootstrap)
            while not (ended := [node for node in kafka.nodes if not kafka.is_running(node)]):
                time.sleep(0.5)
            raise kafka.failure(ended[0], "has ended")
    except LocalKafkaError as error:
        raise click.ClickException(str(error)) from None
    except KeyboardInterrupt:
        click.echo("Stopped.", err=True)


@click.command()
def demo() -> None:
    """Start Kafka and a worker, send the results of three batches, and show the outcomes and the file's totals.

    Needs Java 17 or later. It ignores your settings, and leaves nothing behind but Kafka's cached jars.
    """
    # Settings meant for a real cluster would change the example or break it.
    for name in [name for name in os.environ if name.upper().startswith((PREFIX, IPF_VARIABLE))]:
        del os.environ[name]
    try:
        click.echo(f"Starting Apache Kafka {DEFAULT_VERSION}...", err=True)
        with LocalKafka() as kafka:
            click.echo("Starting a worker...", err=True)
            settings = Settings(brokers=kafka.bootstrap)
            with _worker(settings):
                outcomes, file = asyncio.run(asyncio.wait_for(example.play(settings), _PATIENCE_SECONDS))
    except LocalKafkaError as error:
        raise click.ClickException(str(error)) from None
    console().print("", example.sent_table(settings), "", example.outcomes_table(settings, outcomes))
    console().print("", example.totals_table(settings, file))


@contextmanager
def _worker(settings: Settings) -> Iterator[None]:
    """Runs `threshold worker` for the block, which starts once it is ready. A failure quotes its log."""
    with Tether() as tether:
        port, log = free_port(), tether.directory / "log"
        flags = [f"--brokers={settings.brokers}", f"--data-dir={tether.directory}/data", f"--http-port={port}"]
        # -P, or a `processor` in the current directory would be run in this one's place.
        process = tether.spawn([sys.executable, "-P", "-m", "processor", "worker", "--partitions=2", *flags], log)
        give_up_at = time.monotonic() + _PATIENCE_SECONDS
        try:
            while not _is_ready(port):
                if process.poll() is not None or time.monotonic() > give_up_at:
                    raise ClientError("The worker did not start")
                time.sleep(0.05)
            yield
        except (ClientError, TimeoutError) as error:
            cause = str(error) or f"No outcome came in {_PATIENCE_SECONDS} s"
            tail = log.read_text(errors="replace").splitlines()[-20:]
            raise click.ClickException("\n".join([f"{cause}. The worker's log ends:", *tail])) from None


def _is_ready(port: int) -> bool:
    try:
        with closing(HTTPConnection("127.0.0.1", port, timeout=5)) as connection:
            connection.request("GET", "/readyz")
            return connection.getresponse().status == 200
    except OSError:
        return False
