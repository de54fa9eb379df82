from xwbridge.storage.cluster.leases import Member, Silences


def dead_after(silences, beats):
    member = {"other": Member("other", "", b"", beats)}
    return bool(silences.observe(member, elapsed=1, lease=3))


def test_a_replica_is_dead_after_a_whole_lease_without_a_renewal():
    silences = Silences()
    assert [dead_after(silences, beats) for beats in (1, 1, 1, 2, 2, 2, 2)] == [False] * 6 + [True]


def test_the_count_starts_over_when_we_could_not_renew_ourselves():
    silences = Silences()
    assert not any(dead_after(silences, 1) for _ in range(3))
    silences.reset()
    assert [dead_after(silences, 1) for _ in range(4)] == [False, False, False, True]
