"""Gemini CLI uses MCP servers only in a workspace that it trusts, and then also obeys that workspace's files.

So a task with tools gets a process that trusts, but only where there is no such file to obey.
"""

import os
from pathlib import Path

_TRUST = "GEMINI_CLI_TRUST_WORKSPACE"
#: Settings, hooks, policies and skills; variables; and a repository, whose configuration can run programs.
_OBEYED = (".gemini", ".agents", ".env", ".git")

#: With trust, `git status` runs unasked, and a few ordinary files could pose as a bare repository.
VARIABLES = ((_TRUST, "true"), ("GIT_CONFIG_PARAMETERS", "'safe.bareRepository=explicit'"))
NOTICE = (
    "Gemini CLI takes the bridge's tools only in a folder that you have told it to trust, "
    f"or in one that has none of {', '.join(_OBEYED)}."
)


def is_safe(*directories: Path) -> bool:
    """Blocks. Gemini also looks above a directory. What lies in the home directory is the user's own."""
    if _TRUST in os.environ:  # The operator has decided.
        return False
    home = Path.home().resolve()
    above = {parent for directory in directories for parent in directory.parents if parent != home}
    return all(_is_nothing(place / name) for place in {*directories, *above} for name in _OBEYED)


def _is_nothing(path: Path) -> bool:
    """Codex's sandbox leaves empty directories of these names behind."""
    try:
        return not path.is_symlink() and not os.listdir(path)
    except OSError as error:
        return isinstance(error, FileNotFoundError)
