"""Plain loops with one small edit each: bugs that the catalogue does not know."""

import numpy as np

from conv_explorer.geometry import resolve, x_position
from conv_explorer.geometry.tables import OPERATORS, PRIMITIVES

LOOPS = """
def run({first}, {second}, {result}, geometry):
    (rows, cols), groups = geometry.axes, geometry.groups
    {result}[:] = 0
    for n, m, oh, ow in np.ndindex(y.shape):
        first = m // (w.shape[0] // groups) * w.shape[1]
        for c, kh, kw in np.ndindex(w.shape[1:]):
            ih, iw = x_position(rows, oh, kh), x_position(cols, ow, kw)
            if 0 <= ih < rows.x_size and 0 <= iw < cols.x_size:
                {2} += {0} * {1}
"""
CELLS = {"x": "x[n, first + c, ih, iw]", "w": "w[m, c, kh, kw]", "y": "y[n, m, oh, ow]"}
HALF_THE_PADDING = (
    "x_position(rows._replace(padding=rows.padding // 2), oh, kh), "
    "x_position(cols._replace(padding=cols.padding // 2), ow, kw)"
)
EDITS = [
    ("0 <= ih <", "0 < ih <"),
    ("0 <= iw <", "iw <"),
    ("< rows.x_size", "< rows.x_size - 1"),
    ("< cols.x_size", "<= cols.x_size"),
    ("x_position(rows, oh, kh)", "x_position(rows, oh, kh) + 1"),
    ("x_position(rows, oh, kh)", "x_position(cols, oh, kh)"),
    ("x_position(rows, oh, kh)", "x_position(rows, oh, rows.kernel - 1 - kh)"),
    ("x_position(cols, ow, kw)", "x_position(cols, ow, kh)"),
    ("x_position(cols, ow, kw)", "abs(x_position(cols, ow, kw))"),
    ("x_position(cols, ow, kw)", "(ow + kw) * cols.stride - cols.padding"),
    ("x_position(cols, ow, kw)", "ow * cols.stride + cols.padding + kw * cols.dilation"),
    ("x_position(cols, ow, kw)", "ow * cols.stride + (kw - cols.padding) * cols.dilation"),
    ("x_position(rows, oh, kh), x_position(cols, ow, kw)", HALF_THE_PADDING),
    ("first + c", "first"),
    ("first + c", "first + w.shape[1] - 1 - c"),
    (") * w.shape[1]", ")"),
    ("[:] = 0", "[:] = 1e-6"),
    ("] * ", "] + "),
    ("y[n, m, oh, ow]", "y[n, m, oh, 0]"),
    ("x[n, ", "x[n - 1, "),
    ("if 0 <= ih", "if (n < 1 or n < len(y) - 1) and 0 <= ih"),
    ("if 0 <= ih", "if ow < 32 and 0 <= ih"),
    ("if 0 <= ih", "if c < 16 and 0 <= ih"),
    ("if 0 <= ih", "if (kh, kw) != (1, 1) and 0 <= ih"),
    ("in np.ndindex(w.shape[1:])", "in [*np.ndindex(w.shape[1:]), *np.ndindex(1, *w.shape[2:])]"),
]


def mutant(result, old, new):
    """conv2d's routine for `result` on arrays, in plain Python, with `old` replaced by `new`."""
    primitive, first, second = OPERATORS["conv2d"][result]
    sides = PRIMITIVES[primitive]
    source = LOOPS.format(*map(CELLS.get, sides), **sides._asdict())
    assert old in source, f"{old!r} is not in {primitive}"
    names = {"np": np, "x_position": x_position}
    exec(source.replace(old, new), names)

    def run(input_size, weight_size, settings, **operands):
        conv = resolve("conv2d", input_size, weight_size, **settings)
        out = np.empty(conv.geometry.result_shape(primitive, operands[first].shape, operands[second].shape))
        names["run"](operands[first], operands[second], out, conv.geometry)
        return out

    routines = {
        "output": lambda x, w, **settings: run(x.shape, w.shape, _but_bias(settings), input=x, weight=w),
        "grad_input": lambda size, w, g, **settings: run(size, w.shape, settings, weight=w, grad_output=g),
        "grad_weight": lambda x, size, g, **settings: run(x.shape, size, settings, input=x, grad_output=g),
    }
    options = {"settings": {"bias": False}} if result == "output" else {"op": f"conv2d_{result[5:]}"}
    return routines[result], options | {"arrays": "numpy"}


def _but_bias(settings):
    return {name: value for name, value in settings.items() if name != "bias"}
