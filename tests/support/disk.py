"""A small disk that a test can fill or make read-only: a tmpfs, in a mount namespace of its own."""

import contextlib
import os
import subprocess
from pathlib import Path

import pytest

from tests.support.daemon import Daemon

_AS_ROOT = os.geteuid() == 0


class Disk:
    """Only commands that start with `prefix` find it at `path`."""

    def __init__(self, path, mib):
        path.mkdir(parents=True)
        self.path, self._mib = path, mib

    def __enter__(self):
        script = f'mount -t tmpfs -o size={self._mib}m small "$0" && echo mounted && exec cat'
        command = ["unshare", "--mount", *([] if _AS_ROOT else ["--map-root-user"]), "sh", "-c", script]
        self._holder = subprocess.Popen([*command, self.path], stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        if not self._holder.stdout.readline():
            pytest.skip("no mount namespace can be made here")
        as_root = [] if _AS_ROOT else ["--user", "--preserve-credentials"]
        self.prefix = ["nsenter", f"--target={self._holder.pid}", "--mount", *as_root]
        self._filler = Path(f"/proc/{self._holder.pid}/root{self.path}/filler")
        return self

    def __exit__(self, *error):
        self._holder.communicate()

    def fill(self, leaving=0):
        with self._filler.open("ab", buffering=0) as filler:
            with contextlib.suppress(OSError):
                while filler.write(bytes(1 << 20)):
                    pass
            filler.truncate(filler.tell() - leaving)

    def free(self):
        self._filler.unlink()

    @contextlib.contextmanager
    def read_only(self):
        """Files that are open already stay writable: a remount would be refused because of them."""
        subprocess.run([*self.prefix, "mount", "--bind", "-o", "ro", self.path, self.path], check=True)
        yield
        subprocess.run([*self.prefix, "umount", "--lazy", self.path], check=True)


class DaemonOnDisk(Daemon):
    """Its data and workspaces are on the disk, and its log is not."""

    def __init__(self, directory, disk, **settings):
        super().__init__(directory, **settings)
        self.disk, self.data_dir = disk, disk.path / "data"

    def command(self, listen=None):
        return [*self.disk.prefix, *super().command(listen)]
