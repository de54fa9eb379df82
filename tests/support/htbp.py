"""A client of the tool tree."""

import json
from contextlib import suppress

from tests.support.daemon import ADMIN_KEY

ACTIONS = ("read", "write", "call", "register", "admin")


def allow(pattern, *actions):
    """A scope; by default for reading and calling."""
    return {"pattern": pattern, "actions": list(actions or ("read", "call"))}


def deny(pattern, *actions):
    return {**allow(pattern, *actions), "effect": "deny"}


def http_tool(name, path="/echo", method="POST", **fields):
    return {"name": name, "description": name, "method": method, "pathTemplate": path, **fields}


def error_of(reply):
    """Status and code, once the body has proved to be the protocol's error."""
    assert reply.json.keys() == {"code", "message", "retryable"}, reply.text
    return reply.status, reply.json["code"]


def ok(reply):
    assert reply.status == 200, reply.text
    return reply.json


class Client:
    """`get` and `post` give the `Reply`. The other methods insist on success and give its JSON."""

    def __init__(self, daemon, key=ADMIN_KEY, key_id=None):
        self.daemon, self.key, self.key_id = daemon, key, key_id

    def request(self, method, path, body=None, accept="application/json", **headers):
        headers = {"Accept": accept, **headers} if accept else headers
        return self.daemon.http(method, "/" + path.removeprefix("/"), body, key=self.key, headers=headers)

    def get(self, path, **options):
        return self.request("GET", path, **options)

    def post(self, path, body=None, **options):
        return self.request("POST", path, body, **options)

    def call(self, path, /, **arguments):
        return ok(self.post(path, json.dumps(arguments).encode()))

    def help(self, path="", query=""):
        return ok(self.get(f"{path}/~help{query}"))

    def search(self, query, **options):
        return self.call("~search", query=query, opts=options)

    def register(self, path, kind, /, description="A node", virtualize=None, **config):
        """Gives the `Reply`."""
        node = {"path": path, "kind": kind, "description": description, "config": {"kind": kind, **config}}
        for field in ("url", "endpoint", "baseUrl"):
            with suppress(ValueError):  # Some tests give what is no URL.
                self.daemon.leaks.plant(str(config.get(field, "")), "mount")
        return self.post(f"{path}/~register", node | ({"virtualize": virtualize} if virtualize else {}))

    def mount(self, path, kind, /, **config):
        return ok(self.register(path, kind, **config))

    def unmount(self, path):
        self.call("system/registry/delete", path=path)

    def outcome_of(self, reply):
        """What the audit trail says of the request that got this reply."""
        [entry] = self.call("system/audit/list", requestId=reply.headers["X-Request-Id"])["items"]
        return entry["outcome"]

    def set_secret(self, name, value):
        self.daemon.leaks.plant(value)
        self.call("system/secret/set", name=name, value=value)

    def configure(self, **settings):
        """Apply these settings, and keep the others as they are."""
        before = self.call("system/config/get")
        wanted = before["desired"] | settings
        saved = self.call("system/config/update", expectedRevision=before["revision"], settings=wanted)
        self.call("system/config/apply", expectedRevision=saved["revision"])

    def mint(self, *scopes, owner="agent:test", **fields):
        """A client with a new key."""
        issued = self.call("system/sk/write", owner=owner, scopes=scopes, **fields)
        self.daemon.leaks.plant(issued["secret"])
        return Client(self.daemon, issued["secret"], issued["key"]["id"])
