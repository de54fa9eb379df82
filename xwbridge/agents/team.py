"""Several agents on one turn. Each step is an ordinary run, whose updates carry its name."""

import re
from collections.abc import Sequence
from contextlib import suppress
from itertools import count, cycle, islice

from attrs import define
from msgspec.structs import replace
from twisted.internet.defer import CancelledError, Deferred, DeferredList, TimeoutError

from xwbridge.agents.provider import ConversationLost, Provider, TaskFailed, TaskLost
from xwbridge.agents.records import Conversation, Step, StepResult, Team
from xwbridge.agents.run import Run
from xwbridge.agents.runner import Runner
from xwbridge.agents.turn import Turn
from xwbridge.agents.workspaces import Workspace
from xwbridge.wire.waiting import Latch, spawn

_PLACEHOLDER = re.compile(r"\{\{\s*([\w.-]+)\s*\}\}")


@define
class _Member:
    step: Step
    provider: Provider
    conversation: Conversation
    workspace: Workspace
    #: Whether it works in a copy of the turn's workspace.
    apart: bool
    spoke: bool = False
    #: Whether its copy holds work that has not been brought back.
    owes_files: bool = False


class Teamwork:
    """Members start with the session's transcript, and keep no memory past the turn."""

    def __init__(self, runner: Runner, turn: Turn, team: Team) -> None:
        self._runner, self._workspaces, self._turn, self._team = runner, runner.workspaces, turn, team
        self._members: list[_Member] = []
        self._running: list[Deferred[None]] = []
        self._numbers = count(1)

    async def run(self) -> str:
        if self._turn.rejoining:
            spawn(self._clear_up_after_a_crash())
            raise TaskLost
        self._shared = await self._runner.open_workspace(self._turn)
        self._transcript = await self._runner.transcript(self._turn)
        try:
            for number, step in enumerate(self._team.steps, 1):
                await self._enlist(number, step)
            modes = {"sequence": self._sequence, "parallel": self._parallel, "race": self._race}
            return await modes.get(self._team.mode, self._conversation)()
        finally:
            spawn(self._disband())

    async def _sequence(self) -> str:
        done: list[StepResult] = []
        for member in self._members:
            done.append(await self._in_turn(member, self._words(member.step, done[-1:], done)))
        return done[-1].output

    async def _conversation(self) -> str:
        said: list[StepResult] = []
        for member in islice(cycle(self._members), self._team.max_turns):
            unheard = said[len(said) - len(self._members) + 1 :] if member.spoke else said
            said.append(await self._in_turn(member, self._words(member.step, unheard, said)))
            if any(phrase.casefold() in said[-1].output.casefold() for phrase in self._team.stop_phrases):
                break
        return _sections(said)

    async def _parallel(self) -> str:
        return _sections(await self._at_once(first_wins=False))

    async def _race(self) -> str:
        steps = await self._at_once(first_wins=True)
        member, winner = next(
            pair for pair in zip(self._members, steps, strict=True) if pair[1].status == "completed"
        )
        member.owes_files = True
        await self._take_files_from(member)
        return winner.output

    async def _in_turn(self, member: _Member, words: str) -> StepResult:
        """One step, whose failure is the turn's."""
        await self._hand_files_to(member)
        step = self._open_step(member)
        await self._perform(member, step, words)
        _require_one([step])
        return step

    async def _at_once(self, *, first_wins: bool) -> list[StepResult]:
        for member in self._members:
            await self._hand_files_to(member)
        steps = [self._open_step(member) for member in self._members]
        unfinished = len(steps)
        decided: Latch[None] = Latch()

        def finished(_: object, step: StepResult) -> None:
            nonlocal unfinished
            unfinished -= 1
            if not unfinished or (first_wins and step.status == "completed"):
                decided.fire(None)

        for member, step in zip(self._members, steps, strict=True):
            work = spawn(self._perform(member, step, self._words(member.step, [], [])))
            self._running.append(work.addCallback(finished, step))
        try:
            await decided.wait()
        finally:
            for work in self._running:
                work.cancel()
        _require_one(steps)
        return steps

    def _open_step(self, member: _Member) -> StepResult:
        """It stays `cancelled` unless it ends by itself."""
        self._turn.result.steps.append(step := StepResult(member.step.name, member.provider.id, "cancelled"))
        return step

    async def _perform(self, member: _Member, step: StepResult, words: str) -> None:
        member.owes_files = member.apart and self._team.mode != "race"
        work = Deferred.fromCoroutine(self._converse(member, step, words))
        if member.step.timeout:
            work.addTimeout(member.step.timeout, self._runner.clock)
        try:
            step.output, step.status = await work, "completed"
        except TimeoutError:
            step.status, step.error = "failed", f"it took longer than its limit of {member.step.timeout:g} s"
        except (TaskFailed, TaskLost) as error:
            step.status, step.error = "failed", str(error) or "it was cut off"
        await self._take_files_from(member)
        if not self._turn.is_live:
            raise CancelledError

    async def _converse(self, member: _Member, step: StepResult, words: str) -> str:
        turn, conversation, is_first = self._turn, member.conversation, not member.spoke
        member.spoke = True
        workspace = replace(member.workspace, attachments=self._shared.attachments if is_first else ())
        transcript = self._transcript if is_first else ""
        task = self._runner.task_for(turn, member.provider, conversation, workspace, transcript, words)
        run = Run(turn, member.provider, conversation, self._workspaces, self._runner.beat, step.step)
        try:
            return await run.perform(replace(task, id=f"{turn.id}-{next(self._numbers)}"))
        except ConversationLost:
            member.provider.release(conversation.name, conversation.handle)
            member.conversation = Conversation(f"{conversation.name}-again", conversation.directory)
            member.spoke = False
            said = turn.result.steps[:-1]
            return await self._converse(member, step, self._words(member.step, said, said))
        finally:
            step.output = run.text

    async def _enlist(self, number: int, step: Step) -> None:
        provider, name = self._runner.provider(step.provider), self._member_name(number)
        root = await provider.workspace_root(self._turn.request.agent_id)
        apart = root is not None or self._team.mode in ("parallel", "race")
        workspace = await self._workspaces.open(name, root=root) if apart else self._shared
        conversation = Conversation(name, str(workspace.directory))
        self._members.append(_Member(step, provider, conversation, workspace, apart))

    def _member_name(self, number: int) -> str:
        return f"{self._turn.id}-member{number}"

    async def _hand_files_to(self, member: _Member) -> None:
        if member.apart:
            member.workspace = await self._workspaces.copy_out(self._shared, member.workspace)

    async def _take_files_from(self, member: _Member) -> None:
        if not member.owes_files:
            return
        name, merge = member.step.name, self._team.mode != "parallel"
        try:
            set_aside = await self._workspaces.copy_back(member.workspace, self._shared, name, merge=merge)
        except TaskFailed as error:
            self._turn.notice(f"The files of step {name} stay in {member.workspace.directory}. {error}")
            return
        member.owes_files = False
        if set_aside:
            listed = ", ".join(set_aside[:10])
            self._turn.notice(f"These had changed meanwhile, so the new ones are in {name}/: {listed}")

    async def _disband(self) -> None:
        await DeferredList(self._running)
        for member in self._members:
            member.provider.release(member.conversation.name, member.conversation.handle)
            await self._take_files_from(member)
            if member.apart and not member.owes_files:
                directory = member.workspace.directory
                await self._workspaces.remove(directory.name, [str(directory)])

    async def _clear_up_after_a_crash(self) -> None:
        for number, step in enumerate(self._team.steps, 1):
            name, root = self._member_name(number), None
            with suppress(TaskFailed):
                provider = self._runner.provider(step.provider)
                provider.release(name, "")
                root = await provider.workspace_root(self._turn.request.agent_id)
            await self._workspaces.remove(name, [str(root / name)] if root else [])

    def _words(self, step: Step, unheard: Sequence[StepResult], earlier: Sequence[StepResult]) -> str:
        """A step's prompt. One without placeholders gets the task and the latest answers before it."""
        task = self._turn.request.words
        values = {done.step: done.output for done in earlier}
        values |= {"input": task, "previous": earlier[-1].output if earlier else ""}
        if not values.keys().isdisjoint(_PLACEHOLDER.findall(step.prompt)):
            return _PLACEHOLDER.sub(lambda match: values.get(match[1], match[0]), step.prompt)
        heard = f"What the other agents have said:\n\n{_sections(unheard)}" if unheard else ""
        parts = [f"The overall task:\n{task}", heard, step.prompt] if step.prompt else [heard, task]
        return "\n\n".join(filter(None, parts))


def _sections(steps: Sequence[StepResult]) -> str:
    return "\n\n".join(
        f"## {step.step}\n\n{step.output if step.status == 'completed' else _why(step)}" for step in steps
    )


def _require_one(steps: Sequence[StepResult]) -> None:
    if not any(step.status == "completed" for step in steps):
        raise TaskFailed("; ".join(map(_why, steps)))


def _why(step: StepResult) -> str:
    return f"Step {step.step} failed: {step.error}"
