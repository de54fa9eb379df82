"""The tool tree over HTTP: `POST /<node>/<command>`, and the routes that start with `~`."""

import re
from collections.abc import Callable, Coroutine
from functools import lru_cache
from typing import Any, NamedTuple
from urllib.parse import unquote_to_bytes

from attrs import evolve
from twisted.web.server import NOT_DONE_YET

from xwbridge.tree import paths, render, results
from xwbridge.tree.answers import Answers
from xwbridge.tree.commands import OK, Queueing
from xwbridge.tree.errors import HtbpError, invalid, not_found, parse
from xwbridge.tree.federation.remote import Remotes
from xwbridge.tree.federation.search import FederatedSearch
from xwbridge.tree.federation.tools import resolve_anywhere
from xwbridge.tree.feedback import Ballot, Feedback, Submission
from xwbridge.tree.help import Guide
from xwbridge.tree.node import NodeInput
from xwbridge.tree.oversight import OverseenKey
from xwbridge.tree.pages import DEFAULT_DEPTH
from xwbridge.tree.registrar import Registrar, shown
from xwbridge.tree.render import Form
from xwbridge.tree.search import SearchRequest
from xwbridge.tree.tree import Tree, parse_arguments
from xwbridge.web.htbp import HtbpResource, answer, caller, mark_tool_error, respond_json
from xwbridge.web.remote import forward, inbound
from xwbridge.web.site import JSON, Request
from xwbridge.wire import json
from xwbridge.wire.shapes import Strict

_TYPES = {"json": JSON, "markdown": b"text/markdown; charset=utf-8", "dsl": b"text/plain; charset=utf-8"}
_BAD_ESCAPE = re.compile(rb"%(?![0-9a-fA-F]{2})")
_MAX_KEPT_URI = 512
_ACTIONS = {"": "call", "~register": "register", "~authorize": "authorize"}
_ACTIONS |= dict.fromkeys(["~feedback", "~feedback/"], "feedback")


class _Target(NamedTuple):
    path: str
    #: Such as `~help`, or `~feedback/` when an id follows. Empty for a call.
    verb: str
    id: str


class _Authorization(Strict, frozen=True):
    redirect_uri: str | None = None


