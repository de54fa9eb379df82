from contextlib import closing

from xwbridge.access.vault import Vault
from xwbridge.storage.database import Database


def open_vault(clock, directory):
    """Good for sealing and encrypting. Its database is closed, so its keys cannot change."""
    with closing(Database(clock, directory)) as database:
        return Vault(clock, database, directory)
