"""Replacing the instance's keys while it runs.

A new key joins its ring first, and becomes active only once every replica can read what it writes.
Each later step may be repeated, or run by several replicas at once, so a crash leaves only work to do.
"""

import uuid
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from msgspec.structs import replace
from twisted.application.internet import TimerService
from twisted.internet.defer import Deferred, TimeoutError
from twisted.logger import Logger

from xwbridge.access.rings import Holder, Material, Target, Undecryptable, new_material
from xwbridge.access.vault import Job, Keys, Phase, Vault
from xwbridge.storage.database import StorageFailure
from xwbridge.system.revisions import check_revision
from xwbridge.tree.errors import conflict, not_found
from xwbridge.wire.shapes import timestamp
from xwbridge.wire.waiting import Latch, spawn

#: The longest life of a link.
TOKEN_SECONDS = 7 * 86400
#: For another replica to commit what it encrypted just before the change.
STRAGGLER_SECONDS = 60
#: How often to look for a job that a crash has left.
ADOPT_SECONDS = 30
#: How long a command waits for its job, which goes on regardless.
PATIENCE_SECONDS = 10
MAX_KEYS = 64
KEPT_JOBS = 20

log = Logger()


class Rotation(TimerService):
    """`stored` and `mailbox` together hold every encrypted value."""

    def __init__(
        self, clock: Any, vault: Vault, stored: Sequence[Holder], mailbox: Holder, *, replicated: bool
    ) -> None:
        super().__init__(ADOPT_SECONDS, self._carry_on)
        self.clock: Any = clock
        self._vault, self._replicated = vault, replicated
        self._holders = (*stored, mailbox)
        self._phases: Mapping[Phase, Sequence[Holder]] = {
            "secrets": stored,
            "mailbox": [mailbox],
            "verify": self._holders,  # For what was written under the old key meanwhile.
        }
        self._work: Deferred[None] | None = None
        self._idle = Latch[None]()
        self._idle.fire(None)

    def stopService(self) -> Deferred[Any]:
        if self._work:
            self._work.cancel()
        return super().stopService()  # type: ignore[no-any-return]

    async def references(self) -> Counter[str]:
        """How many stored values each encryption key holds."""
        return sum([await holder.references() for holder in self._holders], Counter())

    async def rotate_encryption(self, revision: int) -> None:
        new = new_material()
        job = Job(str(uuid.uuid4()), new.active_key_id, "secrets", "running", 0)

        def begin(keys: Keys) -> Keys:
            _check_no_job(keys)
            jobs = (*keys.jobs, job)[-KEPT_JOBS:]
            return replace(_with_key(keys, revision, "encryption", new), jobs=jobs)

        await self._vault.change(begin)
        await self._attend()

    async def rotate_signing(self, revision: int, *, revoke: bool) -> None:
        new = new_material()

        def activate(keys: Keys) -> Keys:
            if keys.revision != revision + 1:
                raise conflict("The keys were changed meanwhile; read their status again")
            if revoke:
                return _without(replace(keys, signing=new), *(keys.signing.keys.keys() - new.keys.keys()))
            return self._activated(keys, "signing", new.active_key_id, TOKEN_SECONDS + STRAGGLER_SECONDS)

        await self._vault.change(lambda keys: _with_key(keys, revision, "signing", new))
        await self._vault.change(activate)

    async def resume(self, job_id: str) -> None:
        def reopen(keys: Keys) -> Keys:
            if all(job.id != job_id for job in keys.jobs):
                raise not_found("There is no such job")
            return _with_job(keys, job_id, status="running", error=None)

        await self._vault.change(reopen)
        await self._attend()

    async def retire(self, revision: int, target: Target, key_id: str) -> None:
        def remove(keys: Keys) -> Keys:
            check_revision(revision, keys.revision)
            if key_id not in keys.ring(target).keys:
                raise not_found(f"There is no such {target} key")
            if key_id == keys.ring(target).active_key_id:
                raise conflict("This key is active; rotate first")
            if target == "encryption":
                _check_no_job(keys)
            if (earliest := keys.retire_after.get(key_id, 0)) > self.clock.seconds():
                raise conflict(f"This key may be in use until {timestamp(earliest)}")
            if count:
                raise conflict(f"This key still encrypts {count} values; rotate again to move them")
            return replace(_without(keys, key_id), revision=keys.revision + 1)

        count = (await self.references())[key_id]
        await self._vault.change(remove)

    async def _attend(self) -> None:
        self._carry_on()
        with suppress(TimeoutError):
            await self._idle.wait().addTimeout(PATIENCE_SECONDS, self.clock)

    def _carry_on(self) -> None:
        if self._idle.fired:
            self._idle = Latch()
            self._work = spawn(self._run_open_jobs()).addBoth(self._idle.fire)

    async def _run_open_jobs(self) -> None:
        with suppress(StorageFailure):  # It has been logged. The job stays open, and is taken up again.
            while (job := self._vault.keys.open_job) and job.status == "running":
                await self._run(job)

    async def _run(self, job: Job) -> None:
        await self._switch_to(job)
        try:
            for phase, holders in self._phases.items():
                await self._note(job, phase=phase)
                await self._note(job, sum([await holder.renew() for holder in holders]))
        except Undecryptable as error:
            log.error("The rotation has stopped: {error}", error=error)
            await self._note(job, status="failed", error=str(error))
        else:
            await self._note(job, status="completed")

    async def _switch_to(self, job: Job) -> None:
        def activate(keys: Keys) -> Keys:
            if not keys.open_job or keys.open_job.id != job.id:  # Another replica has finished it.
                return keys
            grace = STRAGGLER_SECONDS if self._replicated else 0
            return self._activated(keys, "encryption", job.target_key_id, grace)

        await self._note(job)  # A change fires once every replica has it, and with it the new key.
        await self._vault.change(activate)

    def _activated(self, keys: Keys, target: Target, key_id: str, grace: float) -> Keys:
        ring, ends = keys.ring(target), dict(keys.retire_after)
        if grace and ring.active_key_id != key_id:
            ends[ring.active_key_id] = self.clock.seconds() + grace
        return replace(keys, retire_after=ends, **{target: Material(key_id, ring.keys)})

    def _note(self, job: Job, changed: int = 0, **fields: object) -> Deferred[None]:
        return self._vault.change(lambda keys: _with_job(keys, job.id, changed, **fields))


