"""Whether the upstreams answer. All who ask share each probe, and its finding for a while."""

from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

from attrs import Factory, define
from twisted.internet.defer import Deferred, DeferredSemaphore, TimeoutError, gatherResults
from twisted.logger import Logger

from xwbridge.tree.errors import HtbpError
from xwbridge.tree.mount import FETCH_SECONDS, Mount
from xwbridge.wire.waiting import Latch, spawn

ANSWER_SECONDS = 5
PROBES_AT_ONCE = 16
#: Longer than any probe's own deadline, which has the better reason.
PROBE_SECONDS = FETCH_SECONDS + 1

log = Logger()


@define
class _Finding:
    problem: Latch[str] = Factory(Latch)
    at: float = 0


class UpstreamHealth:
    def __init__(self, clock: Any) -> None:
        self._clock = clock
        self._slots = DeferredSemaphore(PROBES_AT_ONCE)
        self._findings: WeakKeyDictionary[Mount, _Finding] = WeakKeyDictionary()

    async def problems(self, mounts: Sequence[Mount], max_age: float) -> dict[Mount, str | None]:
        """For each that has an upstream: what is wrong, "" if nothing is, or None until that is known."""
        latches = {mount: self._find(mount, probe, max_age) for mount in mounts if (probe := _probe(mount))}
        waits = gatherResults([latch.wait() for latch in latches.values()], consumeErrors=True)
        timer = self._clock.callLater(ANSWER_SECONDS, waits.cancel)
        await waits.addBoth(lambda _: timer.active() and timer.cancel())
        return {mount: latch.value if latch.fired else None for mount, latch in latches.items()}

    def _find(self, mount: Mount, probe: Callable[[], Awaitable[object]], max_age: float) -> Latch[str]:
        finding = self._findings.get(mount)
        if finding is None or (finding.problem.fired and self._clock.seconds() - finding.at >= max_age):
            finding = self._findings[mount] = _Finding()
            spawn(self._fill(finding, mount, probe))
        return finding.problem

    async def _fill(self, finding: _Finding, mount: Mount, probe: Callable[[], Awaitable[object]]) -> None:
        async def run() -> None:
            if not mount.closed.fired:
                await probe()

        problem = ""
        try:
            async with self._slots:
                await Deferred.fromCoroutine(run()).addTimeout(PROBE_SECONDS, self._clock)
        except HtbpError as error:
            problem = error.message
        except TimeoutError:
            problem = f"The upstream did not answer within {PROBE_SECONDS} s"
        except Exception:
            log.failure("Probing {path} failed", path=mount.path)
            problem = "The probe failed; the bridge's log has the details"
        finding.at = self._clock.seconds()
        finding.problem.fire(problem)


def _probe(mount: Mount) -> Callable[[], Awaitable[object]] | None:
    if mount.handler.has_probe:
        return mount.handler.probe
    return partial(mount.current, refresh=True) if mount.handler.commands() is None else None
