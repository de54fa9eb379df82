"""A caller, as one replica describes it to another. The first has checked the key."""

from msgspec import Struct

from xwbridge.access.keys import Key
from xwbridge.access.scopes import Scope, Scopes
from xwbridge.observe import audit


class Visitor(Struct):
    key_id: str
    owner: str
    scopes: tuple[Scope, ...]
    base_url: str
    request_id: str
    via: str

    @classmethod
    def of(cls, key: Key, base_url: str) -> "Visitor":
        """For the request that is being served."""
        entry = audit.current.get() or audit.Entry("", "")
        return cls(key.id, key.owner, key.scopes.listed, base_url, entry.request_id, entry.via)

    def key(self) -> Key:
        return Key(self.key_id, self.owner, Scopes(self.scopes))
