from hypothesis import given
from hypothesis import strategies as st

from xwbridge.wire.rations import Exhausted, Ration


@given(st.lists(st.tuples(st.sampled_from("abcd"), st.integers(0, 8)) | st.integers(0, 9), min_size=20))
def test_something_is_refused_exactly_when_it_would_pass_a_limit(steps):
    ration, held = Ration("things", count=3, size=10), []
    for step in steps:
        if isinstance(step, int):
            if held:
                ration.give_back(*held.pop(step % len(held)))
            continue
        every = [size for _, size in (*held, step)]
        own = [size for owner, size in (*held, step) if owner == step[0]]
        fits = len(own) <= 3 and sum(own) <= 10 and len(every) <= 6 and sum(every) <= 20
        try:
            ration.take(*step)
        except Exhausted:
            assert not fits
        else:
            assert fits
            held.append(step)
