"""The implementations that `aten::_convolution` chooses between, and which one it chooses."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import torch

from . import private
from .sources import NATIVE, Source

FRONT = Source(NATIVE + "Convolution.cpp")
FRONT_OPERATORS = (
    *("conv1d", "conv2d", "conv3d", "conv_transpose1d", "conv_transpose2d", "conv_transpose3d"),
    *("convolution", "_convolution", "_convolution_mode", "convolution_backward"),
    "_convolution_double_backward",
)


class Backend(NamedTuple):
    """A value of torch's `ConvBackend`. In a function's name, `{}` stands for `cpu` or `cuda`."""

    method: str
    operators: tuple[str, ...] = ()  # what the profiler shows when it runs; some backends show nothing
    cpu_file: str | None = None
    gpu_file: str | None = None
    forward: str | None = None
    backward: str | None = None


_UNFOLD = "unfolds the windows into a matrix (im2col) and multiplies it by the weight"
_FOLD = "multiplies by the weight as a matrix, and adds the columns back into the image (col2im)"
_ONEDNN = (
    "calls oneDNN (formerly MKL-DNN), an open-source library that generates code for the CPU at run time"
)
_CUDNN = "calls NVIDIA's cuDNN, which is closed source: only the code that calls it can be read"
_MIOPEN = "calls AMD's MIOpen, which is open source"
_METAL = "calls Apple's Metal Performance Shaders, which are closed source"
_DEPTHWISE = "runs torch's own CUDA loops, when each input channel is its own group"

BACKENDS = {
    "Slow2d": Backend(
        _UNFOLD,
        ("thnn_conv2d", "_slow_conv2d_forward", "_slow_conv2d_backward"),
        "ConvolutionMM2d.cpp",
        "cuda/ConvolutionMM2d.cu",
        "slow_conv2d_forward_{}",
        "slow_conv2d_backward_{}",
    ),
    "Slow3d": Backend(
        _UNFOLD,
        ("slow_conv3d", "slow_conv3d_forward"),
        "ConvolutionMM3d.cpp",
        None,
        "slow_conv3d_forward_cpu",
        "slow_conv3d_backward_cpu",
    ),
    **{
        f"SlowDilated{n}d": Backend(
            _UNFOLD,
            (f"slow_conv_dilated{n}d",),
            "NaiveDilatedConvolution.cpp",
            "cuda/NaiveDilatedConvolution.cu",
            f"slow_conv_dilated{n}d_{{}}",
            f"slow_conv_dilated{n}d_backward_{{}}",
        )
        for n in (2, 3)
    },
    **{
        f"SlowTranspose{n}d": Backend(
            _FOLD,
            (f"slow_conv_transpose{n}d",),
            f"NaiveConvolutionTranspose{n}d.cpp",
            f"cuda/NaiveConvolutionTranspose{n}d.cu",
            f"slow_conv_transpose{n}d_out_{{}}_template",
            f"slow_conv_transpose{n}d_backward_{{}}",
        )
        for n in (2, 3)
    },
    "Mkldnn": Backend(
        _ONEDNN,
        ("mkldnn_convolution",),
        "mkldnn/Conv.cpp",
        None,
        "mkldnn_convolution",
        "mkldnn_convolution_backward",
    ),
    "MkldnnTranspose": Backend(
        _ONEDNN,
        (),
        "mkldnn/Conv.cpp",
        None,
        "mkldnn_convolution_transpose",
        "mkldnn_convolution_transpose_backward",
    ),
    "NnpackSpatial": Backend(
        "calls NNPACK, an open-source library, for the forward; the backward is Slow2d's",
        ("_nnpack_spatial_convolution",),
        "NNPACK.cpp",
        None,
        "_nnpack_spatial_convolution",
    ),
    "Winograd3x3Depthwise": Backend(
        "uses Winograd's method on Arm, only when no gradient is needed",
        (),
        "cpu/DepthwiseConvKernel.cpp",
        None,
        "_convolution_depthwise3x3_winograd",
    ),
    "Cudnn": Backend(
        _CUDNN,
        ("cudnn_convolution",),
        None,
        "cudnn/ConvShared.cpp",
        "cudnn_convolution",
        "cudnn_convolution_backward",
    ),
    "CudnnTranspose": Backend(
        _CUDNN,
        ("cudnn_convolution_transpose",),
        None,
        "cudnn/ConvShared.cpp",
        "cudnn_convolution_transpose_forward",
        "cudnn_convolution_transpose_backward",
    ),
    **{
        f"CudaDepthwise{n}d": Backend(
            _DEPTHWISE,
            (operator,),
            None,
            f"cuda/DepthwiseConv{n}d.cu",
            f"conv_depthwise{n}d_cuda",
            f"conv_depthwise{n}d_backward_cuda",
        )
        for n, operator in ((2, "_conv_depthwise2d"), (3, "conv_depthwise3d"))
    },
    "Miopen": Backend(_MIOPEN, ("miopen_convolution",), None, "miopen/Conv_miopen.cpp"),
    "MiopenTranspose": Backend(_MIOPEN, ("miopen_convolution_transpose",), None, "miopen/Conv_miopen.cpp"),
    "MiopenDepthwise": Backend(_MIOPEN, ("miopen_depthwise_convolution",), None, "miopen/Conv_miopen.cpp"),
    "Mps": Backend(_METAL, ("_mps_convolution",), None, "mps/operations/Convolution.mm"),
    "MpsTranspose": Backend(_METAL, ("_mps_convolution_transpose",), None, "mps/operations/Convolution.mm"),
    "Overrideable": Backend(
        "calls a device's own plug-in, such as Intel's XPU", ("convolution_overrideable",)
    ),
    "Xnnpack2d": Backend("calls XNNPACK, in mobile builds, only when no gradient is needed"),
    "Empty": Backend("computes nothing, because the input is empty"),
    "MkldnnEmpty": Backend("computes nothing, because the input is empty"),
}
_BY_OPERATOR = {operator: name for name, backend in BACKENDS.items() for operator in backend.operators}


def of_operator(operator: str) -> str | None:
    """The backend to which an operator belongs."""
    return _BY_OPERATOR.get(operator.removeprefix("aten::"))


def file_of(backend: str, device: str) -> Source | None:
    known = BACKENDS.get(backend)
    file = known and (known.cpu_file if device == "cpu" else known.gpu_file)
    return Source(NATIVE + file) if file else None


def file_of_operator(operator: str, device: str) -> Source | None:
    """The file of one step of a convolution. `None` for other operators."""
    if operator in FRONT_OPERATORS:
        return FRONT
    if operator == "thnn_conv2d":  # a composite, which all devices share
        device = "cpu"
    return file_of(of_operator(operator) or "", device)


def kernels_of(backend: str, device: str) -> dict[str, tuple[str, Source]]:
    """The C++ function and the file that do the backend's forward and its backward, where known."""
    found = {}
    owners = {"forward": backend, "backward": "Slow2d" if backend == "NnpackSpatial" else backend}
    for direction, owner in owners.items():
        function, file = getattr(BACKENDS.get(owner), direction, None), file_of(owner, device)
        if function and file:
            found[direction] = function.format(device), file
    return found


