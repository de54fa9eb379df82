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
refusals = []


def ask(path, body=None):
    headers = {"Authorization": f"Bearer {os.environ['GATEWAY_KEY']}", "Accept": "application/json"}
    data = None if body is None else json.dumps(body).encode()
    try:
        return json.load(fetch(Request(f"{os.environ['GATEWAY']}/{path}", data, headers)))
    except HTTPError as refusal:
        refusals.append(refusal.read().decode())
        print(path, refusals[-1], file=sys.stderr)
        return {}


def sample_call(command):
    properties = command.get("inputSchema", {}).get("properties", {})
    arguments = {name: SAMPLES.get(schema.get("type"), "text") for name, schema in properties.items()}
    return {"name": command["name"], "arguments": arguments}


scenario = os.environ["MCP_CONFORMANCE_SCENARIO"]
if scenario.startswith("elicitation"):
    sys.exit("We do not offer elicitation, and this scenario would wait a minute for it")
config = {"kind": "mcp", "url": sys.argv[1]}
if scenario.startswith("auth/"):
    config["auth"] = "oauth"
    if "client_id" in context:
        secret = uuid.uuid4().hex
        ask("system/secret/set", {"name": secret, "value": context["client_secret"]})
        config["oauthClient"] = {"clientId": context["client_id"], "clientSecretRef": secret}
ask(f"{node}/~register", {"path": node, "kind": "mcp", "description": "Under test", "config": config})
for _ in range(3):  # As a person would, sign in again when told to.
    refusals.clear()
    if "auth" in config and (link := ask(f"{node}/~authorize", {}).get("authorizationUrl")):
        with suppress(HTTPError):
            fetch(link)  # The suite approves at once, and redirects to the callback.
    commands = ask(f"{node}/~help?schemas=1").get("cmds", ())
    for call in context.get("toolCalls") or map(sample_call, commands):
        ask(f"{node}/{call['name']}", call["arguments"])
    if not any("~authorize" in refusal for refusal in refusals):
        break
ask("system/registry/delete", {"path": node})
