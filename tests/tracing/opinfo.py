"""torch's own samples of its operators, run through `backward_of` and `call_backward`.

Importing them freezes `torch.backends`, so this runs in a process of its own:

    python -m tests.tracing.opinfo [SAMPLES PER OPERATOR AND DTYPE]
"""

import json
import sys
import warnings
from collections import defaultdict
from itertools import islice

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map

import conv_explorer as ce
from conv_explorer.tracing import NoDerivativeError

# These read their input's storage outside the input itself, or return uninitialised memory.
NOT_FUNCTIONS_OF_THEIR_INPUT = {"as_strided.partial_views", "resize_", "resize_as_"}


class Producers(TorchDispatchMode):
    """The dispatcher's word on which overload made each tensor."""

    def __init__(self):
        super().__init__()
        self.made = {}

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        result = func(*args, **(kwargs or {}))
        for tensor in tensors(result):
            self.made[id(tensor)] = (func, tensor)
        return result


def tensors(tree):
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, torch.Tensor)]


def check_overloads(op, args, kwargs, found):
    with Producers() as producers:
        result = op(*args, **kwargs)
    for output in tensors(result):
        if output.grad_fn is None or id(output) not in producers.made:
            continue
        ran = producers.made[id(output)][0].name().removeprefix("aten::")
        try:
            rule = ce.backward_of(output.grad_fn)
        except NoDerivativeError:
            continue
        # A view that was written to, a Function, and a hand-written node have no entry to compare.
        if rule.schema is not None and not (output._is_view() and ran.partition(".")[0].endswith("_")):
            # In-place and copying variants borrow an entry; every other overload must be named itself.
            expected = ce.backward_of(ran).name if "_." in f"{ran}." or "_copy" in ran else ran
            found["overloads"].add(rule.name)
            if rule.name != expected:
                found["wrong overload"].add(f"{ran}: {rule.name}")
            assert rule.node in str(rule) and rule.node in str(ce.graph(output))


def check_gradients(name, op, args, kwargs, found):
    torch.manual_seed(0)
    outputs = tensors(result := op(*args, **kwargs))
    inputs = [tensor for tensor in tensors(args) if tensor.requires_grad]
    live = [output for output in outputs if output.requires_grad]
    if not live or not inputs or any(output.layout != torch.strided for output in live):
        return
    grads = {id(output): torch.randn_like(output) for output in live}
    try:
        expected = torch.autograd.grad(
            live, inputs, [grads[id(output)] for output in live], allow_unused=True
        )
    except RuntimeError:
        return
    grad_output = tree_map(lambda output: grads.get(id(output)), result)
    torch.manual_seed(0)
    got = ce.call_backward(op, *args, grad_output=grad_output, **kwargs)
    ours = [
        grad
        for arg, entry in zip(args, got, strict=True)
        if tensors(arg)
        for tensor, grad in zip(tree_leaves(arg), tree_leaves(entry), strict=True)
        if isinstance(tensor, torch.Tensor) and tensor.requires_grad
    ]
    torch.testing.assert_close(ours, list(expected), rtol=1e-12, atol=1e-12, equal_nan=True)
    found["gradients"].add(name)


def main(samples):
    from torch.testing._internal.common_methods_invocations import (
        op_db,
    )  # here, since pytest imports this file

    warnings.simplefilter("ignore")
    found = defaultdict(set)
    for op in op_db:
        name = f"{op.name}.{op.variant_test_name}".rstrip(".")
        if not op.supports_autograd or name in NOT_FUNCTIONS_OF_THEIR_INPUT:
            continue
        for dtype in {torch.float64, torch.complex128} & set(op.supported_backward_dtypes("cpu")):
            for sample in islice(op.sample_inputs("cpu", dtype, requires_grad=True), samples):
                args = (sample.input, *sample.args)
                try:
                    check_overloads(op, args, sample.kwargs, found)
                    check_gradients(name, op, args, sample.kwargs, found)
                except Exception as error:
                    found["failed"].add(f"{name}: {error!r:.300}")
    print(json.dumps({key: sorted(values) for key, values in found.items()}))


if __name__ == "__main__":
    main(int(sys.argv[1]))
