"""A real daemon and a real device, each killed at random while a thousand operations pass between them."""

import random
import signal
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from http.client import HTTPException

import pytest

from tests.support import eventually
from tests.support.devices import RealDevice
from tests.support.htbp import Client
from tests.support.mcp import HERE

OPERATIONS, KILLS_OF_EACH, CONCURRENCY = 1000, 4, 4


def enqueue_until_accepted(admin, number):
    body, once = {"~delivery": "mailbox", "text": str(number)}, {"x-tb-idempotency-key": f"n{number}"}
    while True:
        with suppress(OSError, HTTPException):
            reply = admin.post("device/pi/mcp/tally/note", body, **once)
            assert reply.status == 202, reply.text
            return reply.json["operationId"]
        time.sleep(0.1)


def states_of(admin, **opts):
    page = admin.call("~device/operations/list", deviceId="pi", opts={"limit": 200, **opts})
    rest = states_of(admin, **{**opts, "cursor": page["cursor"]}) if "cursor" in page else {}
    return {item["operationId"]: item["state"] for item in page["items"]} | rest


@pytest.mark.slow
@pytest.mark.timeout(400)
def test_no_operation_is_lost_and_none_runs_twice(start_daemon, tmp_path):
    daemon, chance, tally = start_daemon(devices={"lease_seconds": 2}), random.Random(5), tmp_path / "tally"
    admin, servers = (
        Client(daemon),
        {"tally": {"command": [sys.executable, "-S", HERE / "tally_server.py", tally]}},
    )
    tally.touch()
    with (
        RealDevice(admin, tmp_path / "device", "pi", mcp_servers=servers, concurrency=CONCURRENCY) as device,
        ThreadPoolExecutor(2) as callers,
    ):
        accepted = [callers.submit(enqueue_until_accepted, admin, number) for number in range(OPERATIONS)]
        victims = chance.sample([daemon, device] * KILLS_OF_EACH, 2 * KILLS_OF_EACH)
        for victim, moment in zip(victims, sorted(chance.sample(range(900), len(victims))), strict=True):
            eventually(lambda moment=moment: tally.read_text().count("\n") >= moment, 120)
            victim.stop(signal.SIGKILL)
            victim.start()
        ids = [future.result() for future in accepted]
        eventually(lambda: tally.read_text().count("\n") > 900, 120)
        eventually(lambda: time.sleep(0.3) or not states_of(admin, states=["queued", "claimed"]), 120)
    states, runs = states_of(admin), Counter(map(int, tally.read_text().split()))
    assert (states.keys(), len(states)) == (set(ids), OPERATIONS)
    assert max(runs.values()) == 1
    unknown = [id for id, state in states.items() if state == "result_unknown"]
    assert len(unknown) <= KILLS_OF_EACH * CONCURRENCY
    assert all((states[id], runs[n]) == ("succeeded", 1) for n, id in enumerate(ids) if id not in unknown)
