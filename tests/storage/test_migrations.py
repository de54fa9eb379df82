import importlib
import pkgutil

from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from xwbridge.storage import schema
from xwbridge.storage.database import Database


def test_the_migrations_build_the_schema_that_the_queries_use(tmp_path):
    for module in pkgutil.iter_modules(schema.__path__):
        importlib.import_module(f"{schema.__name__}.{module.name}")
    database = Database(None, tmp_path)
    differences = database.at_start(
        lambda c: compare_metadata(MigrationContext.configure(c), schema.metadata)
    )
    database.close()
    assert differences == []