def _check_no_job(keys: Keys) -> None:
    if job := keys.open_job:
        raise conflict(f"The rotation {job.id} is {job.status}; let it finish, or `resume` it")


def _with_key(keys: Keys, revision: int, target: Target, new: Material) -> Keys:
    check_revision(revision, keys.revision)
    ring = keys.ring(target)
    if len(ring.keys) >= MAX_KEYS:
        raise conflict(f"A ring holds at most {MAX_KEYS} keys; retire some")
    return replace(keys, revision=revision + 1, **{target: replace(ring, keys=ring.keys | new.keys)})


def _without(keys: Keys, *ids: str) -> Keys:
    def kept(by_id: Mapping[str, object]) -> dict[str, object]:
        return {id: value for id, value in by_id.items() if id not in ids}

    encryption, signing = (replace(ring, keys=kept(ring.keys)) for ring in (keys.encryption, keys.signing))
    return replace(keys, encryption=encryption, signing=signing, retire_after=kept(keys.retire_after))


def _with_job(keys: Keys, id: str, changed: int = 0, **fields: object) -> Keys:
    """A completed job stays so, whatever a slower replica reports."""
    job = keys.open_job
    if job is None or job.id != id:
        return keys
    return replace(keys, jobs=(*keys.jobs[:-1], replace(job, changed=job.changed + changed, **fields)))
