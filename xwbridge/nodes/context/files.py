"""What contexts and skill hubs share: read-only mounts, reading an entry, and links to large ones."""

from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress

from attrs import frozen

from xwbridge.access.vault import Vault
from xwbridge.nodes.context.mounts import Mounts
from xwbridge.nodes.context.shapes import Config
from xwbridge.storage.blobs import Blob, NoSuchBlob, read_all
from xwbridge.storage.database import StorageFailure
from xwbridge.storage.s3.client import Refused
from xwbridge.storage.shelves import Entry, Unsettled, Unstorable, VersionConflict
from xwbridge.tree.commands import Call, Command, declared_commands
from xwbridge.tree.errors import conflict, denied, invalid, unavailable
from xwbridge.tree.node import Handler, Node
from xwbridge.tree.paging import Pager
from xwbridge.tunables import Current
from xwbridge.wire.shapes import Shape

#: The most that a skill's document, or a device's file, gives without a link.
INLINE_BYTES = 1 << 20
#: How often to start again when another writer replaces an entry under us.
ATTEMPTS = 8


class Ref(Shape, frozen=True, array_like=True):
    """What a `~ref` link holds. It is for one version, so it never shows what was written later."""

    node: str
    mounted_at: str
    path: str
    version: str


class Links:
    def __init__(self, vault: Vault, tunables: Current) -> None:
        self._vault, self._tunables = vault, tunables

    def needed_for(self, entry: Entry) -> bool:
        return entry.size > self._tunables().ref_threshold_bytes

    def to(self, ref: Ref, call: Call) -> dict[str, str]:
        token = self._vault.seal("ref", ref, self._tunables().ref_ttl_sec)
        return {"$ref": f"{call.base_url()}/~ref/{token}"}

    def read(self, token: str) -> Ref | None:
        return self._vault.unseal("ref", token, Ref)


@frozen
class Library:
    """The collaborators of a node on a shelf."""

    mounts: Mounts
    links: Links
    pager: Pager


class FilesNode(Handler):
    def __init__(self, node: Node, config: Config) -> None:
        self._node, self._config = node, config
        self.lifetime = config.ttl

    def commands(self) -> Sequence[Command] | None:
        return self._permitted()

    def unlisted(self, name: str) -> Command:
        if self._config.read_only and any(
            c.name == name and c.scope == "write" for c in declared_commands(self)
        ):
            raise denied("This node is mounted read-only")
        return super().unlisted(name)

    def _permitted(self) -> list[Command]:
        return [c for c in declared_commands(self) if c.scope == "read" or not self._config.read_only]


class ShelfNode(FilesNode):
    def __init__(self, library: Library, node: Node, config: Config) -> None:
        super().__init__(node, config)
        self._shelf = library.mounts.shelf_of(node, config)
        self._links, self._pager = library.links, library.pager
        self.has_probe = config.provider == "s3"

    async def probe(self) -> None:
        await self.check()

    async def check(self) -> None:
        try:
            await self._shelf().children("", "", 1)
        except Refused as refusal:
            raise invalid(f"The bucket cannot be listed: {refusal}") from None
        except StorageFailure as failure:
            raise unavailable(f"The bucket cannot be listed: {failure}", retryable=True) from None

    async def follow(self, ref: Ref) -> tuple[Entry, Blob]:
        """Raises `NoSuchBlob`."""
        entry, blob = await self._shelf().open(ref.path)
        if (self._node.created_at, entry.version) != (ref.mounted_at, ref.version):
            blob.close()
            raise NoSuchBlob
        return entry, blob

    def _link(self, entry: Entry, call: Call) -> dict[str, str]:
        return self._links.to(Ref(self._node.path, self._node.created_at, entry.path, entry.version), call)

    async def _read(self, path: str) -> tuple[Entry, str | None] | None:
        """The entry, with its text if it is small and in UTF-8."""
        shelf = self._shelf()
        for _ in range(ATTEMPTS):
            with suppress(NoSuchBlob):
                entry, blob = await shelf.open(path)
                with closing(blob):
                    return entry, _text(await read_all(blob)) if self._may_inline(entry) else None
            if await shelf.stat(path) is None:
                return None
        raise unavailable(f"The bytes of `{path}` cannot be found in the storage", retryable=True)

    def _may_inline(self, entry: Entry) -> bool:
        return not self._links.needed_for(entry)


@contextmanager
def write_failures() -> Iterator[None]:
    try:
        yield
    except VersionConflict:
        raise conflict("The entry is absent or has another version; get it again") from None
    except Unstorable as error:
        raise invalid(str(error)) from None
    except Unsettled as error:
        raise unavailable(f"The outcome is unknown, so check before you repeat this: {error}") from None


def _text(content: bytes) -> str | None:
    try:
        return content.decode()
    except UnicodeDecodeError:
        return None
