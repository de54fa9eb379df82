"""Where a turn runs: a directory that the operator allows, or a private one for its thread."""

import contextlib
import hashlib
import os
import re
import shutil
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, BinaryIO

from attrs import evolve
from msgspec import Struct
from msgspec.structs import replace
from twisted.internet.defer import Deferred
from twisted.internet.task import deferLater
from twisted.python.failure import Failure

from xwbridge.agents import files
from xwbridge.agents.provider import Attachment, TaskFailed
from xwbridge.config import ConfigError
from xwbridge.storage.reserve import DiskNearlyFull, require_room
from xwbridge.storage.workers import Batcher, Workers

MAX_COPY_FILES = 20_000
MAX_COPY_BYTES = 1 << 30

_CLOCK_REALTIME_COARSE = 5


class Workspace(Struct, frozen=True):
    directory: Path
    #: What changed at or after this time, in nanoseconds, is the turn's work.
    since_ns: int
    attachments: tuple[Attachment, ...] = ()
    #: For a copy of another workspace: when it was taken.
    taken_ns: int = 0


def name_for(owner: str, thread_id: str) -> str:
    return hashlib.sha256(f"{len(owner)}:{owner}{thread_id}".encode()).hexdigest()[:24]


class Workspaces:
    def __init__(
        self, clock: Any, workers: Workers, home: Path, roots: Sequence[Path], data_dir: Path
    ) -> None:
        self._clock, self._workers = clock, workers
        self._home, self._roots = home.resolve(), [root.resolve() for root in roots]
        #: Never used, read or edited unasked by way of a root that contains them.
        self.hidden = frozenset([str(self._home), str(data_dir)])
        #: An empty directory for agents' processes to start in.
        self.launch_directory = self._home / ".launch"
        # Jobs of a few system calls, which would cost less than a trip to a thread each.
        self._brief: Batcher[Callable[[], Any], Any] = Batcher(
            clock, lambda jobs: workers.run(_run_each, jobs)
        )
        if self._home.is_relative_to(data_dir):
            raise ConfigError("workspace_dir: agents work there, so it must lie outside the data directory")
        try:
            self._home.mkdir(mode=0o700, parents=True, exist_ok=True)
            self.launch_directory.mkdir(exist_ok=True)
        except OSError as error:
            raise ConfigError(f"workspace_dir: {self._home}: {error.strerror}") from None

    async def open(
        self, name: str, requested: str = "", root: Path | None = None, attachments: Sequence[Attachment] = ()
    ) -> Workspace:
        """The `requested` directory if it is allowed, or else the private one called `name`.

        With a `root`, it is always a private one in there.
        """
        try:
            directory, is_new = await self._brief.submit(lambda: self._make(name, requested, root))
            if is_new and not attachments:
                return Workspace(directory, 0)
            saved = await self._workers.run(_save, directory, attachments) if attachments else ()
        except (OSError, ValueError) as error:
            raise _unusable(error) from None
        return Workspace(directory, await self._next_tick(), saved)

    async def require(self, name: str, requested: str, root: Path | None) -> None:
        """Raises `TaskFailed` unless `open` would give the very directory that is `requested`."""

        def is_granted() -> bool:
            is_own = Path(requested) == (root or self._home) / name
            return is_own or (root is None and self._allowed(requested) is not None)

        if not await self._brief.submit(is_granted):
            remedy = (
                "This agent works only inside its own workspace"
                if root
                else "Add it, or a directory above it, to `workspace_roots` in the daemon's configuration"
            )
            raise TaskFailed(
                f"Nothing was run, as the daemon may not work in {requested}. {remedy}", "WORKSPACE_REFUSED"
            )

    def is_empty(self, workspace: Workspace) -> Deferred[bool]:
        return self._brief.submit(lambda: _is_empty(workspace.directory))

    def contains(self, directory: Path, paths: Sequence[str]) -> Deferred[bool]:
        """Whether all of these are ordinary files of the workspace, wherever links lead."""
        return self._workers.run(lambda: all(self._is_inside(directory, path) for path in paths))

    async def copy_out(self, source: Workspace, target: Workspace) -> Workspace:
        """Copy all of `source` for one agent to work on. Returns `target`, with those files as old."""
        taken_ns = await self._next_tick()

        def place(path: str, file: BinaryIO, mode: int) -> None:
            require_room(target.directory, os.fstat(file.fileno()).st_size)
            _write(target, path, file, mode)

        await self._copy(replace(source, since_ns=0), place)
        return replace(target, since_ns=await self._next_tick(), taken_ns=taken_ns)

    async def copy_back(self, copy: Workspace, original: Workspace, folder: str, *, merge: bool) -> list[str]:
        """Bring the files that changed into `folder`, or with `merge` to where they came from.

        One whose place has changed meanwhile still goes into `folder`. Those are returned.
        """
        set_aside = []

        def place(path: str, file: BinaryIO, mode: int) -> None:
            if merge:
                with contextlib.suppress(OSError):
                    if not files.changed_since(original.directory, path, copy.taken_ns):
                        return _write(original, path, file, mode)
                set_aside.append(path)
            return _write(original, f"{folder}/{path}", file, mode)

        await self._copy(copy, place)
        return set_aside

    async def remove(self, name: str, elsewhere: Sequence[str] = ()) -> None:
        """Remove the private workspace called `name`, here and among those other directories."""
        for directory in {self._home / name, *(path for path in map(Path, elsewhere) if path.name == name)}:
            # Moved aside in turn with `open`, so a thread that returns never gets a half-removed one.
            aside = directory.with_name(f".removed-{os.urandom(6).hex()}")
            with contextlib.suppress(FileNotFoundError):
                await self._brief.submit(lambda: directory.rename(aside))  # noqa: B023
                await self._workers.run(shutil.rmtree, aside, ignore_errors=True)

    def untouched_since(self, seconds: float) -> Deferred[list[str]]:
        """The names of the private workspaces whose top level is older than that."""

        def find() -> list[str]:
            with os.scandir(self._home) as entries:
                private = (entry for entry in entries if re.fullmatch("[0-9a-f]{24}", entry.name))
                return [
                    entry.name for entry in private if entry.stat(follow_symlinks=False).st_mtime < seconds
                ]

        return self._workers.run(find)

    async def _next_tick(self) -> int:
        """Files are stamped from a clock that ticks every few milliseconds. Let earlier ones age."""
        now = time.time_ns()
        while (tick := time.clock_gettime_ns(_CLOCK_REALTIME_COARSE)) <= now <= time.time_ns():
            await deferLater(self._clock, 0.001)
        return tick

    def _make(self, name: str, requested: str, root: Path | None) -> tuple[Path, bool]:
        if root is None and (wanted := self._allowed(requested)):
            wanted.mkdir(parents=True, exist_ok=True)
            return wanted, False
        directory = (root or self._home) / name
        try:
            directory.mkdir(mode=0o700, parents=True)
        except FileExistsError:
            if directory.is_symlink():
                raise OSError("it has been replaced by a link") from None
            return directory, False
        return directory, True

    def _allowed(self, requested: str) -> Path | None:
        if self._roots and os.path.isabs(requested):
            wanted = Path(os.path.realpath(requested))
            if any(map(wanted.is_relative_to, self._roots)) and not self._is_hidden(wanted):
                return wanted
        return None

    def _is_hidden(self, path: Path) -> bool:
        return any(map(path.is_relative_to, self.hidden))

    def _is_inside(self, directory: Path, path: str) -> bool:
        if "\0" in path or path.startswith("~"):
            return False
        real = Path(os.path.realpath(directory / path))
        return (
            real.is_relative_to(directory)
            and files.CONTROL_NAMES.isdisjoint(part.lower() for part in real.relative_to(directory).parts)
            and (self._is_hidden(directory) or not self._is_hidden(real))
        )

    async def _copy(self, source: Workspace, place: Callable[[str, BinaryIO, int], None]) -> None:
        def copy() -> None:
            size = 0
            changed = files.changed_files(source.directory, source.since_ns, self.hidden)
            for count, (path, status) in enumerate(changed):
                size += status.st_size
                if count >= MAX_COPY_FILES or size > MAX_COPY_BYTES:
                    raise OSError(
                        f"it holds over {MAX_COPY_FILES} files or {MAX_COPY_BYTES >> 30} GiB to copy"
                    )
                with files.open_beneath(source.directory, path) as file:
                    place(path, file, status.st_mode & 0o777)

        try:
            await self._workers.run(copy)
        except (OSError, DiskNearlyFull) as error:
            raise _unusable(error) from None


def _write(workspace: Workspace, path: str, file: BinaryIO, mode: int) -> None:
    file.seek(0)
    files.write_beneath(workspace.directory, path, file, mode)


def _run_each(jobs: list[Callable[[], Any]]) -> list[Any]:
    outcomes = []
    for job in jobs:
        try:
            outcomes.append(job())
        except Exception:
            outcomes.append(Failure())
    return outcomes


def _save(directory: Path, attachments: Sequence[Attachment]) -> tuple[Attachment, ...]:
    require_room(directory, sum(len(file.content) for file in attachments))
    return tuple(
        evolve(file, path=files.add_file(directory, file.path, file.content)) for file in attachments
    )


def _is_empty(directory: Path) -> bool:
    try:
        with os.scandir(directory) as entries:
            return next(entries, None) is None
    except OSError:
        return True


def _unusable(error: Exception) -> TaskFailed:
    reason = getattr(error, "strerror", None) or error
    return TaskFailed(f"The working directory cannot be used: {reason}", "WORKSPACE_FAILED")
