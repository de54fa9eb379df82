"""A lock that any number may wait for."""

from twisted.internet.defer import DeferredLock


class Lock(DeferredLock):
    """Twisted's runs each next holder inside the last one's `release`.

    So a hundred or so that finish without waiting overflow the stack, and leave it locked for good.
    """

    _releases = 0

    def release(self) -> None:
        self._releases += 1
        if self._releases == 1:
            while self._releases:
                super().release()
                self._releases -= 1
