"""Notes that an admin pins to a path. Its help shows them."""

from xwbridge.storage.database import Database
from xwbridge.storage.records import Records
from xwbridge.storage.schema import records
from xwbridge.tree.registry import Registry
from xwbridge.wire.shapes import Shape


class Note(Shape, frozen=True):
    path: str
    text: str
    updated_at: str
    updated_by: str


class Notes(Records[Note]):
    """By path."""

    def __init__(self, database: Database, registry: Registry) -> None:
        super().__init__(database, records.notes, Note, lambda path, old, new: registry.announce(path))
