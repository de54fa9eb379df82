"""Help, outlines and results in the form that a client asks for.

Descriptions come from upstreams and other callers, so none may start a line of its own in the DSL,
a table or an outline.
"""

from collections.abc import Iterator
from typing import Literal

import msgspec

from xwbridge.tree.pages import CommandHelp, Heading, Help, Outline
from xwbridge.wire import json

Form = Literal["json", "markdown", "dsl"]


def help_as(form: Form, help: Help) -> bytes:
    if form == "json":
        return json.encode(help)
    return _text(_dsl(help), "\n") if form == "dsl" else _text(_markdown(help), "\n\n")


def outline_as(form: Form, outline: Outline) -> bytes:
    if form == "json":
        return json.encode(outline)
    lines = _text(_outline_lines(outline, ""), "\n")
    return lines if form == "dsl" else b"```text\n%b```\n" % lines


def fenced(value: bytes) -> bytes:
    """JSON as Markdown. On one line, nothing in it can close the fence."""
    return b"```json\n%b\n```\n" % _compact(value)


def _compact(value: bytes | msgspec.Raw) -> bytes:
    return msgspec.json.format(bytes(value), indent=-1)


def _text(parts: Iterator[str], separator: str) -> bytes:
    return (separator.join(parts) + "\n").encode()


def _one_line(text: str) -> str:
    return " ".join(text.split())


def _outline_lines(node: Outline, indent: str) -> Iterator[str]:
    line = f"{indent}{node.path or '/'} [{node.kind}] {_one_line(node.description)}".rstrip()
    yield line + (" …" if node.truncated else "")
    for child in node.children or ():
        yield from _outline_lines(child, indent + "  ")


def _feedback_usage(path: str) -> str:
    at = f"/{path}/~feedback"
    return (
        f'GET {at}/<id> to read, POST {at} {{"title","detail"}} to submit, POST {at}/<id> {{"vote"}} to vote'
    )


def _dsl(help: Help) -> Iterator[str]:
    yield f"htbp {help.htbp}"
    yield _dsl_node(help.node)
    if help.hint:
        yield f"hint {_one_line(help.hint)}"
    if help.note:
        yield f'note "{_one_line(help.note)}"'
    for command in help.cmds:
        yield from _dsl_command(command)
    yield from map(_dsl_node, help.children or ())
    if help.feedback:
        yield f"feedback {len(help.feedback)} GET /{help.node.path}/~feedback"
        yield from (f'  {entry.id} {entry.score} "{_one_line(entry.title)}"' for entry in help.feedback)
        yield f"  use {_feedback_usage(help.node.path)}"


def _dsl_node(node: Heading) -> str:
    return f'node {node.path or "/"} {node.kind} "{_one_line(node.description)}"'


def _dsl_command(command: CommandHelp) -> Iterator[str]:
    yield f"cmd {command.name} POST {command.path}"
    attributes = {
        "h": command.h,
        "body": command.input_schema and _compact(command.input_schema).decode(errors="replace"),
        "result": command.output_schema and _compact(command.output_schema).decode(errors="replace"),
        "returns": command.returns,
        "scope": command.scope,
        "delivery": command.delivery,
        "effect": command.effect,
    }
    for name, value in attributes.items():
        if isinstance(value, str):
            yield f"  {name} " + "\n    ".join(value.strip().splitlines())
    if command.confirm:
        yield "  confirm"


def _markdown(help: Help) -> Iterator[str]:
    node = help.node
    yield f"# /{node.path}"
    yield f"HTBP {help.htbp} · kind `{node.kind}`"
    yield from filter(None, (node.description, help.hint and _inline(help.hint)))
    if help.note:
        yield from ("## Notes", help.note)
    if help.cmds:
        yield "## How to call"
        yield (
            "POST a JSON object of arguments to the command's URL, with `Authorization: Bearer <key>`. "
            "Add `Accept: application/json` to get plain JSON back."
        )
        yield "## Commands"
        for command in help.cmds:
            yield from _markdown_command(command, is_index=bool(help.hint))
    if help.children:
        yield "## Child nodes"
        yield _table(
            ("Path", "Kind", "Description"), [(f"/{c.path}", c.kind, c.description) for c in help.children]
        )
    if help.feedback:
        yield "## Agent feedback"
        yield _table(("Id", "Score", "Title"), [(f.id, str(f.score), f.title) for f in help.feedback])
        yield _inline(_feedback_usage(node.path)) + "."


def _markdown_command(command: CommandHelp, is_index: bool) -> Iterator[str]:
    yield f"### {command.name}"
    if command.h:
        yield command.h
    facts = {
        "URL": f"`POST {command.path}`",
        "Scope": command.scope,
        "Delivery": command.delivery,
        "Effect": command.effect,
        "Confirm": "ask a person first" if command.confirm else None,
        "Returns": command.returns,
        "Schema": f"`GET {command.path}/~help`" if is_index else None,
    }
    yield "\n".join(f"- {name}: {value}" for name, value in facts.items() if value)
    for title, schema in (("Arguments:", command.input_schema), ("Result:", command.output_schema)):
        if schema:
            yield from (title, fenced(bytes(schema)).decode(errors="replace").rstrip())


def _inline(text: str) -> str:
    return _one_line(text).replace("\\", "\\\\").replace("|", "\\|").replace("<", "\\<")


def _table(titles: tuple[str, ...], rows: list[tuple[str, ...]]) -> str:
    lines = [titles, ("---",) * len(titles), *rows]
    return "\n".join(f"| {' | '.join(map(_inline, cells))} |" for cells in lines)
