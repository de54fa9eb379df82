"""A real PostgreSQL server, on loopback only."""

import itertools
import os
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

import psycopg
import pytest

from tests.support import PROGRAMS, eventually, free_port

USER, PASSWORD = "bridge", "postgres-password-for-tests"
URL_VARIABLE = "DATABASE_URL"
_NOBODY = 65534


class Postgres:
    """It keeps its data and port when started again. Text sorts by language, as on most servers."""

    def __init__(self, fsync=False):
        """Without `fsync` it still survives its own crash, though not the machine's."""
        self.port, self._fsync = free_port(), fsync
        self.process = None
        self._numbers = itertools.count()

    def __enter__(self):
        # Not among pytest's directories, which only their owner may enter.
        self.directory = Path(tempfile.mkdtemp(prefix="xwbridge-postgres-"))
        (self.directory / "password").write_text(PASSWORD)
        self._prefix, self._identity = _unprivileged(self.directory)
        options = ["--username=postgres", "--pwfile=password", "--auth=scram-sha-256", "--no-sync"]
        language = ["--encoding=UTF8", "--locale=C", "--locale-provider=icu", "--icu-locale=en-US"]
        assert self._launch("initdb", "-D", "data", *options, *language).wait() == 0, self.log
        self.start()
        self.execute(f"CREATE ROLE {USER} LOGIN PASSWORD '{PASSWORD}'")
        return self

    def __exit__(self, *error):
        self.stop(signal.SIGQUIT)
        shutil.rmtree(self.directory)

    def start(self):
        settings = [f"--port={self.port}", "--listen-addresses=127.0.0.1", "--unix-socket-directories="]
        self.process = self._launch("postgres", "-D", "data", *settings, f"--fsync={self._fsync}")
        eventually(self._answers, 60, pause=0.05)

    def stop(self, how=signal.SIGINT):
        """SIGINT is a clean shutdown that waits for no client. SIGQUIT is a crash."""
        self.process.send_signal(how)
        self.process.wait(60)

    def restart(self, how=signal.SIGINT):
        self.stop(how)
        self.start()

    def new_database(self):
        """The URL of an empty database, for an ordinary role that owns it."""
        name = f"test{next(self._numbers)}"
        self.execute(f"CREATE DATABASE {name} OWNER {USER}")
        return f"postgresql://{USER}:{PASSWORD}@127.0.0.1:{self.port}/{name}"

    def execute(self, statement, url=None):
        """Runs it as the superuser, or at `url`. Returns its rows."""
        url = url or f"postgresql://postgres:{PASSWORD}@127.0.0.1:{self.port}/postgres"
        with psycopg.connect(url, autocommit=True) as connection:
            cursor = connection.execute(statement)
            return cursor.fetchall() if cursor.description else None

    @property
    def log(self):
        return (self.directory / "log").read_text()

    def _launch(self, program, *arguments):
        command = [*self._prefix, (PROGRAMS / "postgres/bin" / program).resolve(), *arguments]
        with (self.directory / "log").open("ab") as log:
            return subprocess.Popen(command, cwd=self.directory, stdout=log, stderr=log, **self._identity)

    def _answers(self):
        assert self.process.poll() is None, self.log
        try:
            return self.execute("SELECT 1")
        except psycopg.OperationalError:
            return False


def _unprivileged(directory):
    """A command prefix and `Popen` options, since PostgreSQL does not run as root."""
    if os.geteuid() != 0:
        return [], {}
    _, outside, count = map(int, Path("/proc/self/uid_map").read_text().split()[:3])
    if count == 1 and outside != 0:  # An ordinary user, whom tests/offline.sh shows as root.
        return ["unshare", f"--map-user={outside}", f"--map-group={outside}"], {}
    for path in (directory, *directory.iterdir()):
        os.chown(path, _NOBODY, _NOBODY)
    return [], {"user": _NOBODY, "group": _NOBODY, "extra_groups": []}


@pytest.fixture(scope="session")
def postgres():
    """For all the tests that leave it running."""
    with Postgres() as server:
        yield server
