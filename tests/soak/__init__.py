"""A light mixed load on one daemon, while agents, upstreams, devices and clients die at random."""

import itertools
import random
import signal
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

from tests.soak import vitals
from tests.soak.clients import Clients
from tests.soak.world import World

CLIENTS, SAMPLES = 4, 120


def soak(directory, seconds, seed, *, step_pause=0.5, fault_pause=20):
    """How often each step and fault happened, and the vitals by quarter.

    Fails on a wrong answer, an unhandled failure in a log, or the loss of something acknowledged.
    """
    over, samples, faults = threading.Event(), [], Counter()

    def repeat(action, pause):
        try:
            while not over.wait(pause):
                action()
        finally:
            over.set()

    with World(directory) as world:
        world.start()
        clients = [Clients(world, random.Random(f"{seed} {n}"), f"client{n}") for n in range(CLIENTS)]
        due = itertools.cycle(random.Random(seed).sample(world.faults, len(world.faults)))

        def strike():
            fault = next(due)
            faults[fault.__name__] += 1
            fault()

        def take_sample():
            samples.append(vitals.sample(world.daemon.process.pid))

        loops = [(strike, fault_pause), (take_sample, seconds / SAMPLES)]
        loops += [(each.step, step_pause) for each in clients]
        with ThreadPoolExecutor(len(loops)) as pool:
            running = [pool.submit(repeat, *loop) for loop in loops]
            try:
                over.wait(seconds)
            finally:
                over.set()
        for loop in running:
            loop.result()
        world.daemon.restart(signal.SIGKILL)  # What is checked now was on disk.
        for each in clients:
            each.check_nothing_was_lost()
    return sum((each.counts for each in clients), faults), vitals.by_quarter(samples)
