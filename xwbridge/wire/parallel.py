"""Doing the same thing for many items, a few at a time."""

from collections.abc import Awaitable, Callable, Iterable
from typing import TypeVar

from twisted.internet.defer import Deferred, FirstError, gatherResults

Item = TypeVar("Item")
T = TypeVar("T")


async def gather(work: Callable[[Item], Awaitable[T]], items: Iterable[Item], width: int) -> list[T]:
    """The results in the order of `items`. The first failure cancels the rest and is raised."""
    waiting = list(enumerate(items))[::-1]
    results: dict[int, T] = {}

    async def lane() -> None:
        while waiting:
            index, item = waiting.pop()
            results[index] = await work(item)

    lanes = [Deferred.fromCoroutine(lane()) for _ in range(min(width, len(waiting)))]
    try:
        await gatherResults(lanes, consumeErrors=True)
    except FirstError as error:
        waiting.clear()
        for other in lanes:
            other.cancel()
        error.subFailure.raiseException()
    return [results[index] for index in range(len(results))]
