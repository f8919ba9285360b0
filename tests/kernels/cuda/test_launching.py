from importlib.util import find_spec

import pytest

from tests.kernels.cuda import toolkit
from tests.kernels.cuda.processes import run_pytest
from tests.support import run_python

NO_GPU = {"CUDA_VISIBLE_DEVICES": "", "NUMBA_ENABLE_CUDASIM": 0}


@pytest.mark.skipif(find_spec("numba_cuda") is not None, reason="the mock fits Numba's built-in target only")
def test_launches_reach_a_mock_driver(tmp_path):
    run_pytest("mocked.py", CUDA_HOME=toolkit.cuda_home(tmp_path), **NO_GPU)


def refusals(setup=""):
    """The error of each way into the CUDA kernels, which must be one and the same."""
    code = f"""
        import sys, types, numba, numpy as np
        import conv_explorer as ce
        {setup}
        ones = np.ones((1, 1, 2, 2))
        foreign = types.SimpleNamespace(shape=ones.shape, __cuda_array_interface__=ones.__array_interface__)
        for call in (
            lambda: ce.conv2d(ones, ones, backend="cuda"),
            lambda: ce.grad.bias(ones, backend="cuda"),
            lambda: ce.conv2d(foreign, foreign),
        ):
            try:
                print(call())
            except RuntimeError as error:
                print(error)
    """
    (message,) = set(run_python(code, **NO_GPU).stdout.splitlines())
    assert 'pip install "' in message and "NUMBA_ENABLE_CUDASIM=1" in message
    return message


@pytest.mark.parametrize(
    "setup, cause",
    [
        ("", "no NVIDIA GPU was found"),
        ("sys.modules['numba.cuda'] = None; vars(numba).pop('cuda', None)", "numba.cuda fails to import"),
        (
            "from numba import cuda; cuda.implementation = 'NVIDIA'; vars(np).pop('row_stack', None)",
            "numpy<2.5",
        ),
        (
            "from numba import cuda; cuda.gpus = [types.SimpleNamespace(name='A GPU')]",
            "finds the GPU but not the CUDA compiler",
        ),
    ],
)
def test_without_a_working_gpu_one_error_says_what_to_install_or_set(setup, cause):
    assert cause in refusals(setup)
