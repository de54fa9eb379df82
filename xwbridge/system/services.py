"""Trying out the PostgreSQL or Redis that a caller offers."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Annotated, Any

from msgspec import Meta
from twisted.internet.task import deferLater

from xwbridge.config import ConfigError
from xwbridge.storage.cluster.replica import open_bell
from xwbridge.storage.direct import Unusable
from xwbridge.tree.errors import invalid

DatabaseUrl = Annotated[str, Meta(pattern=r"^postgres(ql)?://[!-~]*$", max_length=4096)]
RedisUrl = Annotated[str, Meta(pattern=r"^rediss?://[!-~]*$", max_length=4096)]

REDIS_SECONDS = 5


@contextmanager
def blaming(argument: str) -> Iterator[None]:
    try:
        yield
    except (Unusable, ConfigError) as error:
        raise invalid(f"Bad `{argument}`: {error}") from None


async def try_redis(reactor: Any, url: str, database_url: str) -> None:
    if not database_url:
        raise invalid("Redis carries news between replicas, which need PostgreSQL first")
    with blaming("redisUrl"):
        bell = open_bell(reactor, url)
    bell.start(lambda sender: None)
    try:
        deadline = reactor.seconds() + REDIS_SECONDS
        while reactor.seconds() < deadline:
            await deferLater(reactor, 0.05)
            with suppress(Exception):  # Not connected yet, or refused: its library has many ways to say so.
                await bell.probe()
                return
    finally:
        await bell.stop()
    raise invalid(f"Bad `redisUrl`: no Redis took the connection and its password in {REDIS_SECONDS} s")
