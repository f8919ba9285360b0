"""A program whose child processes call the kernels after it has. Its argument is the start method."""

import multiprocessing
import sys

import numpy as np
import torch
import torch.nn.functional as F

import conv_explorer as ce


def is_right(seed):
    """On tensors and on arrays, with enough work for every thread."""
    rng = np.random.default_rng(seed)
    input, weight = (
        rng.integers(-3, 4, shape).astype(np.float32) for shape in ((4, 16, 30, 30), (16, 16, 1, 1))
    )
    expected = np.einsum("nchw,mc->nmhw", input, weight[:, :, 0, 0])
    on_tensors = ce.conv2d(torch.from_numpy(input), torch.from_numpy(weight))
    return np.array_equal(on_tensors.numpy(), expected) and np.array_equal(ce.conv2d(input, weight), expected)


class Checks(torch.utils.data.Dataset):
    def __len__(self):
        return 4

    def __getitem__(self, index):
        return is_right(index)


if __name__ == "__main__":
    torch.set_num_threads(2)
    F.relu(torch.randn(1_000_000))  # torch's own threads exist too
    assert is_right(0)
    loader = torch.utils.data.DataLoader(
        Checks(), num_workers=1, multiprocessing_context=sys.argv[1], timeout=300
    )
    assert [bool(item) for item in loader] == [True] * 4
    with multiprocessing.get_context(sys.argv[1]).Pool(2) as pool:
        assert pool.map_async(is_right, range(4)).get(300) == [True] * 4
    assert is_right(1)
