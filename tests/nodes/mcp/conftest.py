from tests.support.mcp.fixtures import admin, path, scripted  # noqa: F401
