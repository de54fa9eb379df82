"""The base of resources that speak the tool tree's protocol."""

from collections.abc import Coroutine
from typing import Any

from twisted.logger import Logger
from twisted.web.server import NOT_DONE_YET

from xwbridge.observe import audit
from xwbridge.storage.database import StorageFailure
from xwbridge.tree.commands import Call
from xwbridge.tree.errors import STATUS, Code, ErrorBody, HtbpError, storage_error
from xwbridge.tree.results import TOOL_ERROR
from xwbridge.web.site import JSON, Refusal, Request, Resource
from xwbridge.wire import json
from xwbridge.wire.waiting import spawn

_CODES: dict[int, Code] = {status: code for code, status in STATUS.items()} | {401: "permission_denied"}

log = Logger()


class HtbpResource(Resource):
    def error_body(self, refusal: Refusal) -> bytes:
        code = _CODES.get(refusal.status, "invalid_argument")
        return json.encode(ErrorBody(code, refusal.message, retryable=refusal.status == 503))


def answer(request: Request, work: Coroutine[Any, Any, None]) -> int:
    """Return this from `render`. `work` responds, or raises `HtbpError`; it goes on if the client leaves."""
    spawn(_report_failure(request, work))
    return NOT_DONE_YET


def caller(request: Request) -> Call:
    return Call(
        request.key, lambda: request.base_url, origin=lambda: request.own_origin, size=len(request.body)
    )


def mark_tool_error(request: Request) -> None:
    request.setHeader(TOOL_ERROR, b"true")
    audit.note(outcome="tool_error")


def respond_json(request: Request, value: object) -> None:
    request.respond(200, JSON, json.encode(value))


async def _report_failure(request: Request, work: Coroutine[Any, Any, None]) -> None:
    try:
        await work
        return
    except HtbpError as error:
        failure = error
    except StorageFailure as error:
        failure = storage_error(error)
    except Exception:
        log.failure("A request failed")
        failure = HtbpError("internal", "Internal error; the bridge's log has the details")
    request.respond(failure.status, JSON, json.encode(failure.body))
