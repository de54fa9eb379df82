"""`xwbridge executor`: takes the jobs of `system/deployment`, and runs the operator's apply command.

That command gets one argument, and never a shell:

    observe   print the settings that are in force, as JSON
    check     read settings as JSON, change nothing, and fail if they cannot be applied
    apply     read settings as JSON, and restart the daemon with them
"""

import fcntl
import os
import re
import signal
import socket
import subprocess
import time
from contextlib import closing
from http.client import HTTPConnection, HTTPException
from pathlib import Path
from typing import TypeVar

import click

from xwbridge.access.files import write_private
from xwbridge.system.deployment import Claim, Complete, Fault, Lease, Settings
from xwbridge.tree.errors import ErrorBody
from xwbridge.wire import json
from xwbridge.wire.process import child_environment, hide_from_children
from xwbridge.wire.shapes import Shape

T = TypeVar("T")

KEY_VARIABLE = "XWBRIDGE_EXECUTOR_KEY"
#: Together with two waits for health, a check, an apply and a rollback fit into a job's lease.
COMMAND_SECONDS = {"observe": 30, "check": 30, "apply": 150}
REQUEST_SECONDS = 10
MAX_ANSWER_BYTES = 1 << 20


class _Failed(Exception):
    """A step did not work, though it may the next time."""


class _Refused(_Failed):
    """The daemon understood the request, and will never take it."""


class _Health(Shape, frozen=True):
    instance_id: str


class _Claimed(Shape, frozen=True):
    job: Lease | None


class _Held(Shape, frozen=True):
    """Kept on disk, since the daemon may be down when an executor that crashed comes back."""

    lease: Lease
    outcome: Complete | None = None


class Executor:
    def __init__(self, program: Path, key: str, job_file: Path, health_seconds: float) -> None:
        self._program, self._key, self._job_file = program, key, job_file
        self._health_seconds = health_seconds

    def poll(self) -> None:
        """Raises `_Failed`. The next call goes on from the same point."""
        held = json.decode(self._job_file.read_bytes(), _Held) if self._job_file.exists() else self._claim()
        if held is None:
            return
        outcome = held.outcome or self._end(held.lease, self._carry_out(held.lease))
        try:
            self._call(self._observe(), "complete", outcome, object)
        except _Refused as refusal:
            click.echo(f"The outcome was not accepted: {refusal}")
        self._job_file.unlink()

    def _claim(self) -> _Held | None:
        observed = self._observe()
        instance_id = _request(observed, "/healthz", _Health).instance_id
        lease = self._call(
            observed, "claim", Claim(socket.gethostname(), instance_id, observed), _Claimed
        ).job
        if lease is None:
            return None
        click.echo(f"Revision {lease.revision}: {json.encode(lease.desired).decode()}")
        try:
            self._run("check", lease.desired)
        except _Failed as failure:
            click.echo(failure)
            return _Held(lease, self._end(lease, "preflight_failed"))
        write_private(self._job_file, json.encode(held := _Held(lease)).decode())
        return held

    def _carry_out(self, lease: Lease) -> Fault | None:
        if (fault := self._switch_to(lease.desired, lease.instance_id)) is None:
            return None
        click.echo("Rolling back")
        return "rollback_failed" if self._switch_to(lease.previous, lease.instance_id) else fault

    def _switch_to(self, settings: Settings, instance_id: str) -> Fault | None:
        try:
            self._run("apply", settings)
        except _Failed as failure:
            click.echo(failure)
            return "apply_failed"
        deadline = time.monotonic() + self._health_seconds
        while problem := _health_problem(settings, instance_id):
            if time.monotonic() > deadline:
                click.echo(f"Not healthy after {self._health_seconds:g} s: {problem}")
                return "health_failed"
            time.sleep(0.2)
        return None

    def _end(self, lease: Lease, fault: Fault | None) -> Complete:
        click.echo(f"Revision {lease.revision}: {fault or 'applied'}")
        outcome = Complete(lease.job_id, lease.lease_token, fault is None, fault)
        write_private(self._job_file, json.encode(_Held(lease, outcome)).decode())
        return outcome

    def _observe(self) -> Settings:
        try:
            return json.decode(self._run("observe"), Settings)
        except ValueError as error:
            raise _Failed(f"`observe` did not print settings: {error}") from None

    def _run(self, verb: str, settings: Settings | None = None) -> bytes:
        try:
            child = subprocess.Popen(
                [self._program, verb],
                stdin=subprocess.PIPE,
                stdout=None if settings else subprocess.PIPE,
                env=child_environment(),
                start_new_session=True,
            )
        except OSError as error:
            raise _Failed(f"{self._program}: {error.strerror}") from None
        with child:
            try:
                output, _ = child.communicate(
                    json.encode(settings) if settings else b"", COMMAND_SECONDS[verb]
                )
            except subprocess.TimeoutExpired:
                os.killpg(child.pid, signal.SIGKILL)
                raise _Failed(f"`{verb}` took over {COMMAND_SECONDS[verb]} s") from None
        if child.returncode:
            raise _Failed(f"`{verb}` exited with status {child.returncode}")
        return output

    def _call(self, running: Settings, command: str, arguments: object, shape: type[T]) -> T:
        return _request(running, f"/system/deployment/{command}", shape, json.encode(arguments), self._key)


def _health_problem(settings: Settings, instance_id: str) -> str | None:
    try:
        if _request(settings, "/healthz", _Health).instance_id != instance_id:
            return "another instance answers"
        _request(settings, "/readyz", object)
    except _Failed as failure:
        return str(failure)
    return None


def _request(running: Settings, path: str, shape: type[T], body: bytes | None = None, key: str = "") -> T:
    headers = {"Accept": "application/json", "Content-Type": "application/json"}
    headers |= {"Authorization": f"Bearer {key}"} if key else {}
    try:
        with closing(HTTPConnection("127.0.0.1", running.host_port, timeout=REQUEST_SECONDS)) as connection:
            connection.request("POST" if body else "GET", path, body, headers)
            response = connection.getresponse()
            answer = response.read(MAX_ANSWER_BYTES)
        if response.status == 200:
            return json.decode(answer, shape)
        if response.status in (403, 404, 409):
            raise _Refused(f"{path}: {json.decode(answer, ErrorBody).message}")
    except (OSError, HTTPException, ValueError) as error:
        raise _Failed(f"{path} on port {running.host_port}: {error}") from None
    hint = f"; check {KEY_VARIABLE}" if response.status == 401 else ""
    raise _Failed(f"{path} answered with status {response.status}{hint}")


def serve(program: Path, state_dir: Path, poll_seconds: float, health_seconds: float) -> None:
    if not re.fullmatch(r"[!-~]+", key := os.environ.get(KEY_VARIABLE, "").strip()):
        raise click.ClickException(f"Put the executor's key, and nothing else, in {KEY_VARIABLE}")
    hide_from_children()
    try:
        state_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
        fcntl.flock(os.open(state_dir, os.O_RDONLY), fcntl.LOCK_EX | fcntl.LOCK_NB)
        _poll_for_ever(Executor(program, key, state_dir / "job.json", health_seconds), poll_seconds)
    except BlockingIOError:
        raise click.ClickException(f"{state_dir} is in use by another executor") from None
    except OSError as error:
        raise click.ClickException(f"{state_dir}: {error.strerror}") from None


def _poll_for_ever(worker: Executor, seconds: float) -> None:
    said = ""
    while True:
        try:
            worker.poll()
            news = "Waiting for jobs"
        except _Failed as failure:
            news = str(failure)
        if news != said:
            click.echo(said := news)
        time.sleep(seconds)
