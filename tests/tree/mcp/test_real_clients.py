"""The official clients against `/~mcp`, with the official Python server behind it."""

import asyncio
import json
import subprocess
from concurrent.futures import ThreadPoolExecutor

import httpx2
import pytest
from mcp import Client
from mcp.client.streamable_http import streamable_http_client

from tests.support.mcp import HERE, NODE, PEERS, SDK_SERVER, serving


@pytest.fixture(scope="module")
def url(admin, tmp_path_factory):
    with serving(SDK_SERVER, tmp_path_factory.mktemp("server")) as upstream:
        admin.mount("sdk", "mcp", url=upstream)
        admin.help("sdk")
        yield f"{admin.daemon.url}/~mcp"


@pytest.mark.parametrize(("mode", "version"), [("legacy", "2025-11-25"), ("auto", "2026-07-28")])
def test_the_python_client(admin, url, mode, version):
    steps = []

    async def note(progress, total, message):
        steps.append(progress)

    async def use():
        async with (
            httpx2.AsyncClient(headers={"Authorization": f"Bearer {admin.key}"}, trust_env=False) as http,
            Client(streamable_http_client(url, http_client=http), mode=mode) as client,
        ):
            assert client.protocol_version == version
            tools = {tool.name: tool for tool in (await client.list_tools()).tools}
            assert tools["sdk__add"].annotations.read_only_hint
            assert {"system__sk__write", "tb_search"} < tools.keys()
            assert (await client.call_tool("sdk__add", {"a": 1, "b": 2})).structured_content == {"result": 3}
            assert (await client.call_tool("sdk__test_headers", {"region": "华东"})).content[0].text == "华东"
            assert (await client.call_tool("sdk__test_error_handling")).is_error
            mixed = await client.call_tool("sdk__test_multiple_content_types")
            assert [block.type for block in mixed.content] == ["text", "image", "resource"]
            await client.call_tool("sdk__test_tool_with_progress", progress_callback=note)

    with ThreadPoolExecutor() as pool:  # A thread of its own keeps its event loop apart from the reactor.
        pool.submit(asyncio.run, use()).result()
    assert steps == [0, 50, 100]


@pytest.mark.programs
@pytest.mark.parametrize(
    ("flavour", "version"), [("v1", "2025-11-25"), ("legacy", "2025-11-25"), ("auto", "2026-07-28")]
)
def test_the_typescript_clients(admin, url, flavour, version):
    command = [NODE, HERE / "client.cjs", flavour, url, admin.key, "sdk__add", '{"a": 1, "b": 2}']
    seen = json.loads(subprocess.check_output(command, env={"NODE_PATH": PEERS.parent}, timeout=90))
    assert seen["version"] == version
    assert {"sdk__add", "system__sk__write", "tb_search"} < set(seen["tools"])
    assert seen["result"]["structuredContent"] == {"result": 3}
