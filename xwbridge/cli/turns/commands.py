"""The command lines of `ask`, `attach` and `sessions`."""

import os
import shlex
import sys
from pathlib import Path
from typing import BinaryIO, get_args

import click
from click.core import ParameterSource

from xwbridge.cli.bridge import Bridge, Fields, connected
from xwbridge.cli.failure import Exit, Failure
from xwbridge.cli.keyboard import has_person
from xwbridge.cli.terminal import confirm, local_time, note, say_json, table
from xwbridge.cli.turns.follow import Approvals, Follower
from xwbridge.cli.turns.outcome import FILES_DIRECTORY, conclude
from xwbridge.cli.turns.view import JsonView, View

_UNFINISHED = ("queued", "running", "waiting")

_verbose = click.option(
    "-v", "--verbose", is_flag=True, help="Also show thinking, and what tools got and gave."
)
_APPROVALS = click.Choice(get_args(Approvals))
_SAVE = click.Path(file_okay=False, path_type=Path)


@click.command()
@click.argument("words", nargs=-1, metavar="PROMPT")
@click.option("-a", "--agent", metavar="ID", help="[default: the session's, or the first that is ready]")
@click.option("-m", "--model", metavar="NAME", help="[default: the agent's own]")
@click.option("--thinking", type=click.Choice(["off", "low", "medium", "high", "max"]))
@click.option("-s", "--session", metavar="ID", help="Go on in this session, or start it.")
@click.option("-c", "--continue", "latest", is_flag=True, help="Go on in the newest session.")
@click.option("-C", "--dir", "directory", metavar="DIR", help="Work there, on the daemon's machine.")
@click.option("-p", "--private", is_flag=True, help="Work in a private directory of the daemon's.")
@click.option("-f", "--file", "files", multiple=True, type=click.File("rb"), help="Attach a file.")
@click.option(
    "--save", type=_SAVE, metavar="DIR", help=f"For the turn's files.  [default: {FILES_DIRECTORY}]"
)
@click.option("--approvals", type=_APPROVALS, help="[default: ask, or without a terminal deny]")
@_verbose
@connected
def ask(
    bridge: Bridge,
    words: tuple[str, ...],
    session: str | None,
    latest: bool,
    directory: str | None,
    private: bool,
    files: tuple[BinaryIO, ...],
    save: Path | None,
    approvals: Approvals | None,
    verbose: bool,
    as_json: bool,
    agent: str | None,
    **choices: str | None,
) -> None:
    """Give an agent a task, and stream its answer.

    It works in the current directory, or where its session last did. With --url, a new session works in a
    private directory. A - in PROMPT stands for standard input. Ctrl-C cancels.

    \b
      xwbridge ask "Why does the build fail?"
      git diff | xwbridge ask -p -a codex Review this: -
    """
    if (session and latest) or (directory and private):
        raise click.UsageError("Give only one of --session and --continue, and one of --dir and --private")
    prompt, approvals = _prompt(words), _approvals(approvals, "deny")
    is_new = not (session or latest)
    session = session or (_newest(bridge) if latest else f"ask-{os.urandom(5).hex()}")
    place = None if private else _place(bridge, directory, None if is_new else session)
    task = {
        "sessionId": session,
        "clientRequestId": os.urandom(12).hex(),
        "taskPrompt": prompt,
        "provider": agent,
        "workingDirectory": place,
        "requireDirectory": place is not None,
        "inlineAttachments": [{"name": Path(file.name).name, "content": file.read()} for file in files],
        "canApprove": True,
        "alwaysAsk": True,
        **choices,
    }
    heading = f"Session {session}, in {place or 'a private directory'}" if has_person() else ""
    view = (JsonView if as_json else View)(verbose=verbose, heading=lambda turn: heading)
    try:
        result = Follower(bridge, session, view, approvals).start(task)
    finally:
        view.finish()
    if result.get("code") == "WORKSPACE_REFUSED":
        result["error"] += ".\nOr pass --private, to work in an empty directory and get copies of its files"
        if is_new:
            bridge.rpc("session.close", sessionId=session)
    in_place = bridge.address.is_local and place and (directory or Path.cwd().is_relative_to(place))
    conclude(bridge, view, {"sessionId": session, **result}, save or (None if in_place else FILES_DIRECTORY))


@click.command()
@click.argument("session", required=False)
@click.option("--all", "whole", is_flag=True, help="Begin with the session's first turn.")
@click.option("--save", type=_SAVE, metavar="DIR", help="Save the turn's files there.")
@click.option("--approvals", type=_APPROVALS, help="[default: ask, or without a terminal wait]")
@_verbose
@connected
def attach(
    bridge: Bridge,
    session: str | None,
    whole: bool,
    save: Path | None,
    approvals: Approvals | None,
    verbose: bool,
    as_json: bool,
) -> None:
    """Show the latest turn of SESSION, by default the newest, and follow it to its end.

    Ctrl-C leaves the turn running.
    """
    approvals, session = _approvals(approvals, "wait"), session or _newest(bridge)
    turns = bridge.rpc("session.get", sessionId=session)["turns"]
    first = 0 if whole else next((n for n, turn in enumerate(turns) if turn["status"] in _UNFINISHED), -1)
    after_seq, skipped = (
        0 if whole else turns[first].get("afterSeq", 0),
        [turn["turnId"] for turn in turns[:first]],
    )
    prompts = {turn["turnId"]: f"> {turn['prompt']}" for turn in turns}
    view = (JsonView if as_json else View)(verbose=verbose, heading=prompts.get)
    try:
        result = Follower(bridge, session, view, approvals).attach(after_seq, skipped)
    except KeyboardInterrupt:
        view.remark(f"\nThe turn goes on. To stop it: xwbridge sessions cancel {shlex.quote(session)}")
        sys.exit(Exit.CANCELLED)
    finally:
        view.finish()
    conclude(bridge, view, {"sessionId": session, **result}, save)


