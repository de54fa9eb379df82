"""Work on stored state, with much stored beside the same with little, on SQLite and on PostgreSQL."""

from collections.abc import AsyncIterator, Awaitable, Callable

from bench import seeding
from bench.clients import sockets_to, stream_turn
from bench.groups.devices import connect_device
from bench.harness import CPU, Api, Row, Run, Work, adapter_at, api_at, cpu_us, spread, upstream
from bench.relay_load import Driver
from bench.tool_load import VERBS, http_tool
from tests.support.cluster import shared_services
from tests.support.daemon import APP_KEY, Daemon
from tests.support.federation import link
from tests.support.htbp import Client
from tests.support.postgres import Postgres
from tests.support.processes import children

TEXT = "x" * 1024
OPERATIONS = 100
TARGET = 2

#: Gives a workload's name and its cost.
Costs = AsyncIterator[tuple[str, float]]


class Stack:
    """A daemon and its database. Each method fills it up to a size, and measures there."""

    def __init__(self, daemon: Daemon, servers: Callable[[], list[int]]) -> None:
        self.daemon, self._servers = daemon, servers

    def cost(self, work: Work, count: int = OPERATIONS) -> Awaitable[float]:
        return cpu_us([self.daemon.process.pid, *self._servers()], spread(work, count, clients=4))

    async def history(self, api: Api, size: int) -> Costs:
        session = {"sessionId": f"of{size}"}
        async with sockets_to(self.daemon.port, 1) as [socket]:
            await stream_turn(socket, 1, **session)
        with seeding.stopped(self.daemon) as database:
            seeding.lengthen(database, session["sessionId"], size)
            seeding.multiply(database, session["sessionId"], size)

        async def attach(missed: int) -> None:
            async with (driver := Driver(self.daemon.port, APP_KEY)).open() as socket:
                frames = await driver.call(socket, "session.attach", session | {"afterSeq": size - missed})
            assert len(frames) == missed + 1

        async def page(number: int) -> None:
            assert len((await app.rpc("/acp/rpc", "session.list", {"limit": 50}))["items"]) == 50

        async with api_at(self.daemon.port, APP_KEY) as app:
            await spread(page, OPERATIONS)  # Until the work of the start is over.
            yield "session_list", await self.cost(page)
        yield "replay_tail", await self.cost(lambda _: attach(10))
        yield "replay_update", await self.cost(lambda _: attach(size), max(1, 10_000 // size)) / size

    async def context(self, api: Api, size: int) -> Costs:
        Client(self.daemon).mount(node := f"docs{size}", "context", provider="storage")

        async def write(number: int) -> None:
            entry = {"path": f"n{number % size}.txt", "entry": {"content": TEXT, "contentType": "text/plain"}}
            assert (await api.post(f"/{node}/write", entry))["size"] == len(TEXT)

        async def get(number: int) -> None:
            assert (await api.post(f"/{node}/get", {"path": f"n{number % size}.txt"}))["content"] == TEXT

        async def page(number: int) -> None:
            assert len((await api.post(f"/{node}/list", {"path": "", "opts": {"limit": 20}}))["items"]) == 20

        await spread(write, size)
        for name, work in ("context_write", write), ("context_get", get), ("context_list", page):
            yield name, await self.cost(work)

    async def store(self, api: Api, size: int) -> Costs:
        uris = []

        async def put(number: int) -> None:
            grant = await api.post("/system/store/create_upload", {"contentType": "a/b", "size": len(TEXT)})
            path = grant["url"].removeprefix(self.daemon.url)
            async with api.session.put(
                path, data=TEXT, headers=grant["headers"] | {"Content-Type": "a/b"}
            ) as reply:
                uris.append((await reply.json())["uri"])

        async def get(number: int) -> None:
            where = await api.post("/system/store/read", {"uri": uris[number % size]})
            async with api.session.get(where["$ref"].removeprefix(self.daemon.url)) as reply:
                assert await reply.text() == TEXT

        async def page(number: int) -> None:
            assert len((await api.post("/system/store/list", {"opts": {"limit": 20}}))["items"]) == 20

        await spread(put, size)
        for name, work in ("store_list", page), ("store_get", get), ("store_put", put):
            yield name, await self.cost(work)

    async def mailbox(self, api: Api, size: int) -> Costs:
        device = {"deviceId": f"d{size}"}
        await (await connect_device(api, device["deviceId"])).close()

        async def enqueue(number: int) -> None:
            await api.post(f"/device/d{size}/jobs/echo", {"~delivery": "mailbox", "n": number})

        async def deliver(number: int) -> None:
            await enqueue(number)
            operation = (await api.post("/~device/mailbox/claim", device))["operation"]
            lease = {name: operation[name] for name in ("operationId", "leaseId")}
            await api.post(
                "/~device/mailbox/complete", device | lease | {"outcome": "succeeded", "result": 1}
            )

        await spread(enqueue, size)
        yield "mailbox_delivery", await self.cost(deliver)

    async def federation(self, api: Api, size: int) -> Costs:
        async def search(number: int) -> None:
            query = {"query": f"{VERBS[number % 10]} n{number}x", "opts": {"federation": "recursive"}}
            page = await api.post("/~search", query)
            assert page["items"], page
            assert not page.get("partial"), page

        with Daemon(self.daemon.directory / "remote") as remote:
            parent, child = Client(self.daemon), Client(remote)
            tools = [http_tool(f"{verb}_{number}", verb, "/") for verb in VERBS for number in range(10)]
            child.mount("web", "http", endpoint=remote.url, tools=tools)
            parent.call("system/federation/add", host="127.0.0.1")
            for number in range(size):
                link(parent, f"remote{number}", child)
            hits = parent.search("merge", federation="recursive", limit=100)["items"]
            assert len({hit["source"]["path"] for hit in hits}) == size
            yield "federated_search", await self.cost(search, 40) / size


#: How to fill and measure, what a size counts, the two sizes, and the workloads that come of it.
_PARTS = [
    (Stack.history, "sessions and updates", (100, 100_000), ["session_list", "replay_tail", "replay_update"]),
    (Stack.context, "entries", (20, 2000), ["context_write", "context_get", "context_list"]),
    (Stack.store, "objects", (20, 1000), ["store_list", "store_get", "store_put"]),
    (Stack.mailbox, "waiting", (9, 900), ["mailbox_delivery"]),
    (Stack.federation, "remotes", (1, 10), ["federated_search"]),
]
WORKLOADS = [name for *_, names in _PARTS for name in names]


async def on_stack(run: Run, stack: Stack, database: str) -> AsyncIterator[Row]:
    for part, what, sizes, names in _PARTS:
        if run.wants(*names):
            small, large = run.sizes(*sizes)
            async with api_at(stack.daemon.port) as api:
                costs = {
                    size: {name: cost async for name, cost in part(stack, api, size)}
                    for size in sorted({small, large})
                }
            for name in names:
                size, others = f"{large:,} {what}, {database}", {f"with {small}": costs[small][name]}
                yield Row(name, size, costs[large][name], CPU, others, TARGET)


async def measure(run: Run) -> AsyncIterator[Row]:
    with upstream("relay_load") as port, Postgres(fsync=True) as postgres:
        with Daemon(run.directory / "sqlite", providers=adapter_at(port)) as daemon:
            async for row in on_stack(run, Stack(daemon, list), "SQLite"):
                yield row
        env, settings = shared_services(postgres)
        with Daemon(run.directory / "postgres", env, providers=adapter_at(port), **settings) as daemon:
            async for row in on_stack(
                run, Stack(daemon, lambda: children(postgres.process.pid)), "PostgreSQL"
            ):
                yield row
