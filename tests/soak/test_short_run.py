"""Keeps `make soak` working. A few seconds are too few to judge flatness."""

import pytest

from tests.soak import soak, vitals


@pytest.mark.slow
def test_a_short_soak_loses_nothing(tmp_path):
    counts, medians = soak(tmp_path, 10, seed=1, step_pause=0.01, fault_pause=0.5)
    assert counts.keys() >= {"take_turn", "call_tool"}
    assert any(name.startswith("kill_") for name in counts)
    assert all(min(quarters) > 0 for quarters in medians.values())


def test_a_steady_rise_is_not_flat_but_warming_up_and_spikes_are():
    samples = [
        {"memory_mib": min(n, 25) * 4, "descriptors": n // 2, "processes": 4 + 50 * (n == 90), "threads": 9}
        for n in range(100)
    ]
    assert vitals.rising(vitals.by_quarter(samples)) == ["descriptors"]
