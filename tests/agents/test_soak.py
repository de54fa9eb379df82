"""Two hundred sessions, while connections drop and agents and the daemon are killed at random."""

import contextlib
import http.client
import json
import os
import random
import signal
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest
from websockets.exceptions import WebSocketException

from tests.support import processes, scripted_agent
from tests.support.app import STREAMING, App

SEED, SESSIONS, TURNS, CLIENTS = 20270101, 200, 2, 24
LOST = (OSError, http.client.HTTPException, WebSocketException, StopIteration, json.JSONDecodeError)
WHOLE = "".join(f"w{number} " for number in range(12))


def finish(thread, name, chance):
    """Send a turn until its result arrives, dropping the connection now and then."""
    updates = {}
    deadline = time.monotonic() + 120
    while time.monotonic() < deadline:
        exchange = None
        try:
            exchange = thread.send(f"{name}\nSTREAM 12 15", clientRequestId=name)
            if chance.random() < 0.3:
                exchange.until("status")
                exchange.close()
                raise ConnectionAbortedError
            return exchange.result, updates
        except LOST:
            time.sleep(0.1)
        finally:
            for update in exchange.seen if exchange else ():
                assert updates.setdefault(update["seq"], update) == update, "a seq was used twice"
    raise AssertionError(f"{name} never ended")


def converse(daemon, number):
    chance = random.Random(SEED + number)
    thread = App(daemon, chance.choice(STREAMING)).thread("agent", f"session-{number}")
    return thread, [finish(thread, f"turn-{number}-{turn}", chance) for turn in range(TURNS)]


def wreak_havoc(daemon, progress, done):
    """Paced by the work done, so that a slow machine meets the same faults."""
    chance = random.Random(SEED)
    for fault, after in enumerate(sorted(chance.sample(range(5, SESSIONS - 30), 9))):
        while len(progress) < after:
            if done.wait(0.02):
                return
        if fault % 3 == 1:
            daemon.restart(signal.SIGKILL)
        elif agents := processes.agents_of(daemon):
            with contextlib.suppress(ProcessLookupError):
                os.kill(chance.choice(agents), signal.SIGKILL)


@pytest.mark.slow
def test_no_acknowledged_turn_is_lost_doubled_or_left_running(start_daemon, tmp_path):
    daemon = start_daemon(providers={"agent": scripted_agent.settings(tmp_path, "--name", "gemini")})
    finished, done = [], threading.Event()
    with ThreadPoolExecutor(CLIENTS + 1) as pool:
        havoc = pool.submit(wreak_havoc, daemon, finished, done)
        try:
            list(pool.map(lambda number: finished.append(converse(daemon, number)), range(SESSIONS)))
        finally:
            done.set()
        havoc.result()

    outcomes = Counter()
    for thread, turns in finished:
        session = thread.call("session.get")
        assert (session["status"], session["turnCount"]) == ("idle", TURNS)
        for (result, updates), stored in zip(turns, session["turns"], strict=True):
            text = "".join(update.get("delta", "") for _, update in sorted(updates.items()))
            assert result.items() <= stored.items()
            assert result["output"].startswith(text)
            assert text == WHOLE if result["success"] else WHOLE.startswith(text)
            outcomes[result["status"]] += 1
    prompts = [
        f["params"]["prompt"][0]["text"]
        for f in scripted_agent.received(tmp_path)
        if "prompt" in f.get("params", {})
    ]
    assert set(Counter(prompt.splitlines()[-2] for prompt in prompts).values()) == {1}
    assert outcomes["completed"] > SESSIONS
    assert outcomes["interrupted"] > 0
