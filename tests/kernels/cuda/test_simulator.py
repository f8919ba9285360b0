from tests.kernels.cuda.processes import run_pytest


def test_kernels_pass_in_the_simulator():
    run_pytest("running", NUMBA_ENABLE_CUDASIM=1, CUDA_VISIBLE_DEVICES="")
