"""Schema changes, run by Alembic. Each is `versions/NNNN_name.py`, and its revision is that number."""

from importlib import import_module
from pathlib import Path
from pkgutil import iter_modules

from sqlalchemy import Column, Connection, MetaData, String, Table, inspect, select

from xwbridge.storage import schema

_HERE = Path(__file__).parent

#: Alembic's own table.
version = Table("alembic_version", MetaData(), Column("version_num", String(32), primary_key=True))


class TooNew(Exception):
    """A later release has changed the schema."""


def upgrade(connection: Connection, target: str = "head") -> None:
    known = sorted(path.name[:4] for path in _HERE.glob("versions/[0-9]*.py"))
    current = connection.scalar(select(version)) if inspect(connection).has_table(version.name) else None
    if current is not None and current not in known:
        raise TooNew(
            f"written by a newer release of xwbridge (schema {current}); upgrade xwbridge to open it"
        )
    if current is None and target == "head":
        _create(connection, known[-1])
    elif current != known[-1]:
        _migrate(connection, target)


def _create(connection: Connection, revision: str) -> None:
    for module in iter_modules(schema.__path__):
        import_module(f"{schema.__name__}.{module.name}")
    schema.metadata.create_all(connection, checkfirst=False)
    version.create(connection)
    connection.execute(version.insert().values(version_num=revision))


def _migrate(connection: Connection, target: str) -> None:
    # Imported here, since that takes 10 MiB and longer than the rest of a usual start.
    from alembic import command
    from alembic.config import Config

    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(_HERE).replace("%", "%%"))
    command.upgrade(config, target)
