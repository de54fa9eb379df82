"""The tables, one module for each part. A change here needs a migration."""

from sqlalchemy import MetaData

metadata = MetaData()
