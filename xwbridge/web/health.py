"""`/livez`, `/healthz` and `/readyz`, which need no key."""

from collections.abc import Callable, Mapping
from typing import Any

from xwbridge import __version__
from xwbridge.system.probes import Probe, StorageProbes
from xwbridge.web.htbp import HtbpResource, answer
from xwbridge.web.site import JSON, Refusal, Request
from xwbridge.wire import json


class _Public(HtbpResource):
    def needs_key(self, request: Request) -> bool:
        return False

    def admit(self, request: Request) -> None:
        if request.method not in (b"GET", b"HEAD"):
            raise Refusal(404, "This path takes GET")


class _Constant(_Public):
    def __init__(self, value: object) -> None:
        super().__init__()
        self._body = json.encode(value)

    def render(self, request: Request) -> bytes:
        request.setHeader(b"Content-Type", JSON)
        return self._body


class _Readiness(_Public):
    def __init__(self, clock: Any, probes: Mapping[str, Probe], is_draining: Callable[[], bool]) -> None:
        super().__init__()
        self._probes, self._is_draining = StorageProbes(clock, probes), is_draining

    def render(self, request: Request) -> int:
        return answer(request, self._report(request))

    async def _report(self, request: Request) -> None:
        checks: dict[str, dict[str, object]] = {
            name: {"ok": False, "detail": problem} if problem else {"ok": True}
            for name, problem in (await self._probes.problems()).items()
        }
        if self._is_draining():
            checks["draining"] = {"ok": False, "detail": "the daemon is stopping"}
        ready = all(check["ok"] for check in checks.values())
        request.respond(200 if ready else 503, JSON, json.encode({"ready": ready, "checks": checks}))


def health_routes(
    clock: Any, instance_id: str, probes: Mapping[str, Probe], is_draining: Callable[[], bool]
) -> dict[str, HtbpResource]:
    return {
        "/livez": _Constant({"live": True}),
        "/healthz": _Constant(
            {"healthy": True, "version": __version__, "state": "ready", "instanceId": instance_id}
        ),
        "/readyz": _Readiness(clock, probes, is_draining),
    }
