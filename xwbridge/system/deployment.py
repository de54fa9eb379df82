"""`system/deployment`: an admin says how the daemon should run, and an executor on its host makes it so."""

import hashlib
import secrets
import uuid
from collections.abc import Callable
from typing import Annotated, Any, Literal

from msgspec import Meta
from msgspec.structs import replace

from xwbridge.observe import audit
from xwbridge.storage.database import Database
from xwbridge.storage.records import Records
from xwbridge.storage.schema.deployment import deployment
from xwbridge.system.revisions import AtRevision, check_revision
from xwbridge.tree.commands import Call, NoArguments, command, schema_of
from xwbridge.tree.errors import conflict, denied, not_found, unavailable
from xwbridge.tree.node import Handler
from xwbridge.wire.shapes import Shape, Strict, timestamp

LEASE_SECONDS = 600
SILENCE_SECONDS = 30
#: An executor with no news is written down no more often than this.
SIGHTING_SECONDS = 10

Fault = Literal["preflight_failed", "apply_failed", "health_failed", "rollback_failed"]
_Directory = Annotated[str, Meta(pattern=r"^/", max_length=4096)]
_Id = Annotated[str, Meta(min_length=1, max_length=200)]
_ROW = "state"
_STATUS = "{instanceId, revision, appliedRevision, desired, effective, agentConnected, state, job?}"


class Settings(Strict, frozen=True):
    image: Annotated[str, Meta(pattern=r"^[A-Za-z0-9][A-Za-z0-9._/:@+-]*$", max_length=255)]
    host_port: Annotated[int, Meta(ge=1, le=65535)]
    bind_address: Literal["127.0.0.1", "0.0.0.0"]
    state_directory: _Directory | None = None
    ui_directory: _Directory | None = None

    def __post_init__(self) -> None:
        if not f"{self.image}{self.state_directory}{self.ui_directory}".isprintable():
            raise ValueError("A setting holds a control character")


class Update(AtRevision, frozen=True):
    settings: Settings


class Claim(Strict, frozen=True):
    agent_id: _Id
    instance_id: _Id
    observed: Settings


class Complete(Strict, frozen=True):
    job_id: _Id
    lease_token: _Id
    ok: bool
    error: Fault | None = None

    def __post_init__(self) -> None:
        if self.ok and self.error:
            raise ValueError("A job that is `ok` has no `error`")


class Lease(Shape, frozen=True):
    """A job as its executor gets it."""

    job_id: str
    instance_id: str
    revision: int
    lease_token: str
    lease_expires_at: str
    desired: Settings
    previous: Settings


class _Job(Shape, frozen=True):
    id: str
    state: Literal["queued", "claimed", "succeeded", "failed"]
    created_at: str
    error: Fault | Literal["lease_expired"] | None = None
    agent_id: str = ""
    token_digest: bytes = b""
    lease_until: float = 0

    @property
    def is_open(self) -> bool:
        return self.state in ("queued", "claimed")


class _State(Shape, frozen=True):
    revision: int = 0
    applied_revision: int = 0
    desired: Settings | None = None
    effective: Settings | None = None
    seen_at: float = 0
    #: For the latest revision.
    job: _Job | None = None


