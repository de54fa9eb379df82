"""`/~setup/*`, and what the other routes say until the instance is ready."""

from collections.abc import Awaitable, Callable
from typing import Any

from xwbridge import __version__
from xwbridge.system.pairing import Mode, Pairing
from xwbridge.system.readiness import Obstacle
from xwbridge.system.setup import Configure, Installer, Recover
from xwbridge.tree.errors import ErrorBody, conflict, denied, not_found, parse
from xwbridge.web.htbp import HtbpResource, answer, respond_json
from xwbridge.web.site import JSON, Refusal, Request, Resource
from xwbridge.wire import json

MAX_BODY_BYTES = 64 << 10

_UNPAIRED = "Send the token from `xwbridge pair` as `x-tb-setup-token`; it works once, for an hour"
_DETAILS = {
    "setup": "The bridge waits to be set up",
    "maintenance": "The bridge is stopped for maintenance",
    "database": "The bridge cannot use its database; its log says why",
    "keys": "The bridge cannot open its keys; its log says why",
}


class _Open(HtbpResource):
    """Takes no key. A restart may follow any answer, so no connection is kept."""

    def needs_key(self, request: Request) -> bool:
        return False

    def admit(self, request: Request) -> None:
        request.setHeader(b"Cache-Control", b"no-store")
        request.setHeader(b"Connection", b"close")


class _Report(_Open):
    def __init__(self, value: object, status: int = 200) -> None:
        super().__init__()
        self._body, self._status = json.encode(value), status

    def render(self, request: Request) -> bytes:
        if request.method not in (b"GET", b"HEAD"):
            raise Refusal(404, "This path takes GET")
        request.setResponseCode(self._status)
        request.setHeader(b"Content-Type", JSON)
        return self._body


class _Closed(_Open):
    def admit(self, request: Request) -> None:
        super().admit(request)
        raise Refusal(403, "This instance is set up, and needs no recovery")


class Unavailable(_Open):
    def __init__(self, obstacle: Obstacle) -> None:
        super().__init__()
        self._detail = _DETAILS[obstacle.check]

    def admit(self, request: Request) -> None:
        super().admit(request)
        raise Refusal(503, self._detail)

    def error_body(self, refusal: Refusal) -> bytes:
        if refusal.status != 503:
            return super().error_body(refusal)
        return json.encode(ErrorBody("unavailable", refusal.message, retryable=True))


class Paired(_Open):
    """The routes that take the pairing token."""

    def __init__(
        self, clock: Any, pairing: Pairing, installer: Installer, on_ready: Callable[[], None]
    ) -> None:
        super().__init__()
        self._clock, self._pairing, self._installer, self._on_ready = clock, pairing, installer, on_ready
        #: Whether an attempt is under way, or has succeeded.
        self.busy = False

    def admit(self, request: Request) -> None:
        super().admit(request)
        if self._mode(request) is None:
            raise Refusal(403, _UNPAIRED)
        request.max_body = MAX_BODY_BYTES

    def render(self, request: Request) -> int:
        return answer(request, self._serve(request))

    async def _serve(self, request: Request) -> None:
        match request.method, request.path:
            case b"GET", b"/~setup/defaults":
                respond_json(request, self._installer.defaults())
            case b"POST", b"/~setup/configure":
                await self._attempt(request, "setup", self._configure)
            case b"POST", b"/~setup/recover":
                await self._attempt(request, "recovery", self._recover)
            case _:
                raise not_found("These are GET /~setup/defaults, POST /~setup/configure and /~setup/recover")

    async def _attempt(
        self, request: Request, mode: Mode, work: Callable[[bytes], Awaitable[dict[str, str]]]
    ) -> None:
        if self._mode(request) != mode:
            raise denied(f"This token is not for {mode}")
        if self.busy:
            raise conflict("Another attempt is under way")
        self.busy = True
        try:
            result = await work(request.body or b"{}")
        except Exception:
            self.busy = False
            raise
        self._pairing.end()
        self._on_ready()  # First, so that the client's next connection waits for the ready daemon.
        respond_json(request, {"state": "ready", **result, "baseUrl": request.base_url})

    async def _configure(self, body: bytes) -> dict[str, str]:
        return {"adminSk": await self._installer.configure(parse(body, Configure))}

    async def _recover(self, body: bytes) -> dict[str, str]:
        await self._installer.recover(parse(body, Recover))
        return {}

    def _mode(self, request: Request) -> Mode | None:
        return self._pairing.mode_of(request.header(b"x-tb-setup-token").strip(), self._clock.seconds())


def ready_routes(instance_id: str) -> dict[str, Resource]:
    status = {"state": "ready", "instanceId": instance_id, "pairingRequired": False}
    return {"/~setup/status": _Report(status), "/~setup/": _Closed()}


def standby_routes(instance_id: str, obstacle: Obstacle, paired: Paired) -> dict[str, Resource]:
    identity = {"state": obstacle.state, "instanceId": instance_id}
    checks = {obstacle.check: {"ok": False, "detail": _DETAILS[obstacle.check]}}
    return {
        "/livez": _Report({"live": True}),
        "/healthz": _Report({"healthy": True, "version": __version__, **identity}),
        "/readyz": _Report({"ready": False, "checks": checks}, 503),
        "/~setup/status": _Report({**identity, "pairingRequired": obstacle.mode is not None}),
        "/~setup/": paired,
    }
