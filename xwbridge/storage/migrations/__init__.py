"""Schema changes, run by Alembic. Each is `versions/NNNN_name.py`, and its revision is that number."""

from pathlib import Path

from sqlalchemy import Connection, inspect, text

_HERE = Path(__file__).parent


class TooNew(Exception):
    """A later release has changed the schema."""


def upgrade(connection: Connection, target: str = "head") -> None:
    known = sorted(path.name[:4] for path in _HERE.glob("versions/[0-9]*.py"))
    current = None
    if inspect(connection).has_table("alembic_version"):
        current = connection.scalar(text("SELECT version_num FROM alembic_version"))
    if current is not None and current not in known:
        raise TooNew(
            f"written by a newer release of xwbridge (schema {current}); upgrade xwbridge to open it"
        )
    if current != known[-1]:
        # Imported here because that takes longer than the rest of a usual start.
        from alembic import command
        from alembic.config import Config

        config = Config(attributes={"connection": connection})
        config.set_main_option("script_location", str(_HERE).replace("%", "%%"))
        command.upgrade(config, target)
