"""`xwbridge mount` and `xwbridge unmount`."""

import re
import shlex
import time
from http.client import HTTPException
from pathlib import Path
from typing import Any
from urllib.error import HTTPError
from urllib.parse import urlsplit
from urllib.request import Request, urlopen

import click

from xwbridge import __version__
from xwbridge.cli.bridge import CHUNK_BYTES, Bridge, Fields, connected
from xwbridge.cli.failure import Exit, Failure
from xwbridge.cli.openapi.api import Api
from xwbridge.cli.openapi.document import MAX_BYTES, Document, NotOpenApi, Unusable
from xwbridge.cli.openapi.operations import Credential
from xwbridge.cli.terminal import confirm, explain, note, one_line, say, say_json, table
from xwbridge.wire.addresses import url_problem

FETCH_SECONDS = 60
_SILENCE_SECONDS = 10
_OPENAPI_OPTIONS = ("endpoint", "scheme", "only")


@click.command()
@click.argument("path")
@click.argument("source", required=False)
@click.option("--kind", type=click.Choice(["mcp", "openapi"]), help="[default: by what SOURCE holds]")
@click.option("--description", metavar="TEXT")
@click.option("--secret", metavar="NAME", help="Send this stored secret. See `xwbridge secret set`.")
@click.option("--header", metavar="NAME", help="Send the bare secret in this header.")
@click.option("--sign-in", is_flag=True, help="MCP: use OAuth. Without SOURCE, sign in again.")
@click.option("--endpoint", metavar="URL", help="OpenAPI: instead of the document's server.")
@click.option("--scheme", metavar="NAME", help="OpenAPI: the security scheme that the secret is for.")
@click.option("--only", multiple=True, metavar="GLOB", help="OpenAPI: operations with this id, tag or path.")
@click.option("--replace", is_flag=True, help="Replace what is mounted at PATH.")
@click.option("--dry-run", is_flag=True, help="Show what would be mounted.")
@connected
def mount(bridge: Bridge, path: str, source: str | None, as_json: bool, **options: Any) -> None:
    """Mount SOURCE at PATH: an MCP server's URL, or an OpenAPI 3 document's file or URL.

    \b
      xwbridge mount tools/mail https://mail.example.com/mcp --secret mail-token
      xwbridge mount tools/pets petstore.yaml --only 'pet*'
    """
    path = path.strip().strip("/").lower()
    if "://" in path or not (source or options["sign_in"]):
        raise click.UsageError("Give a PATH in the tree, such as tools/mail, and then the SOURCE")
    if (options["header"] or options["scheme"]) and not options["secret"]:
        raise click.UsageError("--header and --scheme say how to send --secret, which is missing")
    report = _mount(bridge, path, source.strip(), options) if source else {}
    if options["sign_in"] and not options["dry_run"]:
        report["authorization"] = bridge.call(f"{path}/~authorize")
    if as_json:
        say_json(report)
        return
    if "node" in report:
        _tell(report, options["dry_run"])
    if url := report.get("authorization", {}).get("authorizationUrl"):
        note("To sign in, open this within 10 minutes:")
        say(url)
    elif "authorization" in report:
        note("Signed in")


@click.command()
@click.argument("path")
@connected
def unmount(bridge: Bridge, path: str, as_json: bool) -> None:
    """Remove the node at PATH, which must have no children."""
    answer = bridge.call("system/registry/delete", path=path.strip().strip("/"))
    confirm(f"Unmounted {path}", answer, as_json)


def _mount(bridge: Bridge, path: str, source: str, options: Fields) -> Fields:
    try:
        found = _document(source, options)
        report = _from_openapi(*found, options) if found else _from_mcp(source, options)
    except Unusable as error:
        raise Failure(Exit.USAGE, f"{source.partition('?')[0]} cannot be mounted: {error}") from None
    node, config = report["node"], report["node"]["config"]
    node |= {
        "path": path,
        "kind": config["kind"],
        "description": options["description"] or node["description"],
    }
    if options["secret"]:
        config["authRef"] = options["secret"]
    if options["dry_run"]:
        return report
    if not options["replace"] and _is_taken(bridge, path):
        raise Failure(Exit.CONFLICT, f"Something is mounted at {path}; --replace replaces it")
    if options["secret"] and all(s["name"] != options["secret"] for s in bridge.items("system/secret/list")):
        # Not repeated, in case it is the secret itself.
        raise Failure(Exit.NOT_FOUND, "--secret names no stored secret. First run `xwbridge secret set NAME`")
    try:
        report["node"] = bridge.call(f"{path}/~register", **node)
    except Failure as failure:
        message = failure.message.replace('set `authRef` or "auth": "oauth"', "give --secret or --sign-in")
        raise Failure(failure.status, message, **failure.fields) from None
    if not found and not options["sign_in"]:
        try:
            report["tools"] = [command["name"] for command in bridge.get(path, "~help")["cmds"]]
        except Failure as failure:
            report["warnings"].append(f"Its tools cannot be listed now: {failure.message}")
    return report


def _is_taken(bridge: Bridge, path: str) -> bool:
    try:
        return bool(bridge.get(path, "~tree", "?depth=1")["kind"] != "directory")
    except Failure as failure:
        if failure.status != Exit.NOT_FOUND:
            raise
        return False


