"""Fetches the device's queued operations, runs each at most once, and reports how it ended."""

import sqlite3
from contextlib import suppress
from datetime import datetime
from typing import Any

from twisted.application.service import Service
from twisted.internet.defer import CancelledError, Deferred, TimeoutError, gatherResults
from twisted.internet.task import deferLater
from twisted.logger import Logger

from xwbridge.cli.device.gateway import Gateway
from xwbridge.cli.device.journal import Entry, Journal
from xwbridge.cli.device.offer import Offer
from xwbridge.cli.device.settings import DeviceSettings
from xwbridge.nodes.device.mailbox import shapes
from xwbridge.nodes.device.mailbox.shapes import MAX_PAYLOAD_BYTES, Assignment, Outcome
from xwbridge.nodes.device.mailbox.states import Ending
from xwbridge.tree.errors import ErrorBody, HtbpError, NotDispatched
from xwbridge.wire.waiting import Latch, spawn

#: How long a stopping device waits for what is running.
GRACE_SECONDS = 10

log = Logger()


class Drain(Service):
    def __init__(
        self, clock: Any, settings: DeviceSettings, gateway: Gateway, offer: Offer, journal: Journal
    ) -> None:
        self._clock, self._settings, self._gateway = clock, settings, gateway
        self._offer, self._journal = offer, journal
        self._jobs: dict[str, Latch[None]] = {}
        self._woken = Latch[None]()
        self._problem = ""

    def startService(self) -> None:
        super().startService()
        self._loop = spawn(self._drain_for_ever())

    def stopService(self) -> Deferred[Any]:
        super().stopService()
        self._loop.cancel()
        finishing = gatherResults([job.wait() for job in self._jobs.values()], consumeErrors=True)
        return finishing.addTimeout(GRACE_SECONDS, self._clock).addErrback(lambda _: None)

    def wake(self) -> None:
        """Look into the mailbox now."""
        self._woken.fire(None)

    async def _drain_for_ever(self) -> None:
        while True:
            with suppress(TimeoutError):
                await self._woken.wait().addTimeout(self._settings.poll_seconds, self._clock)
            self._woken = Latch()
            try:
                await self._drain()
                self._problem = ""
            except HtbpError as error:
                if error.message != self._problem:
                    log.warn("The mailbox is out of reach: {problem}", problem=error.message)
                self._problem = error.message

    async def _drain(self) -> None:
        for entry in list(self._journal.entries.values()):
            if entry.id not in self._jobs:
                await self._report(entry)
        # One claim at a time. A late answer to another could bring back what has run and been forgotten.
        while len(self._jobs) < self._settings.concurrency:
            asked = shapes.Claim(self._gateway.device_id)
            claimed = await self._gateway.mailbox("claim", asked, shapes.Claimed)
            if (operation := claimed.operation) is None:
                return self._forget_expired(claimed.server_now)
            if entry_before := self._journal.entries.get(operation.operation_id):
                entry_before.lease_id = operation.lease_id
                if entry_before.id not in self._jobs:
                    await self._report(entry_before)
            else:
                self._jobs[operation.operation_id] = Latch()
                spawn(self._work(operation, _seconds_between(claimed.server_now, operation.lease_until)))
        return None

    def _forget_expired(self, now: str) -> None:
        for entry in list(self._journal.entries.values()):
            if entry.expires_at < now and entry.id not in self._jobs:
                self._journal.forget(entry)

    async def _work(self, operation: Assignment, lease_seconds: float) -> None:
        entry = Entry(operation.operation_id, operation.expires_at, operation.lease_id)
        running = Deferred.fromCoroutine(self._run(entry, operation))
        renewing = spawn(self._renew(entry, running, lease_seconds))
        try:
            if (outcome := await running) is None:
                return self._journal.forget(entry)
            entry.outcome = outcome
            with suppress(sqlite3.Error):  # Should we crash now, its outcome is unknown, which is safe.
                await self._journal.save(entry)
            with suppress(HtbpError):  # The next look into the mailbox reports it.
                await self._report(entry)
        finally:
            renewing.cancel()
            self._jobs.pop(entry.id).fire(None)
            self.wake()

    async def _run(self, entry: Entry, operation: Assignment) -> Outcome | None:
        """None if it did not start and should be tried when its lease has lapsed."""
        try:
            if operation.cancel_requested_at:
                raise CancelledError
            await self._journal.save(entry)
            command = await self._offer.find(operation.path)
        except CancelledError:
            return _ending("rejected", "It was cancelled before it started")
        except sqlite3.Error as error:
            log.error("The journal cannot be written, so nothing queued can run: {error}", error=error)
            return None
        except HtbpError as error:
            return None if error.code == "unavailable" else Outcome("rejected", error=error.body)
        try:
            result = await self._offer.run(command, operation.arguments, operation.caller)
        except CancelledError:
            return _ending("result_unknown", "It was cancelled while it ran")
        except NotDispatched:
            return None
        except HtbpError as error:
            cut_off = error.code == "unavailable" and not error.retryable
            return Outcome("result_unknown" if cut_off else "failed", error=error.body)
        if len(result) > MAX_PAYLOAD_BYTES:
            return _ending("result_unknown", f"It ran, but its result is over {MAX_PAYLOAD_BYTES >> 10} KiB")
        return Outcome("succeeded", result)

    async def _renew(self, entry: Entry, running: Deferred[Any], lease_seconds: float) -> None:
        while True:
            await deferLater(self._clock, max(lease_seconds / 3, 0.1))
            with suppress(HtbpError):  # If the lease is lost, a later claim brings a new one.
                lease = shapes.OfLease(self._gateway.device_id, entry.id, entry.lease_id or "")
                if (await self._gateway.mailbox("renew", lease, shapes.Renewed)).cancel_requested_at:
                    running.cancel()
                    return

    async def _report(self, entry: Entry) -> None:
        ended = entry.outcome or _ending("result_unknown", "The device stopped while it ran")
        while lease_id := entry.lease_id:
            device = self._gateway.device_id
            done = shapes.Completion(device, entry.id, lease_id, ended.outcome, ended.result, ended.error)
            try:
                await self._gateway.mailbox("complete", done, object)
            except HtbpError as error:
                if error.code in ("unavailable", "internal"):
                    raise
                if entry.lease_id == lease_id:
                    entry.lease_id = None
            else:
                return self._journal.forget(entry)
        return None


def _ending(ending: Ending, why: str) -> Outcome:
    return Outcome(ending, error=ErrorBody("unavailable", why))


def _seconds_between(earlier: str, later: str) -> float:
    return (datetime.fromisoformat(later) - datetime.fromisoformat(earlier)).total_seconds()
