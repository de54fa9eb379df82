"""`xwbridge store`."""

import mimetypes
import os
import shutil
import stat
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

import click

from xwbridge.cli.bridge import CHUNK_BYTES, Bridge, connected, decode, path_of
from xwbridge.cli.failure import Exit, Failure
from xwbridge.cli.saving import save_beneath, standard_output, verified
from xwbridge.cli.terminal import confirm, local_time, one_line, say, say_json, table


@click.group()
def store() -> None:
    """Put files into the bridge's store, and get them back."""


@store.command()
@click.argument("file", type=click.File("rb"))
@click.option("--type", "media_type", metavar="TYPE", help="[default: by the file's name]")
@connected
def put(bridge: Bridge, file: BinaryIO, media_type: str | None, as_json: bool) -> None:
    """Upload FILE, or with - standard input, and print its store:// URI."""
    status = os.fstat(file.fileno())
    # A pipe has no size, and a file in /proc claims to have none.
    size = status.st_size - file.tell() if stat.S_ISREG(status.st_mode) and status.st_size else None
    name = (
        None if file.fileno() == 0 else one_line(os.fsencode(Path(file.name).name).decode(errors="replace"))
    )
    guessed, packing = mimetypes.guess_type(name or "")
    media_type = media_type or (not packing and guessed) or "application/octet-stream"
    grant = bridge.call("system/store/create_upload", contentType=media_type, filename=name, size=size)
    headers = {"Content-Type": media_type, **grant["headers"]} | (
        {"Content-Length": str(size)} if size else {}
    )
    body = _with_progress(_content(file, size), size, name)
    try:
        with bridge.open(
            "PUT", path_of(grant["url"], "/~store/"), body, headers, needs_key=False
        ) as response:
            stored = decode(response.read())
    except BaseException:
        with suppress(Failure):
            bridge.call("system/store/abort_upload", uploadId=grant["uploadId"])
        raise
    if as_json:
        say_json(stored)
    else:
        say(stored["uri"])


@store.command()
@click.argument("uri")
@click.argument("file", required=False, type=click.Path(allow_dash=True, path_type=Path))
@click.option("--force", is_flag=True, help="Replace FILE if it exists.")
@connected
def get(bridge: Bridge, uri: str, file: Path | None, force: bool, as_json: bool) -> None:
    """Download URI to FILE, into a directory, or with - to standard output.

    By default it is saved here under its own name, or as name-2 if another file has that.
    """
    stored = bridge.call("system/store/stat", uri=uri)
    sha256 = stored.get("checksum", {}).get("value")
    name = stored.get("filename", "").rpartition("/")[2].lstrip(".") or uri.rpartition("/")[2]
    link = bridge.call("system/store/read", uri=uri)["$ref"]
    content = _with_progress(bridge.download(link, "/~store/"), stored["size"], name)
    if str(file) == "-":
        (output := standard_output(as_json)).writelines(verified(content, sha256))
        output.flush()
        return
    if file is None or file.is_dir():
        file = (file or Path()) / save_beneath(file or Path(), name, content, sha256)
    elif os.path.lexists(file) and not force:
        raise Failure(Exit.CONFLICT, f"{file} exists; --force replaces it")
    elif file.exists() and not file.is_file():
        raise Failure(Exit.USAGE, f"{file} is not a regular file; use - and a redirection")
    else:
        draft = save_beneath(file.parent, f".xwbridge-{os.urandom(6).hex()}", content, sha256)
        if file.exists():
            shutil.copymode(file, file.with_name(draft))
        file.with_name(draft).replace(file)
    confirm(f"Saved {file}", stored | {"savedAs": str(file)}, as_json)


@store.command("list")
@connected
def list_objects(bridge: Bridge, as_json: bool) -> None:
    """List the objects of this key's owner, newest first."""
    objects = bridge.items("system/store/list")
    if as_json:
        say_json(objects)
        return
    rows = ((o["uri"], f"{o['size']:,}", local_time(o["createdAt"]), o.get("filename", "")) for o in objects)
    table(("URI", "BYTES", "CREATED", "NAME"), rows, empty="The store is empty")


@store.command()
@click.argument("uri")
@connected
def delete(bridge: Bridge, uri: str, as_json: bool) -> None:
    """Delete an object, and end its links."""
    answer = bridge.call("system/store/delete", uri=uri)
    confirm(f"Deleted {uri}", answer, as_json)


def _content(file: BinaryIO, size: int | None) -> Iterator[bytes]:
    sent = 0
    while chunk := file.read(CHUNK_BYTES):
        sent += len(chunk)
        if size and sent >= size and (sent > size or file.read(1)):
            break
        yield chunk
    else:
        if size in (None, sent):
            return
    raise Failure(Exit.FAILED, f"{file.name} changed while it was being read, so it was not stored")


def _with_progress(content: Iterable[bytes], size: int | None, name: str | None) -> Iterator[bytes]:
    if not (size and sys.stderr.isatty()):
        yield from content
        return
    with click.progressbar(length=size, label=one_line(name or "", 30), file=sys.stderr) as bar:
        for chunk in content:
            bar.update(len(chunk))
            yield chunk
