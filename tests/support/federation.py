"""Links between gateways, and the answers of a scripted one."""

import json

from tests.support.htbp import allow, http_tool

HANDLE = "fsc1_" + "a" * 32


def link(parent, path, child, *scopes):
    """Mount `child`'s daemon in `parent`'s, under a new key."""
    secret = path.replace("/", "-")
    parent.set_secret(secret, child.mint(*scopes or [allow("**")]).key)
    parent.mount(path, "remote", description=f"Gateway {path}", baseUrl=child.daemon.url, skRef=secret)


def mount_tools(client, path, upstream, **descriptions):
    schema = {"type": "object", "properties": {"n": {"type": "integer"}}}
    tools = [http_tool(name, description=text, inputSchema=schema) for name, text in descriptions.items()]
    client.mount(path, "http", endpoint=upstream.url, tools=tools)


def paths_of(page):
    return [f"{item['path']}/{item['tool']['name']}" for item in page["items"]]


def pages_of(client, query, **options):
    pages = [client.search(query, **options)]
    while "cursor" in pages[-1]:
        pages.append(client.search(query, cursor=pages[-1]["cursor"], **options))
    return pages


def node(path, kind="http", **fields):
    return {"path": path, "kind": kind, "description": "", **fields}


def command(path, **fields):
    return {"name": path.rpartition("/")[2], "method": "POST", "path": path, "scope": "call", **fields}


def help_page(path, **fields):
    return {"htbp": "0.1", "node": node(path), "cmds": [], **fields}


def hit(path, name="find", matched=1, total=1, **fields):
    counts = {"matchedTermCount": matched, "totalTermCount": total}
    relevance = {"coverage": matched / total, **counts, "rankingVersion": "keyword-v2"}
    return {"path": path, "tool": {"name": name}, "relevance": relevance, "source": {"path": ""}, **fields}


def found(*hits, **fields):
    return {"items": hits, "snapshot": HANDLE, **fields}


def refusal(status, message, code="unavailable", retryable=False):
    body = {"code": code, "message": message, "retryable": retryable}
    return status, {"Content-Type": "application/json"}, json.dumps(body).encode()
