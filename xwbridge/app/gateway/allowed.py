"""The gateway's methods and events that are relayed, and the fields of each that pass.

The gateway's own scopes are no boundary: reading reveals its paths and every session.
"""

from enum import Enum, auto
from typing import TypeAlias

from attrs import frozen


class Leaf(Enum):
    #: A scalar or a list of them. Addresses and paths are taken out of its text.
    VALUE = auto()
    #: Part of a conversation, which loses only secrets.
    PROSE = auto()


#: For an object, the fields that pass; `*` stands for every name. For a list, that of each item.
Fields: TypeAlias = "Leaf | dict[str, Fields]"


def _only(names: str, **nested: Fields) -> dict[str, Fields]:
    return {**dict.fromkeys(names.split(), Leaf.VALUE), **nested}


@frozen
class Method:
    params: dict[str, Fields]
    payload: Fields
    #: Managing the gateway's devices takes `admin` on gateway/control.
    manages_devices: bool = False


_MESSAGE = _only(
    "role timestamp toolCallId toolName stopReason isError",
    content=_only("type name mimeType fileName", text=Leaf.PROSE, thinking=Leaf.PROSE),
)
_SESSION = _only(
    "key kind displayName label surface subject room space updatedAt sessionId systemSent abortedLastRun "
    "thinkingLevel verboseLevel inputTokens outputTokens totalTokens model contextTokens derivedTitle "
    "lastMessagePreview"
)
_SKILL = _only(
    "name description source skillKey primaryEnv eligible disabled", missing=_only("bins env config")
)
_JOB = _only(
    "id name description enabled agentId",
    schedule=_only("kind at everyMs expr"),
    state=_only("nextRunAtMs lastRunAtMs lastStatus lastError"),
)
_CHANNELS = _only(
    "channelOrder",
    channelMeta=_only("id label detailLabel"),
    channelLabels=_only("*"),
    channelDetailLabels=_only("*"),
    channelAccounts={"*": _only("accountId name configured enabled running connected linked lastError mode")},
)
_PENDING_DEVICE = _only("requestId deviceId displayName role scopes isRepair ts")
_PAIRED_DEVICE = _only(
    "deviceId displayName roles scopes createdAtMs approvedAtMs",
    tokens=_only("role scopes createdAtMs rotatedAtMs revokedAtMs lastUsedAtMs"),
)

METHODS = {
    "health": Method({}, _only("ok ts durationMs defaultAgentId heartbeatSeconds channelOrder")),
    "status": Method({}, _only("runtimeVersion", tasks=_only("total active terminal failures"))),
    "agents.list": Method(
        {}, _only("defaultId mainKey scope", agents=_only("id name", identity=_only("name emoji theme")))
    ),
    "sessions.list": Method(
        _only("limit agentId includeGlobal includeUnknown includeDerivedTitles includeLastMessage"),
        _only("ts count", sessions=_SESSION, defaults=_only("modelProvider model contextTokens")),
    ),
    "skills.status": Method(_only("agentId"), _only("", skills=_SKILL)),
    "models.list": Method({}, _only("", models=_only("id name provider contextWindow maxOutputTokens"))),
    "cron.list": Method(_only("includeDisabled"), _only("", jobs=_JOB)),
    "channels.status": Method(_only("probe timeoutMs"), _CHANNELS),
    "system-presence": Method(
        {}, _only("id version deviceFamily modelIdentifier lastInputSeconds mode reason ts")
    ),
    "chat.history": Method(_only("sessionKey limit"), _only("sessionKey thinkingLevel", messages=_MESSAGE)),
    "chat.send": Method(
        _only(
            "sessionKey message thinking timeoutMs idempotencyKey agentId",
            attachments=_only("type mimeType fileName content"),
        ),
        _only("runId status"),
    ),
    "chat.abort": Method(_only("sessionKey runId"), _only("ok aborted runIds")),
    "device.pair.list": Method({}, _only("", pending=_PENDING_DEVICE, paired=_PAIRED_DEVICE), True),
    "device.pair.approve": Method(_only("requestId"), _only("requestId", device=_PAIRED_DEVICE), True),
    "device.pair.reject": Method(_only("requestId"), _only("requestId deviceId"), True),
    "device.pair.remove": Method(_only("deviceId"), _only("deviceId"), True),
    "device.token.rotate": Method(
        _only("deviceId role scopes"), _only("deviceId role scopes rotatedAtMs"), True
    ),
    "device.token.revoke": Method(_only("deviceId role"), _only("deviceId role revokedAtMs"), True),
}

EVENTS: dict[str, Fields] = {
    "chat": _only("runId sessionKey state stopReason errorMessage", message=_MESSAGE),
    "agent": _only("runId sessionKey stream", data=_only("phase name toolCallId isError", text=Leaf.PROSE)),
    "device.pair.requested": _PENDING_DEVICE,
    "device.pair.resolved": _only("requestId deviceId decision ts"),
}