@dataclass(frozen=True)
class BackendCall:
    """The arguments of one `aten::_convolution`, without their values."""

    sizes: Sequence[Sequence[int]]  # of the input and the weight
    dtype: torch.dtype
    device: torch.device
    settings: Sequence[Any]  # stride, padding, dilation, transposed, output_padding, groups
    needs_backward: bool

    @property
    def transposed(self) -> bool:
        return bool(self.settings[3])

    def gpu_backends(self) -> dict[str, str]:
        """The backends that a GPU may choose for this kind of convolution, each with the GPU's makers."""
        rank = max(2, len(self.sizes[1]) - 2)  # torch runs 1-D as 2-D
        if self.transposed:
            fallback = {f"SlowTranspose{rank}d": "NVIDIA, AMD"}
            return {"CudnnTranspose": "NVIDIA", "MiopenTranspose": "AMD", **fallback, "MpsTranspose": "Apple"}
        slow = "Slow2d" if rank == 2 and max(self.settings[2]) == 1 else f"SlowDilated{rank}d"
        fallback = dict.fromkeys([f"CudaDepthwise{rank}d", slow], "NVIDIA, AMD")
        return {"Cudnn": "NVIDIA", "Miopen": "AMD", "MiopenDepthwise": "AMD", **fallback, "Mps": "Apple"}

    def choice(self) -> str:
        """Ask torch which backend it chooses. Nothing is computed."""
        with torch.inference_mode(False), torch.enable_grad():
            input, weight = (
                torch.empty((), dtype=self.dtype, device=self.device).expand(*size) for size in self.sizes
            )
            weight.requires_grad_(self.needs_backward and self.dtype.is_floating_point)
            return private.select_conv_backend(input, weight, self.settings)

    def choices(self) -> dict[tuple[torch.dtype, int], str]:
        """The backend for each of the usual dtypes and batch sizes."""
        dtypes = [torch.float32, torch.bfloat16] + [torch.float64] * (self.device.type != "mps")
        batches = sorted({1, 2, self.sizes[0][0]})
        return {
            (dtype, batch): replace(
                self, dtype=dtype, sizes=[[batch, *self.sizes[0][1:]], self.sizes[1]]
            ).choice()
            for dtype in dict.fromkeys([*dtypes, self.dtype])
            for batch in batches
        }
