import pytest
import torch
import torch.nn.functional as F

import conv_explorer as ce
from conv_explorer.geometry import resolve
from conv_explorer.kernels.cuda.availability import status
from conv_explorer.operators import cuda_tensors as on_tensors
from tests.cases import Case
from tests.oracle import assert_results, make_operands, our_results

DEVICE = "cuda" if status().runs_on == "gpu" and torch.cuda.is_available() else "cpu"
needs_cuda_tensors = pytest.mark.skipif(DEVICE == "cpu", reason="needs CUDA tensors")


def randn(*shape):
    generator = torch.Generator().manual_seed(sum(shape))
    return torch.randn(*shape, generator=generator, dtype=torch.float64).to(DEVICE).requires_grad_()


@pytest.mark.parametrize("op", ["conv2d", "conv_transpose2d"])
def test_first_and_second_derivatives_pass_gradcheck(op):
    def function(input, weight, bias):
        return getattr(ce, op)(input, weight, bias, stride=(2, 1), padding=(1, 0), backend="cuda")

    operands = randn(1, 1, 3, 2), randn(1, 1, 2, 2), randn(1)
    assert torch.autograd.gradcheck(function, operands)
    assert torch.autograd.gradgradcheck(function, operands, fast_mode=True)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
@pytest.mark.parametrize(
    "input, weight",
    [((2, 3, 7), (2, 3, 3)), ((2, 3, 5, 4), (2, 3, 3, 2)), ((1, 2, 2, 3, 2), (2, 2, 2, 3, 2))],
)
def test_tensors_of_each_precision_and_rank_match_the_oracle(input, weight, dtype, launched):
    case = Case(f"conv{len(input) - 2}d", input, weight, {"padding": 1}, layout="channels_last")
    operands = {name: torch.tensor(array).to(DEVICE, dtype) for name, array in make_operands(case).items()}
    assert_results(
        case, operands, our_results(case, operands, backend="auto" if DEVICE == "cuda" else "cuda")
    )
    assert launched[:3] == ["strips", "strips", "sums"]


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("path", ["simple", "default", "tiled"])
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_half_types_round_once_and_as_torch_does(path, dtype, use):
    """Each sum of two is exact in float32: ties, overflow, the smallest numbers, and what is no number."""
    use(path)
    kind, nan = torch.finfo(dtype), torch.nan
    first = [1, 1 + kind.eps, -1, 1, kind.max, -kind.max, kind.tiny * kind.eps, torch.inf, torch.inf, nan]
    second = [
        kind.eps / 2,
        kind.eps / 2,
        -kind.eps * 0.75,
        kind.eps / 4,
        kind.max / 64,
        0,
        kind.tiny,
        1,
        -torch.inf,
        1,
    ]
    input = torch.tensor([first, second], dtype=dtype, device=DEVICE)
    output = ce.conv1d(input, torch.ones_like(input[None, :, :1]), backend="cuda")
    torch.testing.assert_close(output, input.float().sum(0, True).to(dtype), rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize("path", ["simple", "default", "split"])
def test_views_of_tensors_are_read_where_they_are(path, use, monkeypatch):
    """The simulator's device memory is host memory, so there CPU tensors can stand in for CUDA ones."""
    use(path)
    if status().runs_on == "simulator":
        monkeypatch.setattr(on_tensors.private, "current_stream", lambda gpu: 0)
    elif DEVICE == "cpu":
        pytest.skip("needs CUDA tensors")
    with torch.no_grad():
        input = torch._neg_view(randn(3, 8, 6, 4)[1:, ::2].transpose(2, 3))
        weight, bias = randn(1, 4, 2, 2).expand(3, -1, -1, -1), randn(7)[1::2]
        expected = F.conv2d(input, weight, bias)
        out, total = torch.empty_like(expected), torch.empty_like(bias)
        geometry = resolve("conv2d", input.shape, weight.shape).geometry
        on_tensors.run("gather", input, weight, out, geometry, bias, "simple" if path == "simple" else "auto")
        on_tensors.channel_sum(out[:, :, ::2], total)
    torch.testing.assert_close(out, expected, rtol=0, atol=1e-12)
    torch.testing.assert_close(total, expected[:, :, ::2].sum((0, 2, 3)), rtol=0, atol=1e-12)


@needs_cuda_tensors
def test_work_queues_behind_what_the_current_stream_holds():
    input, weight = torch.zeros(4, 32, 20, 20, device="cuda"), torch.ones(32, 32, 3, 3, device="cuda")
    ce.conv2d(input, weight)  # compile now
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(200_000_000)
        assert ce.conv2d(input.fill_(1), weight).eq(32 * 9).all()


@needs_cuda_tensors
def test_a_training_step_is_captured_in_a_cuda_graph():
    input, weight = torch.zeros(4, 32, 9, 20, device="cuda"), torch.ones(32, 32, 3, 3, device="cuda")

    def step():
        learned = weight.detach().requires_grad_()
        return torch.autograd.grad(ce.conv2d(input, learned).sum(), learned)[0]

    step()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        gradient = step()
    input.fill_(1)
    graph.replay()
    assert gradient.eq(4 * 7 * 18).all()


@pytest.mark.skipif(DEVICE == "cpu" or torch.cuda.device_count() < 2, reason="needs two GPUs")
def test_tensors_on_another_device_leave_the_current_one_alone():
    ones = torch.ones(1, 2, 3, 3, device="cuda:1")
    assert ce.conv2d(ones, ones).item() == 18
    assert torch.cuda.current_device() == 0
