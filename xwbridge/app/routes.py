"""The app's many ways to say where a task goes, and `xworkmate.routing.resolve`.

`mode` and `routingHint` say "gateway" on every turn, and `preferredGatewayProviderId` is on every
task too. None of them selects the gateway.
"""

import hashlib
from collections.abc import Sequence
from functools import lru_cache
from typing import Literal, get_args

from msgspec import Raw, Struct

from xwbridge.agents import routing, skills
from xwbridge.agents.provider import Provider
from xwbridge.agents.records import Step, Team, TeamMode
from xwbridge.agents.routing import Unroutable
from xwbridge.app import preamble
from xwbridge.app.catalogue import Catalogue
from xwbridge.app.peer import caller
from xwbridge.wire import json
from xwbridge.wire.jsonrpc import INVALID_PARAMS, Call, Handler, RpcError
from xwbridge.wire.tasks import RouteParams, Routing, StepParams

UNAVAILABLE = "PROVIDER_UNAVAILABLE"
ROUNDS_OF_CONVERSATION = 2

_NO_ROUTING = Routing()
_TARGETS: dict[str, Literal["gateway", "team"] | None] = {
    "": None,
    "auto": None,
    "gateway": "gateway",
    "multiagent": "team",
    "multi-agent": "team",
}


class Route(Struct, frozen=True):
    provider: Provider
    model: str
    skills: skills.Match
    team: Team | None = None


def find(params: RouteParams, words: str, providers: Sequence[Provider], usual: str = "") -> Route:
    """Raises `Unroutable`. A thread stays with its `usual` provider unless the params say otherwise."""
    asked = params.routing or _NO_ROUTING
    spelled = _clean(asked.explicit_execution_target) or _clean(params.execution_target)
    target = _TARGETS.get(spelled, "agent")
    chosen = _clean(asked.explicit_provider_id) or _clean(params.provider)
    match = skills.resolve(
        words, asked.explicit_skills or params.selected_skills or (), asked.available_skills or ()
    )
    if params.multi_agent or target == "team" or params.mode == "multi-agent":
        team = _team(asked, providers)
        return Route(routing.named(providers, team.steps[0].provider), "", match, team)
    if target == "gateway":
        gateways = [provider for provider in providers if provider.target == "gateway"]
        preferred = [provider for provider in gateways if provider.id == asked.preferred_gateway_provider_id]
        provider = routing.best_of(preferred or providers, "gateway", or_other=False)
    elif chosen:
        provider = routing.named(providers, chosen)
    elif staying := [each for each in providers if each.id == usual and target in (None, each.target)]:
        provider = staying[0]
    else:
        provider = routing.best_of(
            providers, "agent" if target else routing.target_for(words), or_other=not target
        )
    return Route(provider, (asked.explicit_model or _chosen_model(params)).strip(), match)


def _chosen_model(params: RouteParams) -> str:
    """With no model chosen, the app sends its default for Ollama, such as `qwen2.5-coder:latest`."""
    model = params.model or ""
    return "" if params.routing_hint and ":" in model and "/" not in model else model


def resolved(provider_id: str, target: str, model: str, skill_names: Sequence[str]) -> dict[str, object]:
    """The fields that a route and a task's result share. `target` is `agent`, `gateway` or `team`."""
    return {
        "resolvedExecutionTarget": {"agent": "single-agent", "team": "multi-agent"}.get(target, target),
        "resolvedProviderId": provider_id if target == "agent" else "",
        "resolvedGatewayProviderId": provider_id if target == "gateway" else "",
        "resolvedModel": model,
        "resolvedSkills": skill_names,
    }


def availability(problem: str) -> dict[str, object]:
    return {
        "status": "unavailable" if problem else "available",
        "unavailable": bool(problem),
        "unavailableCode": problem and UNAVAILABLE,
        "unavailableMessage": problem,
    }


class Resolver:
    """The app asks before every turn and gives up on an error, so "unavailable" is a result."""

    def __init__(self, catalogue: Catalogue) -> None:
        self._catalogue = catalogue
        self.handlers = {"xworkmate.routing.resolve": Handler(RouteParams, self._resolve)}

    def _resolve(self, params: RouteParams, call: Call) -> Raw:
        words = preamble.split(params.task_prompt or "").words
        try:
            route = find(params, words, self._catalogue.offered_to(caller(call)))
        except Unroutable as error:
            return _answer("", "agent", "", str(error))
        target = "team" if route.team else route.provider.target
        choice = route.provider.id, target, route.model, self._catalogue.why_unavailable(route.provider)
        return _usual_answer(*choice) if route.skills is skills.NONE else _answer(*choice, route.skills)


def _answer(
    provider_id: str, target: str, model: str, problem: str, match: skills.Match = skills.NONE
) -> Raw:
    fields = resolved(provider_id, target, model, match.resolved) | availability(problem)
    return Raw(json.encode(fields | _skill_fields(match)))


_usual_answer = lru_cache(maxsize=64)(_answer)


def _skill_fields(match: skills.Match) -> dict[str, object]:
    fields: dict[str, object] = {
        "skillResolutionSource": "local_match"
        if match.resolved
        else "find_skills"
        if match.missing
        else "none",
        "needsSkillInstall": bool(match.missing),
        "skillInstallRequestId": "",
    }
    if match.missing:
        names = "\n".join(skill.name for skill in match.missing)
        fields["skillInstallRequestId"] = f"skills-{hashlib.sha256(names.encode()).hexdigest()[:16]}"
        fields["skillCandidates"] = match.missing
    return fields


def _team(asked: Routing, providers: Sequence[Provider]) -> Team:
    modes: dict[str, TeamMode] = {mode: mode for mode in get_args(TeamMode)}
    if (mode := modes.get(_clean(asked.orchestration_mode) or "sequence")) is None:
        raise RpcError(
            INVALID_PARAMS, f"Invalid params: `routing.orchestrationMode` is one of {', '.join(modes)}"
        )
    ready = [provider.id for provider in providers if provider.target == "agent" and not provider.problem]
    wanted = asked.steps or [StepParams(provider_id=name) for name in asked.participants or ready]
    if not wanted:
        raise Unroutable("No agent is ready; name some in `routing.steps` or `routing.participants`")
    steps = []
    for number, step in enumerate(wanted, 1):
        provider = routing.named(providers, _clean(step.provider_id))
        timeout = step.timeout_ms / 1000 if step.timeout_ms else None
        steps.append(
            Step(step.output_as or f"{number}-{provider.id}", provider.id, step.prompt or "", timeout)
        )
    if len({step.name for step in steps}) < len(steps):
        raise RpcError(INVALID_PARAMS, "Invalid params: two of `routing.steps` have the same `outputAs`")
    phrases = tuple(filter(None, map(str.strip, asked.stop_conditions or ())))
    return Team(mode, steps, asked.max_turns or ROUNDS_OF_CONVERSATION * len(steps), phrases)


def _clean(name: str | None) -> str:
    return name.strip().lower() if name else ""
