"""The nodes that a device serves: its root, its shell, its contexts and its tools."""

from collections.abc import Callable, Sequence
from datetime import datetime
from functools import partial
from typing import Annotated

from attrs import evolve
from msgspec import Meta

from xwbridge.nodes.context.forwarded import ForwardedContext
from xwbridge.nodes.context.shapes import config_of
from xwbridge.nodes.device.delivery import Courier
from xwbridge.nodes.device.frames import Expose, ToolSpec
from xwbridge.nodes.device.hub import Hub
from xwbridge.tree.commands import Arguments, Call, Command, command, declared_commands
from xwbridge.tree.errors import invalid, parse, unavailable
from xwbridge.tree.node import Handler, Node, Presence, Virtualize
from xwbridge.tree.registry import Directory
from xwbridge.wire import json
from xwbridge.wire.shapes import Shape, Strict

COMMAND_RESULT = "{stdout, stderr, exitCode}"


class Exec(Strict, frozen=True):
    command: Annotated[str, Meta(min_length=1, description="A command's name, and then its arguments.")]
    cwd: Annotated[str | None, Meta(description="The directory to run it in.")] = None
    timeout_ms: Annotated[int, Meta(gt=0, le=2**31)] | None = None


class _Marker(Shape, frozen=True):
    cmds: tuple[ToolSpec, ...] | None = None


class _Served(Shape, frozen=True):
    """What the handlers read of the config that a hello wrote."""

    expose: Expose = Expose()
    provider_config: _Marker = _Marker()


def open_for_device(hub: Hub, courier: Courier, node: Node) -> Handler | None:
    """None for a node that no device serves."""
    if node.device is None:
        return None
    if node.path == node.device.mount_path:
        return Root(hub, node, node.device.id)
    if node.kind not in ("tool", "device", "context"):
        return None
    served = parse(json.encode(node.config), _Served, "config")
    prefix, cmds = node.path.removeprefix(f"{node.device.mount_path}/"), served.provider_config.cmds
    if node.virtualize and (node.kind != "tool" or cmds is None):
        raise invalid("`virtualize` applies only to a tool node that lists its `cmds`")
    if node.kind == "tool":
        return Tools(courier, node, prefix, cmds)
    if node.kind == "context":
        return Context(hub, node, prefix, cmds)
    return Shell(hub, node, served.expose.shell.allow if served.expose.shell else ())


class Root(Directory):
    has_probe = True

    def __init__(self, hub: Hub, node: Node, device_id: str) -> None:
        self._hub, self._node, self._id = hub, node, device_id

    def start(self, commands_changed: Callable[[], None]) -> None:
        self._hub.roots[self._id] = self._node
        self._hub.last_seen.setdefault(self._id, datetime.fromisoformat(self._node.updated_at).timestamp())

    def presence(self) -> Presence:
        return self._hub.presence(self._id)

    async def probe(self) -> None:
        if (state := self.presence().state) != "online":
            raise unavailable(f"The device is {state}")

    async def retire(self, removed: bool) -> None:
        if self._hub.roots.get(self._id) is self._node:
            del self._hub.roots[self._id]


class Shell(Handler):
    holds_tools = True

    def __init__(self, hub: Hub, node: Node, allowed: Sequence[str]) -> None:
        self._hub, self._node, self._allowed = hub, node, allowed

    def commands(self) -> Sequence[Command]:
        allowed = f" Allowed: {', '.join(self._allowed) or 'nothing'}."
        return [evolve(each, description=each.description + allowed) for each in declared_commands(self)]

    def unlisted(self, name: str) -> Command:
        raise invalid("A shell has one command, `exec`")

    @command("call", effect="destructive", returns=COMMAND_RESULT)
    async def exec(self, arguments: Exec, call: Call) -> object:
        """Run a command on the device."""
        return await self._hub.call(self._node, "shell/exec", _members(arguments), call.key)


class Context(ForwardedContext):
    def __init__(self, hub: Hub, node: Node, prefix: str, cmds: Sequence[ToolSpec] | None) -> None:
        super().__init__(node, config_of(node))
        self._hub, self._prefix = hub, prefix
        verbs = {spec.name.lower() for spec in cmds or ()}
        self._offered = [each for each in self._permitted() if cmds is None or each.name in verbs]
        self.capabilities = [each.name for each in self._offered if each.name in ("search", "delete")]

    def commands(self) -> Sequence[Command]:
        return self._offered

    async def _forward(self, verb: str, arguments: object, call: Call) -> object:
        return await self._hub.call(self._node, f"{self._prefix}/{verb}", _members(arguments), call.key)


class Tools(Handler):
    holds_tools = True

    def __init__(self, courier: Courier, node: Node, prefix: str, cmds: Sequence[ToolSpec] | None) -> None:
        self._courier, self._node, self._prefix, self._cmds = courier, node, prefix, cmds
        self._rules = (node.virtualize or Virtualize()).spelled_as([spec.name for spec in cmds or ()])

    def commands(self) -> Sequence[Command]:
        return [self._command(spec) for spec in self._cmds or ()]

    def unlisted(self, name: str) -> Command:
        return self._command(ToolSpec(name)) if self._cmds is None else super().unlisted(name)

    def _command(self, spec: ToolSpec) -> Command:
        delivery = spec.delivery or "realtime"
        path, name = f"{self._prefix}/{spec.name}", self._rules.public_name(spec.name)
        return spec.command(partial(self._courier.deliver, self._node, path, name, delivery), delivery)


def _members(arguments: object) -> Arguments:
    return json.decode(json.encode(arguments), Arguments)
