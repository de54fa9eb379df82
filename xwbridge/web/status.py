"""The small fixed routes of the app's protocol."""

import os
import re

from xwbridge import __version__
from xwbridge.web.rpc import RpcResource
from xwbridge.web.site import JSON, Refusal, Request
from xwbridge.web.ui import send_to_dashboard
from xwbridge.wire import json


class Liveness(RpcResource):
    def needs_key(self, request: Request) -> bool:
        return False

    def render(self, request: Request) -> bytes | int:
        if request.header(b"accept").startswith(b"text/html"):
            return send_to_dashboard(request)
        request.setHeader(b"Content-Type", b"text/plain; charset=utf-8")
        return b"xworkmate-bridge is running"


class Ping(RpcResource):
    """The app's settings page shows this. A deployment may name its container image in `IMAGE`."""

    def __init__(self) -> None:
        super().__init__()
        image = os.environ.get("IMAGE", "").strip()
        tag = image.rpartition("/")[2].partition(":")[2]
        commit = tag if re.fullmatch(r"[0-9a-f]{40}", tag) else ""
        self._body = json.encode(
            {"status": "ok", "image": image, "tag": tag, "commit": commit, "version": __version__}
        )

    def render(self, request: Request) -> bytes:
        request.setHeader(b"Content-Type", JSON)
        return self._body


class NotFound(RpcResource):
    def needs_key(self, request: Request) -> bool:
        return False

    def admit(self, request: Request) -> None:
        raise Refusal(404, "Nothing is served at this path")
