"""A device's WebSocket, and the routes of the mailbox."""

import re
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from twisted.web.server import NOT_DONE_YET

from xwbridge.access.keys import Key
from xwbridge.nodes.device import frames
from xwbridge.nodes.device.connection import Connection
from xwbridge.nodes.device.mailbox import shapes
from xwbridge.nodes.device.mailbox.mailbox import Mailbox
from xwbridge.nodes.device.roster import Roster
from xwbridge.tree.errors import parse
from xwbridge.web.htbp import HtbpResource, answer, respond_json
from xwbridge.web.site import Refusal, Request, Resource
from xwbridge.wire.waiting import Latch
from xwbridge.wire.websocket import Acceptor


def device_routes(reactor: Any, roster: Roster, mailbox: Mailbox) -> dict[str, Resource]:
    permit = roster.permit
    return {
        frames.SOCKET_PATH: _Socket(reactor, roster),
        "/~device/operations/get": _Post(shapes.OfOperation, mailbox.get),
        "/~device/operations/list": _Post(shapes.ListOperations, mailbox.list),
        "/~device/operations/cancel": _Post(shapes.OfOperation, mailbox.cancel),
        "/~device/mailbox/claim": _Post(shapes.Claim, partial(mailbox.claim, permit)),
        "/~device/mailbox/renew": _Post(shapes.OfLease, partial(mailbox.renew, permit)),
        "/~device/mailbox/complete": _Post(shapes.Completion, partial(mailbox.complete, permit)),
    }


class _Socket(HtbpResource):
    def __init__(self, reactor: Any, roster: Roster) -> None:
        super().__init__()
        self._reactor, self._roster = reactor, roster
        self._acceptor = Acceptor(reactor, frames.MAX_FRAME_BYTES, drop_silent=True)

    def render(self, request: Request) -> int:
        if request.method != b"GET":
            raise Refusal(404, "This path takes GET, with a WebSocket upgrade")
        if not re.match(frames.DEVICE_ID, device_id := request.query.get("deviceId", [""])[-1]):
            raise Refusal(400, "`deviceId` has 1 to 128 letters, digits, dots, underscores or hyphens")
        keyring, secret = request.site.keyring, request.header(b"authorization").partition(b" ")[2].strip()

        def authenticate() -> tuple[Key, Latch[None]] | None:
            key = keyring.authenticate(secret)
            return (key, keyring.when_changed(key)) if key else None

        accept = partial(
            Connection, self._reactor, device_id=device_id, authenticate=authenticate, roster=self._roster
        )
        request.hand_over(self._acceptor.protocol(accept))
        return NOT_DONE_YET


class _Post(HtbpResource):
    def __init__(self, shape: type, work: Callable[[Key, Any], Awaitable[object]]) -> None:
        super().__init__()
        self._shape, self._work = shape, work

    def admit(self, request: Request) -> None:
        if request.method != b"POST":
            raise Refusal(404, "This path takes POST")
        if request.path.endswith(b"/cancel"):
            request.audit_as("cancel_operation")
        request.max_body = shapes.MAX_BODY_BYTES
        if int(request.header(b"content-length") or 0) > request.max_body:
            raise Refusal(429, f"The body is over the limit of {request.max_body >> 10} KiB")

    def render(self, request: Request) -> int:
        return answer(request, self._run(request))

    async def _run(self, request: Request) -> None:
        respond_json(
            request, await self._work(request.key, parse(request.body or b"{}", self._shape, "body"))
        )
