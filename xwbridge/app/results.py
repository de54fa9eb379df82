"""A turn's result in the words that the app reads.

It shows only `output`, or on failure only `error`, which must be a plain string. It takes an empty
success for an error, and some other keys (`runId`, `files`, `attachments`) for things we do not mean.
"""

import re
from collections.abc import Callable, Mapping
from urllib.parse import quote

import msgspec

from xwbridge.agents.prompts import shorten
from xwbridge.agents.provider import Provider
from xwbridge.agents.records import Approval, Artifact, Question, Request, Result
from xwbridge.agents.turn import turn_id
from xwbridge.app import routes
from xwbridge.logs import Scrubber

Fields = dict[str, object]

ARTIFACTS_PATH = "/api/artifacts/"
_SHOWN_DIFF_CHARACTERS = 4000
_FROM_TRANSCRIPT = "The agent had no memory of the earlier messages, so it was given the transcript."


def failure(message: str, code: str) -> Fields:
    return {"success": False, "status": "failed", "code": code, "error": message, "message": message}


def unroutable(message: str) -> Fields:
    return failure(message, routes.UNAVAILABLE) | routes.availability(message)


class Results:
    def __init__(self, providers: Mapping[str, Provider], scrubber: Scrubber) -> None:
        self._providers, self._scrub = providers, scrubber.for_client

    def ended(
        self,
        session_key: int,
        number: int,
        request: Request,
        result: Result,
        base_url: Callable[[], str],
        shown: str = "",
    ) -> Fields:
        """`shown` is the start of the answer, which an earlier result of the same turn has given."""
        notes = [self._scrub(notice) for notice in result.notices]
        if result.from_transcript:
            notes.insert(0, _FROM_TRANSCRIPT)
        text = result.output.removeprefix(shown)
        if result.status == "completed" and not text.strip() and not notes:
            text = _in_place_of_an_answer(result, shown)
        fields = self._about(turn_id(session_key, number), request, result)
        fields["output"] = (
            "\n\n".join(filter(None, [text, *(f"> {note}" for note in notes)])) if notes else text
        )
        fields["artifacts"] = [_artifact(session_key, artifact, base_url) for artifact in result.artifacts]
        if result.status != "completed":
            # The app shows only `error` then.
            told = [] if result.status == "cancelled" else notes
            fields |= failure("\n".join([self._scrub(result.error), *told]), result.code) | {
                "status": result.status
            }
        elif fields["output"]:
            fields |= {"success": True, "status": "completed"}
        else:
            fields |= failure("The agent ended its turn without an answer", "NO_OUTPUT")
        if notes:
            fields |= {"notices": notes, "continuedFromTranscript": result.from_transcript}
        if result.usage:
            fields["usage"] = {k: v for k, v in msgspec.to_builtins(result.usage).items() if k != "type"}
        if request.team:
            fields["steps"] = [msgspec.structs.replace(s, error=self._scrub(s.error)) for s in result.steps]
            fields["summary"] = fields["output"]
        return fields

    def waiting(
        self, session_key: int, request: Request, so_far: Result, question: Question, shown: str
    ) -> Fields:
        """The app cannot answer while its request is open, so the request ends with the question."""
        text = question.text.removeprefix(shown)
        asking = _ask(question.approval, in_chinese=bool(re.search("[\u4e00-\u9fff]", request.words[:2000])))
        return self._about(turn_id(session_key, question.turn), request, so_far) | {
            "success": True,
            "status": "waiting",
            "output": f"{text}\n\n{asking}" if text.strip() else asking,
            "artifacts": [],
            "approvalId": question.approval.approval_id,
            "approval": question.approval,
        }

    def _about(self, name: str, request: Request, result: Result) -> Fields:
        provider = self._providers.get(request.provider)
        target = "team" if request.team else provider.target if provider else "agent"
        fields = routes.resolved(request.provider, target, result.model or request.model, request.skills)
        fields |= {"turnId": name, "provider": request.provider, "mode": fields["resolvedExecutionTarget"]}
        if result.directory:
            fields |= {"remoteWorkingDirectory": result.directory, "remoteWorkspaceRefKind": "remotePath"}
        return fields


def _in_place_of_an_answer(result: Result, shown: str) -> str:
    if result.artifacts:
        return "Done. Files: " + ", ".join(artifact.relative_path for artifact in result.artifacts)
    return "Done." if result.used_tools or shown else ""


def _artifact(session_key: int, artifact: Artifact, base_url: Callable[[], str]) -> Fields:
    name = artifact.relative_path.rpartition("/")[2]
    fields: Fields = msgspec.to_builtins(artifact) | {"label": name}
    if artifact.content is None:
        fields["downloadUrl"] = f"{base_url()}{ARTIFACTS_PATH}{session_key:x}/{artifact.sha256}/{quote(name)}"
    return fields


def _ask(approval: Approval, *, in_chinese: bool) -> str:
    title = " ".join(approval.title.split())
    parts = [title if title != approval.command.strip() else "", approval.command, *approval.paths]
    subject = "\n".join(filter(None, [*parts, shorten(approval.diff, _SHOWN_DIFF_CHARACTERS)]))
    # The agent wrote this, so it gets a fence that it cannot close.
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", subject))])
    opening, closing = (
        ("**需要你的批准：**", "回复 **是** (yes)、**否** (no) 或 **总是** (always，本对话内不再询问)。")
        if in_chinese
        else (
            "**The agent asks for your approval:**",
            "Reply **yes**, **no**, or **always** (for this thread).",
        )
    )
    return f"{opening}\n\n{fence}\n{subject}\n{fence}\n\n{closing}"
