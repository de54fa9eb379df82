"""An adapter as a whole: whether it is there, what it can do, and requests that must not get lost."""

import contextlib
from typing import Any, TypeVar

from twisted.application.internet import TimerService
from twisted.application.service import MultiService
from twisted.internet.task import deferLater

from xwbridge.agents.provider import CANCEL_GRACE_SECONDS
from xwbridge.providers.adapter.lines import Line, Lines
from xwbridge.providers.adapter.shapes import Capabilities, reason_in
from xwbridge.wire.channel import Channel, Disconnected
from xwbridge.wire.jsonrpc import METHOD_NOT_FOUND, Empty, RpcError
from xwbridge.wire.link import STARTING, Link
from xwbridge.wire.pending import NoAnswer
from xwbridge.wire.waiting import spawn

T = TypeVar("T")

FAULTS = (Disconnected, NoAnswer, RpcError)
PROBE_SECONDS = 30
#: How long a turn on a durable adapter waits for it to come back.
RETURN_SECONDS = 60
MAX_OWED_CANCELS = 4096


def ids(conversation: str) -> dict[str, str]:
    return {"sessionId": conversation, "threadId": conversation}


class Listener(MultiService):
    def __init__(self, clock: Any, provider_id: str, label: str, lines: Lines) -> None:
        super().__init__()
        #: What it calls the agent that we want, and whether its turns outlive connections.
        self.agent, self.durable = provider_id, False
        self.takes_tools = False
        self.link = Link(clock, label, _Presence if lines.over_http else lines.dial, self._greet)
        self._clock, self._provider_id, self._lines = clock, provider_id, lines
        self._agent_problem = ""
        self._probed_at = 0.0
        #: Conversations whose turn may still run there, because our cancel did not arrive.
        self._owed_cancels: set[str] = set()
        upkeep = TimerService(1, lambda: spawn(self._keep_up()))
        upkeep.clock = clock
        self.addService(upkeep)
        self.addService(self.link)

    @property
    def problem(self) -> str:
        if (problem := self.link.problem) in ("", STARTING):
            return problem or self._agent_problem
        if "HTTP 401" in problem:
            return f"{problem}. Set `token_env` for this provider to the variable that holds its token."
        return f"{problem}. Check that its adapter is running."

    async def insist(self, method: str, params: object, shape: type[T]) -> T:
        """For a request that is safe to send twice."""
        try:
            return await self._lines.call(method, params, shape, PROBE_SECONDS)
        except Disconnected:
            await self.wait_for_return()
            return await self._lines.call(method, params, shape, PROBE_SECONDS)

    async def wait_for_return(self) -> None:
        deadline = self._clock.seconds() + RETURN_SECONDS
        while self.running and self._clock.seconds() < deadline:
            await deferLater(self._clock, 0.5)
            with contextlib.suppress(*FAULTS):
                await self.link.ready()
                await self._probe(None)
                return
        raise Disconnected("it went away and did not come back")

    async def cancel(self, conversation: str) -> None:
        self._owed_cancels.discard(conversation)
        try:
            await self._lines.call("session.cancel", ids(conversation), Empty, CANCEL_GRACE_SECONDS)
        except Disconnected:
            self.owe_cancel(conversation)
        except (NoAnswer, RpcError):
            pass

    def owe_cancel(self, conversation: str) -> None:
        if len(self._owed_cancels) < MAX_OWED_CANCELS:
            self._owed_cancels.add(conversation)

    async def settle(self, conversation: str) -> None:
        """Before a new turn: any later, an owed cancel would hit that one."""
        if conversation in self._owed_cancels:
            await self.cancel(conversation)
            self._owed_cancels.discard(conversation)

    async def close(self, conversation: str) -> None:
        with contextlib.suppress(*FAULTS):
            await self._lines.call("session.close", ids(conversation), Empty, PROBE_SECONDS)

    async def _greet(self, channel: Channel) -> Channel:
        line = None if self._lines.over_http else Line(self._clock, channel)
        if (await self._probe(line)).concurrent_requests and line:
            line.shared, self._lines.shared = True, line
        return channel

    async def _probe(self, line: Line | None) -> Capabilities:
        self._probed_at = self._clock.seconds()
        try:
            offer = await (line or self._lines).call("acp.capabilities", {}, Capabilities, PROBE_SECONDS)
        except RpcError as error:
            if error.code != METHOD_NOT_FOUND:
                raise
            offer = Capabilities()
        entries = {e.provider_id: e for e in (offer.provider_catalog or []) + (offer.gateway_providers or [])}
        names = list(entries) or [name for name in offer.providers or () if isinstance(name, str)]
        self.agent, self.durable = names[0] if len(names) == 1 else self._provider_id, offer.durable_sessions
        self.takes_tools = offer.tool_servers
        entry = entries.get(self.agent)
        self._agent_problem = entry.unavailable_reason if entry and not entry.enabled else ""
        if not offer.success:
            self._agent_problem = reason_in(offer.error)
        return offer

    async def _keep_up(self) -> None:
        for conversation in list(self._owed_cancels):
            if self.link.current and conversation in self._owed_cancels:
                await self.cancel(conversation)
        # Another bridge is cheap to ask, and its agent may be only starting.
        pause = 1 if self._agent_problem and self.durable else PROBE_SECONDS
        if (channel := self.link.current) and self._clock.seconds() - self._probed_at >= pause:
            try:
                await self._probe(None)
            except (Disconnected, NoAnswer):
                channel.close()
            except RpcError as error:
                self._agent_problem = str(error)


class _Presence(Channel):
    """HTTP has no lasting connection, so this stands for "its last probe was answered"."""

    def close(self) -> None:
        self.closed.fire("it stopped answering")
