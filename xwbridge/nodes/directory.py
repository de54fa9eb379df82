"""A `directory` node gives a group of nodes a description. It has no commands."""

from xwbridge.tree.node import Kind
from xwbridge.tree.registry import Directory
from xwbridge.wire.shapes import Strict

DIRECTORY = Kind("directory", Strict, lambda node, config: Directory())