@click.group(invoke_without_command=True, subcommand_metavar="[COMMAND SESSION]")
@click.option("-n", "--limit", type=click.IntRange(1), default=50, show_default=True, metavar="COUNT")
@connected
def sessions(bridge: Bridge, limit: int, as_json: bool) -> None:
    """List the sessions of this key's owner, newest first."""
    if command := (context := click.get_current_context()).invoked_subcommand:
        if ParameterSource.COMMANDLINE in map(context.get_parameter_source, context.params):
            raise click.UsageError(f"Put the options after `{command}`")
        return
    items = _sessions(bridge, limit)
    if as_json:
        say_json(items)
        return
    rows = (
        (
            each["sessionId"],
            each["provider"],
            each["status"],
            each["turnCount"],
            local_time(each["updatedAt"]),
            each.get("title", ""),
        )
        for each in items
    )
    titles = ("SESSION", "AGENT", "STATUS", "TURNS", "UPDATED", "FIRST PROMPT")
    table(titles, rows, empty="No sessions; `xwbridge ask` starts one")


@sessions.command()
@click.argument("session")
@connected
def cancel(bridge: Bridge, session: str, as_json: bool) -> None:
    """Stop the running turn, and those queued behind it."""
    bridge.rpc("session.get", sessionId=session)  # Cancelling alone does not notice a mistyped name.
    answer = bridge.rpc("session.cancel", sessionId=session)
    confirm("Cancelled" if answer["cancelled"] else "No turn was running", answer, as_json)


@sessions.command()
@click.argument("session")
@connected
def close(bridge: Bridge, session: str, as_json: bool) -> None:
    """Stop a session, and forget it."""
    if not (answer := bridge.rpc("session.close", sessionId=session))["closed"]:
        raise Failure(Exit.NOT_FOUND, f"There is no session {session}")
    confirm(f"Closed {session}", answer, as_json)


def _prompt(words: tuple[str, ...]) -> str:
    if not words and sys.stdin.isatty():
        raise click.UsageError("Say what to do: xwbridge ask PROMPT")
    if words and "-" not in words and has_person() and not sys.stdin.isatty():
        note("Standard input is not read. To put it in the prompt, add a - there", fg="yellow")
    try:
        piped = sys.stdin.buffer.read().decode("utf-8-sig") if not words or "-" in words else ""
    except UnicodeDecodeError as error:
        advice = "convert it, such as with iconv, or attach it with --file"
        raise Failure(Exit.USAGE, f"Standard input is not UTF-8 at byte {error.start}; {advice}") from None
    prompt = " ".join(f"\n{piped}\n" if word == "-" else word for word in words or "-").lstrip("\n").rstrip()
    if not prompt:
        raise click.UsageError("The prompt is empty")
    return prompt


def _approvals(chosen: Approvals | None, unattended: Approvals) -> Approvals:
    if chosen == "ask" and not has_person():
        raise click.UsageError("--approvals ask needs a terminal")
    return chosen or ("ask" if has_person() else unattended)


def _place(bridge: Bridge, directory: str | None, session: str | None) -> str | None:
    """The directory that the turn must run in, or None for a private one."""
    if directory is None and session:
        try:
            turns = bridge.rpc("session.get", sessionId=session)["turns"]
        except Failure as failure:
            if failure.status != Exit.NOT_FOUND:
                raise
            turns = []
        for turn in reversed(turns):
            if earlier := turn.get("remoteWorkingDirectory"):
                return str(earlier)
            if turn["status"] in _UNFINISHED:
                return turn.get("workingDirectory") or None
    if not bridge.address.is_local:
        if directory and not os.path.isabs(directory):
            raise Failure(Exit.USAGE, "With a URL, --dir is an absolute path on the bridge's machine")
        return directory
    if not os.path.isdir(place := os.path.realpath(directory or ".")):
        raise Failure(Exit.USAGE, f"{place} is not a directory")
    return place


def _sessions(bridge: Bridge, limit: int) -> list[Fields]:
    items: list[Fields] = []
    cursor = None
    while len(items) < limit:
        page = bridge.rpc("session.list", cursor=cursor, limit=max(limit, 50))
        items += page["items"]
        if not (cursor := page.get("cursor")):
            break
    return items[:limit]


def _newest(bridge: Bridge) -> str:
    for session in _sessions(bridge, 1):
        return str(session["sessionId"])
    raise Failure(Exit.NOT_FOUND, "There is no session yet; `xwbridge ask` starts one")
