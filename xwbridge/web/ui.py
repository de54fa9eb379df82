"""`/ui/`: the dashboard's files. They hold no data, so they need no key."""

import hashlib
from pathlib import Path

from twisted.web.server import NOT_DONE_YET

from xwbridge.web.htbp import HtbpResource
from xwbridge.web.site import Refusal, Request, Resource

PATH = "/ui/"

_FILES = Path(__file__).with_name("dashboard")
_TYPES = {
    ".html": b"text/html; charset=utf-8",
    ".css": b"text/css; charset=utf-8",
    ".js": b"text/javascript; charset=utf-8",
    ".svg": b"image/svg+xml",
}
# With no Trusted Types policy allowed, the browser refuses to make markup of any string.
_POLICY = (
    b"default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self';"
    b" base-uri 'none'; form-action 'none'; frame-ancestors 'none';"
    b" require-trusted-types-for 'script'; trusted-types 'none'"
)


class _File:
    def __init__(self, path: Path) -> None:
        self.type, self.body = _TYPES[path.suffix], path.read_bytes()
        self.tag = b'"%b"' % hashlib.sha256(self.body).hexdigest()[:32].encode()


class _Dashboard(HtbpResource):
    """The files are read at the start, so no request reaches the file system."""

    def __init__(self) -> None:
        super().__init__()
        found = (path for path in _FILES.rglob("*") if path.suffix in _TYPES)
        self._files = {f"{PATH}{path.relative_to(_FILES)}".encode(): _File(path) for path in found}
        self._files[PATH.encode()] = _File(_FILES / "index.html")

    def needs_key(self, request: Request) -> bool:
        return False

    def admit(self, request: Request) -> None:
        if request.method not in (b"GET", b"HEAD"):
            raise Refusal(403, "`ui` is a reserved root")

    def render(self, request: Request) -> int:
        if request.path == b"/ui":
            return send_to_dashboard(request)
        if (file := self._files.get(request.path)) is None:
            raise Refusal(404, "The dashboard has no such file")
        request.setHeader(b"Content-Security-Policy", _POLICY)
        request.setHeader(b"Cross-Origin-Opener-Policy", b"same-origin")
        request.setHeader(b"Cache-Control", b"no-cache")
        request.setHeader(b"ETag", file.tag)
        request.respond(304 if file.tag in request.header(b"if-none-match") else 200, file.type, file.body)
        return NOT_DONE_YET


def send_to_dashboard(request: Request) -> int:
    """From `/` or `/ui`. The address is relative, so that it also holds under a proxy's prefix."""
    request.setHeader(b"Location", b"ui/")
    request.respond(302, None, b"")
    return NOT_DONE_YET


def dashboard_routes() -> dict[str, Resource]:
    return dict.fromkeys(["/ui", PATH], _Dashboard())
