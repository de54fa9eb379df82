"""The files that a turn created or changed, kept as they were when it ended."""

import base64
import hashlib
import heapq
import mimetypes
import tempfile
from collections.abc import Collection
from functools import partial
from pathlib import Path, PurePosixPath
from typing import BinaryIO

from xwbridge.agents import files
from xwbridge.agents.records import Artifact, Result
from xwbridge.agents.workspaces import Workspace, Workspaces
from xwbridge.storage.blobs import Blob, Blobs
from xwbridge.storage.reserve import require_room
from xwbridge.storage.workers import Workers
from xwbridge.wire.lock import Lock

MAX_FILES = 200
MAX_TURN_BYTES = 2 << 30
INLINE_FILE_BYTES = 256 << 10
INLINE_TURN_BYTES = 4 << 20
#: Larger workspaces are searched one at a time. Side by side, they would take every worker, and longer.
SMALL_WORKSPACE_ENTRIES = 1000

_OFFICE = "application/vnd.openxmlformats-officedocument"
# Python's own table, which unlike the machine's is the same everywhere, lacks these.
_CONTENT_TYPES = mimetypes.MimeTypes().types_map[True] | {
    ".md": "text/markdown",
    ".webp": "image/webp",
    ".docx": f"{_OFFICE}.wordprocessingml.document",
    ".pptx": f"{_OFFICE}.presentationml.presentation",
    ".xlsx": f"{_OFFICE}.spreadsheetml.sheet",
}


def content_type_of(path: str, default: str = "application/octet-stream") -> str:
    return _CONTENT_TYPES.get(PurePosixPath(path).suffix.lower(), default)


class Artifacts:
    """Large files are copied to blobs, so a download matches its hash whatever later turns do."""

    def __init__(self, workspaces: Workspaces, workers: Workers, blobs: Blobs, scratch: Path) -> None:
        self._workspaces, self._workers, self._blobs, self._scratch = workspaces, workers, blobs, scratch
        self._large_search = Lock()

    async def collect(
        self, session_key: int, workspace: Workspace, result: Result, also: Collection[str]
    ) -> None:
        """Add the changed files to the result, and those in `also` if they still exist."""
        if await self._workspaces.is_empty(workspace):
            return
        choose = partial(self._choose, workspace, frozenset(also))
        try:
            chosen, left_out = await self._workers.run(choose, SMALL_WORKSPACE_ENTRIES)
        except files.TooManyEntries:
            async with self._large_search:
                chosen, left_out = await self._workers.run(choose, None)
        inline_room = INLINE_TURN_BYTES
        for path, size in chosen:
            try:
                # An empty file has no inline form that the app would save.
                if 0 < size <= min(INLINE_FILE_BYTES, inline_room):
                    inline_room -= size
                    artifact = await self._workers.run(_inline, workspace.directory, path, size)
                else:
                    artifact = await self._store(session_key, workspace.directory, path, size)
            except OSError:
                left_out += 1
            else:
                result.artifacts.append(artifact)
        if left_out:
            result.notices.append(
                f"{left_out} changed files stay in the workspace and are not attached: a turn delivers at "
                f"most {MAX_FILES} readable files, and {MAX_TURN_BYTES >> 30} GiB."
            )

    async def open(self, session_key: int, sha256: str) -> Blob:
        return await self._blobs.open(f"artifacts/{session_key}/{sha256}")

    async def remove(self, session_key: int) -> None:
        await self._blobs.delete_prefix(f"artifacts/{session_key}")

    def _choose(
        self, workspace: Workspace, also: frozenset[str], most_entries: int | None
    ) -> tuple[list[tuple[str, int]], int]:
        """Those nearest the top, where deliverables lie, and how many others there are."""
        nearest: list[tuple[int, str, int]] = []
        found = 0
        for path, status in files.changed_files(
            workspace.directory, 0 if also else workspace.since_ns, self._workspaces.hidden, most_entries
        ):
            if status.st_ctime_ns < workspace.since_ns and path not in also:
                continue
            found += 1
            if _is_text(path):
                push = heapq.heappush if len(nearest) < MAX_FILES else heapq.heappushpop
                push(nearest, (-path.count("/"), path, status.st_size))
        chosen, room = [], MAX_TURN_BYTES
        for _, path, size in sorted(nearest, key=lambda entry: (-entry[0], entry[1])):
            if size <= room:
                room -= size
                chosen.append((path, size))
        return chosen, found - len(chosen)

    async def _store(self, session_key: int, directory: Path, path: str, size: int) -> Artifact:
        copy, digest = await self._workers.run(self._snapshot, directory, path, size)
        try:
            stored = await self._blobs.put(f"artifacts/{session_key}/{digest}", copy)
        finally:
            self._workers.run(copy.close)
        return Artifact(path, content_type_of(path), stored, digest)

    def _snapshot(self, directory: Path, path: str, size: int) -> tuple[BinaryIO, str]:
        """A command that the agent left running may still be writing the file."""
        require_room(self._scratch, size)
        digest = hashlib.sha256()
        with files.open_beneath(directory, path) as file:
            copy = tempfile.TemporaryFile(dir=self._scratch)  # noqa: SIM115
            while chunk := file.read(min(size - copy.tell(), 1 << 20)):
                digest.update(chunk)
                copy.write(chunk)
        return copy, digest.hexdigest()


def _inline(directory: Path, path: str, size: int) -> Artifact:
    with files.open_beneath(directory, path) as file:
        content = file.read(size)
    digest = hashlib.sha256(content).hexdigest()
    text = content.decode(errors="surrogateescape")
    # The app takes blank content for none, and trims a byte order mark along with the spaces.
    if _is_text(text) and text.strip() and not text.startswith("\ufeff") and "\0" not in text:
        return Artifact(path, content_type_of(path, "text/plain"), len(content), digest, text, "utf8")
    return Artifact(
        path, content_type_of(path), len(content), digest, base64.b64encode(content).decode(), "base64"
    )


def _is_text(decoded: str) -> bool:
    """False if it holds bytes that were not UTF-8."""
    try:
        decoded.encode()
    except UnicodeEncodeError:
        return False
    return True
