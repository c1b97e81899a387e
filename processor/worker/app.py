"""The Faust app: one agent over the input topic, and one table."""

from collections.abc import AsyncIterable
from typing import cast

from processor.settings import Settings
from processor.worker.delivery import Delivery
from processor.worker.patches.faust_parts import App, PassThrough, Table


def create_app(settings: Settings) -> tuple[App, Table]:
    app = App(settings)
    child_results = app.topic(settings.input_topic, schema=PassThrough(), acks=False)
    parents = app.Table("parents", key_type=bytes, value_type=bytes)

    @app.agent(child_results, name="check_thresholds")
    async def check_thresholds(deliveries: AsyncIterable[Delivery]) -> None:
        """Count each fetch of child results, or of forwards and roll-ups, against its parents' thresholds."""
        async for delivery in deliveries:
            with delivery.turn():
                while records := delivery.next_slice():
                    messages = delivery.decode(records)
                    if not delivery.fold(messages):  # The rules: count each child once, and decide each parent once.
                        break
                    delivery.advance(records)  # The leader commits this offset with the outcomes and the state.

    return app, cast(Table, parents)
