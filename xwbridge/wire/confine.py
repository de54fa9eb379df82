"""Hides some paths from this process and from all that it goes on to start, for good.

A mount namespace hides them and nothing else. Where the machine refuses one, as Ubuntu and Docker
do by default, Landlock hides them too; but it can only list what is allowed, and it forbids mounts.
Bubblewrap needs the same permission as the first way, and would be one more thing to install.

A failure may leave the process half changed, so each way is tried in a new one. Paths are absolute,
hold no links, and need not exist. Like the keeper, this imports only the standard library.
"""

import contextlib
import ctypes
import os
import stat
import struct

_libc = ctypes.CDLL(None, use_errno=True)

_CLONE_NEWNS, _CLONE_NEWUSER = 0x20000, 0x10000000
_MS_RDONLY, _MS_REMOUNT, _MS_BIND, _MS_MOVE, _MS_REC = 1, 32, 4096, 8192, 16384
_PR_SET_NO_NEW_PRIVS = 38
_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF, _PATH_BENEATH = 444, 445, 446, 1
#: Landlock's rights to write, read and truncate a file. The last came with Linux 6.2.
_FILE_RIGHTS = 1 << 1 | 1 << 2 | 1 << 14
#: And those to remove, make and move a directory's entries.
_ALL_RIGHTS = _FILE_RIGHTS | sum(1 << bit for bit in range(4, 14))


def by_mounts(hidden: list[str]) -> None:
    """Each path becomes empty and read-only. The first must be a directory that exists."""
    _enter_namespaces()
    directory, (cover, *others) = os.getcwd(), hidden
    _mount("tmpfs", cover, 0)
    os.mknod(blank := f"{cover}/hidden-by-xwbridge", stat.S_IFREG)
    _mount("tmpfs", cover, _MS_REMOUNT | _MS_RDONLY)
    for path in others:
        if os.path.exists(path):
            _mount(cover if os.path.isdir(path) else blank, path, _MS_BIND)
    _pin(_ancestors(hidden), cover)
    os.chdir(directory)
    # Mounts that come from a more privileged namespace cannot be taken off, not even by root.
    _enter_namespaces()


def _pin(directories: set[str], scratch: str) -> None:
    """Forbid renaming them, which would move a secret out of the next launch's sight.

    A mount point cannot be renamed, but no file can be moved or linked across one either. So the mounts
    are made in a tree that a copy then replaces as the root: they count there, and are never seen.
    """
    _mount("/", scratch, _MS_BIND | _MS_REC)
    os.chdir(scratch)
    _mount(".", "/", _MS_MOVE)
    for directory in sorted(filter(os.path.isdir, directories - {"/"}), reverse=True):
        _mount("tmpfs", directory, _MS_RDONLY)
    os.chroot(".")


def by_landlock(hidden: list[str]) -> None:
    """Allows all that lies beside the way to a hidden path. Entries made there later stay closed."""
    ruleset = _system_call(_CREATE_RULESET, struct.pack("Q", _ALL_RIGHTS), 8, 0)
    ancestors = {each for each in _ancestors(hidden) if not _ancestors([each]).intersection(hidden)}
    for ancestor in ancestors.difference(hidden):
        with contextlib.suppress(FileNotFoundError, PermissionError):
            for entry in os.scandir(ancestor):
                if entry.path not in ancestors and entry.path not in hidden:
                    _allow(ruleset, entry.path)
    _checked(_libc.prctl(_PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0))
    _system_call(_RESTRICT_SELF, ruleset, 0)


def _allow(ruleset: int, path: str) -> None:
    with contextlib.suppress(FileNotFoundError, PermissionError):
        handle = os.open(path, os.O_PATH | os.O_NOFOLLOW)
        rights = _ALL_RIGHTS if stat.S_ISDIR(os.fstat(handle).st_mode) else _FILE_RIGHTS
        _system_call(_ADD_RULE, ruleset, _PATH_BENEATH, struct.pack("=Qi", rights, handle), 0)
        os.close(handle)


def _enter_namespaces() -> None:
    """A user namespace also closes /proc/PID/root, fd, environ and mem of every process outside it."""
    process, (entered, tell) = os.getpid(), os.pipe()
    if not (mapper := os.fork()):  # Only a process that stays outside may map more ids than its own.
        try:
            os.close(tell)
            os.read(entered, 1)
            _keep_ids(process)
            os._exit(0)
        except OSError as error:
            os._exit(error.errno or 1)
    try:
        _checked(_libc.unshare(_CLONE_NEWUSER | _CLONE_NEWNS))
    finally:
        os.close(tell)
        number = os.waitstatus_to_exitcode(os.waitpid(mapper, 0)[1])
    if number:
        raise OSError(number, os.strerror(number))


def _keep_ids(process: int) -> None:
    """Every id stands for itself. Only root may keep them all; to others, the rest look like `nobody`."""
    for name, own in (("uid_map", os.geteuid()), ("gid_map", os.getegid())):
        with open(f"/proc/self/{name}") as ours:
            every = "".join(f"{first} {first} {count}\n" for first, _, count in map(str.split, ours))
        try:
            _write(f"/proc/{process}/{name}", every)
        except PermissionError:
            _write(f"/proc/{process}/setgroups", "deny")
            _write(f"/proc/{process}/{name}", f"{own} {own} 1")


def _ancestors(paths: list[str]) -> set[str]:
    return {path[:end] or "/" for path in paths for end, letter in enumerate(path) if letter == "/"}


def _write(path: str, text: str) -> None:
    with open(path, "w") as file:
        file.write(text)


def _mount(source: str, target: str, flags: int) -> None:
    _checked(_libc.mount(os.fsencode(source), os.fsencode(target), b"tmpfs", ctypes.c_ulong(flags), None))


def _system_call(*arguments: int | bytes) -> int:
    return _checked(_libc.syscall(*(ctypes.c_long(a) if isinstance(a, int) else a for a in arguments)))


def _checked(result: int) -> int:
    if result < 0:
        raise OSError(number := ctypes.get_errno(), os.strerror(number))
    return result
