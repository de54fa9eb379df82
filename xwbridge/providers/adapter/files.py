"""Brings the files that an adapter lists into our workspace, where they become artifacts."""

import base64
import io
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import IO, Any
from urllib.parse import urlsplit

from xwbridge.agents import artifacts, files
from xwbridge.agents.provider import Progress
from xwbridge.providers.adapter.shapes import RemoteFile
from xwbridge.storage.workers import Workers
from xwbridge.wire.channel import Disconnected
from xwbridge.wire.framing import TooLong
from xwbridge.wire.http import HttpClient

DOWNLOAD_SECONDS = 1800


class Fetcher:
    def __init__(self, http: HttpClient, workers: Workers, url: str, headers: Mapping[str, str]) -> None:
        parts = urlsplit(url)
        self._origin = f"{parts.scheme.replace('ws', 'http')}://{parts.netloc}"
        self._http, self._workers, self._headers = http, workers, headers

    async def fetch(self, listed: list[RemoteFile], directory: Path, progress: Progress) -> None:
        for file in listed[: artifacts.MAX_FILES]:
            try:
                if file.content is None:
                    await self._download(file, directory)
                else:
                    await self._workers.run(_write_inline, file, directory)
            except (OSError, ValueError, Disconnected, TooLong) as error:
                reason = getattr(error, "strerror", None) or error
                progress.notice(f"The file {file.relative_path[:200]} could not be fetched: {reason}")

    async def _download(self, file: RemoteFile, directory: Path) -> None:
        # Only the path is the adapter's to choose. Its token goes to the configured address alone.
        link = urlsplit(file.download_url)
        url = f"{self._origin}/{link.path.lstrip('/')}" + (f"?{link.query}" if link.query else "")
        copy: IO[bytes] = await self._workers.run(lambda: tempfile.TemporaryFile(dir=directory))  # noqa: SIM115

        def receive(status: int, head: Any) -> Any:
            if status != 200:
                raise Disconnected(f"it answered HTTP {status}")
            return lambda chunk: self._workers.run(copy.write, chunk)

        try:
            await self._http.request(
                "GET",
                url,
                self._headers,
                timeout=DOWNLOAD_SECONDS,
                limit=artifacts.MAX_TURN_BYTES,
                stream=receive,
            )
            await self._workers.run(_move_in, copy, file, directory)
        finally:
            self._workers.run(copy.close)


def _write_inline(file: RemoteFile, directory: Path) -> None:
    text = file.content or ""
    content = base64.b64decode(text) if file.encoding == "base64" else text.encode()
    files.write_beneath(directory, file.relative_path, io.BytesIO(content))


def _move_in(copy: Any, file: RemoteFile, directory: Path) -> None:
    if file.size_bytes not in (None, copy.tell()):
        raise ValueError("it arrived incomplete")
    copy.seek(0)
    files.write_beneath(directory, file.relative_path, copy)
