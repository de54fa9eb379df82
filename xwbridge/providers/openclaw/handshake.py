"""Answers the gateway's challenge, and says what to do when it will not have us."""

from typing import Any

from xwbridge import __version__
from xwbridge.config import ProviderSettings
from xwbridge.providers.openclaw.connection import Connection, Listener, Refused
from xwbridge.providers.openclaw.identity import Device
from xwbridge.providers.openclaw.shapes import Challenge, Hello
from xwbridge.wire.channel import Channel, Disconnected
from xwbridge.wire.link import STARTING
from xwbridge.wire.waiting import Latch

BASIC_SCOPES = ("operator.read", "operator.write")
#: The gateway puts a run's questions only to an admin.
FULL_SCOPES = (*BASIC_SCOPES, "operator.approvals", "operator.admin")

_CLIENT = {
    "id": "gateway-client",
    "mode": "backend",
    "version": __version__,
    "platform": "linux",
    "displayName": "xwbridge",
}


class Handshake:
    """Asks for `scopes`. If they are more than the device has been granted, the next try asks for less."""

    def __init__(
        self,
        clock: Any,
        settings: ProviderSettings,
        device: Device,
        scopes: tuple[str, ...],
        listener: Listener,
    ) -> None:
        self._clock, self._settings, self._device = clock, settings, device
        self._scopes, self._listener = scopes, listener
        self._asked_too_much = False

    async def greet(self, channel: Channel) -> Connection:
        connection = Connection(self._clock, channel, self._listener)
        scopes = BASIC_SCOPES if self._asked_too_much else self._scopes
        self._asked_too_much = False
        challenged: Latch[object] = Latch()
        connection.challenge.listen(challenged.fire)
        connection.closed.listen(challenged.fire)
        if not isinstance(challenge := await challenged.wait(), Challenge):
            raise Disconnected(challenge)
        try:
            connection.established(await connection.call("connect", self._params(challenge, scopes), Hello))
        except Refused as refusal:
            excess = {refusal.details.get("reason"), refusal.details.get("code")}
            self._asked_too_much = bool(excess & {"scope-upgrade", "AUTH_SCOPE_MISMATCH"})
            raise Disconnected(self._explain(refusal)) from None
        # The gateway also welcomes a client to which it grants nothing.
        if not connection.has_scope("operator.write"):
            raise Disconnected(
                "the gateway did not grant the scope operator.write; "
                f"approve the device {self._device.id[:12]} with that scope on the gateway's host"
            )
        return connection

    def _params(self, challenge: Challenge, scopes: tuple[str, ...]) -> dict[str, object]:
        token = self._settings.token
        return {
            "minProtocol": 3,
            "maxProtocol": 4,
            "client": _CLIENT,
            "role": "operator",
            "scopes": scopes,
            "caps": ["tool-events", "exec-approvals"] if scopes == FULL_SCOPES else ["tool-events"],
            "auth": {"token": token} if token else {},
            "device": self._device.proof(_CLIENT, scopes, token, challenge.nonce, challenge.ts),
        }

    def _explain(self, refusal: Refused) -> str:
        detail = str(refusal.details.get("code", ""))
        if detail == "PAIRING_REQUIRED":
            request = refusal.details.get("requestId", "ID")
            return f"the bridge is not paired; run `openclaw devices approve {request}` on the gateway"
        if detail.startswith("AUTH_TOKEN"):
            variable = self._settings.token_env or "the variable that `token_env` names"
            return f"the gateway refused the token; set {variable} to its gateway.auth.token"
        if expected := refusal.details.get("expectedProtocol"):
            return f"the gateway speaks protocol {expected}, and the bridge speaks 3 and 4"
        return STARTING if refusal.kind == "UNAVAILABLE" else f"the gateway refused us: {refusal}"
