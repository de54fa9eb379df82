"""`connect`, `request` and `disconnect`. The app takes a failure only as a result with `ok: false`."""

import hashlib
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Annotated, Any

from msgspec import Meta, Struct, field

from xwbridge.access.keys import Key
from xwbridge.agents import ownership
from xwbridge.app.catalogue import may_use
from xwbridge.app.gateway.allowed import METHODS
from xwbridge.app.gateway.runtime import Runtime
from xwbridge.app.gateway.runtimes import Runtimes
from xwbridge.app.gateway.sieve import Sieve, is_open_session, open_sessions, params_for_gateway
from xwbridge.app.peer import caller
from xwbridge.logs import Scrubber
from xwbridge.providers.openclaw import OpenClawProvider
from xwbridge.providers.openclaw.connection import Connection, Refused
from xwbridge.storage.cluster import Cluster
from xwbridge.wire.channel import Disconnected
from xwbridge.wire.jsonrpc import Call, Handler
from xwbridge.wire.pending import NoAnswer

CONTROL = "gateway/control"
MAX_TIMEOUT_MS = 120_000
#: Asked for on top of a listing's limit, since tasks' sessions are left out of it.
_HIDDEN_SESSIONS = 1000

Name = Annotated[str, Meta(max_length=256)]
Names = Annotated[list[Name], Meta(max_length=16)]
Result = dict[str, Any]


class Identity(Struct, rename="camel"):
    device_id: Name = ""


class RuntimeParams(Struct, rename="camel"):
    runtime_id: Name = ""


class ConnectParams(RuntimeParams):
    """The app also sends an address, tokens and its private key. They are never even decoded."""

    identity: Identity = field(default_factory=Identity)
    connect_auth_mode: Name = "none"
    connect_auth_fields: Names = []
    connect_auth_sources: Names = []
    has_shared_auth: bool = False
    has_device_token: bool = False


class RequestParams(RuntimeParams):
    method: Name = ""
    params: dict[str, Any] | None = None
    timeout_ms: Annotated[float, Meta(ge=0)] = 0


class _Failure(Exception):
    def __init__(self, code: str, message: str, detail: str = "") -> None:
        super().__init__(message)
        self.code, self.detail = code, detail or code


@asynccontextmanager
async def owning_runtimes(cluster: Cluster, key: Key, params: object) -> AsyncIterator[None]:
    """Runtimes live in memory, so one replica holds all of an owner's."""
    if key.may("call", CONTROL):
        await ownership.claim(cluster, "gateway", key.owner)
    yield


