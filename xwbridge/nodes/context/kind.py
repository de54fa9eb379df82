"""Chooses a context's handler by its provider."""

from xwbridge.nodes.context.files import Library
from xwbridge.nodes.context.handler import Context
from xwbridge.nodes.context.mounts import SHELF_PROVIDERS
from xwbridge.nodes.context.shapes import Config
from xwbridge.nodes.plugin.context import PluginContext
from xwbridge.nodes.plugin.registry import Plugins
from xwbridge.tree.node import Handler, Kind, Node


def context_kind(library: Library, plugins: Plugins) -> Kind[Config]:
    def open_context(node: Node, config: Config) -> Handler:
        if config.provider in SHELF_PROVIDERS:
            return Context(library, node, config)
        return PluginContext(plugins, node, config)

    return Kind("context", Config, open_context, library.mounts.admit)
