"""Decides whether a call to a device's tool goes out now or into its mailbox."""

import re
from typing import Literal

from xwbridge.nodes.device.hub import Hub
from xwbridge.nodes.device.mailbox.mailbox import Letter, Mailbox
from xwbridge.tree.commands import DELIVERY_KEY, Arguments, Call, Delivery, Queueing
from xwbridge.tree.errors import NotDispatched, denied, invalid, parse
from xwbridge.tree.node import Node
from xwbridge.tree.results import Delivered

DEFAULT_TTL_SECONDS = 86400
MAX_TTL_SECONDS = 7 * 86400

Policy = Literal["realtime", "mailbox", "fallback"]

#: For what a command supports and what the caller asks: the ways to try, in order.
_WAYS: dict[tuple[Delivery, Policy], tuple[str, ...]] = {
    ("realtime", "realtime"): ("live",),
    ("mailbox", "mailbox"): ("queue",),
    ("mailbox", "fallback"): ("queue",),
    ("both", "realtime"): ("live",),
    ("both", "mailbox"): ("queue",),
    ("both", "fallback"): ("live", "queue"),
}


class Courier:
    def __init__(self, hub: Hub, mailbox: Mailbox) -> None:
        self._hub, self._mailbox = hub, mailbox

    async def deliver(
        self, node: Node, path: str, name: str, supported: Delivery, arguments: Arguments, call: Call
    ) -> object:
        """`path` is the command's as the device spells it, and `name` as callers do."""
        asked = arguments.get(DELIVERY_KEY)
        policy: Policy = parse(asked, Policy, f"`{DELIVERY_KEY}`") if asked else "realtime"  # type: ignore[arg-type]
        if not (ways := _WAYS.get((supported, policy))):
            choices = " or ".join(f'"{choice}"' for offer, choice in _WAYS if offer == supported)
            raise invalid(f"This command needs `{DELIVERY_KEY}` to be {choices}")
        arguments = {key: value for key, value in arguments.items() if key != DELIVERY_KEY}
        if "queue" not in ways:
            result = await self._hub.call(node, path, arguments, call.key)
            return Delivered("realtime", result) if asked else result
        letter = _letter(node, path, name, arguments, call)
        # A retry of a call that was queued must not also run live.
        if "live" in ways and not await self._mailbox.holds(letter):
            try:
                return Delivered("realtime", await self._hub.call(node, path, arguments, call.key))
            except NotDispatched:
                pass
        return Delivered("mailbox", await self._mailbox.enqueue(letter))


def _letter(node: Node, path: str, name: str, arguments: Arguments, call: Call) -> Letter:
    assert node.device
    target = f"{node.path}/{name}"
    if not (call.key.may("read", target) and call.key.may("call", target)):
        raise denied(f"Queueing needs `read` and `call` on `{target}` itself")
    key = call.queueing.idempotency_key
    if key is not None and not re.fullmatch(r"[^\r\n\0]{1,255}", key):
        raise invalid("`x-tb-idempotency-key` has 1 to 255 characters, on one line")
    return Letter(
        node.device, node.registered_by, target, path, arguments, call.key, _ttl(call.queueing), key
    )


def _ttl(queueing: Queueing) -> int:
    if queueing.query.keys() - {"ttlSeconds"}:
        raise invalid("The only query parameter of a call that may be queued is `ttlSeconds`")
    given = ",".join(queueing.query.get("ttlSeconds", [str(DEFAULT_TTL_SECONDS)]))
    if not re.fullmatch(r"[0-9]{1,9}", given) or not 1 <= int(given) <= MAX_TTL_SECONDS:
        raise invalid(f"`ttlSeconds` is one whole number from 1 to {MAX_TTL_SECONDS}")
    return int(given)
