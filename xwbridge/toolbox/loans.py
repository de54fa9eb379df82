"""The keys that agents hold now. They are in memory only, and no other replica knows them."""

import hashlib
from itertools import count
from random import getrandbits

from twisted.internet.defer import Deferred

from xwbridge.access.keys import Key, Keyring
from xwbridge.access.scopes import Scopes
from xwbridge.agents.tools import SERVER_PREFIX
from xwbridge.toolbox.loan import AgentKey, Loan
from xwbridge.wire.waiting import Latch

#: With a tool's name and Hermes's prefix, a server's may be nine letters long.
_NAME_BITS = 24


class Loans:
    """An `Authority` that knows these keys alone."""

    def __init__(self, keyring: Keyring) -> None:
        self._keyring = keyring
        self._by_digest: dict[bytes, Loan] = {}
        self._by_name: dict[str, Loan] = {}
        self._numbers = count(getrandbits(_NAME_BITS))

    @property
    def confirmed(self) -> bool:
        return self._keyring.confirmed

    def confirm(self) -> Deferred[None]:
        return self._keyring.confirm()

    def authenticate(self, secret: bytes) -> Key | None:
        if (loan := self._by_digest.get(hashlib.sha256(secret).digest())) is None:
            return None
        loan.was_reached = True
        return loan.key

    def when_changed(self, key: Key) -> Latch[None]:
        return key.loan.revoked if isinstance(key, AgentKey) else self._keyring.when_changed(key)

    def caller(self, name: str) -> Key | None:
        """The key that a `Request` names, if it still stands."""
        return loan.key if (loan := self._by_name.get(name)) else self._keyring.live(name)

    def new_name(self) -> str:
        return f"{SERVER_PREFIX}{next(self._numbers) % (1 << _NAME_BITS):06x}"

    def lend(self, url: str, caller: Key, scopes: Scopes, session_key: int) -> Loan:
        name = self.new_name()
        loan, ended = Loan(name, url, caller, scopes, session_key), self.when_changed(caller)
        digest = hashlib.sha256(loan.secret.encode()).digest()
        self._by_digest[digest] = self._by_name[name] = loan

        def forget(_: None) -> None:
            ended.ignore(loan.revoke)
            del self._by_digest[digest], self._by_name[name]

        loan.revoked.listen(forget)
        ended.listen(loan.revoke)
        return loan
