"""An MCP server at a URL, and the conversations that we hold with it.

A server that issues session ids may keep state under them, such as a browser's open pages. So each
caller gets a session of its own. With any other server, one conversation serves everybody.
"""

from collections import Counter
from collections.abc import Awaitable, Callable, Mapping
from typing import Any, NamedTuple, TypeVar

from twisted.internet.defer import Deferred, DeferredList

from xwbridge.wire.channel import Disconnected
from xwbridge.wire.http import NotSent
from xwbridge.wire.mcp.client import Client, Refused
from xwbridge.wire.mcp.http import HttpConversation
from xwbridge.wire.waiting import Latch, spawn

T = TypeVar("T")

#: Beyond this, the account that has the most sessions loses the one that it used least recently.
MAX_SESSIONS = 256


class Caller(NamedTuple):
    account: str
    owner: str


class _Session:
    """A conversation whose handshake all its users wait for."""

    def __init__(self, conversation: HttpConversation) -> None:
        self.conversation = conversation
        #: Fires with the reason if the handshake failed.
        self.opened: Latch[Exception | None] = Latch()

    @property
    def shared(self) -> bool:
        return self.opened.fired and not self.conversation.session_id

    async def end(self) -> None:
        if self.conversation.session_id:
            await self.conversation.tell("DELETE")


class Sessions:
    def __init__(self, converse: Callable[[], HttpConversation]) -> None:
        self._converse = converse
        #: By caller, least recently used first. The one under None holds nobody's state.
        self._sessions: dict[Caller | None, _Session] = {}

    async def use(
        self, caller: Caller | None, credentials: Mapping[str, str], work: Callable[[Client], Awaitable[T]]
    ) -> T:
        """Do `work` in the caller's conversation. If the server forgot that, once more in a new one."""
        first = await self._conversation(caller, credentials)
        try:
            return await work(first)
        except Refused as refusal:
            if refusal.status not in (400, 404):
                raise
            self._forget(first)
            second = await self._conversation(caller, credentials)
            if not first.session_id and second.version == first.version:
                raise
        return await work(second)

    def close(self) -> Deferred[Any]:
        sessions, self._sessions = self._sessions, {}
        return DeferredList([spawn(session.end()) for session in sessions.values()])

    async def _conversation(self, caller: Caller | None, credentials: Mapping[str, str]) -> HttpConversation:
        session = self._session(caller, credentials)
        if problem := session.opened.value if session.opened.fired else await session.opened.wait():
            raise problem
        session.conversation.credentials = credentials
        return session.conversation

    def _session(self, caller: Caller | None, credentials: Mapping[str, str]) -> _Session:
        unclaimed = self._sessions.get(None)
        if unclaimed and unclaimed.shared:
            return unclaimed
        session = self._sessions.pop(caller, None) or self._sessions.pop(None, None)
        if session:
            self._sessions[caller] = session
            return session
        if len(self._sessions) >= MAX_SESSIONS:
            spawn(self._sessions.pop(self._most_dispensable()).end())
        conversation = self._converse()
        conversation.credentials = credentials
        session = self._sessions[caller] = _Session(conversation)
        spawn(self._open(session))
        return session

    def _most_dispensable(self) -> Caller | None:
        held = Counter(caller and caller.account for caller in self._sessions)
        return max(self._sessions, key=lambda caller: held[caller and caller.account])

    async def _open(self, session: _Session) -> None:
        try:
            await session.conversation.negotiate()
        except Exception as problem:
            self._forget(session.conversation)
            # Whatever became of the handshake, no caller's own request has left.
            is_uncertain = isinstance(problem, Disconnected) and not isinstance(problem, NotSent)
            session.opened.fire(NotSent(str(problem)) if is_uncertain else problem)
        else:
            if not session.conversation.session_id:
                self._sessions = {None: session}
            session.opened.fire(None)

    def _forget(self, conversation: HttpConversation) -> None:
        self._sessions = {
            caller: kept for caller, kept in self._sessions.items() if kept.conversation is not conversation
        }