class DeploymentCommands(Handler):
    """The release and address that the daemon runs with, applied by `xwbridge executor`"""

    def __init__(self, clock: Any, database: Database, instance_id: str) -> None:
        self._clock, self._instance_id = clock, instance_id
        self._stored = Records(database, deployment, _State)

    @command("admin", effect="read", returns="JSON Schema")
    async def schema(self, arguments: NoArguments, call: Call) -> object:
        """Describe the settings."""
        return schema_of(Settings)

    @command("admin", effect="read", returns=_STATUS)
    async def get(self, arguments: NoArguments, call: Call) -> object:
        """Show the desired and the effective settings."""
        return self._status()

    @command("admin", effect="read", returns=_STATUS)
    async def status(self, arguments: NoArguments, call: Call) -> object:
        """Show how far the latest job has come."""
        return self._status()

    @command("admin", effect="destructive", returns=_STATUS)
    async def update(self, arguments: Update, call: Call) -> object:
        """Queue a job that restarts the daemon with these settings, and goes back if it is not healthy."""

        def queue(state: _State) -> _State:
            if state.effective is None:
                raise unavailable("No executor has reported yet; run `xwbridge executor` beside the daemon")
            check_revision(arguments.expected_revision, state.revision)
            if state.job and state.job.is_open:
                raise conflict("The last job has not ended")
            job = _Job(str(uuid.uuid4()), "queued", timestamp(self._clock.seconds()))
            return replace(state, revision=state.revision + 1, desired=arguments.settings, job=job)

        await self._change(queue)
        return self._status()

    @command("admin", effect="write", returns="{job: null | {jobId, leaseToken, desired, previous, ...}}")
    async def claim(self, arguments: Claim, call: Call) -> object:
        """For the executor: report what runs, and take the open job for ten minutes."""
        if arguments.instance_id != self._instance_id:
            raise conflict("This is another instance")
        token, now = secrets.token_urlsafe(32), self._clock.seconds()

        def take(state: _State) -> _State:
            job, seen = state.job, replace(state, effective=arguments.observed, seen_at=now)
            if job is None or not job.is_open:
                has_news = state.effective != seen.effective or now - state.seen_at >= SIGHTING_SECONDS
                return seen if has_news else state
            if job.state == "queued":
                job = replace(job, state="claimed", agent_id=arguments.agent_id)
                job = replace(job, lease_until=now + LEASE_SECONDS)
            elif job.agent_id != arguments.agent_id:  # The holder asks again if our answer was lost.
                return state
            return replace(seen, job=replace(job, token_digest=_digest(token)))

        await self._change(take)
        state = self._state()
        if not (state.desired and (job := state.job) and job.token_digest == _digest(token)):
            audit.note(action="")  # These come every few seconds, and would push real changes out.
            return {"job": None}
        head = job.id, self._instance_id, state.revision, token, timestamp(job.lease_until)
        return {"job": Lease(*head, state.desired, arguments.observed)}

    @command("admin", effect="write", returns=_STATUS)
    async def complete(self, arguments: Complete, call: Call) -> object:
        """For the executor: say how a job ended."""

        def end(state: _State) -> _State:
            if (job := state.job) is None or job.id != arguments.job_id:
                raise not_found("This is not the latest job")
            if job.token_digest != _digest(arguments.lease_token):
                raise denied("This is not the job's lease token")
            error = None if arguments.ok else arguments.error or "apply_failed"
            ended = replace(job, state="succeeded" if arguments.ok else "failed", error=error)
            if job == ended:
                return state
            if not job.is_open:
                raise conflict(f"The job has already ended as {job.error or job.state}")
            state = replace(state, job=ended, seen_at=self._clock.seconds())
            return (
                state if error else replace(state, applied_revision=state.revision, effective=state.desired)
            )

        await self._change(end)
        return self._status()

    def _state(self) -> _State:
        state = self._stored.all.get(_ROW, _State())
        if state.job and state.job.state == "claimed" and state.job.lease_until <= self._clock.seconds():
            return replace(state, job=replace(state.job, state="failed", error="lease_expired"))
        return state

    async def _change(self, decide: Callable[[_State], _State]) -> None:
        await self._stored.change(lambda: {} if (new := decide(old := self._state())) is old else {_ROW: new})

    def _status(self) -> dict[str, object]:
        state = self._state()
        connected = state.effective is not None and self._clock.seconds() - state.seen_at < SILENCE_SECONDS
        status: dict[str, object] = {
            "instanceId": self._instance_id,
            "revision": state.revision,
            "appliedRevision": state.applied_revision,
            "desired": state.desired,
            "effective": state.effective,
            "agentConnected": connected,
            "state": _summary(state, connected),
        }
        if job := state.job:
            shown = {
                "id": job.id,
                "revision": state.revision,
                "state": job.state,
                "createdAt": job.created_at,
            }
            status["job"] = shown | ({"error": job.error} if job.error else {})
        return status


def _summary(state: _State, connected: bool) -> str:
    job = state.job and state.job.state
    conditions = {
        "unmanaged": state.effective is None,
        "failed": job == "failed",
        "disconnected": not connected,
        "pending": job == "queued",
        "applying": job == "claimed",
        "drifted": state.desired not in (None, state.effective),
    }
    return next((name for name, holds in conditions.items() if holds), "applied")


def _digest(token: str) -> bytes:
    return hashlib.sha256(token.encode()).digest()
