import pytest

from tests.support import run_python

# Leaves are counted and not compiled, since nothing is run.
STALLS = """
    import random, types
    import torch
    import conv_explorer as ce
    from conv_explorer.kernels.cache import on_compiling
    from conv_explorer.kernels.cpu.native import vectors

    def pretend(*_):
        on_compiling.get()()
        stalls.add(step)
        return types.SimpleNamespace(address=1)

    vectors.cached_cfunc, stalls, rng = pretend, set(), random.Random(0)
    layers = [(3, 24, 3, 2, 1), (24, 24, 3, 1, 24), (24, 96, 1, 1, 1), (96, 96, 5, 2, 96), (96, 64, 3, 1, 8)]
    for step in range(30):
        batch = rng.choice((8, 8, 3, 1)) if step else 8
        sizes = [rng.randrange(32, 200) for _ in range({rank})]
        sizes = [40 * sizes[0]] if {rank} == 1 else sizes
        for inputs, outputs, kernel, stride, groups in layers:
            input = torch.zeros(()).expand(batch, inputs, *sizes)
            weight = torch.zeros(outputs, inputs // groups, *[kernel] * {rank})
            settings = dict(stride=stride, padding=kernel // 2, groups=groups)
            ce.plan(input, weight, op="conv{rank}d", threads=2, **settings)
            sizes = [-(-size // stride) for size in sizes]
    print(*sorted(stalls))
"""


@pytest.mark.parametrize("rank", [1, pytest.param(2, marks=pytest.mark.full)])
def test_a_model_of_varying_sizes_compiles_in_its_first_step_and_one_more_at_most(rank):
    first, *later = run_python(STALLS.format(rank=rank)).stdout.split()
    assert first == "0" and len(later) <= 1
