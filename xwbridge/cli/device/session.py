"""The device's end of one WebSocket to the bridge. `frames` describes what is said."""

from typing import Any

from msgspec import Raw
from twisted.internet.defer import Deferred
from twisted.internet.task import LoopingCall

from xwbridge.cli.device.offer import Offer
from xwbridge.nodes.device import frames
from xwbridge.tree.errors import HtbpError
from xwbridge.wire import json
from xwbridge.wire.channel import Channel, Disconnected
from xwbridge.wire.waiting import Latch, spawn

PING_SECONDS = 30


class Session:
    def __init__(self, clock: Any, channel: Channel, offer: Offer, hello: frames.Hello) -> None:
        self._channel, self._offer, self._hello = channel, offer, hello
        self._answer = Latch[frames.Ready | str]()
        self._calls: dict[str, Deferred[None]] = {}
        self._outdated = False
        # The socket's own pings find a dead link. These are for proxies that count only messages.
        self._pings = LoopingCall(self._send, frames.Ping())
        self._pings.clock = clock
        self._pings.start(PING_SECONDS, now=False)
        channel.receiver = self._receive
        channel.closed.listen(self._end)

    async def greet(self) -> str:
        """The path that the device is mounted at. Raises `Disconnected`."""
        self._send(self._hello)
        if isinstance(answer := await self._answer.wait(), str):
            raise Disconnected(answer)
        return answer.mount_path

    def end_if_outdated(self) -> None:
        """Only a new connection can say a new hello. Calls in flight finish first."""
        self._outdated = self._offer.expose() != self._hello.expose
        if self._outdated and not self._calls:
            self._channel.close()

    def _send(self, frame: object) -> None:
        self._channel.send(json.encode(frame))

    def _receive(self, message: bytes) -> None:
        try:
            frame: frames.FromGateway = json.decode(message, frames.FromGateway)  # type: ignore[arg-type]
        except ValueError as error:
            self._hang_up(f"it sent a frame that is not valid: {error}")
            return
        match frame:
            case frames.Call():
                self._calls[frame.id] = serving = spawn(self._serve(frame))
                serving.addCallback(self._forget, frame.id)
            case frames.Cancel() if frame.id in self._calls:
                self._calls[frame.id].cancel()
            case frames.Ping():
                self._send(frames.Pong())
            case frames.Ready():
                self._answer.fire(frame)
            case frames.Error():
                self._hang_up(f"it refused this device: {frame.error.message}")

    async def _serve(self, call: frames.Call) -> None:
        try:
            result = frames.Result(call.id, True, await self._run(call))
        except HtbpError as error:
            result = frames.Result(call.id, False, error=error.body)
        self._send(result)

    async def _run(self, call: frames.Call) -> Raw:
        command, token = await self._offer.find(call.path), (call.context.upload or {}).get("token", "")
        value = await self._offer.run(command, call.arguments, call.context.caller, str(token))
        if len(value) > frames.MAX_FRAME_BYTES - 1024:
            raise HtbpError("internal", f"It ran, but its result is over {frames.MAX_FRAME_BYTES >> 20} MiB")
        return value

    def _forget(self, _: None, id: str) -> None:
        self._calls.pop(id, None)
        if self._outdated:
            self.end_if_outdated()

    def _hang_up(self, reason: str) -> None:
        self._channel.close()
        self._channel.closed.fire(reason)

    def _end(self, reason: str) -> None:
        # Calls run on: stopping one half-way is worse than a result that nobody hears.
        self._pings.stop()
        self._answer.fire(reason)
