"""A small stdio MCP server. Its tool `note` appends a line to the file named on the command line."""

import json
import sys

tools = ["note", "fail", "grow"]


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def call(name, arguments):
    if name == "note":
        with open(sys.argv[1], "a") as tally:
            tally.write(f"{arguments['text']}\n")
    elif name == "grow":
        tools.append("grown")
        send(method="notifications/tools/list_changed")
    return {"content": [{"type": "text", "text": arguments.get("text", name)}], "isError": name == "fail"}


for request in map(json.loads, sys.stdin):
    match request:
        case {"id": id, "method": "initialize", "params": {"protocolVersion": version}}:
            about = {"capabilities": {"tools": {}}, "serverInfo": {"name": "tally", "version": "1"}}
            send(id=id, result={"protocolVersion": version, **about})
        case {"id": id, "method": "tools/list"}:
            send(
                id=id, result={"tools": [{"name": name, "inputSchema": {"type": "object"}} for name in tools]}
            )
        case {"id": id, "method": "tools/call", "params": params}:
            send(id=id, result=call(params["name"], params["arguments"]))
        case {"id": id}:
            send(id=id, error={"code": -32601, "message": "No such method"})
