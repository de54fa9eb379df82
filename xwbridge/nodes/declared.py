"""A tool as a plugin or a device declares it."""

from collections.abc import Awaitable, Callable

import msgspec
from msgspec import Raw

from xwbridge.tree.commands import NO_SCHEMA, Arguments, Call, Command, Delivery, Effect
from xwbridge.wire.shapes import Shape


class DeclaredTool(Shape, frozen=True):
    name: str
    description: str | None = None
    input_schema: Raw = NO_SCHEMA
    output_schema: Raw = NO_SCHEMA
    effect: Effect | None = None
    confirm: bool | None = None

    def command(
        self, run: Callable[[Arguments, Call], Awaitable[object]], delivery: Delivery | None = None
    ) -> Command:
        return Command(
            name=self.name,
            run=run,
            description=self.description or "",
            input_schema=_schema(self.input_schema),
            output_schema=_schema(self.output_schema),
            effect=self.effect,
            confirm=self.confirm,
            delivery=delivery,
        )


def _schema(schema: Raw) -> Raw:
    return Raw(msgspec.json.format(schema, indent=-1)) if bytes(schema).startswith(b"{") else NO_SCHEMA
