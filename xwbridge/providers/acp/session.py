"""One session in one agent process: its settings, and its prompts one after another."""

from typing import Any

from twisted.internet.defer import CancelledError, Deferred, TimeoutError
from twisted.internet.task import deferLater

from xwbridge.agents.provider import CANCEL_GRACE_SECONDS, Progress, Thinking
from xwbridge.agents.tools import ToolServer
from xwbridge.providers.acp.agents import Agent
from xwbridge.providers.acp.messages import ConfigOption, Models, PromptResult, SessionState, Tokens, Update
from xwbridge.providers.acp.turn import Turn
from xwbridge.providers.client import Client
from xwbridge.providers.thinking import nearest_level
from xwbridge.wire.channel import Disconnected
from xwbridge.wire.jsonrpc import METHOD_NOT_FOUND, RpcError
from xwbridge.wire.waiting import Latch

#: Updates may trail an answer. They have ended after this much silence, or this many such periods.
QUIET_SECONDS = 0.3
MAX_QUIET_PERIODS = 10
#: Leaves the rest of the grace for the cancel to be reported.
_STOP_SECONDS = CANCEL_GRACE_SECONDS - 1


class Session:
    def __init__(self, clock: Any, client: Client, agent: Agent, state: SessionState) -> None:
        self.id = state.session_id
        self.turn: Turn | None = None
        self.server: ToolServer | None = None
        #: Whether the agent must be handed that again.
        self.lost_server = False
        self._clock, self._client, self._agent = clock, client, agent
        self._options = state.config_options or []
        self._models = state.models or Models()
        self._has_models = state.models is not None
        self._spent = Tokens()
        self._updates = 0
        self.first_model = self.model

    @property
    def model(self) -> str:
        if option := self._option("model"):
            return str(option.current_value)
        return self._models.current_model_id

    @property
    def modes(self) -> list[str]:
        return option.values if (option := self._option("mode")) else []

    def on_update(self, update: Update) -> None:
        """Outside a turn, an update is replayed history or a straggler, and is dropped."""
        self._updates += 1
        if update.config_options:
            self._options = update.config_options
        elif self.turn:
            self.turn.on_update(update)

    async def settle(self) -> None:
        """Wait for the updates that trail an answer."""
        for _ in range(0 if self._agent.orderly else MAX_QUIET_PERIODS):
            before = self._updates
            await deferLater(self._clock, QUIET_SECONDS)
            if self._updates == before:
                break

    async def set_model(self, wanted: str) -> None:
        """Raises `RpcError` if the agent will not have it."""
        option = self._option("model")
        listed = [model.model_id for model in self._models.available_models]
        model = _in_full(wanted, [self.model, *(option.values if option else listed)])
        if model == self.model:
            return
        if option:
            await self._set_option(option, model)
            return
        if not self._has_models:  # Only an agent that lists them knows this older method.
            raise RpcError(METHOD_NOT_FOUND, "it offers no choice of model")
        # If the turn is cancelled meanwhile, we never learn which model it has.
        self.lost_server |= self._agent.loses_tools_with_model
        former, self._models.current_model_id = self.model, ""
        try:
            await self._client.request("session/set_model", {"sessionId": self.id, "modelId": model}, object)
        except RpcError:
            self._models.current_model_id = former
            raise
        self._models.current_model_id = model
        self._spent = Tokens()

    async def set_thinking(self, wanted: Thinking) -> None:
        option = self._option("thought_level")
        if option and (level := nearest_level(wanted, option.values)) and level != option.current_value:
            await self._set_option(option, level)

    async def prompt(self, blocks: list[object], progress: Progress) -> None:
        self.turn = turn = Turn(self._agent, progress)
        answer: Latch[Any] = Latch()
        params = {"sessionId": self.id, "prompt": blocks}
        self._client.peer.call("session/prompt", params, PromptResult, None).addBoth(answer.fire)
        try:
            result = await answer.wait()
            await self.settle()
        except CancelledError:
            turn.cancelled = True
            await self._stop(answer)
            raise
        except RpcError:
            if self._agent.wedged_by_errors:
                self._client.unfit.fire("a session in it is stuck after an error")
            await self.settle()
            raise
        finally:
            self.turn = None
        turn.finish(result, self._count(result))

    async def _stop(self, answer: Latch[Any]) -> None:
        """Only a process that confirms the cancel is trusted with another prompt."""
        confirmed = answer.fired
        try:
            if not confirmed:  # A cancel with no prompt running breaks Hermes's next one.
                self._client.peer.notify("session/cancel", {"sessionId": self.id})
                stopping = Deferred.fromCoroutine(self._until_stopped(answer))
                confirmed = await stopping.addTimeout(_STOP_SECONDS, self._clock)
        except (RpcError, Disconnected, TimeoutError):
            pass
        finally:
            if not confirmed:
                self._client.unfit.fire("it did not stop cleanly when a turn was cancelled")

    async def _until_stopped(self, answer: Latch[Any]) -> bool:
        result: PromptResult = await answer.wait()
        self._count(result)
        await self.settle()
        return result.stop_reason == "cancelled"

    def _count(self, result: PromptResult) -> Tokens:
        """The part of the result's usage that earlier turns spent."""
        before = self._spent
        if self._agent.running_usage and result.usage:
            self._spent = result.usage
        return before

    def _option(self, category: str) -> ConfigOption | None:
        return next((option for option in self._options if option.category == category), None)

    async def _set_option(self, option: ConfigOption, value: str) -> None:
        params = {"sessionId": self.id, "configId": option.id, "value": value}
        state = await self._client.request("session/set_config_option", params, SessionState)
        option.current_value = value
        self._options = state.config_options or self._options


def _in_full(model: str, offered: list[str]) -> str:
    """Agents put the name of the model's provider in front, where a user would not."""
    if model in offered:
        return model
    return next((name for name in offered if name.endswith((f"/{model}", f":{model}"))), model)
