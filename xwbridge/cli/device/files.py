"""The exposed directories, as a context. An entry's path starts with its directory's name."""

import mimetypes
import os
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO, ParamSpec, TypeVar

from msgspec import UNSET, Raw

from xwbridge.agents.files import open_beneath
from xwbridge.cli.device import disk
from xwbridge.cli.device.settings import DirectorySettings
from xwbridge.nodes.context.files import INLINE_BYTES
from xwbridge.nodes.context.shapes import (
    AtPath,
    ListEntries,
    SearchEntries,
    UpdateEntry,
    WriteEntry,
    entry_path,
)
from xwbridge.storage.workers import Workers
from xwbridge.tree.commands import Call, command
from xwbridge.tree.errors import HtbpError, conflict, denied, invalid, not_found, parse
from xwbridge.tree.paging import Page
from xwbridge.wire import json
from xwbridge.wire.lock import Lock
from xwbridge.wire.shapes import timestamp

P = ParamSpec("P")
T = TypeVar("T")

#: Stores a file of this type for the call's caller, and gives its URI.
Upload = Callable[[Call, BinaryIO, str], Awaitable[str]]

JSON = "application/json"


class Files:
    def __init__(
        self, workers: Workers, directories: Mapping[str, DirectorySettings], upload: Upload
    ) -> None:
        #: The path of the context in the tree, known once the gateway has answered.
        self.node = ""
        self._workers, self._upload = workers, upload
        self._roots = {name: directories[name].path.resolve() for name in sorted(directories)}
        self._writable = {name for name, each in directories.items() if each.writable}
        self._writing = Lock()

    async def folder(self, path: str) -> Path:
        """Where a folder of this context is on the machine."""
        try:
            _, root, rest = self._locate(entry_path(path))
        except (ValueError, HtbpError):
            raise denied(f"`cwd` must be in an exposed directory: {self._names}") from None
        await self._on_disk(disk.check_folder, root, rest and f"{rest}/")
        return root / rest

    @command("read", effect="read")
    async def list_(self, arguments: ListEntries, call: Call) -> object:
        after, size = arguments.opts.cursor or "", arguments.opts.size()
        if not arguments.path:
            return Page([self._folder(f"{name}/") for name in self._roots])
        name, root, rest = self._locate(arguments.path)
        found = await self._on_disk(
            disk.children, root, rest and f"{rest}/", after.partition("/")[2], size + 1
        )
        return self._page([(f"{name}/{path}", status) for path, status in found], size)

    @command("read", effect="read")
    async def search(self, arguments: SearchEntries, call: Call) -> object:
        (first, _, after), size = (arguments.opts.cursor or "").partition("/"), arguments.opts.size()
        found: list[disk.Found] = []
        for name, root in self._roots.items():
            if name >= first and len(found) <= size:
                text, start = arguments.query.casefold(), after if name == first else ""
                matches = await self._on_disk(disk.matching, root, text, start, size + 1)
                found += [(f"{name}/{path}", status) for path, status in matches]
        return self._page(found, size)

    @command("read", effect="read")
    async def get(self, arguments: AtPath, call: Call) -> object:
        _, root, rest = self._locate(arguments.path)
        with await self._on_disk(open_beneath, root, rest) as file:
            status, text = await self._on_disk(_read_text, file)
            meta = self._meta(arguments.path, status)
            if text is None:
                return meta | {"content": {"uri": await self._upload(call, file, _type_of(rest))}}
        if _type_of(rest) == JSON:
            with suppress(ValueError):
                return meta | {"content": json.decode(text.encode(), Raw)}
        return meta | {"content": text}

    @command("write", effect="write")
    async def write(self, arguments: WriteEntry, call: Call) -> object:
        entry = arguments.entry
        return await self._write(arguments.path, entry.content, entry.metadata, entry.if_version, False)

    @command("write", effect="write")
    async def update(self, arguments: UpdateEntry, call: Call) -> object:
        patch = arguments.patch
        content = None if patch.content is UNSET else patch.content
        return await self._write(arguments.path, content, patch.metadata, patch.if_version, True)

    @command("write", effect="destructive")
    async def delete(self, arguments: AtPath, call: Call) -> None:
        await self._on_disk(disk.delete, *self._locate_writable(arguments.path))

    async def _write(
        self, path: str, content: Raw | None, metadata: object, if_version: str | None, must_exist: bool
    ) -> object:
        root, rest = self._locate_writable(path)
        if metadata or content is None:
            raise invalid("A device's files hold content, and no metadata")
        data = parse(content, str).encode() if bytes(content).startswith(b'"') else bytes(content)
        async with self._writing:  # Or two writers could both find the version that they expect.
            return self._meta(path, await self._on_disk(disk.write, root, rest, data, if_version, must_exist))

    @property
    def _names(self) -> str:
        return ", ".join(self._roots) or "there is none"

    def _locate(self, path: str) -> tuple[str, Path, str]:
        name, _, rest = path.partition("/")
        if name not in self._roots:
            raise not_found(f"A path starts with an exposed directory: {self._names}")
        return name, self._roots[name], rest

    def _locate_writable(self, path: str) -> tuple[Path, str]:
        name, root, rest = self._locate(path)
        if name not in self._writable:
            raise denied(f"`{name}` is exposed read-only")
        return root, rest

    async def _on_disk(self, work: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
        try:
            return await self._workers.run(work, *args, **kwargs)
        except disk.Changed:
            raise conflict("The file is absent or has another version; get it again") from None
        except FileNotFoundError:
            raise not_found("There is no such file or folder") from None
        except OSError as error:
            why = error.strerror or "not a regular file"
            raise invalid(f"This path cannot be used ({why}); links are never followed") from None

    def _page(self, found: list[disk.Found], size: int) -> Page[dict[str, object]]:
        cursor = found[size - 1][0] if len(found) > size else None
        return Page(
            [self._folder(p) if p.endswith("/") else self._meta(p, s) for p, s in found[:size]], cursor
        )

    def _folder(self, path: str) -> dict[str, object]:
        blank: dict[str, object] = {"version": "", "updatedAt": "", "metadata": {}}
        return {"uri": f"node://{self.node}/{path}", "contentType": "application/x-directory", **blank}

    def _meta(self, path: str, status: os.stat_result) -> dict[str, object]:
        return self._folder(path) | {
            "contentType": _type_of(path),
            "size": status.st_size,
            "version": disk.version_of(status),
            "updatedAt": timestamp(status.st_mtime),
        }


def _type_of(path: str) -> str:
    kind, compression = mimetypes.guess_type(f"/{path}")
    return kind if kind and not compression else "application/octet-stream"


def _read_text(file: BinaryIO) -> tuple[os.stat_result, str | None]:
    """With no text if the file is large or binary."""
    status, head = os.fstat(file.fileno()), file.read(INLINE_BYTES + 1)
    file.seek(0)
    with suppress(UnicodeDecodeError):
        if len(head) <= INLINE_BYTES and b"\0" not in head:
            return status, head.decode()
    return status, None
