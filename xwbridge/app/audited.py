"""Puts the app's requests that do something into the audit trail."""

from copy import copy
from functools import partial
from inspect import isawaitable
from typing import Any

from twisted.internet.defer import CancelledError
from twisted.python.failure import Failure

from xwbridge.app.peer import EXECUTION_FAILED, FORBIDDEN, NOT_FOUND, caller
from xwbridge.observe import audit
from xwbridge.wire.jsonrpc import INVALID_PARAMS, Call, Handler, Handlers

_METHODS = (
    "session.start",
    "session.message",
    "session.cancel",
    "session.close",
    "session.approve",
    "xworkmate.gateway.connect",
    "xworkmate.gateway.request",
)
_OUTCOMES = {
    FORBIDDEN: "permission_denied",
    NOT_FOUND: "not_found",
    INVALID_PARAMS: "invalid_argument",
    EXECUTION_FAILED: "unavailable",
}


def audited(methods: Handlers) -> Handlers:
    wrapped = dict(methods)
    for method in methods.keys() & _METHODS:
        wrapped[method] = copy(methods[method])
        wrapped[method].function = partial(_answer, method, methods[method])
    return wrapped


async def _answer(method: str, handler: Handler, params: Any, call: Call) -> object:
    key = caller(call)
    # A message on a WebSocket comes with no request of its own.
    entry = audit.Entry(audit.request_id() or audit.new_id(), "app", method, "", key.id, key.owner)
    entry.subject, entry.decision = getattr(params, "session_id", ""), getattr(params, "decision", "")
    audit.current.set(entry)
    audit.begin(entry)
    try:
        result = handler.function(params, call)
        result = await result if isawaitable(result) else result
    except CancelledError:
        audit.end(entry, "disconnected")
        raise
    except Exception:
        error = call.peer.error_for(Failure())  # Here, so that what it logs names the request.
        audit.end(entry, _OUTCOMES.get(error.code, "internal"))
        raise error from None
    audit.end(entry, _outcome(result) if isinstance(result, dict) else "ok")
    return result


def _outcome(result: dict[str, Any]) -> str:
    if "status" in result:
        return str(result["status"])
    if result.get("ok") is False:
        return "failed"
    return "no_effect" if False in map(result.get, ("accepted", "cancelled", "closed")) else "ok"
