"""`xwbridge tree`, `help` and `search`."""

from collections.abc import Iterator

import click

from xwbridge.cli.bridge import Bridge, Fields, connected
from xwbridge.cli.schema import Described
from xwbridge.cli.terminal import clean, columns, note, one_line, say, say_json, table, wrapped
from xwbridge.wire import json

_NESTED_ARGUMENTS = 3


@click.command()
@click.argument("path", default="")
@click.option("-d", "--depth", type=click.IntRange(1, 8), default=3, show_default=True, metavar="1..8")
@connected
def tree(bridge: Bridge, path: str, depth: int, as_json: bool) -> None:
    """Outline the nodes that this key may use, at and under PATH."""
    outline = bridge.get(path, "~tree", f"?depth={depth}")
    if as_json:
        say_json(outline)
        return
    lines = list(_branches(outline, outline["path"] or "/", ""))
    width = max(len(name) for name, _ in lines)
    for name, node in lines:
        kind = "" if node["kind"] == "directory" else node["kind"]
        state = node.get("presence", {}).get("state")
        about = "  ".join(filter(None, (state and f"({state})", node["description"])))
        say(name.ljust(width if kind or about else 0), nl=False, bold=bool(kind))
        about = one_line(about, columns() and max(24, columns() - width - 12))
        say(f"  {kind:8}  {about}".rstrip(), dim=True)


@click.command("help")
@click.argument("path", default="")
@click.option("--refresh", is_flag=True, help="Ask the upstream for its tools again.")
@connected
def help_(bridge: Bridge, path: str, refresh: bool, as_json: bool) -> None:
    """Describe the node or the command at PATH. For help on xwbridge itself, use --help."""
    page = bridge.get(path, "~help", "?refresh=1" * refresh)
    if as_json:
        say_json(page)
        return
    node, commands = page["node"], page["cmds"]
    if command := command_in(page, path):
        _describe(command)
    else:
        say(f"{node['path'] or '/'}  ({node['kind']})", bold=True)
        _paragraphs(node["description"])
    if commands and not command:
        say()
        table(
            ("COMMAND", "EFFECT", "DESCRIPTION"),
            ((c["name"], c.get("effect", ""), _summary(c.get("h", ""))) for c in commands),
        )
    if children := page.get("children"):
        say()
        table(("NODE", "KIND", "DESCRIPTION"), ((c["path"], c["kind"], c["description"]) for c in children))
    if page.get("note"):
        say("\nNote", bold=True)
        _paragraphs(page["note"], "  ")
    if feedback := page.get("feedback"):
        say()
        table(("SCORE", "WHAT OTHER CALLERS SAY"), ((each["score"], each["title"]) for each in feedback))
    if commands and not command:
        note(f"\nFor a command's arguments: xwbridge help {node['path']}/COMMAND", dim=True)
    elif not path:
        note("\nFor a node: xwbridge help PATH. For the commands of xwbridge: xwbridge --help", dim=True)


@click.command()
@click.argument("words", nargs=-1, required=True)
@click.option("--under", metavar="PATH", help="Only tools at or under this path.")
@click.option("-n", "--limit", type=click.IntRange(1, 200), default=10, show_default=True, metavar="COUNT")
@connected
def search(bridge: Bridge, words: tuple[str, ...], under: str | None, limit: int, as_json: bool) -> None:
    """Find tools by words in their names, paths and descriptions, best first."""
    hits: list[Fields] = []
    options: Fields = {"limit": limit} | ({"pathPrefix": under} if under else {})
    while len(hits) < limit and options.get("cursor", True):
        page = bridge.call("~search", query=" ".join(words), opts=options)
        hits += page["items"][: limit - len(hits)]
        options["cursor"] = page.get("cursor")
        if page.get("partial"):
            note("Some other gateways did not answer, so tools may be missing", fg="yellow")
    if as_json:
        say_json(hits)
        return
    rows = (
        (f"{hit['path']}/{hit['tool']['name']}", _summary(hit["tool"].get("description", ""))) for hit in hits
    )
    table(("TOOL", "DESCRIPTION"), rows, empty="No tool matches")


def command_in(page: Fields, path: str) -> Fields | None:
    """The command, if this is the help of one and not of a node."""
    wanted = "/" + path.strip().strip("/").lower()
    return next(
        (
            each
            for each in page["cmds"]
            if f"/{page['node']['path']}/{each['name']}" == wanted or each["path"] == wanted
        ),
        None,
    )


def _branches(node: Fields, label: str, margin: str) -> Iterator[tuple[str, Fields]]:
    yield clean(label) + " …" * node.get("truncated", False), node
    children = node.get("children", ())
    for child in children:
        twig, below = ("└── ", "    ") if child is children[-1] else ("├── ", "│   ")
        yield from _branches(child, margin + twig + child["path"].rpartition("/")[2], margin + below)


def _describe(command: Fields) -> None:
    traits = [command.get("effect"), "asks first" if command.get("confirm") else None]
    shown = ", ".join(filter(None, traits))
    say(command["path"].lstrip("/") + (f"  ({shown})" if shown else ""), bold=True)
    _paragraphs(command.get("h", ""))
    if (schema := Described(command.get("inputSchema"))).properties:
        say("\nArguments", bold=True)
        _arguments(schema, 1)
    if returns := command.get("returns"):
        say("\nReturns", bold=True)
        _paragraphs(returns, "  ")


def _arguments(schema: Described, depth: int) -> None:
    for name, field in schema.properties.items():
        facts = [" or ".join(field.types) or "any"]
        if facts == ["array"] and (inner := field.items.types):
            facts = [f"array of {' or '.join(inner)}"]
        if choices := field.first("enum", list):
            facts = [" | ".join(map(str, choices))]
        if name in (schema.first("required", list) or ()):
            facts.append("required")
        if (default := field.first("default", object)) is not None:
            facts.append(f"default {json.encode(default).decode()}")
        say(f"{'  ' * depth}{one_line(name)}  ", nl=False, bold=True)
        say(one_line(", ".join(facts)), dim=True)
        _paragraphs(field.first("description", str) or "", "  " * (depth + 2))
        if depth < _NESTED_ARGUMENTS:
            _arguments(field.items if "array" in field.types else field, depth + 1)


def _paragraphs(text: str, margin: str = "") -> None:
    if text.strip():
        say(wrapped(text, margin))


def _summary(description: str) -> str:
    return description.strip().partition("\n\n")[0]
