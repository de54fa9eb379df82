"""Gets a turn's work done: finds its workspace and conversation, and hands it to the agent."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from xwbridge.agents import history, prompts
from xwbridge.agents.provider import ConversationLost, Provider, Task, TaskFailed, TaskLost
from xwbridge.agents.records import Conversation
from xwbridge.agents.run import Run
from xwbridge.agents.tools import ToolOffer
from xwbridge.agents.turn import Turn
from xwbridge.agents.workspaces import Workspace, Workspaces
from xwbridge.storage.database import Database
from xwbridge.wire.beat import beat_of


class Runner:
    def __init__(
        self,
        clock: Any,
        providers: Mapping[str, Provider],
        workspaces: Workspaces,
        database: Database,
        tools_for: Callable[[Turn, Provider], ToolOffer | None],
    ) -> None:
        self._tools_for, self.beat = tools_for, beat_of(clock)
        self.clock, self.providers, self.workspaces, self._database = clock, providers, workspaces, database

    async def run_alone(self, turn: Turn) -> str:
        """One agent's answer, in the conversation that it has with this session."""
        provider = self.provider(turn.request.provider)
        conversation = turn.session.state.conversations.get(provider.id)
        if not turn.rejoining:
            root = await provider.workspace_root(turn.request.agent_id)
        elif conversation:
            # The provider may not be back yet, and the task is where it was anyway.
            directory = Path(conversation.directory)
            root = directory.parent if directory.name == turn.session.workspace_name else None
        else:
            raise TaskLost
        workspace = await self.open_workspace(turn, root)
        if conversation and provider.follows_directory:
            conversation.directory = str(workspace.directory)
        if conversation and (turn.rejoining or conversation.directory == str(workspace.directory)):
            try:
                return await self._converse(turn, provider, conversation, workspace)
            except ConversationLost:
                if turn.rejoining:
                    raise TaskLost from None
        if conversation:
            provider.release(conversation.name, conversation.handle)
        conversation = turn.session.state.conversations[provider.id] = Conversation(
            turn.id, str(workspace.directory)
        )
        if provider.outlives_daemon:
            await turn.session.save()  # Or the next daemon could not find the task.
        return await self._converse(turn, provider, conversation, workspace)

    def provider(self, provider_id: str) -> Provider:
        if provider_id not in self.providers:
            raise TaskFailed(f"The provider {provider_id} is no longer configured", "PROVIDER_UNAVAILABLE")
        return self.providers[provider_id]

    async def open_workspace(self, turn: Turn, root: Path | None = None) -> Workspace:
        """Makes the directory while the request is being stored, and returns once that is on disk."""
        request, attachments, turn.attachments = turn.request, turn.attachments, ()
        if attachments:  # A turn that could not be stored leaves at most an empty directory.
            await turn.accepted.wait()
        if request.requires_directory:
            await self.workspaces.require(turn.session.workspace_name, request.directory, root)
        workspace = await self.workspaces.open(
            turn.session.workspace_name, request.directory, root, attachments
        )
        if not turn.accepted.fired:
            await turn.accepted.wait()
        since_ns = int(request.created_at * 1e9) if turn.rejoining else workspace.since_ns
        turn.workspace = Workspace(workspace.directory, since_ns)
        turn.result.directory = str(workspace.directory)
        return workspace

    async def transcript(self, turn: Turn, after: int | None = None) -> str:
        """What was said before this turn. An agent that remembers up to some turn gets the rest."""
        if (after or 0) >= turn.number - 1:
            return ""
        span = turn.session.key, after or 0, turn.number - 1, prompts.TRANSCRIPT_TURNS
        missed = await self._database.read(history.latest_turns, *span)
        transcript = prompts.transcript_of(missed)
        # An agent is also reminded of its own turn that a restart cut off, which is no news to the user.
        is_own = after is not None and all(
            each.request.provider == turn.request.provider and not each.request.team for each in missed
        )
        turn.result.from_transcript |= bool(transcript) and not is_own
        return transcript

    def task_for(
        self,
        turn: Turn,
        provider: Provider,
        conversation: Conversation,
        workspace: Workspace,
        transcript: str,
        words: str,
    ) -> Task:
        return Task(
            conversation=conversation.name,
            handle=conversation.handle,
            id=turn.id,
            prompt=prompts.compose(turn.request, workspace, transcript, words),
            directory=workspace.directory,
            attachments=workspace.attachments,
            model=turn.request.model,
            thinking=turn.request.thinking,
            agent_id=turn.request.agent_id,
            tools=self._tools_for(turn, provider),
            delegated=turn.request.delegated,
            account=turn.request.account or turn.session.owner,
        )

    async def _converse(
        self, turn: Turn, provider: Provider, conversation: Conversation, workspace: Workspace
    ) -> str:
        transcript = await self.transcript(turn, conversation.knows if conversation.handle else None)
        task = self.task_for(turn, provider, conversation, workspace, transcript, turn.request.words)
        return await Run(turn, provider, conversation, self.workspaces, self.beat).perform(task)
