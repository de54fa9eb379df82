"""`system/keys` on a real database and a `Clock`."""

import json
from collections import Counter

import pytest
from msgspec import Raw
from twisted.internet.defer import Deferred
from twisted.internet.task import Clock

from tests.support.tree import InlineDatabase, Parts
from xwbridge.access.keys import Key
from xwbridge.access.secrets import Secrets
from xwbridge.access.vault import Vault, restore
from xwbridge.nodes.device.mailbox import shapes
from xwbridge.nodes.device.mailbox.mailbox import Letter, Mailbox
from xwbridge.nodes.device.mailbox.sealed import BATCH, SealedOperations
from xwbridge.storage.schema.devices import operations
from xwbridge.system.rings import RingCommands
from xwbridge.system.rotation import STRAGGLER_SECONDS, TOKEN_SECONDS, Rotation
from xwbridge.tree.commands import declared_commands
from xwbridge.tree.errors import HtbpError
from xwbridge.tree.node import DeviceMark

CALLER, DEVICE = Key("caller", "ann"), Key("device", "lab")


class Database(InlineDatabase):
    read = InlineDatabase.write


class Stalled:
    """Stands where the daemon is to crash."""

    async def references(self):
        return Counter()

    async def renew(self):
        await Deferred()


class Instance:
    begin, finish = Parts.begin, Parts.finish

    def __init__(self, directory):
        self.clock, self.directory = Clock(), directory
        self.database = Database(self.clock, directory)

    def start(self, *more_holders, replicated=False):
        self.vault = Vault(self.clock, self.database, self.directory)
        self.secrets = Secrets(self.clock, self.database, self.vault)
        self.mailbox = Mailbox(self.clock, self.database, self.vault, 60)
        sealed, stored = SealedOperations(self.database, self.vault.encryption), [self.secrets, *more_holders]
        self.rotation = Rotation(self.clock, self.vault, stored, sealed, replicated=replicated)
        self.commands = {c.name: c for c in declared_commands(RingCommands(self.vault, self.rotation))}
        self.rotation.startService()

    def restart(self, *more_holders, **options):
        self.rotation.stopService()
        self.start(*more_holders, **options)

    def call(self, name, **arguments):
        """The status, or the error's code."""
        raw = {key: Raw(json.dumps(value)) for key, value in arguments.items()}
        outcome = []
        running = Deferred.fromCoroutine(self.commands[name].run(raw, None))
        running.addErrback(lambda failure: failure.trap(HtbpError) and failure.value.code)
        running.addCallback(outcome.append)
        while not outcome:
            self.clock.advance(1)
        return outcome[0]

    def change(self, name, target="encryption", **arguments):
        return self.call(name, expectedRevision=self.vault.keys.revision, target=target, **arguments)

    def enqueue(self, number):
        arguments, mark = {"n": Raw(b"%d" % number)}, DeviceMark("lab", "lab")
        letter = Letter(mark, DEVICE.id, "lab/a/b", "a/b", arguments, CALLER, 1000, f"key-{number}")
        return self.finish(self.mailbox.enqueue(letter)).operation_id

    def claim(self):
        return self.finish(self.mailbox.claim(lambda key, path: None, DEVICE, shapes.Claim("lab"))).operation


@pytest.fixture
def instance(tmp_path):
    instance = Instance(tmp_path)
    instance.start()
    instance.secrets.set("a", "first")
    yield instance
    instance.database.close()


def references(status):
    return [key["references"] for key in status["encryption"]["keys"]]


def test_every_value_moves_to_the_new_key_and_outlives_the_old(instance):
    instance.secrets.set("oauth:mail", "grant")
    queued = [instance.enqueue(number) for number in range(BATCH + 1)]
    old, count = instance.vault.keys.encryption.active_key_id, 2 + 2 * len(queued)
    assert references(instance.call("status")) == [count]
    assert instance.change("retire", keyId=old) == "conflict"

    status = instance.change("rotate")
    [job] = status["jobs"]
    assert (references(status), job.status, job.changed) == ([0, count], "completed", count)
    assert instance.call("retire", expectedRevision=1, target="encryption", keyId=old) == "conflict"
    assert references(instance.change("retire", keyId=old)) == [count]
    assert instance.change("retire", keyId=old) == "not_found"

    instance.restart()
    assert (instance.secrets.get("a"), instance.secrets.get("oauth:mail")) == ("first", "grant")
    assert instance.enqueue(0) == queued[0]
    claimed = instance.claim()
    assert bytes(claimed.arguments["n"]) == b"%d" % queued.index(claimed.operation_id)


def test_a_rotation_that_was_cut_off_blocks_others_and_goes_on_at_the_next_start(instance):
    instance.enqueue(0)
    instance.restart(Stalled())
    old = instance.vault.keys.encryption.active_key_id
    status = instance.change("rotate")
    assert (references(status), status["jobId"]) == ([2, 1], status["jobs"][0].id)
    assert instance.change("rotate") == instance.change("retire", keyId=old) == "conflict"
    instance.secrets.set("b", "meanwhile")

    instance.restart()
    status = instance.call("status")
    assert (references(status), status["jobs"][0].status, "jobId" in status) == ([0, 4], "completed", False)
    assert instance.secrets.get("b") == "meanwhile"


def test_a_damaged_value_fails_the_job_by_name_until_it_is_gone(instance):
    id, old = instance.enqueue(0), instance.vault.keys.encryption.active_key_id
    instance.database.write(lambda c: c.execute(operations.update(), {"arguments": f"{old}.junk".encode()}))
    [job] = instance.change("rotate")["jobs"]
    assert (job.status, job.phase, id in job.error) == ("failed", "mailbox", True)
    instance.database.write(lambda connection: connection.execute(operations.delete()))
    assert instance.call("resume", jobId="other") == "not_found"
    [job] = instance.call("resume", jobId=job.id)["jobs"]
    assert (job.status, job.error) == ("completed", None)


def test_replicas_get_time_to_commit_under_the_old_key(instance):
    instance.restart(replicated=True)
    old = instance.change("rotate")["encryption"]["keys"][0]["keyId"]
    assert instance.change("retire", keyId=old) == "conflict"
    instance.clock.advance(STRAGGLER_SECONDS)
    assert references(instance.change("retire", keyId=old)) == [1]


def test_tokens_outlive_a_rotation_until_their_key_is_retired_or_revoked(instance):
    vault, first = instance.vault, instance.vault.seal("ref", "first")
    old = instance.change("rotate", "signing")["signing"]["keys"][0]["keyId"]
    second = vault.seal("ref", "second")
    instance.clock.advance(TOKEN_SECONDS)
    assert instance.change("retire", "signing", keyId=old) == "conflict"
    assert vault.unseal("ref", first, str) == "first"
    instance.clock.advance(STRAGGLER_SECONDS)
    instance.change("retire", "signing", keyId=old)
    assert [vault.unseal("ref", token, str) for token in (first, second)] == [None, "second"]
    assert len(instance.change("rotate", "signing", revokeExisting=True)["signing"]["keys"]) == 1
    assert vault.unseal("ref", second, str) is None


def test_a_backup_does_not_bring_back_a_revoked_key(instance):
    token, backup = instance.vault.seal("ref", "x"), instance.call("backup")
    instance.change("rotate", "signing", revokeExisting=True)
    (instance.directory / "root-key").unlink()
    restore(instance.database, instance.directory, backup)
    instance.restart()
    assert (instance.secrets.get("a"), instance.vault.unseal("ref", token, str)) == ("first", None)
