"""The `threshold` command. A command's module is imported only when it runs, so that help comes at once."""

from importlib import import_module

import click

# Name: the module and attribute that hold the command, and its line in `threshold --help`.
COMMANDS = {
    "demo": ("local:demo", "Run the example on a local Kafka and show its outcomes."),
    "broker": ("local:broker", "Run a local Apache Kafka, for trying and testing."),
    "worker": ("worker:worker", "Run one member of the consumer group."),
    "replay": ("replay:replay", "Apply the rules to a file, with no broker."),
    "send": ("send:send", "Send a file of messages to Kafka."),
    "watch": ("watch:watch", "Print outcomes as they come, or wait for some parents."),
    "rejects": ("watch:rejects", "Show the records that were refused, and why."),
    "amend": ("repair:amend", "Change an open parent's count, threshold or deadline."),
    "resolve": ("repair:resolve", "Give one status to every child that a parent still lacks."),
    "cancel": ("repair:cancel", "Close a parent and those below it. With no outcome yet, each fails."),
    "status": ("lookups:status", "Show one parent, its totals, and the levels below it."),
    "list": ("lookups:list_parents", "List parents by state, age or level."),
    "export": ("export:export", "Print every failed, missing or succeeded leaf below a parent."),
}


class _LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        module, attribute = COMMANDS[cmd_name][0].split(":")
        command: click.Command = getattr(import_module(f"{__name__}.{module}"), attribute)
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl([(name, summary) for name, (_, summary) in COMMANDS.items()])


@click.group(cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120})
@click.version_option(package_name="threshold-processor", message="%(version)s")
def main() -> None:
    """Exactly-once fan-in on Kafka: one outcome for each parent, from its children's results."""
