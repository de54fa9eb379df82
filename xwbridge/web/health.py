"""`/livez`, `/healthz` and `/readyz`, which need no key."""

from collections.abc import Callable, Mapping
from typing import Any

from sqlalchemy import select
from twisted.internet.defer import Deferred, TimeoutError, gatherResults

from xwbridge import __version__
from xwbridge.storage.database import Database
from xwbridge.storage.schema import records
from xwbridge.web.htbp import HtbpResource, answer
from xwbridge.web.site import JSON, Refusal, Request
from xwbridge.wire import json
from xwbridge.wire.waiting import Latch, spawn

PROBE_SECONDS = 1

#: Fails if the back end cannot be used.
Probe = Callable[[], Deferred[Any]]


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
        self._clock, self._probes, self._is_draining = clock, probes, is_draining
        self._running: dict[str, Latch[bool]] = {}

    def render(self, request: Request) -> int:
        return answer(request, self._report(request))

    async def _report(self, request: Request) -> None:
        names = list(self._probes)  # Another back end may be activated meanwhile.
        found = await gatherResults([Deferred.fromCoroutine(self._check(name)) for name in names])
        checks = dict(zip(names, found, strict=True))
        if self._is_draining():
            checks["draining"] = {"ok": False, "detail": "the daemon is stopping"}
        ready = all(check["ok"] for check in checks.values())
        request.respond(200 if ready else 503, JSON, json.encode({"ready": ready, "checks": checks}))

    async def _check(self, name: str) -> dict[str, object]:
        # Anyone may ask, so all who ask share one probe, however long it hangs.
        if name not in self._running or self._running[name].fired:
            self._running[name] = Latch()
            spawn(_run(self._probes[name], self._running[name]))
        try:
            works = await self._running[name].wait().addTimeout(PROBE_SECONDS, self._clock)
        except TimeoutError:
            return {"ok": False, "detail": f"no answer within {PROBE_SECONDS} s"}
        return {"ok": True} if works else {"ok": False, "detail": "the probe failed"}


async def _run(probe: Probe, outcome: Latch[bool]) -> None:
    try:
        await probe()
    except Exception:
        outcome.fire(False)
    outcome.fire(True)


def probe_database(database: Database) -> Deferred[Any]:
    return database.read(lambda connection: connection.scalar(select(records.keys.c.id).limit(1)))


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