class TreeResource(HtbpResource):
    def __init__(
        self,
        tree: Tree,
        remotes: Remotes,
        guide: Guide,
        search: FederatedSearch,
        feedback: Feedback,
        registrar: Registrar,
        answers: Answers,
    ) -> None:
        super().__init__()
        self._tree, self._guide, self._search, self._feedback = tree, guide, search, feedback
        self._remotes, self._registrar, self._answers = remotes, registrar, answers
        self._routes: dict[tuple[bytes, str], Callable[[Request, _Target], Coroutine[Any, Any, None]]] = {
            (b"POST", ""): self._call,
            (b"GET", "~help"): self._help,
            (b"GET", "~tree"): self._outline,
            (b"GET", "~describe"): self._describe,
            (b"GET", "~skill"): self._skill,
            (b"POST", "~search"): self._find,
            (b"POST", "~register"): self._register,
            (b"POST", "~authorize"): self._authorize,
            (b"GET", "~feedback"): self._list_feedback,
            (b"POST", "~feedback"): self._submit_feedback,
            (b"GET", "~feedback/"): self._get_feedback,
            (b"POST", "~feedback/"): self._vote,
            (b"DELETE", "~feedback/"): self._delete_feedback,
        }

    def admit(self, request: Request) -> None:
        if request.method in (b"POST", b"DELETE"):
            try:
                target = _target(request.path)
            except HtbpError:
                target = _Target(request.path[1:].decode("latin-1"), "", "")
            if action := _ACTIONS.get(target.verb):
                request.audit_as(action, target.path)

    def render(self, request: Request) -> int:
        if request.method == b"GET":
            form = _form(request.header(b"accept"))
            if kept := self._answers.get(request.key, (request.uri, form)):
                request.respond(200, _TYPES[form], kept)
                return NOT_DONE_YET
        return answer(request, self._dispatch(request))

    async def _dispatch(self, request: Request) -> None:
        target = _target(request.path)
        route = self._routes.get((request.method, target.verb))
        if route is None:
            raise not_found("No such route. GET /~help lists the nodes; a command takes POST")
        await route(request, target)

    async def _call(self, request: Request, target: _Target) -> None:
        if isinstance(request.key, OverseenKey):  # Even a remote's command must be known before it runs.
            command = await resolve_anywhere(self._tree, self._remotes, request.key, target.path)
        elif remote := self._remotes.at(target.path):
            remote.require_call(request.key, target.path)
            with self._tree.in_flight.rationed(request.key.account, len(request.body)):
                await forward(request, remote, remote.target(target.path))
            return
        else:
            command = await self._tree.resolve(request.key, target.path)
        call = evolve(caller(request), queueing=_queueing(request)) if command.delivery else caller(request)
        value = await self._tree.invoke(command, parse_arguments(request.body), call)
        if isinstance(value, results.Delivered):
            request.setHeader(b"X-Tb-Delivery", value.way)
            if value.way == "mailbox":
                request.respond(202, JSON, json.encode(value.value))
                return
            value = value.value
        result, has_failed = results.reduce(value)
        if has_failed:
            mark_tool_error(request)
        if _form(request.header(b"accept")) == "json":
            request.respond(200, JSON, result)
        else:
            request.respond(200, _TYPES["markdown"], render.fenced(result))

    async def _help(self, request: Request, target: _Target) -> None:
        query, form = request.query, _form(request.header(b"accept"))
        schemas, refresh = query.get("schemas") == ["1"], query.get("refresh") == ["1"]
        keep = not refresh and self._guide.is_local(request.key, target.path, 0)
        help = await self._guide.help(
            request.key, target.path, schemas=schemas, refresh=refresh, inbound=inbound(request)
        )
        self._show(request, form, render.help_as(form, help), keep=keep)

    async def _outline(self, request: Request, target: _Target) -> None:
        asked = re.fullmatch(r"0*([1-9][0-9]?)[0-9]*", request.query.get("depth", [""])[-1])
        depth = int(asked[1]) if asked else DEFAULT_DEPTH
        keep = self._guide.is_local(request.key, target.path, depth)
        outline = await self._guide.outline(request.key, target.path, depth, inbound(request))
        form = _form(request.header(b"accept"))
        self._show(request, form, render.outline_as(form, outline), keep=keep)

    def _show(self, request: Request, form: Form, body: bytes, *, keep: bool) -> None:
        if keep and len(request.uri) <= _MAX_KEPT_URI:
            self._answers.keep(request.key, (request.uri, form), body)
        request.respond(200, _TYPES[form], body)

    async def _describe(self, request: Request, target: _Target) -> None:
        if not target.path:
            respond_json(request, {"kind": "directory", "capabilities": ["search", "search:federated"]})
            return
        mount = self._tree.visible(request.key, target.path)
        if mount.handler.capabilities is None:
            raise not_found("This kind of node has no capabilities to describe; see its ~help")
        respond_json(request, {"kind": mount.node.kind, "capabilities": mount.handler.capabilities})

    async def _skill(self, request: Request, target: _Target) -> None:
        if (remote := self._remotes.at(target.path)) is None:
            raise HtbpError("unavailable", "~skill is not implemented; use ~help", status=501)
        remote.require_read(request.key, target.path)
        await forward(request, remote, remote.target(target.path, "~skill"))

    async def _find(self, request: Request, target: _Target) -> None:
        if target.path:
            raise not_found("Search is at /~search; narrow it with `opts.pathPrefix`")
        asked = parse(request.body or b"{}", SearchRequest, "search")
        respond_json(request, await self._search.run(request.key, asked.query, asked.opts, inbound(request)))

    async def _register(self, request: Request, target: _Target) -> None:
        given = parse(request.body or b"{}", NodeInput, "node")
        if paths.normalise(given.path) != target.path:
            raise invalid("`path` must equal the path in the URL")
        respond_json(request, shown(request.key, await self._registrar.write(request.key, given)))

    async def _authorize(self, request: Request, target: _Target) -> None:
        asked = parse(request.body or b"{}", _Authorization)
        respond_json(request, await self._tree.authorize(target.path, asked.redirect_uri, caller(request)))

    async def _list_feedback(self, request: Request, target: _Target) -> None:
        buried = request.query.get("hidden") == ["1"]
        respond_json(request, {"items": self._feedback.entries(request.key, target.path, buried=buried)})

    async def _submit_feedback(self, request: Request, target: _Target) -> None:
        given = parse(request.body or b"{}", Submission, "feedback")
        respond_json(request, await self._feedback.submit(request.key, target.path, given))

    async def _get_feedback(self, request: Request, target: _Target) -> None:
        respond_json(request, self._feedback.get(request.key, target.path, target.id))

    async def _vote(self, request: Request, target: _Target) -> None:
        ballot = parse(request.body or b"{}", Ballot, "vote")
        respond_json(request, await self._feedback.vote(request.key, target.path, target.id, ballot))

    async def _delete_feedback(self, request: Request, target: _Target) -> None:
        await self._feedback.delete(request.key, target.path, target.id)
        respond_json(request, OK)


def _queueing(request: Request) -> Queueing:
    keys = request.header_values(b"x-tb-idempotency-key")
    return Queueing(request.query, keys[-1].decode("latin-1") if keys else None)


def _form(accept: bytes) -> Form:
    accept = accept.lower()
    if b"application/json" in accept:
        return "json"
    return "dsl" if b"text/plain" in accept and b"text/markdown" not in accept else "markdown"


@lru_cache(maxsize=1024)
def _target(url_path: bytes) -> _Target:
    """Split first and then decoded, once, so that an encoded slash never separates."""
    if _BAD_ESCAPE.search(url_path):
        raise invalid("The URL has a `%` that starts no escape")
    try:
        segments = [
            unquote_to_bytes(part).decode().lower() for part in url_path.removesuffix(b"/").split(b"/")[1:]
        ]
    except UnicodeDecodeError:
        raise invalid("The URL's path is not UTF-8") from None
    if any("/" in segment for segment in segments):
        raise not_found()
    if len(segments) > 1 and segments[-2] == "~feedback":
        return _Target(paths.from_segments(segments[:-2]), "~feedback/", segments[-1])
    verb = segments.pop() if segments and segments[-1].startswith("~") else ""
    if verb != "~register" and any(segment.startswith("~") for segment in segments):
        raise not_found()
    return _Target(paths.from_segments(segments), verb, "")
