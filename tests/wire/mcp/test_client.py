import json

import pytest
from twisted.internet.defer import Deferred

from xwbridge.wire.json import decode
from xwbridge.wire.mcp.client import Client
from xwbridge.wire.mcp.shapes import LEGACY, MODERN


class Listing(Client):
    """`pages` holds, by the cursor that asks for it, each page's one tool and its next cursor."""

    def __init__(self, version, pages):
        super().__init__(lambda: None)
        self.version, self._pages = version, pages

    async def send(self, method, params, shape, timeout, routing):
        name, cursor = self._pages[params.get("cursor")]
        return decode(json.dumps({"tools": [{"name": name}], "nextCursor": cursor}).encode(), shape)


@pytest.mark.parametrize(
    ("version", "pages", "names"),
    [
        (MODERN, {None: ("a", ""), "": ("b", None)}, ["a", "b"]),
        (MODERN, {None: ("a", "2"), "2": ("b", ""), "": ("a", "2")}, ["a", "b"]),
        (LEGACY[0], {None: ("a", "")}, ["a"]),
    ],
    ids=["followed", "meant as the end", "legacy"],
)
def test_an_empty_cursor(version, pages, names):
    tools = Deferred.fromCoroutine(Listing(version, pages).list_tools()).result
    assert [tool.name for tool in tools] == names
