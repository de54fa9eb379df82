"""Search cursors behind a load balancer."""

from itertools import cycle

import pytest

from tests.support.federation import link, mount_tools, pages_of, paths_of
from tests.support.htbp import Client, allow, error_of

pytestmark = pytest.mark.programs


@pytest.fixture(scope="module")
def pair(replicas):
    return [Client(daemon) for daemon in replicas]


def pages_in_turn(pair, query, **options):
    turns = cycle(pair)
    pages = [next(turns).search(query, **options)]
    while "cursor" in pages[-1]:
        pages.append(next(turns).search(query, cursor=pages[-1]["cursor"], **options))
    return pages


@pytest.mark.parametrize(("federation", "count"), [("local", 4), ("recursive", 8)])
def test_a_cursor_works_on_any_replica_and_only_for_its_key(pair, admin, upstream, federation, count):
    first, second = pair
    first.post("system/federation/add", {"host": "127.0.0.1"})
    for client in (first, admin):
        mount_tools(client, "herd", upstream, **{f"tool{n}": "Counts zebras" for n in range(4)})
    link(first, "eu", admin)
    options = {"federation": federation, "limit": 1}
    pages = pages_in_turn(pair, "zebras", **options)
    assert len({path for page in pages for path in paths_of(page)}) == count
    assert list(map(paths_of, pages)) == list(map(paths_of, pages_of(second, "zebras", **options)))
    stolen = {"query": "zebras", "opts": options | {"cursor": pages[0]["cursor"]}}
    assert error_of(second.mint(allow("**")).post("~search", stolen)) == (400, "invalid_argument")
