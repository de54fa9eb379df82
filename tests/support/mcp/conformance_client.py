"""The "client" that the conformance suite runs: it has a daemon mount the suite's server and use it.

`GATEWAY` and `GATEWAY_KEY` name the daemon. The suite supplies the URL and the scenario.
"""

import json
import os
import sys
import uuid
from contextlib import suppress
from urllib.error import HTTPError
from urllib.request import ProxyHandler, Request, build_opener

SAMPLES = {"number": 2, "integer": 2, "boolean": True}

fetch = build_opener(ProxyHandler({})).open
node = f"conformance/{uuid.uuid4().hex}"
context = json.loads(os.environ.get("MCP_CONFORMANCE_CONTEXT", "{}"))


def ask(path, body=None):
    headers = {"Authorization": f"Bearer {os.environ['GATEWAY_KEY']}", "Accept": "application/json"}
    data = None if body is None else json.dumps(body).encode()
    try:
        return json.load(fetch(Request(f"{os.environ['GATEWAY']}/{path}", data, headers)))
    except HTTPError as refusal:
        print(path, refusal.read(), file=sys.stderr)
        return {}


def sample_call(command):
    properties = command.get("inputSchema", {}).get("properties", {})
    arguments = {name: SAMPLES.get(schema.get("type"), "text") for name, schema in properties.items()}
    return {"name": command["name"], "arguments": arguments}


config = {"kind": "mcp", "url": sys.argv[1]}
if os.environ["MCP_CONFORMANCE_SCENARIO"].startswith("auth/"):
    config["auth"] = "oauth"
    if "client_id" in context:
        ask("system/secret/set", {"name": "client", "value": context["client_secret"]})
        config["oauthClient"] = {"clientId": context["client_id"], "clientSecretRef": "client"}
ask(f"{node}/~register", {"path": node, "kind": "mcp", "description": "Under test", "config": config})
if "auth" in config and (link := ask(f"{node}/~authorize", {}).get("authorizationUrl")):
    with suppress(HTTPError):
        fetch(link)  # The suite approves at once, and redirects to the callback.
commands = ask(f"{node}/~help?schemas=1").get("cmds", ())
for call in context.get("toolCalls") or map(sample_call, commands):
    ask(f"{node}/{call['name']}", call["arguments"])
ask("system/registry/delete", {"path": node})
