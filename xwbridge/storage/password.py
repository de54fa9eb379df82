"""The password of the daemon's role on PostgreSQL. All of it blocks, and needs psycopg."""

from typing import Any

from psycopg import sql
from psycopg.conninfo import conninfo_to_dict, make_conninfo

from xwbridge.storage.direct import Unusable, transaction


def with_password(url: str, password: str) -> str:
    return make_conninfo(url, password=password)


def describe(url: str) -> dict[str, object]:
    """What may be shown of a URL."""
    parts = {name: str(value) for name, value in conninfo_to_dict(url).items()}
    port = parts.get("port", "").partition(",")[0] or 5432
    user = parts.get("user", "")
    return {"host": parts.get("host", ""), "port": int(port), "name": parts.get("dbname", user), "user": user}


def works(url: str) -> bool:
    try:
        with transaction(url):
            return True
    except Unusable:
        return False


def identify(url: str) -> tuple[str, object]:
    """The role that this URL logs in as, and what tells its server from any other."""
    with transaction(url) as connection:
        role, started = connection.exec_driver_sql("SELECT session_user, pg_postmaster_start_time()").one()
        return role, started


def set_password(url: str, role: str, password: str) -> None:
    with transaction(url) as connection:
        driver: Any = connection.connection.driver_connection
        # Hashed here, so that the server's statement log never holds it.
        hashed = driver.pgconn.encrypt_password(password.encode(), role.encode()).decode()
        driver.execute(sql.SQL("ALTER ROLE {} PASSWORD {}").format(sql.Identifier(role), sql.Literal(hashed)))
