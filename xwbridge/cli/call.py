"""`xwbridge call`."""

import sys

import click
from msgspec import Raw

from xwbridge.cli.bridge import Bridge, Fields, connected, target
from xwbridge.cli.browse import command_in
from xwbridge.cli.failure import Exit, Failure
from xwbridge.cli.keyboard import choose, has_person
from xwbridge.cli.schema import Described
from xwbridge.cli.terminal import note, say, say_json
from xwbridge.wire import json

#: The daemon bounds each call. One that hands a task to an agent may take hours.
CALL_SECONDS = 24 * 3600


@click.command()
@click.argument("path")
@click.argument("given", nargs=-1, metavar="[ARGUMENT]...")
@click.option("-y", "--yes", is_flag=True, help="Do not ask before a command that is marked `confirm`.")
@connected
def call(bridge: Bridge, path: str, given: tuple[str, ...], yes: bool, as_json: bool) -> None:
    """Call the command at PATH, and print its result.

    \b
    An ARGUMENT is one of:
      name=value     Text, or the number, boolean, array or object that the schema asks for
      name:=JSON     Exactly this value
      '{"a": 1}'     A JSON object of arguments
      -              The same from standard input, which is the place for secrets

    \b
      xwbridge call tools/demo/get-sum a=2 b=3
    """
    page = bridge.get(path, "~help")
    if (command := command_in(page, path)) is None:
        raise Failure(Exit.USAGE, f"{path} is a node, not a command; see `xwbridge help {path}`")
    arguments: dict[str, Raw] = {}
    for each in given:
        arguments |= _parse(each, Described(command.get("inputSchema")).properties)
    if command.get("confirm") and not yes:
        if not has_person():
            raise Failure(Exit.USAGE, f"{path} is marked `confirm`, so without a terminal it needs --yes")
        if choose(f"{path} may destroy something. Call it?", ["yes", "no"]) != "yes":
            raise Failure(Exit.CANCELLED, "Nothing was called")
    try:
        with bridge.open("POST", target(path), json.encode(arguments), seconds=CALL_SECONDS) as response:
            body = response.read().strip()
    except KeyboardInterrupt:
        raise Failure(
            Exit.CANCELLED, "Interrupted. The call was not cancelled, and may be going on"
        ) from None
    if body.startswith(b'"') and not as_json:
        text = json.decode(body, str)
        say(text, nl=not text.endswith("\n"))
    else:
        say_json(Raw(body))
    if response.status == 202:
        note("The call waits in the device's mailbox")
    is_failed_turn = page["node"]["path"].startswith("agents/") and "error" in json.decode(body, Fields)
    if response.getheader("X-Tool-Error") or is_failed_turn:
        note("Error: The tool reported a failure", fg="red")
        sys.exit(Exit.FAILED)


def _parse(given: str, properties: dict[str, Described]) -> dict[str, Raw]:
    name, equals, value = given.partition("=")
    try:
        if given == "-" or given.lstrip().startswith("{"):
            name = "The arguments are no JSON object"
            return json.decode(sys.stdin.buffer.read() if given == "-" else given.encode(), dict[str, Raw])
        if not (name and equals):
            raise Failure(Exit.USAGE, f"Expected name=value, name:=JSON, a JSON object or -, not {given!r}")
        if name.endswith(":"):
            return {name[:-1]: json.decode(value.encode(), Raw)}
        if name not in properties:
            name = next((known for known in properties if known.lower() == name.lower()), name)
        if properties and name not in properties:
            note(f"This command's help lists no argument `{name}`. It is sent all the same", fg="yellow")
        return {name: _typed(value, properties.get(name) or Described(None))}
    except (json.Malformed, json.Mismatch) as error:
        raise Failure(Exit.USAGE, f"{name.removesuffix(':')}: {error}") from None


def _typed(value: str, schema: Described, *, in_array: bool = False) -> Raw:
    types = schema.types
    if not types or "string" in types:
        return Raw(json.encode(value))
    if "array" in types and not in_array and not value.lstrip().startswith("["):
        return Raw(json.encode([_typed(value, schema.items, in_array=True)]))
    try:
        return json.decode(value.encode(), Raw)
    except json.Malformed:
        raise json.Mismatch(f"expected {' or '.join(types)}, written as in JSON") from None
