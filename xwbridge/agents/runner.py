"""Gets a turn's work done: finds its workspace and conversation, and hands it to the agent."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from twisted.internet.defer import Deferred

from xwbridge.agents import history, prompts
from xwbridge.agents.provider import ConversationLost, Provider, Task, TaskFailed, TaskLost
from xwbridge.agents.records import Conversation
from xwbridge.agents.run import Run
from xwbridge.agents.turn import Turn
from xwbridge.agents.workspaces import Workspace, Workspaces
from xwbridge.storage.database import Database

Save = Callable[[], Deferred[None]]


class Runner:
    def __init__(
        self, clock: Any, providers: Mapping[str, Provider], workspaces: Workspaces, database: Database
    ) -> None:
        self.clock, self.providers, self.workspaces, self._database = clock, providers, workspaces, database

    async def run_alone(self, turn: Turn, workspace_name: str, save: Save) -> str:
        """One agent's answer, in the conversation that it has with this session."""
        provider = self.provider(turn.request.provider)
        conversation = turn.state.conversations.get(provider.id)
        if not turn.rejoining:
            root = await provider.workspace_root(turn.request.agent_id)
        elif conversation:
            # The provider may not be back yet, and the task is where it was anyway.
            directory = Path(conversation.directory)
            root = directory.parent if directory.name == workspace_name else None
        else:
            raise TaskLost
        workspace = await self.open_workspace(turn, workspace_name, root)
        if conversation and (turn.rejoining or conversation.directory == str(workspace.directory)):
            try:
                return await self._converse(turn, provider, conversation, workspace, save)
            except ConversationLost:
                if turn.rejoining:
                    raise TaskLost from None
        if conversation:
            provider.release(conversation.name, conversation.handle)
        conversation = turn.state.conversations[provider.id] = Conversation(turn.id, str(workspace.directory))
        if provider.outlives_daemon:
            await save()  # Or the next daemon could not find the task.
        return await self._converse(turn, provider, conversation, workspace, save)

    def provider(self, provider_id: str) -> Provider:
        if provider_id not in self.providers:
            raise TaskFailed(f"The provider {provider_id} is no longer configured", "PROVIDER_UNAVAILABLE")
        return self.providers[provider_id]

    async def open_workspace(self, turn: Turn, name: str, root: Path | None = None) -> Workspace:
        request, attachments, turn.attachments = turn.request, turn.attachments, ()
        workspace = await self.workspaces.open(name, request.directory, root, attachments)
        since = request.changes_since or (request.created_at if turn.rejoining else None)
        turn.workspace = Workspace(workspace.directory, int(since * 1e9) if since else workspace.since_ns)
        turn.result.directory = str(workspace.directory)
        return workspace

    async def transcript(self, turn: Turn, after: int) -> str:
        """What was said after that turn and before this one."""
        if after >= turn.number - 1:
            return ""
        span = turn.session_key, after, turn.number - 1, prompts.TRANSCRIPT_TURNS
        transcript = prompts.transcript_of(await self._database.read(history.latest_turns, *span))
        turn.result.from_transcript |= bool(transcript)
        return transcript

    async def _converse(
        self, turn: Turn, provider: Provider, conversation: Conversation, workspace: Workspace, save: Save
    ) -> str:
        transcript = await self.transcript(turn, conversation.knows if conversation.handle else 0)
        task = task_for(
            turn, conversation, workspace, transcript, turn.request.words, turn.id, turn.request.model
        )
        run = Run(turn, provider, conversation, self.workspaces, save)

        def note_what_it_knows(_: None) -> None:
            if run.heard:
                conversation.knows = turn.number

        turn.stopping.listen(note_what_it_knows)
        return await run.perform(task)


def task_for(
    turn: Turn,
    conversation: Conversation,
    workspace: Workspace,
    transcript: str,
    words: str,
    name: str,
    model: str,
) -> Task:
    return Task(
        conversation=conversation.name,
        handle=conversation.handle,
        id=name,
        prompt=prompts.compose(turn.request, workspace, transcript, words),
        directory=workspace.directory,
        attachments=workspace.attachments,
        model=model,
        thinking=turn.request.thinking,
        agent_id=turn.request.agent_id,
    )
