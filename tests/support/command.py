"""The `xwbridge` command as a person runs it: in a pipe, or on a terminal."""

import contextlib
import json
import os
import pty
import select
import signal
import subprocess
import time

from tests.support.daemon import ADMIN_KEY
from tests.support.operating import XWBRIDGE


class Shell:
    """On the daemon's machine, in `cwd`. It never has the tester's own terminal or data directory."""

    def __init__(self, daemon, cwd, **env):
        self.cwd = cwd
        self.env = {
            "PATH": os.environ["PATH"],
            "HOME": str(cwd),
            "XWBRIDGE_DATA_DIR": str(daemon.data_dir),
            "XWBRIDGE_ADMIN_KEY": ADMIN_KEY,
            **env,
        }

    def run(self, *arguments, input="", status=0):
        options = {"input": input, "capture_output": True, "timeout": 90, "text": isinstance(input, str)}
        run = subprocess.run([XWBRIDGE, *map(str, arguments)], **self._options(), **options)
        assert run.returncode == status, (run.stdout, run.stderr)
        assert "Traceback" not in str(run.stderr), run.stderr
        return run

    def json(self, *arguments, **options):
        return json.loads(self.run(*arguments, "--json", **options).stdout)

    def lines(self, *arguments, **options):
        return [json.loads(line) for line in self.run(*arguments, "--json", **options).stdout.splitlines()]

    @contextlib.contextmanager
    def terminal(self, *arguments, stdout=None):
        ours, theirs = pty.openpty()
        command = ["setsid", "--ctty", "--wait", XWBRIDGE, *map(str, arguments)]
        streams = {"stdin": theirs, "stdout": stdout or theirs, "stderr": theirs}
        with subprocess.Popen(command, env=self.env, cwd=self.cwd, **streams) as process:
            os.close(theirs)
            try:
                yield Terminal(ours, process)
            finally:
                process.send_signal(signal.SIGKILL)
                os.close(ours)

    def _options(self):
        return {"env": self.env, "cwd": self.cwd, "start_new_session": True}


class Terminal:
    def __init__(self, descriptor, process):
        self._descriptor, self._process = descriptor, process
        self._shown = b""

    @property
    def screen(self):
        return self._shown.decode(errors="replace")

    def clear(self):
        self._shown = b""

    def type(self, text):
        os.write(self._descriptor, text.encode())

    def wait_for(self, text):
        deadline = time.monotonic() + 60
        while text not in self.screen:
            assert self._read(deadline), self.screen

    def status(self):
        deadline = time.monotonic() + 60
        while self._read(deadline):
            pass
        assert "Traceback" not in self.screen, self.screen
        return self._process.wait(10)

    def _read(self, deadline):
        assert select.select([self._descriptor], [], [], max(0, deadline - time.monotonic()))[0], self.screen
        try:
            self._shown += os.read(self._descriptor, 65536)
        except OSError:
            return False
        return True
