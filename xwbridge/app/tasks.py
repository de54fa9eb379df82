"""`session.start` and `session.message`, which mean the same.

The May build sends `session.start` for every turn, and the August build sends `session.message`
for sessions that we have never seen. So either continues a known session and starts an unknown one.
"""

from typing import get_args

from xwbridge.agents import history
from xwbridge.agents.history import StoredTurn
from xwbridge.agents.provider import Attachment, Thinking
from xwbridge.agents.records import Question, Request
from xwbridge.agents.routing import Unroutable
from xwbridge.agents.session import Refused, Session
from xwbridge.agents.sessions import Sessions
from xwbridge.agents.turn import Turn
from xwbridge.app import attachments, chat, preamble, results, routes
from xwbridge.app.catalogue import Catalogue, may_use
from xwbridge.app.following import Follower
from xwbridge.app.peer import FORBIDDEN, AppPeer, peer_of
from xwbridge.app.results import Fields
from xwbridge.app.sessions import require_use
from xwbridge.observe import audit
from xwbridge.storage.database import Database
from xwbridge.wire.jsonrpc import INVALID_PARAMS, Call, Handler, RpcError
from xwbridge.wire.tasks import SessionParams, TaskParams

_THINKING: dict[str, Thinking] = {level: level for level in get_args(Thinking)}


class Tasks:
    def __init__(
        self, sessions: Sessions, database: Database, catalogue: Catalogue, follower: Follower
    ) -> None:
        self._sessions, self._database = sessions, database
        self._catalogue, self._follower = catalogue, follower
        self.handlers = dict.fromkeys(["session.start", "session.message"], Handler(TaskParams, self.run))

    async def run(self, params: TaskParams, call: Call) -> Fields:
        peer = peer_of(call)
        params.thread_id = params.thread_id or params.session_id
        try:
            with await self._sessions.order.place((peer.key.owner, params.session_id)) as place:
                files = await attachments.decoded(peer.clock, params.inline_attachments or ())
                session = await self._sessions.open(place, params.thread_id)
                if session.state.turns and not may_use(peer.key, session.state.provider):
                    raise RpcError(FORBIDDEN, "This key may not use that session's agent")
                turn, question = await self._turn_for(peer, session, params, files)
        except Unroutable as error:
            return results.unroutable(str(error))
        except Refused as error:
            return results.failure(str(error), error.code)
        params.task_prompt = params.inline_attachments = None  # The turn may run for hours.
        del files
        ids = SessionParams(session_id=params.session_id, thread_id=params.thread_id)
        after_seq, shown = (question.seq, question.text) if question else (turn.request.after_seq, "")
        return await self._follower.follow(
            peer, ids, session, turn, after_seq, asks_in_chat=not params.can_approve, shown=shown
        )

    async def _turn_for(
        self, peer: AppPeer, session: Session, params: TaskParams, files: list[Attachment]
    ) -> tuple[Turn | StoredTurn, Question | None]:
        """The turn that this message repeats, answers or starts; and the question that it goes on from."""
        if name := params.client_request_id:
            if turn := await self._earlier_turn(session, name):
                require_use(peer.key, turn.request)
                return turn, None
            if (question := session.state.replied.get(name)) and (
                turn := await self._asker(peer, session, question)
            ):
                return turn, question
        prompt = preamble.split(params.task_prompt or "")
        if not (prompt.pieces or files or (prompt.words and not prompt.words.isspace())):
            raise RpcError(INVALID_PARAMS, "Invalid params: `taskPrompt` is missing or empty")
        question = session.state.question
        decision = prompt.reply if question and not files else None
        if question and decision and (turn := await self._asker(peer, session, question)):
            is_first_reply = session.state.question is question
            audit.note(decision=decision)
            if is_first_reply and (
                sequel := await chat.reply(session, question, turn.request, decision, name)
            ):
                return self._sessions.submit(session, sequel, []), None
            return turn, question
        request = self._request(peer, session, params, prompt)
        started = self._sessions.submit(session, request, files)
        started.tool_server = params.tool_server
        return started, None

    async def _asker(self, peer: AppPeer, session: Session, question: Question) -> Turn | StoredTurn | None:
        if turn := await self._follower.find(session, question.turn):
            require_use(peer.key, turn.request)
        return turn

    def _request(
        self, peer: AppPeer, session: Session, params: TaskParams, prompt: preamble.Prompt
    ) -> Request:
        routing = params.routing
        if routing and routing.routing_mode == "explicit" and not routing.explicit_skills:
            routing.available_skills = None  # The August build lists the gateway's skills on every task.
        providers = self._catalogue.offered_to(peer.key)
        route = routes.find(params, prompt.words, providers, session.state.provider)
        if (thinking := _THINKING.get((params.thinking or "").strip().lower())) is None:
            raise RpcError(INVALID_PARAMS, "Invalid params: `thinking` is one of off, low, medium, high, max")
        return Request(
            words=prompt.words,
            preamble=prompt.pieces,
            provider=route.provider.id,
            team=route.team,
            model=route.model,
            thinking=thinking,
            agent_id=(params.agent_id or "").strip(),
            skills=route.skills.resolved,
            directory=params.working_directory or "",
            requires_directory=bool(params.require_directory),
            client_request_id=params.client_request_id,
            caller=peer.key.id,
            delegated=bool(params.delegated),
            can_approve=bool(params.can_approve),
            full_access=prompt.full_access and not params.always_ask,
        )

    async def _earlier_turn(self, session: Session, client_request_id: str) -> Turn | StoredTurn | None:
        for turn in session.queue:
            if turn.request.client_request_id == client_request_id and turn.stored:
                return turn
        if not session.state.turns:
            return None
        stored = await self._database.read(history.turn_for_request, session.key, client_request_id)
        return await self._follower.find(session, stored.number) if stored and not stored.result else stored
