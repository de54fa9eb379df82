"""What the daemon says to real agents, recorded and held against the schemas of their makers.

Both schemas are read strictly: an agent ignores a misspelt member, so here it is an error.
"""

import json
import os
import subprocess
import tempfile
from functools import cache
from pathlib import Path

import jsonschema_rs
import pytest
from pydantic import TypeAdapter, ValidationError

from tests.support import PROGRAMS

# The agent takes the shell's place, so it stays the process that the daemon started.
_TEE = 'exec "$@" < <(tee "$0/$$.sent") > >(tee "$0/$$.heard")'

_unchecked: set["Recording"] = set()


class Recording:
    """A pair of files for each process of one agent."""

    def __init__(self, protocol, directory):
        self._protocol, self._directory = protocol, directory

    def around(self, command):
        self._directory.mkdir(parents=True, exist_ok=True)
        _unchecked.add(self)
        return ["bash", "-c", _TEE, str(self._directory), *command]

    def conversations(self):
        """What each process was sent, and what it said."""
        files = self._directory.glob("*.sent")
        return [(_frames(file), _frames(file.with_suffix(".heard"))) for file in files]

    def faults(self):
        return [fault for each in self.conversations() for fault in faults(self._protocol, *each)]


@pytest.fixture(scope="module", autouse=True)
def every_frame_follows_its_schema():
    yield
    found = [fault for recording in _unchecked for fault in recording.faults()]
    _unchecked.clear()
    assert not found, "\n".join(dict.fromkeys(found))


def faults(protocol, sent, heard=()):
    """A line for each thing that is wrong with the frames in `sent`."""
    judge = {"acp": _Acp, "codex": _Codex}[protocol](heard)
    questions = {frame["id"]: frame["method"] for frame in heard if {"id", "method"} <= frame.keys()}
    for frame in sent:
        if "method" in frame:
            subject = frame["method"]
            problems = judge.message(subject, "id" in frame, frame["params"])
        elif "error" in frame:
            subject, problems = "an error", judge.error(frame["error"])
        else:
            subject = f"the answer to {questions[frame['id']]}"
            problems = judge.answer(questions[frame["id"]], frame["result"])
        if frame.get("jsonrpc") != "2.0":
            yield f"{subject}: it is not JSON-RPC 2.0"
        yield from (f"{subject}: {problem}" for problem in problems)


def _frames(file):
    lines = file.read_bytes().split(b"\n")[:-1] if file.exists() else []
    return [json.loads(line) for line in lines if line.startswith(b'{"')]


class _Acp:
    def __init__(self, heard):
        from acp import schema  # It takes seconds to import.

        self._schema = schema
        results = [frame["result"] for frame in heard if isinstance(frame.get("result"), dict)]
        self._lists_models = any(result.get("models") for result in results)

    def message(self, method, is_request, params):
        from acp import AGENT_METHODS

        if method == "session/set_model" and self._lists_models:
            # The schema has dropped this method, and with it the `models` by which an agent offers it.
            return [] if params.keys() == {"sessionId", "modelId"} else ["it has other members"]
        if method not in AGENT_METHODS.values() or not (shape := _acp_params().get((method, is_request))):
            return ["ACP has no such method"]
        return self._check(shape, params)

    def answer(self, method, result):
        return self._check(
            {"session/request_permission": self._schema.RequestPermissionResponse}[method], result
        )

    def error(self, error):
        return self._check(self._schema.Error, error)

    @staticmethod
    def _check(shape, value):
        try:
            _adapter(shape).validate_json(json.dumps(value), strict=True, extra="forbid", by_name=False)
        except ValidationError as error:
            return [f"{'.'.join(map(str, each['loc']))}: {each['msg']}" for each in error.errors()]
        return []


_adapter = cache(TypeAdapter)


@cache
def _acp_params():
    """The SDK notes on each method of its `Agent` which message that takes."""
    from acp import Agent

    routes = filter(None, (getattr(member, "__route__", None) for member in vars(Agent).values()))
    return {(route.method, route.kind == "request"): route.request_type for route in routes}


class _Codex:
    def __init__(self, heard):
        self._files = _codex_schemas()

    def message(self, method, is_request, params):
        file = "ClientRequest" if is_request else "ClientNotification"
        if (variant := self._variant(file, method)) is None:
            return ["Codex has no such method"]
        if "params" not in variant:
            return ["it takes no params"] if params else []
        return _check_against_codex(file, json.dumps(variant["params"]), params)

    def answer(self, method, result):
        asked = self._variant("ServerRequest", method)["params"]["$ref"].rpartition("/")[2]
        return _check_against_codex(asked.removesuffix("Params") + "Response", "", result)

    def error(self, error):
        return _check_against_codex("JSONRPCErrorError", "", error)

    def _variant(self, file, method):
        variants = (variant["properties"] for variant in self._files[file]["oneOf"])
        return next((variant for variant in variants if variant["method"]["enum"] == [method]), None)


def _check_against_codex(file, part, value):
    errors = _codex_validator(file, part).iter_errors(value)
    return [f"{'.'.join(map(str, error.instance_path))}: {error.message[:300]}" for error in errors]


@cache
def _codex_validator(file, part):
    whole = _codex_schemas()[file]
    definitions = {name: _closed(schema) for name, schema in whole.get("definitions", {}).items()}
    root = json.loads(part) if part else _closed({k: v for k, v in whole.items() if k != "$schema"})
    return jsonschema_rs.Draft201909Validator(root | {"definitions": definitions}, offline=True)


def _closed(schema):
    return schema if schema is True else schema | {"unevaluatedProperties": False}


@cache
def _codex_schemas():
    with tempfile.TemporaryDirectory() as home:
        codex = PROGRAMS / "node-agents/node_modules/.bin/codex"
        command = [codex, "app-server", "generate-json-schema", "--experimental", "--out", f"{home}/schemas"]
        subprocess.run(
            command, env={"PATH": os.environ["PATH"], "HOME": home}, check=True, capture_output=True
        )
        return {file.stem: json.loads(file.read_bytes()) for file in Path(home).glob("schemas/*.json")}
