"""Runs a command as another user. Usage: unshare --mount python as_user.py UID FOLDER... -- COMMAND...

Python and the checkout may lie in root's home. In this mount namespace, a folder that is closed to
others is replaced by an open one that holds only the FOLDERs.
"""

import os
import stat
import subprocess
import sys
from pathlib import Path


def reveal(folders):
    handles = {folder: os.open(folder, os.O_PATH) for folder in folders}
    for folder, handle in sorted(handles.items()):
        for parent in reversed(folder.parents):
            if parent.exists() and not parent.stat().st_mode & stat.S_IXOTH:
                subprocess.run(["mount", "-t", "tmpfs", "-o", "mode=755", "tmpfs", parent], check=True)
        if not folder.exists():
            folder.mkdir(parents=True)
            bind = ["mount", "--no-canonicalize", "--bind", f"/proc/self/fd/{handle}", folder]
            subprocess.run(bind, check=True, pass_fds=[handle])


if __name__ == "__main__":
    user, divider = int(sys.argv[1]), sys.argv.index("--")
    mask = os.umask(0o022)
    reveal({Path(folder).resolve() for folder in sys.argv[2:divider]})
    os.umask(mask)
    os.setgroups([])
    os.setgid(user)
    os.setuid(user)
    os.execvp(sys.argv[divider + 1], sys.argv[divider + 1 :])
