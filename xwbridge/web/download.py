"""Serves a blob as a download: one byte range, HEAD, and no faster than the client reads."""

import re
from collections.abc import Awaitable, Callable
from contextlib import closing
from urllib.parse import quote

from attrs import frozen
from twisted.internet.defer import CancelledError, Deferred, TimeoutError
from twisted.internet.interfaces import IPushProducer
from twisted.logger import Logger
from zope.interface import implementer

from xwbridge.storage.blobs import Blob, NoSuchBlob
from xwbridge.storage.database import StorageFailure
from xwbridge.web.site import Refusal, Request

#: How long a client may take over one chunk before it is dropped.
STALL_SECONDS = 120

_BINARY = "application/octet-stream"
_RANGE = re.compile(rb"bytes=(\d{0,18})-(\d{0,18})", re.IGNORECASE)
_MEDIA_TYPE = re.compile(r"[\w.+-]+/[\w.+-]+( *;[ -~]*)?", re.ASCII)
# A page may load a script or a style from its own origin whatever the disposition says.
_RUNNING_DESTINATIONS = re.compile(rb"script|style|xslt|.*work(er|let)")

log = Logger()


@frozen
class Download:
    blob: Blob
    content_type: str
    filename: str = ""
    #: Changes whenever the bytes do, so that a client can resume. Unquoted.
    etag: str = ""


def serve_download(request: Request, find: Callable[[], Awaitable[Download]]) -> None:
    """Answer `request` with what `find` opens, and close that. `find` may raise `Refusal`."""
    left = request.notifyFinish()
    serving = Deferred.fromCoroutine(_serve(request, find))
    left.addErrback(lambda _: serving.cancel())


async def _serve(request: Request, find: Callable[[], Awaitable[Download]]) -> None:
    try:
        if request.method not in (b"GET", b"HEAD"):
            raise NoSuchBlob
        download = await find()
        with closing(download.blob):
            await _send(request, download)
    except CancelledError:
        pass
    except Refusal as refusal:
        _fail(request, refusal)
    except NoSuchBlob:
        _fail(request, Refusal(404, "There is no such file"))
    except (StorageFailure, TimeoutError) as error:
        _fail(request, Refusal(503, str(error)))
    except Exception:
        log.failure("A download failed")
        _fail(request, Refusal(500, "Internal error; the bridge's log has the details"))


def _fail(request: Request, refusal: Refusal) -> None:
    if not request.startedWriting:
        request.refuse(refusal)
    elif not request.gone:
        request.channel.transport.abortConnection()  # The only way left to say that it is incomplete.


async def _send(request: Request, download: Download) -> None:
    size = download.blob.size
    span = _asked_span(request, download)
    start, stop = span or (0, size)

    def begin() -> None:
        _describe(request, download)
        request.setHeader(b"Content-Length", b"%d" % (stop - start))
        if span:
            request.setHeader(b"Content-Range", b"bytes %d-%d/%d" % (start, stop - 1, size))
        request.begin(206 if span else 200, None)

    if request.method == b"HEAD" or start == stop:
        begin()
    else:
        with closing(_Valve(request, begin)) as valve:
            await download.blob.stream(valve.write, start, stop)
    if not request.gone:
        request.finish()


def _asked_span(request: Request, download: Download) -> tuple[int, int] | None:
    """RFC 9110 lets a server ignore a range, as we do when it is malformed or there are several."""
    size = download.blob.size
    match = _RANGE.fullmatch(request.header(b"range").strip())
    unchanged = request.header(b"if-range") in (b"", f'"{download.etag}"'.encode())
    if not match or not unchanged or request.method != b"GET":
        return None
    first, last = match.groups()
    if not (first or last) or (first and last and int(last) < int(first)):
        return None
    start = int(first) if first else max(size - int(last), 0)
    if start >= size:
        request.setHeader(b"Content-Range", b"bytes */%d" % size)
        raise Refusal(416, f"The range starts past the end of the file, which has {size} bytes")
    return start, min(int(last) + 1, size) if first and last else size


def _describe(request: Request, download: Download) -> None:
    """The site adds `nosniff` and a sandboxing content policy to every response."""
    would_run = _RUNNING_DESTINATIONS.fullmatch(request.header(b"sec-fetch-dest"))
    usable = _MEDIA_TYPE.fullmatch(download.content_type) and not would_run
    request.setHeader(b"Content-Type", download.content_type if usable else _BINARY)
    request.setHeader(b"Content-Disposition", _attachment(download.filename))
    request.setHeader(b"Cache-Control", b"private, no-store")
    request.setHeader(b"Accept-Ranges", b"bytes")
    if download.etag:
        request.setHeader(b"ETag", f'"{download.etag}"')


def _attachment(filename: str) -> str:
    name = re.split(r"[/\\]", filename)[-1]
    if not name:
        return "attachment"
    plain = re.sub(r"[^\w .()+,=@-]", "_", name, flags=re.ASCII)
    exact = "" if plain == name else f"; filename*=UTF-8''{quote(name, safe='', errors='replace')}"
    return f'attachment; filename="{plain}"{exact}'


@implementer(IPushProducer)
class _Valve:
    """A sink that holds the blob back while the client's socket is full.

    The head goes out with the first chunk, so a failure before that is still a proper error.
    """

    def __init__(self, request: Request, begin: Callable[[], None]) -> None:
        self._request, self._begin = request, begin
        self._paused = False
        self._resumed: Deferred[None] | None = None
        request.registerProducer(self, True)

    def write(self, chunk: bytes) -> Deferred[None] | None:
        if not self._request.startedWriting:
            self._begin()
        self._request.write(chunk)
        if not self._paused or self._resumed:
            return None
        self._resumed = Deferred()
        return self._resumed.addTimeout(STALL_SECONDS, self._request.site.reactor)

    def pauseProducing(self) -> None:
        self._paused = True

    def resumeProducing(self) -> None:
        self._paused = False
        resumed, self._resumed = self._resumed, None
        if resumed and not resumed.called:
            resumed.callback(None)

    def stopProducing(self) -> None:
        """The lost connection cancels the download."""

    def close(self) -> None:
        self.resumeProducing()
        if self._request.channel is not None:
            self._request.unregisterProducer()
