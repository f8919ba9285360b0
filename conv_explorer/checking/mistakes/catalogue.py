"""The mistakes that have a name."""

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

from ...geometry.tables import OPERATORS
from .models import Model, layout, reduction, settings, transposed


class Mistake(NamedTuple):
    """One without models is found by a probe, or by fitting a factor."""

    cause: str
    cure: str
    models: Sequence[Model] = ()


# Where two explain the same numbers, the earlier one is named. Reports list them in this order.
MISTAKES = {
    "return-count": Mistake(
        "backward returns fewer values than forward took arguments.",
        "Return one value per argument of forward, in their order, with None for each setting.",
    ),
    "mutates-operand": Mistake(
        "It writes into a tensor that belongs to its caller.",
        "Use the out-of-place form of the operation, or work on a copy.",
    ),
    "bias-axes": Mistake(
        "grad_bias is summed over the wrong axes, which autograd lets pass when out_channels equals the "
        "output's width.",
        "Summation over every axis but the channels: grad_output.sum((0, 2, 3)).",
        reduction.BIAS_AXES,
    ),
    "padding-semantics": Mistake(
        "The padding is on the wrong side, or a copied border's gradient isn't folded back.",
        'Pad both sides alike (the odd cell of "same" goes last), crop at the padding, and add the '
        "gradient of each copied cell to the cell that it copies.",
        settings.PADDING_SEMANTICS,
    ),
    "settings-dropped": Mistake(
        "A setting of the convolution isn't passed on to the call that computes this result.",
        "Keep stride, padding, dilation and groups in forward, and pass all four to every call.",
        settings.SETTINGS_DROPPED,
    ),
    "stride-dilation-swapped": Mistake(
        "Stride and dilation are swapped where they shouldn't be, or not swapped where they should.",
        "Swap them only in a convolution whose kernel is an activation, as in grad_weight: "
        "stride=dilation, dilation=stride.",
        settings.STRIDE_DILATION_SWAPPED,
    ),
    "kernel-flip": Mistake(
        "The kernel's flip is missing, or done twice.",
        "Flip both kernel axes only where an ordinary convolution stands in for a transposed one; "
        "conv_transpose2d and a scatter loop take the weight as it is.",
        layout.KERNEL_FLIP,
    ),
    "weight-grad-flipped": Mistake(
        "grad_weight comes out turned by 180 degrees.",
        "Flip nothing here: grad_weight is a correlation, not a true convolution.",
        layout.WEIGHT_GRAD_FLIPPED,
    ),
    "transposed-roles": Mistake(
        "grad_weight uses input and grad_output in the roles that they have in conv2d.",
        "Exchange them, or call conv_explorer.grad.conv_transpose2d_weight, which also takes an "
        "output_padding that reaches the stride.",
        transposed.TRANSPOSED_ROLES,
    ),
    "transposed-inner-call": Mistake(
        "grad_weight is computed with a transposed convolution, but it is an ordinary one.",
        "Keep conv2d's routine and exchange input and grad_output, or call "
        "conv_explorer.grad.conv_transpose2d_weight.",
        transposed.TRANSPOSED_INNER_CALL,
    ),
    "channels-swapped": Mistake(
        "The axes of the input channels and the output channels are exchanged.",
        "conv2d's weight is (out, in / groups, kH, kW) and conv_transpose2d's is (in, out / groups, kH, kW); "
        "move an axis with transpose, never with reshape.",
        layout.CHANNELS_SWAPPED,
    ),
    "group-layout": Mistake(
        "Channels are dealt to the groups in the wrong order.",
        "Give each group one block of neighbouring channels: view a channel axis as (groups, per group).",
        layout.GROUP_LAYOUT,
    ),
    "axes-swapped": Mistake(
        "Height and width, or their settings, are exchanged.",
        "Take every pair as (height, width), and mind that F.pad lists the width first.",
        [*settings.SETTINGS_EXCHANGED, *layout.PLANES_TRANSPOSED],
    ),
    "batch-reduction": Mistake(
        "The batch is averaged, or only one sample survives.",
        "Add up all samples; a mean in the loss is in grad_output already.",
        reduction.BATCH_REDUCTION,
    ),
    "overwrite": Mistake(
        "It assigns with = where windows overlap, and so must add with +=.",
        "Accumulate; with index arrays that takes np.add.at or index_put_(..., accumulate=True).",
        reduction.OVERWRITE,
    ),
    "grad-output-ignored": Mistake(
        "It is right only when grad_output is all ones, as after .sum().backward().",
        "Multiply each term by its own cell of grad_output.",
        reduction.GRAD_OUTPUT_IGNORED,
    ),
    "output-padding-missing": Mistake(
        "A transposed convolution doesn't restore the rows and columns that the stride left over.",
        "Pass output_padding = (size + 2 * padding - dilation * (kernel - 1) - 1) % stride, per axis.",
        settings.OUTPUT_PADDING_MISSING,
    ),
    "argument-order": Mistake(
        "conv_transpose2d gets dilation where it takes output_padding or groups.",
        "Pass them by keyword: its order is stride, padding, output_padding, groups, dilation.",
        settings.ARGUMENT_ORDER,
    ),
    "weight-not-cropped": Mistake(
        "grad_weight comes from a convolution and is left larger than the kernel.",
        "Keep the first taps: grad_weight[:, :, :kH, :kW].",
        settings.WEIGHT_NOT_CROPPED,
    ),
    "constant-factor": Mistake(
        "It is right up to a constant or a sign.",
        "Remove the factor: a learning rate, a sign or a normalisation belongs to the optimiser or the loss.",
    ),
    "assumes-contiguous": Mistake(
        "It is right only on contiguous operands, and autograd hands over others too.",
        "Call .contiguous() or np.ascontiguousarray first, use reshape for view, or follow the strides.",
    ),
    "second-order-lost": Mistake(
        "The first derivative is right, but the second is silently missing.",
        "Write backward in differentiable operations on the saved tensors, or mark it @once_differentiable "
        "so that asking for more raises.",
    ),
}

_NAMES = {model: name for name, mistake in MISTAKES.items() for model in mistake.models}


def name_of(model: Model) -> str:
    return _NAMES.get(model, "constant-factor")  # the only models that are made as needed


@cache
def models_for(op: str, result: str, grouped: bool) -> list[Model]:
    """The models of all mistakes that can be made in this result."""
    step = OPERATORS[op].get(result)
    place = {result, f"{op} {result}", step and step.primitive}
    models = [model for model, name in _NAMES.items() if grouped or name != "group-layout"]
    return [model for model in models if place.intersection(model.places)]
