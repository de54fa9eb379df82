"""The bridge as a device reaches it."""

from collections.abc import Mapping
from typing import Any, BinaryIO, TypeVar
from urllib.parse import urlsplit

from attrs import frozen
from twisted.web.client import FileBodyProducer

from xwbridge.nodes.device.frames import SOCKET_PATH
from xwbridge.tree.commands import Call
from xwbridge.tree.errors import ErrorBody, HtbpError, unavailable
from xwbridge.wire import json, websocket
from xwbridge.wire.channel import Disconnected
from xwbridge.wire.framing import TooLong
from xwbridge.wire.http import HttpClient
from xwbridge.wire.shapes import Shape

T = TypeVar("T")

REQUEST_SECONDS = 30
UPLOAD_SECONDS = 3600


@frozen
class DeviceCall(Call):
    #: Lets us store objects for the caller while the call lasts. A queued call has none.
    capability: str = ""


class _Grant(Shape, frozen=True):
    url: str
    headers: dict[str, str]
    object_uri: str


class Gateway:
    """Its requests raise `HtbpError`, which is `unavailable` if the bridge gave no answer of its own."""

    def __init__(self, reactor: Any, url: str, device_id: str, key: str) -> None:
        self.url, self.device_id = urlsplit(url).geturl().rstrip("/"), device_id
        self._reactor, self._http = reactor, HttpClient(reactor)
        self._authorization = {"Authorization": f"Bearer {key}"}

    async def dial(self) -> websocket.WebSocket:
        url = f"ws{self.url[4:]}{SOCKET_PATH}?deviceId={self.device_id}"
        return await websocket.connect(self._reactor, url, self._authorization)

    async def mailbox(self, verb: str, body: object, shape: type[T]) -> T:
        return await self._post(f"/~device/mailbox/{verb}", self._authorization, body, shape)

    async def upload(self, call: Call, file: BinaryIO, content_type: str) -> str:
        if not (isinstance(call, DeviceCall) and call.capability):
            raise unavailable("The file is too large or not text, and this call may not use the store")
        body = FileBodyProducer(file)
        declared = {"contentType": content_type, "size": body.length}
        capability = {"x-tb-store-capability": call.capability}
        grant = await self._post("/system/store/create_upload", capability, declared, _Grant)
        await self._request("PUT", urlsplit(grant.url).path, grant.headers, body, UPLOAD_SECONDS, object)
        return grant.object_uri

    async def _post(self, path: str, credential: Mapping[str, str], body: object, shape: type[T]) -> T:
        headers = {**credential, "Content-Type": "application/json", "Accept": "application/json"}
        return await self._request("POST", path, headers, json.encode(body), REQUEST_SECONDS, shape)

    async def _request(
        self, method: str, path: str, headers: Mapping[str, str], body: Any, seconds: float, shape: type[T]
    ) -> T:
        try:
            response = await self._http.request(method, self.url + path, headers, body, timeout=seconds)
        except (Disconnected, TooLong) as error:
            raise unavailable(f"The bridge cannot be reached: {error}") from None
        try:
            if response.status == 200:
                return json.decode(response.body, shape)
            refusal = json.decode(response.body, ErrorBody)
        except ValueError:
            raise unavailable(
                f"The bridge's address gave an unknown answer (HTTP {response.status})"
            ) from None
        raise HtbpError(refusal.code, refusal.message)