class GatewayMethods:
    def __init__(self, reactor: Any, provider: OpenClawProvider | None, scrubber: Scrubber) -> None:
        self._clock, self._sieve = reactor, Sieve(scrubber)
        self._runtimes = None if provider is None else Runtimes(reactor, provider, self._sieve)
        self.handlers = {
            "xworkmate.gateway.connect": Handler(ConnectParams, self._connect),
            "xworkmate.gateway.request": Handler(RequestParams, self._request),
            "xworkmate.gateway.disconnect": Handler(RuntimeParams, self._disconnect),
        }

    async def _connect(self, params: ConnectParams, call: Call) -> Result:
        key = caller(call)
        runtime = Runtime(self._clock, params.runtime_id, _description(params))
        _attend(runtime, call)
        try:
            runtimes = self._admit(key, params)
            runtimes.add(key.owner, runtime)
            connection = await runtimes.connection()
        except _Failure as failure:
            return self._failed(failure)
        except Disconnected as error:
            runtimes.remove(key.owner, runtime.id)
            return self._unreachable(runtime, error)
        auth = {"role": "operator", "scopes": _scopes(key)}
        snapshot = {
            **runtime.description,
            "status": "connected",
            "statusText": "Connected",
            "serverName": runtimes.provider.label,
            "mainSessionKey": connection.hello.snapshot.session_defaults.main_session_key,
            "lastConnectedAtMs": int(self._clock.seconds() * 1000),
            "authRole": auth["role"],
            "authScopes": auth["scopes"],
        }
        runtime.log("info", "connect", f"Connected to {runtimes.provider.label} through the bridge")
        runtime.snapshot(snapshot)
        return {"ok": True, "snapshot": snapshot, "auth": auth, "returnedDeviceToken": ""}

    async def _request(self, params: RequestParams, call: Call) -> Result:
        try:
            runtimes = self._admit(caller(call), params)
            if (runtime := runtimes.use(caller(call).owner, params.runtime_id)) is None:
                # Only a snapshot makes the app connect again, as it must after a restart of ours.
                self._report_offline(params, call)
                raise _Failure("OFFLINE", "gateway not connected")
            _attend(runtime, call)
            return {"ok": True, "payload": await self._relay(runtimes, runtime, caller(call), params)}
        except _Failure as failure:
            return self._failed(failure)
        except Refused as refusal:
            return self._failed(_Failure(refusal.kind, str(refusal), str(refusal.details.get("code", ""))))
        except NoAnswer as error:
            return self._failed(_Failure("RPC_TIMEOUT", str(error)))
        except Disconnected as error:
            assert runtime
            return self._unreachable(runtime, error)

    def _disconnect(self, params: RuntimeParams, call: Call) -> Result:
        try:
            self._admit(caller(call), params).remove(caller(call).owner, params.runtime_id)
        except _Failure as failure:
            return {"accepted": False, **self._failed(failure)}
        self._report_offline(params, call)
        return {"ok": True, "accepted": True}

    def _admit(self, key: Key, params: RuntimeParams) -> Runtimes:
        if not key.may("call", CONTROL):
            raise _Failure("FORBIDDEN", f"This key lacks `call` on {CONTROL}")
        if not params.runtime_id.strip():
            raise _Failure("INVALID_RUNTIME_ID", "`runtimeId` is required")
        if self._runtimes is None:
            raise _Failure("OFFLINE", "The bridge has no OpenClaw provider; add one to its configuration")
        return self._runtimes

    async def _relay(self, runtimes: Runtimes, runtime: Runtime, key: Key, request: RequestParams) -> Any:
        name = request.method
        if (method := METHODS.get(name)) is None:
            raise _Failure("METHOD_NOT_ALLOWED", f"The bridge does not relay {name!r}")
        if method.manages_devices and not key.may("admin", CONTROL):
            raise _Failure("FORBIDDEN", f"{name} needs a key with `admin` on {CONTROL}")
        if name == "chat.send" and not may_use(key, runtimes.provider.id):
            raise _Failure("FORBIDDEN", f"{name} needs a key that may use agents/{runtimes.provider.id}")
        params = params_for_gateway(request.params or {}, method.params)
        if "sessionKey" in method.params:
            _confine(params, key)
            runtime.watch(params["sessionKey"])
        connection = await (
            runtimes.provider.link.ready() if method.manages_devices else runtimes.connection()
        )
        seconds = min(request.timeout_ms or 15_000, MAX_TIMEOUT_MS) / 1000
        if name == "sessions.list":
            payload: object = await _list_sessions(connection, params, seconds)
        else:
            payload = await connection.call(name, params, object, seconds)
        return self._sieve.payload(payload, method.payload)

    def _report_offline(self, params: RuntimeParams, call: Call) -> None:
        snapshot = {"status": "offline", "mode": "remote", "statusText": "Offline"}
        call.peer.notify("xworkmate.gateway.snapshot", {"runtimeId": params.runtime_id, "snapshot": snapshot})

    def _unreachable(self, runtime: Runtime, error: Disconnected) -> Result:
        # Never the gateway's own code: the app would take it to be about its own device and token.
        result = self._failed(_Failure("SOCKET_FAILURE", f"OpenClaw is unavailable: {error}"))
        message = result["error"]["message"]
        state = {"status": "error", "statusText": "Connection failed", "lastErrorCode": "SOCKET_FAILURE"}
        runtime.log("error", "socket", message)
        runtime.snapshot({**runtime.description, **state, "lastError": message})
        return result

    def _failed(self, failure: _Failure) -> Result:
        message = self._sieve.text(str(failure))
        return {
            "ok": False,
            "error": {"code": failure.code, "message": message, "details": {"code": failure.detail}},
        }


def _attend(runtime: Runtime, call: Call) -> None:
    runtime.sees_devices = caller(call).may("admin", CONTROL)
    runtime.attend(call.peer.channel)


def _description(params: ConnectParams) -> dict[str, Any]:
    return {
        "mode": "remote",
        "deviceId": params.identity.device_id,
        "connectAuthMode": params.connect_auth_mode,
        "connectAuthFields": params.connect_auth_fields,
        "connectAuthSources": params.connect_auth_sources,
        "hasSharedAuth": params.has_shared_auth,
        "hasDeviceToken": params.has_device_token,
    }


def _scopes(key: Key) -> list[str]:
    return ["operator.read", "operator.write", *(["operator.pairing"] if key.may("admin", CONTROL) else [])]


def _confine(params: dict[str, Any], key: Key) -> None:
    if not is_open_session(params.get("sessionKey")):
        raise _Failure("FORBIDDEN", "`sessionKey` must name one of the gateway's own chats, in plain ASCII")
    # The gateway has one set of these for everybody, and answers a known one with that run's outcome.
    if given := params.get("idempotencyKey"):
        params["idempotencyKey"] = hashlib.sha256(repr((key.owner, given)).encode()).hexdigest()[:32]


async def _list_sessions(connection: Connection, params: dict[str, Any], seconds: float) -> dict[str, Any]:
    limit = params.get("limit")
    if not isinstance(limit, int) or limit < 1:
        limit = 100
    wider = {**params, "limit": limit + _HIDDEN_SESSIONS}
    listing = await connection.call("sessions.list", wider, dict[str, Any], seconds)
    rows = open_sessions(listing.get("sessions", []))[:limit]
    return {**listing, "sessions": rows, "count": len(rows)}
