"""`xwbridge key` and `xwbridge secret`."""

import re
import sys
from datetime import UTC, datetime, timedelta

import click

from xwbridge.cli.bridge import Bridge, Fields, connected
from xwbridge.cli.failure import Exit, Failure
from xwbridge.cli.terminal import confirm, local_time, note, say, say_json, table

_ACTIONS = ("read", "write", "call", "register", "admin")
_UNITS = {"m": "minutes", "h": "hours", "d": "days"}


@click.group()
def key() -> None:
    """Issue, list and revoke keys."""


@key.command()
@click.argument("owner")
@click.option("--allow", multiple=True, required=True, metavar="SCOPE", help="By default for read and call.")
@click.option("--deny", multiple=True, metavar="SCOPE", help="By default for every action.")
@click.option("--expires", metavar="TIME", help="Such as 90m, 12h, 30d or 2030-01-31.")
@click.option("--description", metavar="TEXT")
@connected
def create(
    bridge: Bridge,
    owner: str,
    allow: tuple[str, ...],
    deny: tuple[str, ...],
    expires: str | None,
    description: str | None,
    as_json: bool,
) -> None:
    """Issue a key for OWNER, and print it this once.

    A SCOPE is PATTERN or PATTERN:ACTION,ACTION. The actions are read, write, call, register and admin.

    \b
      xwbridge key create agent:crawler --allow 'tools/**' --deny tools/mail/send
    """
    scopes = [_scope(each, ("read", "call")) for each in allow]
    scopes += [_scope(each, _ACTIONS) | {"effect": "deny"} for each in deny]
    fields = {"owner": owner, "scopes": scopes, "description": description, "expiresAt": _expiry(expires)}
    issued = bridge.call("system/sk/write", **fields)
    if as_json:
        say_json(issued)
        return
    note(f"Key {issued['key']['id']} for {owner}. Its secret is shown only this once.")
    say(issued["secret"])


@key.command("list")
@connected
def list_keys(bridge: Bridge, as_json: bool) -> None:
    """List the keys, without their secrets."""
    keys = bridge.items("system/sk/list")
    if as_json:
        say_json(keys)
        return
    rows = (
        (each["id"], each["owner"], _state(each), "  ".join(map(_shown, each["scopes"]))) for each in keys
    )
    table(("ID", "OWNER", "STATE", "SCOPES"), rows, cut=False)


@key.command()
@click.argument("id")
@connected
def disable(bridge: Bridge, id: str, as_json: bool) -> None:
    """Refuse a key until it is enabled again."""
    answer = bridge.call("system/sk/update", id=id, patch={"disabled": True})
    confirm(f"Disabled {id}", answer, as_json)


@key.command()
@click.argument("id")
@connected
def enable(bridge: Bridge, id: str, as_json: bool) -> None:
    """Accept a disabled key again."""
    answer = bridge.call("system/sk/update", id=id, patch={"disabled": False})
    confirm(f"Enabled {id}", answer, as_json)


@key.command()
@click.argument("id")
@connected
def revoke(bridge: Bridge, id: str, as_json: bool) -> None:
    """Delete a key for good."""
    owner = bridge.call("system/sk/get", id=id)["owner"]  # Deleting alone succeeds for a mistyped id.
    answer = bridge.call("system/sk/delete", id=id)
    confirm(f"Revoked {id}, a key of {owner}", answer, as_json)


@click.group()
def secret() -> None:
    """Keep the credentials that the daemon sends to upstreams. None can be read back."""


@secret.command("set", context_settings={"allow_extra_args": True})
@click.argument("name")
@connected
def set_secret(bridge: Bridge, name: str, as_json: bool) -> None:
    """Set the secret NAME to what you type, or to standard input less its last line break."""
    if click.get_current_context().args:  # click's own complaint would repeat it.
        raise Failure(Exit.USAGE, "Other users can see a command line. Leave the value out, or pipe it in")
    if sys.stdin.isatty():
        value = click.prompt(f"Value of {name}", hide_input=True, err=True)
    else:
        try:
            value = sys.stdin.buffer.read().decode("utf-8-sig").removesuffix("\n").removesuffix("\r")
        except UnicodeDecodeError:
            raise Failure(Exit.USAGE, "A secret is text in UTF-8") from None
    if not value:
        raise Failure(Exit.USAGE, "The value is empty, so nothing was changed")
    answer = bridge.call("system/secret/set", name=name, value=value)
    confirm(f"Set {name}", answer, as_json)


@secret.command("list")
@connected
def list_secrets(bridge: Bridge, as_json: bool) -> None:
    """List the secrets' names."""
    secrets = bridge.items("system/secret/list")
    if as_json:
        say_json(secrets)
        return
    rows = ((each["name"], local_time(each["updatedAt"])) for each in secrets)
    table(("NAME", "UPDATED"), rows, empty="No secrets; `xwbridge secret set` adds one")


@secret.command()
@click.argument("name")
@connected
def delete(bridge: Bridge, name: str, as_json: bool) -> None:
    """Delete a secret. Calls that need it fail from then on."""
    answer = bridge.call("system/secret/delete", name=name)
    confirm(f"Deleted {name}", answer, as_json)


def _scope(text: str, default: tuple[str, ...]) -> Fields:
    pattern, colon, listed = text.rpartition(":")
    actions = [action.strip().lower() for action in listed.split(",")] if colon else default
    if unknown := set(actions) - set(_ACTIONS):
        raise Failure(Exit.USAGE, f"{text}: {min(unknown)!r} is not one of {', '.join(_ACTIONS)}")
    return {"pattern": (pattern if colon else text).strip().strip("/"), "actions": actions}


def _shown(scope: Fields) -> str:
    return f"{'!' * (scope.get('effect') == 'deny')}{scope['pattern']}:{','.join(scope['actions'])}"


def _expiry(text: str | None) -> str | None:
    if text is None:
        return None
    now = datetime.now(UTC)
    try:
        span = re.fullmatch(r"(\d+) *([mhd])", text.strip())
        moment = now + timedelta(**{_UNITS[span[2]]: int(span[1])}) if span else datetime.fromisoformat(text)
        if moment.astimezone() > now:
            return moment.astimezone().isoformat()
    except (ValueError, OverflowError):
        pass
    raise Failure(Exit.USAGE, "--expires is a time to come, such as 90m, 12h, 30d or 2030-01-31")


def _state(key: Fields) -> str:
    if key.get("disabled"):
        return "disabled"
    if not (expiry := key.get("expiresAt")):
        return "active"
    return "expired" if datetime.fromisoformat(expiry) <= datetime.now(UTC) else f"until {local_time(expiry)}"
