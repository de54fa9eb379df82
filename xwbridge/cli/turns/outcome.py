"""What is done once a turn has ended: its files are saved, and its status becomes the exit code."""

import base64
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import NoReturn

from xwbridge.cli.bridge import Bridge, Fields
from xwbridge.cli.failure import Exit, Failure, cause
from xwbridge.cli.saving import save_beneath
from xwbridge.cli.terminal import explain
from xwbridge.cli.turns.view import View

#: Not the current directory, where a name that the agent chose might be run or obeyed.
FILES_DIRECTORY = Path("xwbridge-files")
_ENDINGS = {"completed": 0, "cancelled": Exit.CANCELLED, "unavailable": Exit.UNAVAILABLE}
_FAILURES = {"PROVIDER_UNAVAILABLE": Exit.UNAVAILABLE, "WORKSPACE_REFUSED": Exit.DENIED}


def conclude(bridge: Bridge, view: View, result: Fields, save: Path | None) -> NoReturn:
    artifacts = result.get("artifacts", ())
    if save:
        for artifact in artifacts:
            _save(bridge, artifact, save)
    view.result(result)
    for artifact in artifacts:
        if "saveError" in artifact:
            view.remark(f"Not saved: {artifact['relativePath']}: {artifact['saveError']}", fg="red")
        else:
            view.remark(f"Saved {artifact['savedAs']}" if save else f"Changed {artifact['relativePath']}")
    status = _ENDINGS.get(result["status"], _FAILURES.get(result.get("code", ""), Exit.FAILED))
    if status:
        explain("Cancelled" if status == Exit.CANCELLED else f"Error: {result['error']}", fg="red")
    sys.exit(status or any("saveError" in artifact for artifact in artifacts))


def _save(bridge: Bridge, artifact: Fields, root: Path) -> None:
    """Notes the outcome in `artifact`. One that fails does not keep the others from being saved."""
    content: Iterable[bytes]
    if "downloadUrl" in artifact:
        content = bridge.download(artifact["downloadUrl"], "/api/artifacts/")
    else:
        text = artifact.get("content", "")
        content = [base64.b64decode(text) if artifact.get("encoding") == "base64" else text.encode()]
    try:
        if root is FILES_DIRECTORY and root.is_symlink():  # A clone, or an agent, may have made it.
            raise Failure(Exit.FAILED, f"{root} is a link; to follow it, name it with --save")
        artifact["savedAs"] = str(
            root / save_beneath(root, artifact["relativePath"], content, artifact["sha256"])
        )
    except (OSError, Failure) as error:
        artifact["saveError"] = cause(error)
