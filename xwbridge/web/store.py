"""The routes that take a token in place of a key: links to files, and the store's upload commands."""

from functools import partial

from twisted.web.server import NOT_DONE_YET

from xwbridge.nodes.context.files import Links, ShelfNode
from xwbridge.storage.blobs import NoSuchBlob
from xwbridge.system.store.capabilities import Capabilities
from xwbridge.system.store.handler import LinkKind, Store, link_origin
from xwbridge.system.store.shapes import Declaration, OfUpload
from xwbridge.system.store.uploads import TOKEN_HEADER, Uploads
from xwbridge.tree.commands import OK
from xwbridge.tree.errors import HtbpError, parse
from xwbridge.tree.registry import Registry
from xwbridge.web.download import Download, serve_download
from xwbridge.web.htbp import HtbpResource, answer, respond_json
from xwbridge.web.site import Refusal, Request, Resource
from xwbridge.web.uploads import refusal_of

CAPABILITY_HEADER = "x-tb-store-capability"
MAX_COMMAND_BYTES = 16 << 10


class _Link(HtbpResource):
    def needs_key(self, request: Request) -> bool:
        return False

    def render(self, request: Request) -> int:
        serve_download(request, partial(self._find, request.segments[-1].decode("latin-1")))
        return NOT_DONE_YET

    async def _find(self, token: str) -> Download:
        raise NotImplementedError


class EntryLink(_Link):
    """`GET /~ref/<token>`."""

    def __init__(self, links: Links, registry: Registry) -> None:
        super().__init__()
        self._links, self._registry = links, registry

    async def _find(self, token: str) -> Download:
        ref = self._links.read(token)
        mount = self._registry.mounts.get(ref.node) if ref else None
        if not (ref and mount and isinstance(node := mount.handler, ShelfNode)):
            raise NoSuchBlob
        try:
            entry, blob = await node.follow(ref)
        except HtbpError:  # Its message names a secret, and this caller has no key.
            raise Refusal(503, "The storage behind this link is not available") from None
        return Download(blob, entry.content_type, entry.path, entry.version)


class ObjectLink(_Link):
    """`GET /~store/refs/<token>` or `GET /~store/shares/<token>`."""

    def __init__(self, store: Store, kind: LinkKind) -> None:
        super().__init__()
        self._follow = partial(store.follow, kind)

    async def _find(self, token: str) -> Download:
        stored, blob = await self._follow(token)
        return Download(blob, stored.content_type, stored.filename or "", stored.id)


class UploadCommand(HtbpResource):
    """`POST /system/store/<verb>_upload` for the holder of a token. Any other request goes to `tree`."""

    def __init__(self, verb: str, uploads: Uploads, capabilities: Capabilities, tree: Resource) -> None:
        super().__init__()
        self._verb, self._uploads, self._capabilities, self._tree = verb, uploads, capabilities, tree
        self._header = (CAPABILITY_HEADER if verb == "create" else TOKEN_HEADER).encode()

    def needs_key(self, request: Request) -> bool:
        return not self._token(request)

    def admit(self, request: Request) -> None:
        if not (token := self._token(request)):
            return self._tree.admit(request)
        try:
            (self._capabilities.check if self._verb == "create" else self._uploads.ticket)(token)
        except HtbpError as error:
            raise refusal_of(error) from None
        request.max_body = MAX_COMMAND_BYTES
        return None

    def render(self, request: Request) -> object:
        if not (token := self._token(request)):
            return self._tree.render(request)
        return answer(request, self._run(request, token))

    def _token(self, request: Request) -> str:
        return request.header(self._header).decode("latin-1") if request.method == b"POST" else ""

    async def _run(self, request: Request, token: str) -> None:
        if self._verb == "create":
            declared, origin = (
                parse(request.body, Declaration),
                link_origin(request.own_origin, request.base_url),
            )
            result = await self._capabilities.create_upload(token, declared, origin)
        else:
            ticket = self._uploads.ticket(token, parse(request.body, OfUpload).upload_id)
            finish = self._uploads.complete if self._verb == "complete" else self._uploads.abort
            result = await finish(ticket.owner, ticket.id) or OK
        respond_json(request, result)
