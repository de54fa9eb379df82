"""The nodes that a hello asks for."""

from collections import Counter
from pathlib import PureWindowsPath

from msgspec import Raw

from xwbridge.nodes.device.frames import Expose, ExposedFiles, ExposedNode
from xwbridge.tree import paths
from xwbridge.tree.errors import invalid, parse
from xwbridge.tree.node import DeviceMark, NodeInput
from xwbridge.wire import json


def nodes_of(device: DeviceMark, expose: Expose) -> list[NodeInput]:
    """With normalised paths. Raises `invalid_argument`."""
    mount = device.mount_path
    nodes = [NodeInput(mount, "directory", f"Device {device.id}")]
    if expose.shell:
        config = _config(kind="device", deviceId=device.id, expose={"shell": expose.shell})
        description = expose.shell.description or "Run commands on the device"
        nodes.append(NodeInput(_beneath(mount, "shell"), "device", description, config))
    if expose.fs:
        nodes.append(_files(device, expose.fs))
    nodes += (_listed(device, node) for node in expose.nodes)
    if twice := _repeated([node.path for node in nodes]):
        raise invalid(f"Two nodes have the path `{twice}` in lower case")
    return nodes


def _files(device: DeviceMark, files: ExposedFiles) -> NodeInput:
    names = [PureWindowsPath(root).name for root in files.roots]  # It takes either kind of slash.
    if "" in names or _repeated(names):
        raise invalid("The last part of each of `fs.roots` names it, so each needs one of its own")
    config = _config(
        kind="context",
        provider="device-fs",
        readOnly=files.read_only,
        providerConfig=_marker(device) | {"roots": files.roots},
    )
    return NodeInput(_beneath(device.mount_path, "fs"), "context", "Files on the device", config)


def _listed(device: DeviceMark, node: ExposedNode) -> NodeInput:
    config = node.config
    if node.kind == "device":
        raise invalid("A shell is exposed as `expose.shell`, not among `nodes`")
    if node.kind in ("tool", "context"):
        marker = _marker(device) | ({} if node.cmds is None else {"cmds": node.cmds})
        kept = {name: value for name, value in (config or {}).items() if name in ("readOnly", "ttl")}
        config = kept | _config(kind=node.kind, provider="@local", providerConfig=marker)
    path = _beneath(device.mount_path, node.path)
    return NodeInput(path, node.kind, node.description, config, node.virtualize)


def _beneath(mount: str, relative: str) -> str:
    if not (normal := paths.normalise(relative)):
        raise invalid("A node's `path` is relative to the mount, and not empty")
    return paths.normalise(f"{mount}/{normal}")


def _marker(device: DeviceMark) -> dict[str, object]:
    return {"deviceId": device.id, "mountPath": device.mount_path}


def _config(**fields: object) -> dict[str, Raw]:
    return parse(json.encode(fields), dict[str, Raw], "config")


def _repeated(names: list[str]) -> str | None:
    return next((name for name, count in Counter(names).items() if count > 1), None)
