"""The methods on a session that exists: cancel, close, attach, get, list and approve."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Annotated

from msgspec import Meta

from xwbridge.access.keys import Key
from xwbridge.agents import approvals, history
from xwbridge.agents.history import StoredSession, StoredTurn
from xwbridge.agents.prompts import shorten
from xwbridge.agents.records import Decision, Request
from xwbridge.agents.session import Session
from xwbridge.agents.sessions import Sessions
from xwbridge.agents.turn import Phase, turn_id
from xwbridge.app.catalogue import may_use
from xwbridge.app.following import Follower
from xwbridge.app.peer import FORBIDDEN, NOT_FOUND, AppPeer, caller, peer_of
from xwbridge.app.results import Fields, Results
from xwbridge.storage.database import Database
from xwbridge.wire.jsonrpc import Call, Handler, RpcError
from xwbridge.wire.shapes import timestamp
from xwbridge.wire.tasks import Params, SessionParams, Short, TaskParams

LISTED_TURNS = 50
MAX_PAGE = 200
_PROMPT_CHARACTERS = 4000


class AttachParams(SessionParams, kw_only=True):
    after_seq: Annotated[int, Meta(ge=0)] | None = None


class ApproveParams(SessionParams, kw_only=True):
    approval_id: Short
    decision: Decision


class ListParams(Params, kw_only=True):
    cursor: Annotated[str, Meta(pattern=r"^([0-7]?[0-9a-f]{1,15})?\Z")] | None = None
    limit: Annotated[int, Meta(ge=1)] | None = None


def require_use(key: Key, request: Request) -> None:
    for provider_id in [step.provider for step in request.team.steps] if request.team else [request.provider]:
        if not may_use(key, provider_id):
            raise RpcError(FORBIDDEN, "This key may not use that turn's agent")


class SessionMethods:
    """A session is its owner's, through those of their keys that may use its agent."""

    def __init__(self, sessions: Sessions, database: Database, follower: Follower, results: Results) -> None:
        self._sessions, self._database, self._follower, self._results = sessions, database, follower, results
        self.handlers = {
            "session.cancel": Handler(SessionParams, self._cancel),
            "session.close": Handler(SessionParams, self._close),
            "session.attach": Handler(AttachParams, self._attach),
            "session.get": Handler(SessionParams, self._get),
            "session.approve": Handler(ApproveParams, self._approve),
        }
        #: Any replica answers this from storage.
        self.listing = {"session.list": Handler(ListParams, self._list)}

    @asynccontextmanager
    async def owning(self, key: Key, params: SessionParams | TaskParams) -> AsyncIterator[None]:
        owner = await self._asker(params) if isinstance(params, ApproveParams) else None
        async with self._sessions.owning(owner or key.owner, params.session_id):
            yield

    async def _cancel(self, params: SessionParams, call: Call) -> Fields:
        # An unknown id is no error: that would break the May build's Stop button.
        session = await self._find(params, call, "cancel")
        return {"accepted": True, "cancelled": session is not None and session.cancel()}

    async def _close(self, params: SessionParams, call: Call) -> Fields:
        if session := await self._find(params, call, "close"):
            await session.close()
        return {"accepted": True, "closed": session is not None}

    async def _attach(self, params: AttachParams, call: Call) -> Fields:
        session = await self._require(params, call)
        unfinished = [turn for turn in session.queue if not turn.ended.fired] or session.open_turns
        turn = unfinished[-1] if unfinished else await self._follower.find(session, session.state.turns)
        if turn is None:
            raise _no_such_session()
        return await self._follower.follow(
            peer_of(call), params, session, turn, params.after_seq or 0, whole_session=True
        )

    async def _get(self, params: SessionParams, call: Call) -> Fields:
        session = await self._require(params, call)
        # Taken first: whatever happens during the read is then still ahead of `lastSeq`.
        fields: Fields = {
            "sessionId": session.id,
            "threadId": session.state.thread_id,
            "title": session.state.title,
            "provider": session.state.provider,
            "status": session.status,
            "lastSeq": session.feed.stored_seq,
            "turnCount": session.state.turns,
            "approvals": [held.approval for held in session.approvals.pending.values()],
        }
        turns = await self._database.read(
            history.latest_turns, session.key, 0, session.state.turns, LISTED_TURNS
        )
        return fields | {"turns": [self._describe(peer_of(call), session, turn) for turn in turns]}

    async def _list(self, params: ListParams, call: Call) -> Fields:
        key, limit = caller(call), min(params.limit or 50, MAX_PAGE)
        before = int(params.cursor, 16) if params.cursor else None
        page = await self._database.read(history.list_sessions, key.owner, before, limit + 1)
        items = [
            {
                "sessionId": stored.id,
                "threadId": stored.state.thread_id,
                "title": stored.state.title,
                "provider": stored.state.provider,
                "status": self._status(stored),
                "lastSeq": stored.last_seq,
                "turnCount": stored.state.turns,
                "updatedAt": timestamp(stored.updated_at),
            }
            for stored in page[:limit]
            if may_use(key, stored.state.provider, "get")
        ]
        return {"items": items} | ({"cursor": f"{page[limit - 1].key:x}"} if len(page) > limit else {})

    async def _asker(self, params: ApproveParams) -> str | None:
        """The owner of the session that the approval is in."""
        key = approvals.session_key_in(params.approval_id)
        stored = await self._database.read(history.session_with_key, key) if key else None
        return stored.owner if stored else None

    async def _approve(self, params: ApproveParams, call: Call) -> Fields:
        key = caller(call)
        session = self._sessions.loaded(await self._asker(params) or "", params.session_id)
        if session is None or params.approval_id not in session.approvals.pending:
            return {"accepted": False}
        provider = session.queue[0].request.provider
        if not (
            key.may("admin", f"agents/{provider}") or (key.owner == session.owner and may_use(key, provider))
        ):
            return {"accepted": False}
        return {"accepted": session.approvals.answer(params.approval_id, params.decision)}

    def _status(self, stored: StoredSession) -> str:
        if live := self._sessions.loaded(stored.owner, stored.id):
            return live.status
        return "idle" if not stored.busy else "waiting" if stored.state.waiting else "running"

    def _describe(self, peer: AppPeer, session: Session, turn: StoredTurn) -> Fields:
        request = turn.request
        asked: Fields = {
            "prompt": shorten(request.words, _PROMPT_CHARACTERS),
            "createdAt": timestamp(request.created_at),
            "afterSeq": request.after_seq,
        }
        optional = {
            "clientRequestId": request.client_request_id,
            "model": request.model,
            "workingDirectory": request.directory,
            "requireDirectory": request.requires_directory,
        }
        asked |= {name: value for name, value in optional.items() if value}
        if turn.result:
            return asked | self._results.ended(session.key, turn.number, request, turn.result, peer.base_url)
        live = next((each for each in session.queue if each.number == turn.number), None)
        status = (
            "queued"
            if live and live.phase is Phase.QUEUED
            else "waiting"
            if live and live.questions
            else "running"
        )
        return asked | {
            "turnId": turn_id(session.key, turn.number),
            "provider": request.provider,
            "status": status,
        }

    async def _find(self, params: SessionParams, call: Call, command: str) -> Session | None:
        key = caller(call)
        session = await self._sessions.find(key.owner, params.session_id)
        is_open = session and session.exists and may_use(key, session.state.provider, command)
        return session if is_open else None

    async def _require(self, params: SessionParams, call: Call) -> Session:
        if session := await self._find(params, call, "get"):
            return session
        raise _no_such_session()


def _no_such_session() -> RpcError:
    return RpcError(NOT_FOUND, "There is no session with this `sessionId`", {"code": "SESSION_NOT_FOUND"})
