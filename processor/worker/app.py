"""The Faust app: one agent over the input topic, and one table."""

from collections.abc import AsyncIterable
from typing import cast

from processor.settings import Settings
from processor.worker.intake import Delivery
from processor.worker.patches.faust_parts import App, OnAssigned, PassThrough, Table


def create_app(settings: Settings, url: str, on_assigned: OnAssigned) -> tuple[App, Table]:
    app = App(settings, url, on_assigned)
    child_results = app.topic(settings.input_topic, schema=PassThrough(), acks=False)
    parents = app.Table("parents", key_type=bytes, value_type=bytes)

    @app.agent(child_results, name="check_thresholds")
    async def check_thresholds(deliveries: AsyncIterable[Delivery]) -> None:
        """Fold each fetch of child results, or of forwards and roll-ups, into its shard's parents."""
        async for delivery in deliveries:
            delivery.fold()

    return app, cast(Table, parents)
