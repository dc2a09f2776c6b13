import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from pointflow.training.sampling import Sampler, prefetched


@given(st.integers(1, 60), st.integers(1, 20), st.integers(0, 3))
def test_an_epoch_sees_every_sample_in_full_steps(count, batch, epoch):
    sampler = Sampler(10 * np.arange(count), batch, seed=0)
    first = epoch * sampler.steps_per_epoch
    steps = [sampler.step_samples(first + step) for step in range(sampler.steps_per_epoch)]
    assert all(len(set(step)) == min(batch, count) for step in steps)
    assert set(np.concatenate(steps)) == set(range(0, 10 * count, 10))
    assert sum(map(len, steps)) < count + batch


def test_randomness_is_a_function_of_seed_epoch_and_sample():
    def draw(seed, step, mates):
        return Sampler(np.arange(40), 10, seed).randoms(step, np.array(mates))[-1].random()

    assert draw(0, step=0, mates=[7]) == draw(0, step=3, mates=[1, 2, 7])
    assert len({draw(0, 0, [7]), draw(1, 0, [7]), draw(0, 4, [7]), draw(0, 0, [8])}) == 4


def test_order_changes_with_epoch_and_seed():
    orders = [
        Sampler(np.arange(40), 40, seed).step_samples(step) for seed in (0, 1) for step in (0, 1)
    ]
    assert len({tuple(order) for order in orders}) == 4


def test_prefetching_keeps_order():
    assert list(prefetched(str, range(3))) == ["0", "1", "2"]
    assert list(prefetched(str, [])) == []
