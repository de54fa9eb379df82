"""`system/keys`: the instance's own keys. Those of callers are `system/sk`."""

from collections.abc import Mapping

from xwbridge.access.rings import Material, Target
from xwbridge.access.vault import Vault
from xwbridge.observe import audit
from xwbridge.system.revisions import AtRevision
from xwbridge.system.rotation import Rotation
from xwbridge.tree.commands import Call, NoArguments, command
from xwbridge.tree.errors import invalid
from xwbridge.tree.node import Handler
from xwbridge.wire.shapes import Strict, timestamp

_STATUS = "{instanceId, revision, encryption, signing, jobId?, jobs}"


class Rotate(AtRevision, frozen=True):
    target: Target
    revoke_existing: bool = False


class Resume(Strict, frozen=True):
    job_id: str


class Retire(AtRevision, frozen=True):
    target: Target
    key_id: str


class RingCommands(Handler):
    """The keys that encrypt stored secrets and seal links"""

    def __init__(self, vault: Vault, rotation: Rotation) -> None:
        self._vault, self._rotation = vault, rotation

    @command("admin", effect="read", returns=_STATUS)
    async def status(self, arguments: NoArguments, call: Call) -> object:
        """List the keys, how many stored values each encrypts, and the latest rotations."""
        return await self._status()

    @command("admin", effect="destructive", returns=_STATUS)
    async def rotate(self, arguments: Rotate, call: Call) -> object:
        """Make a new key active. Stored values are encrypted anew; links work on unless `revokeExisting`."""
        if arguments.target == "signing":
            await self._rotation.rotate_signing(arguments.expected_revision, revoke=arguments.revoke_existing)
        elif arguments.revoke_existing:
            raise invalid(
                "`revokeExisting` is for signing keys; `retire` an encryption key after the rotation"
            )
        else:
            await self._rotation.rotate_encryption(arguments.expected_revision)
        return await self._status()

    @command("admin", effect="write", returns=_STATUS)
    async def resume(self, arguments: Resume, call: Call) -> object:
        """Go on with a rotation that has not completed."""
        await self._rotation.resume(arguments.job_id)
        return await self._status()

    @command("admin", effect="destructive", returns=_STATUS)
    async def retire_(self, arguments: Retire, call: Call) -> object:
        """Destroy a key that has no references and is past its `retireAfter`."""
        await self._rotation.retire(arguments.expected_revision, arguments.target, arguments.key_id)
        return await self._status()

    @command(
        "admin",
        effect="read",
        returns="{version, instanceId, exportedAt, keyring, storeTokenKeyring, oauthKey}",
    )
    async def backup(self, arguments: NoArguments, call: Call) -> object:
        """Export the keys in the clear. With the database, they reveal every secret."""
        audit.note(change=True)  # So that no flood of calls can push it out of the trail.
        return self._vault.backup()

    async def _status(self) -> object:
        keys = self._vault.keys  # First, so that a job never shows as completed beside older counts.
        references = await self._rotation.references()
        return {
            "instanceId": self._vault.instance_id,
            "revision": keys.revision,
            "encryption": _ring(keys.encryption, references, keys.retire_after),
            "signing": _ring(keys.signing, {}, keys.retire_after),
            "jobs": keys.jobs[::-1],
        } | ({"jobId": keys.open_job.id} if keys.open_job else {})


def _ring(ring: Material, references: Mapping[str, int], ends: Mapping[str, float]) -> object:
    keys = [
        {"keyId": id, "active": id == ring.active_key_id, "references": references.get(id, 0)}
        | ({"retireAfter": timestamp(ends[id])} if id in ends else {})
        for id in ring.keys
    ]
    return {"activeKeyId": ring.active_key_id, "keys": keys}
