"""Show where an operator's backward is written, in the installed torch.

NAME is an operator (mul, mul.Scalar, torch.fft.fft, nn.Conv2d) or an autograd node (MulBackward0), old
or new. A convolution is also run on a small example, to show its path down to the kernel.

Exits with 1 when there is no derivative or torch's table cannot be read, and with 2 for an unknown name.
"""

import argparse
import re
import sys

from . import UsageError, show


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", metavar="NAME")
    parser.add_argument("--batch", type=int, default=2, help="of a convolution's example (default: 2)")
    parser.add_argument(
        "--dtype",
        choices=("float32", "float64", "bfloat16", "float16"),
        default="float32",
        help="of a convolution's example (default: float32)",
    )


def run(args: argparse.Namespace) -> int:
    if not 0 <= args.batch <= 1024:
        raise UsageError(f"--batch must be from 0 to 1024, got {args.batch}")
    import torch

    from .. import tracing

    convolution = re.fullmatch(r"(?:[\w.]+[.:]+)?conv_?(transpose)?([123])d", args.name, re.IGNORECASE)
    if convolution:
        transposed, rank = bool(convolution[1]), int(convolution[2])
        function = getattr(torch.nn.functional, f"conv{'_transpose' * transposed}{rank}d")
        dtype = getattr(torch, args.dtype)
        input, weight = torch.ones(args.batch, 3, *[8] * rank), torch.ones(3, 3, *[3] * rank)
        print(f"Example: input {tuple(input.shape)}, weight {tuple(weight.shape)}, {args.dtype}\n")
        show(tracing.where(function, input.to(dtype), weight.to(dtype)), end="\n\n")
    try:
        show(tracing.backward_of(function if convolution else args.name))
    except (tracing.UnknownOperatorError, TypeError) as error:
        raise UsageError(str(error)) from error
    except (tracing.NoDerivativeError, tracing.TorchChangedError) as error:
        print(error, file=sys.stderr)
        return 1
    return 0
