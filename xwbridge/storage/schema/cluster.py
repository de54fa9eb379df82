"""The replicas that are running, what each owns, and their news. The embedded daemon leaves these empty."""

from sqlalchemy import BigInteger, Column, ForeignKey, Index, LargeBinary, String, Table

from xwbridge.storage.schema import metadata

# A row is a lease.
replicas = Table(
    "replicas",
    metadata,
    Column("id", String, primary_key=True),
    Column("url", String, nullable=False),
    # For the passes that it shows when it dials another.
    Column("public_key", LargeBinary, nullable=False),
    # Rises with each renewal. The others time that by their own clocks.
    Column("beats", BigInteger, nullable=False),
    # How far it has applied the news.
    Column("position", BigInteger, nullable=False),
)

claims = Table(
    "claims",
    metadata,
    Column("name", String, primary_key=True),
    Column("replica", String, ForeignKey("replicas.id", ondelete="CASCADE"), nullable=False),
    Index("claims_by_replica", "replica"),
)

news = Table(
    "news",
    metadata,
    # In the order of the commits, with no gaps.
    Column("position", BigInteger, primary_key=True, autoincrement=False),
    # An announcement's topic, or a table with the id of its row that changed.
    Column("topic", String, nullable=False),
    Column("id", String),
)
