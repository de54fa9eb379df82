"""Requests whose form, JSON or password treq encodes."""

from typing import Any

import treq.client
from twisted.internet.defer import Deferred, succeed
from twisted.web.http_headers import Headers

from xwbridge.wire.http.client import HttpClient
from xwbridge.wire.http.response import Response


async def submit(
    http: HttpClient, method: str, url: str, *, timeout: float, limit: int, **options: Any
) -> Response:
    """`HttpClient.request` with treq's `headers`, `data`, `json` and `auth`."""
    http.check(url)
    draft: Any = _Draft()
    await treq.client.HTTPClient(draft).request(
        method, url, allow_redirects=False, unbuffered=True, **options
    )
    return await http.request(method, url, draft.fields, draft.body, timeout=timeout, limit=limit)


class _Draft:
    """An agent that only notes the request. It also stands in for the response."""

    headers = Headers()

    def request(self, method: bytes, uri: bytes, headers: Headers, body: object) -> Deferred["_Draft"]:
        headers.removeHeader(b"Accept-Encoding")  # treq asks for gzip, which would get around the limit.
        self.fields = {name.decode(): values[-1].decode() for name, values in headers.getAllRawHeaders()}
        self.body = body
        return succeed(self)
