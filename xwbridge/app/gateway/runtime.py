"""One app's connection to the control plane. It outlives the app's sockets, which last one call each."""

from typing import Any

from twisted.internet.interfaces import IDelayedCall

from xwbridge.wire.channel import Channel
from xwbridge.wire.jsonrpc import notification

MAX_WATCHED_SESSIONS = 64
MAX_HELD_NOTICES = 128
MAX_HELD_BYTES = 1 << 20
#: The app reads nothing behind its answer. This gives it time to hang up, so that its next call gets them.
_CATCH_UP_SECONDS = 1


class Runtime:
    def __init__(self, clock: Any, runtime_id: str, description: dict[str, Any]) -> None:
        self.id = runtime_id
        #: The fields of every snapshot that do not depend on the gateway.
        self.description = description
        self.sees_devices = False
        self.expiry: IDelayedCall | None = None
        self._clock = clock
        self._channel: Channel | None = None
        self._watched: dict[str, None] = {}
        self._held: dict[object, bytes] = {}
        self._missed = False
        self._sequence = 0

    def attend(self, channel: Channel) -> None:
        """Notifications go here from now on, starting with those that had nowhere to go."""
        if not channel.notifies:
            return
        self._channel = channel
        held, self._held = self._held, {}
        if self._missed:
            self._missed = False
            self.push("seqGap", {}, None)
        for message in held.values():
            channel.send(message)

    def watch(self, session_key: str) -> None:
        name = _short(session_key)
        self._watched.pop(name, None)
        self._watched[name] = None
        if len(self._watched) > MAX_WATCHED_SESSIONS:
            del self._watched[next(iter(self._watched))]

    def watches(self, session_key: str) -> bool:
        return _short(session_key) in self._watched

    def snapshot(self, snapshot: dict[str, Any]) -> None:
        self._notify("snapshot", {"snapshot": snapshot}, None)

    def log(self, level: str, category: str, message: str) -> None:
        now = int(self._clock.seconds() * 1000)
        entry = {"timestampMs": now, "level": level, "category": category, "message": message}
        self._notify("log", {"log": entry}, category)

    def push(self, event: str, payload: object, topic: object) -> None:
        """While it is held, a later event of the same name and topic replaces it."""
        self._sequence += 1
        self._notify(
            "push",
            {"event": {"event": event, "payload": payload, "sequence": self._sequence}},
            (event, topic),
        )

    def _notify(self, kind: str, params: dict[str, Any], topic: object) -> None:
        message = notification(f"xworkmate.gateway.{kind}", {"runtimeId": self.id, **params})
        if (channel := self._channel) and not (channel.closed.fired or self._held or self._missed):
            if not channel.congested:
                channel.send(message)
                return
            channel.when_writable().addCallback(
                lambda _: self._clock.callLater(_CATCH_UP_SECONDS, self._catch_up, channel)
            )
        self._held.pop((kind, topic), None)
        self._held[kind, topic] = message
        while len(self._held) > MAX_HELD_NOTICES or sum(map(len, self._held.values())) > MAX_HELD_BYTES:
            del self._held[next(iter(self._held))]
            self._missed = True

    def _catch_up(self, channel: Channel) -> None:
        if channel is self._channel and not channel.closed.fired:
            self.attend(channel)


def _short(session_key: str) -> str:
    """The app may say `Notes` where events say `agent:main:notes`."""
    key = session_key.lower()
    return key.split(":", 2)[-1] if key.startswith("agent:") else key
