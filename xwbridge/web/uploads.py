"""`PUT /~store/uploads/<id>`: judged by its head, then streamed to disk."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from xwbridge.storage.blobs_spool import Spool
from xwbridge.storage.database import StorageFailure
from xwbridge.system.store.uploads import TOKEN_HEADER, Ticket, Uploads
from xwbridge.tree.errors import ErrorBody, HtbpError
from xwbridge.web.htbp import HtbpResource, answer, respond_json
from xwbridge.web.site import Refusal, Request
from xwbridge.wire import json
from xwbridge.wire.waiting import spawn

#: Each holds a file and up to 3 MiB. No one owner can take them all.
MAX_UPLOADS = 256
MAX_UPLOADS_OF_OWNER = 128


class _Busy(Refusal):
    def __init__(self) -> None:
        super().__init__(429, "Too many uploads are in progress; send this one again in a moment")


class UploadResource(HtbpResource):
    """`new_spool` takes the sender, and whether to hash."""

    def __init__(self, uploads: Uploads, new_spool: Callable[[Any, bool], Spool]) -> None:
        super().__init__()
        self._uploads, self._new_spool = uploads, new_spool
        self._bodies: set[_Body] = set()

    def needs_key(self, request: Request) -> bool:
        return False

    def admit(self, request: Request) -> None:
        if request.method != b"PUT" or len(request.segments) != 3:
            raise Refusal(404, "Nothing is served at this path; an upload is a PUT")
        token = request.header(TOKEN_HEADER.encode()).decode("latin-1")
        try:
            ticket = self._uploads.ticket(token, request.segments[2].decode("latin-1"))
        except HtbpError as error:
            raise refusal_of(error) from None
        if length := request.header(b"content-length"):
            _check_size(self._uploads, ticket, int(length), whole=True)
        # A client that tries again has given up on its first connection, which may look alive to us.
        for earlier in [body for body in self._bodies if body.ticket.id == ticket.id]:
            earlier.refuse(Refusal(409, "Another request for this upload has taken over"))
        accounts = [body.ticket.account for body in self._bodies]
        if len(accounts) >= MAX_UPLOADS or accounts.count(ticket.account) >= MAX_UPLOADS_OF_OWNER:
            raise _Busy
        spool = self._new_spool(request.channel.transport, ticket.hashed)
        request.content = body = _Body(self._uploads, request, ticket, spool, self._bodies.discard)
        request.max_body = 1 << 62  # The body keeps count, since passing the limit ends the upload.
        self._bodies.add(body)
        spawn(body.refuse_if_ended())

    def render(self, request: Request) -> int:
        return answer(request, request.content.store())

    def error_body(self, refusal: Refusal) -> bytes:
        if isinstance(refusal, _Busy):
            return json.encode(ErrorBody("rate_limited", refusal.message, retryable=True))
        return super().error_body(refusal)


class _Body:
    """Stands in for the request's content, which Twisted writes to and closes."""

    def __init__(
        self,
        uploads: Uploads,
        request: Request,
        ticket: Ticket,
        spool: Spool,
        done: Callable[["_Body"], None],
    ) -> None:
        self.ticket = ticket
        self._uploads, self._request, self._spool, self._done = uploads, request, spool, done
        self._receiving = True

    def write(self, data: bytes) -> None:
        try:
            _check_size(self._uploads, self.ticket, self._spool.size + len(data), whole=False)
        except Refusal as refusal:
            self.refuse(refusal)
        else:
            self._spool.write(data)

    def close(self) -> None:
        """Once the body is whole, it is stored whether or not the client waits."""
        if self._receiving:
            self._receiving = False
            self._release()

    def refuse(self, refusal: Refusal) -> None:
        if self._receiving:
            self.close()
            self._request.refuse_body(refusal)

    async def refuse_if_ended(self) -> None:
        try:
            with suppress(StorageFailure):
                await self._uploads.session(self.ticket)
        except HtbpError as error:
            self.refuse(refusal_of(error))

    async def store(self) -> None:
        self._receiving = False
        try:
            stored = await self._uploads.store(self.ticket, self._spool)
        finally:
            self._release()
        respond_json(self._request, stored)

    def _release(self) -> None:
        self._spool.close()
        self._done(self)


def refusal_of(error: HtbpError) -> Refusal:
    return Refusal(error.status, error.message)


def _check_size(uploads: Uploads, ticket: Ticket, size: int, *, whole: bool) -> None:
    try:
        ticket.check_size(size, whole=whole)
    except HtbpError as error:
        spawn(uploads.end(ticket.id))
        raise refusal_of(error) from None