def _document(source: str, options: Fields) -> tuple[Document, str] | None:
    """With its URL, if it has one. None for an MCP server."""
    is_url = re.match("https?://", source, re.IGNORECASE)
    if is_url and (problem := url_problem(source, public_only=False)):
        raise Failure(Exit.USAGE, f"SOURCE: {problem}")
    for_openapi = options["kind"] == "openapi" or not is_url or any(map(options.get, _OPENAPI_OPTIONS))
    if options["kind"] == "mcp" or options["sign_in"]:
        if for_openapi:
            raise Unusable("an MCP server is a URL, and takes none of the options for OpenAPI")
        return None
    if not is_url:
        try:
            with Path(source).open("rb") as file:
                return Document(file.read(MAX_BYTES + 1)), ""
        except OSError as error:
            raise Unusable(f"{error.strerror} (a URL starts with http:// or https://)") from None
    try:
        content, url = _fetch(source)
        return Document(content), url
    except NotOpenApi:
        if for_openapi or re.search(
            r"\.(json|ya?ml)$|openapi|swagger|api-docs", urlsplit(source).path.lower()
        ):
            raise
        return None


def _fetch(url: str) -> tuple[bytes, str]:
    """Without any credential."""
    headers = {
        "Accept": "application/json, application/yaml, */*;q=0.5",
        "User-Agent": f"xwbridge/{__version__}",
    }
    content, deadline = bytearray(), time.monotonic() + FETCH_SECONDS
    try:
        with urlopen(Request(url, headers=headers), timeout=_SILENCE_SECONDS) as response:
            if response.headers.get_content_type() == "text/event-stream":
                raise NotOpenApi("it is a stream of events")
            while len(content) <= MAX_BYTES and (chunk := response.read1(CHUNK_BYTES)):
                content += chunk
                if time.monotonic() > deadline:
                    raise Unusable(f"it took over {FETCH_SECONDS} s to fetch")
            if response.length and len(content) <= MAX_BYTES:
                raise Unusable("its download was cut off")
            return bytes(content), response.url
    except HTTPError as error:
        advice = "; download it yourself, and mount the file" if error.code in (401, 403) else ""
        raise NotOpenApi(f"it answers HTTP {error.code}{advice}") from None
    except (OSError, HTTPException) as error:
        raise NotOpenApi(f"it cannot be fetched: {getattr(error, 'reason', error)}") from None


def _from_mcp(url: str, options: Fields) -> Fields:
    config = {"kind": "mcp", "url": url, **_bare_header(options)} | (
        {"auth": "oauth"} if options["sign_in"] else {}
    )
    # Every reader sees a description, so it does not give the address away.
    return {"node": {"description": "An MCP server", "config": config}, "warnings": []}


def _from_openapi(document: Document, url: str, options: Fields) -> Fields:
    api, secret = Api(document, options["only"]), options["secret"]
    scheme, sending, form = (
        api.scheme(options["scheme"])
        if secret and not options["header"]
        else (None, _bare_header(options), "")
    )
    place, name = ("query", "authQuery") if "authQuery" in sending else ("header", "authHeader")
    credential = Credential(place, sending[name].lower()) if name in sending else None
    if not (tools := api.tools(scheme, credential)):
        reasons = "".join(f"\n  {one_line(f'{name}: {why}')}" for name, why in api.skipped.items())
        raise Unusable(
            f"it has no operation that {'matches and ' * bool(options['only'])}can be called{reasons}"
        )
    config = {"kind": "http", "endpoint": options["endpoint"] or api.endpoint(url), "tools": tools, **sending}
    warnings = [f"For the scheme {scheme}, the secret must be {form}"] if form else []
    if api.guarded and not secret:
        warnings.append(
            f"A credential is wanted by {api.guarded} of them. Store one with `xwbridge secret set NAME`, "
            "and mount again with --secret NAME --replace"
        )
    return {
        "node": {"description": api.title[:200] or "An HTTP API", "config": config},
        "tools": [tool["name"] for tool in tools],
        "skipped": api.skipped,
        "omissions": api.omissions,
        "warnings": warnings,
    }


def _bare_header(options: Fields) -> dict[str, str]:
    return {"authHeader": options["header"], "authScheme": ""} if options["header"] else {}


def _tell(report: Fields, is_dry: bool) -> None:
    node, tools = report["node"], report.get("tools")
    config = node["config"]
    count = "" if tools is None else f"{len(tools)} tool{'s' * (len(tools) != 1)} of "
    address = config.get("endpoint") or config["url"].partition("?")[0]
    say(f"{'Would mount' if is_dry else 'Mounted'} {count}{address} at {node['path']}")
    if is_dry and tools:
        table(
            ("TOOL", "OPERATION"),
            ((t["name"], f"{t['method']} {t['pathTemplate']}") for t in config["tools"]),
        )
    for warning in report["warnings"]:
        explain(warning, fg="yellow")
    for name, why in report.get("skipped", {}).items():
        explain(one_line(f"Not mounted: {name}: {why}"), fg="yellow")
    by_omission: dict[str, list[str]] = {}
    for name, omissions in report.get("omissions", {}).items():
        by_omission.setdefault("; ".join(omissions), []).append(name)
    for what, (name, *others) in by_omission.items():
        more = f" and {len(others)} more" if others else ""
        explain(one_line(f"Left out of {name}{more}: {what}"), fg="yellow")
    if tools and not is_dry:
        note(f"To see them: xwbridge help {shlex.quote(node['path'])}", dim=True)
