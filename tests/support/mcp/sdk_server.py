"""A server on the official Python SDK, which speaks both eras. It has the conformance suite's fixtures.

It serves HTTP on `PORT` if that is set, and otherwise stdio. With `--oauth` it is also an authorisation
server, which approves everybody at once.
"""

import asyncio
import os
import secrets
import sys
from typing import Annotated

from mcp.server.auth import provider
from mcp.server.auth.settings import AuthSettings, ClientRegistrationOptions
from mcp.server.mcpserver import Audio, Context, Image, MCPServer
from mcp.shared.auth import OAuthClientInformationFull, OAuthToken
from mcp.types import EmbeddedResource, TextResourceContents, ToolAnnotations
from pydantic import Field
from starlette.responses import JSONResponse

PORT = int(os.environ.get("PORT", 0))
ORIGIN = f"http://127.0.0.1:{PORT}"


class Approver:
    """Refresh tokens are good for one use."""

    def __init__(self):
        self.clients, self.codes, self.access, self.refresh = {}, {}, {}, {}
        self.lifetime, self.refreshes = 3600, 0

    async def get_client(self, client_id):
        return self.clients.get(client_id)

    async def register_client(self, client):
        self.clients[client.client_id] = client

    async def authorize(self, client, params):
        code = secrets.token_urlsafe()
        facts = params.model_dump(exclude={"state"})
        self.codes[code] = provider.AuthorizationCode(
            code=code, client_id=client.client_id, expires_at=2e9, **facts
        )
        return provider.construct_redirect_uri(str(params.redirect_uri), code=code, state=params.state)

    async def load_authorization_code(self, client, code):
        return self.codes.pop(code, None)

    async def load_refresh_token(self, client, token):
        return self.refresh.pop(token, None)

    async def load_access_token(self, token):
        return self.access.get(token)

    async def exchange_authorization_code(self, client, grant):
        access, refresh = f"access-{secrets.token_hex()}", f"refresh-{secrets.token_hex()}"
        facts = {"client_id": client.client_id, "scopes": grant.scopes, "resource": grant.resource}
        self.access[access] = provider.AccessToken(token=access, **facts)
        self.refresh[refresh] = provider.RefreshToken(token=refresh, **facts)
        return OAuthToken(access_token=access, refresh_token=refresh, expires_in=self.lifetime)

    async def exchange_refresh_token(self, client, grant, scopes):
        self.refreshes += 1
        return await self.exchange_authorization_code(client, grant)


def protected_server():
    approver = Approver()
    settings = AuthSettings(
        issuer_url=ORIGIN,
        resource_server_url=f"{ORIGIN}/mcp",
        validate_token_resource=True,
        required_scopes=["tools"],
        client_registration_options=ClientRegistrationOptions(enabled=True, default_scopes=["tools"]),
    )
    protected = MCPServer("fixtures", auth_server_provider=approver, auth=settings)

    @protected.custom_route("/control", ["POST"])
    async def control(request):
        orders = await request.json()
        approver.lifetime = orders.get("lifetime", approver.lifetime)
        for kind in orders.get("revoke", ()):
            getattr(approver, kind).clear()
        if client := orders.get("client"):
            await approver.register_client(OAuthClientInformationFull(**client))
        return JSONResponse(
            {"refreshes": approver.refreshes, "tokens": [*approver.access, *approver.refresh]}
        )

    return protected


server = protected_server() if "--oauth" in sys.argv else MCPServer("fixtures")
PICTURE = Image(data=b"\x89PNG\r\n\x1a\n", format="png")
DOCUMENT = EmbeddedResource(
    resource=TextResourceContents(uri="test://note", mime_type="text/plain", text="A note")
)


@server.tool(title="Addition", annotations=ToolAnnotations(read_only_hint=True, open_world_hint=False))
def add(a: int = 0, b: int = 0) -> int:
    """Add two numbers."""
    return a + b


@server.tool(structured_output=False)
def protocol(ctx: Context):
    """The version that this call came in."""
    return ctx.protocol_version


@server.tool(structured_output=False)
def environment():
    """The names of this process's variables."""
    return " ".join(os.environ)


@server.tool()
def crash():
    """Exit without answering."""
    os._exit(3)


@server.tool(structured_output=False)
def test_headers(region: Annotated[str, Field(json_schema_extra={"x-mcp-header": "Region"})]):
    """The SDK refuses this call unless a header repeats the argument."""
    return region


@server.tool()
def test_simple_text():
    """Text."""
    return "This is a simple text response for testing."


@server.tool()
def test_image_content():
    """An image."""
    return PICTURE


@server.tool()
def test_audio_content():
    """A sound."""
    return Audio(data=b"RIFF", format="wav")


@server.tool()
def test_embedded_resource():
    """A resource."""
    return DOCUMENT


@server.tool()
def test_multiple_content_types():
    """Three kinds of content."""
    return ["Multiple content types test:", PICTURE, DOCUMENT]


@server.tool()
def test_error_handling():
    """A failure."""
    raise ValueError("This tool intentionally returns an error for testing")


@server.tool()
async def test_tool_with_progress(ctx: Context):
    """Three steps."""
    for step in (0, 50, 100):
        await ctx.report_progress(step, 100)
        await asyncio.sleep(0.02)
    return "Done"


@server.tool()
def test_logging_tool():
    """The suite checks that no log message comes unasked."""
    return "Done"


if PORT:
    server.run("streamable-http", port=PORT)
else:
    server.run()
