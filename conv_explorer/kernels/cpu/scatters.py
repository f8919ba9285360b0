"""Two more ways to scatter directly, for layers in which adding tap by tap would be most of the work."""

from ...geometry import Axis, ceil_div
from .direct import Direct
from .loops import Loop
from .machine import LINE, Machine
from .native.records import Multiplication, Packing, Side, Stage
from .patches import Walk
from .problem import Problem
from .scheme import Cost, Pixel, Slab, Tiling
from .tables import Scratch, Tables, round_up
from .taps import TOGETHER, AxisTaps


class Phases(Direct):
    """A strided scatter as one gather per phase, so that each cell of x is written once.

    The cells of x with the same position modulo the stride meet the same taps.
    """

    @staticmethod
    def applies(p: Problem) -> bool:
        fits = all(a.dilation == 1 and a.stride <= min(a.kernel, 4) for a in p.axes)
        return fits and p.scattering and p.strides > 1

    def __init__(self, problem: Problem, machine: Machine, lanewise: bool) -> None:
        self.strided = problem.axes
        super().__init__(problem.exchanged(map(phase_window, self.strided)), machine, lanewise)
        self.name += ", by phases"

    def walk(self, problem: Problem, axis: int) -> Walk:
        return Walk(problem.axes[axis], 1, 1, 1, 1, self.strided[axis].stride, self.strided[axis].stride)

    def taps_along(self, axis: int) -> list[AxisTaps]:
        a, found = self.strided[axis], []
        for phase in range(a.stride):
            taps = phase_taps(a, phase)
            position = (phase + a.padding - taps[0]) // a.stride + phase_window(a).padding
            found.append(AxisTaps(phase, taps, range(position, position - len(taps), -1)))
        return found


def phase_taps(axis: Axis, phase: int) -> range:
    return range((phase + axis.padding) % axis.stride, axis.kernel, axis.stride)


def phase_window(axis: Axis) -> Axis:
    """The positions of y that one stride of x meets, as the axis of a gather."""
    first = ceil_div(axis.padding - axis.kernel + 1, axis.stride)
    last = (axis.padding + axis.stride - 1) // axis.stride
    return Axis(axis.y_size, axis.x_size, last - first + 1, 1, -first, 1)


class KernelRows(Direct):
    """A scatter into few channels, such as a stem's grad_input.

    The channels alone would fill little of a vector. But with no gaps between pixels, all channels
    under one row of the kernel are contiguous, and vectors run along that.
    """

    @staticmethod
    def applies(p: Problem) -> bool:
        return p.scattering and p.cols.kernel > 1 and p.cols.dilation == 1 and p.c <= 32

    def __init__(self, problem: Problem, machine: Machine) -> None:
        super().__init__(problem, machine)
        self.name, self.tap_counts = "direct along kernel rows", [problem.taps // problem.cols.kernel]
        self.apart = TOGETHER

    def along(self, problem: Problem, slab: Slab) -> int:
        return slab.channels * problem.cols.kernel

    def slabs(self) -> list[Slab]:
        return [Slab(1, self.problem.c)]

    def cost(self, slab: Slab) -> Cost:
        """In channels_last, a lone group makes its own pass over the lines that it shares with others."""
        p, cost = self.problem, super().cost(slab)
        lines = sum(self.pixels(side is p.x) for side in p.sides if p.groups > 1 and side.group < LINE)
        return cost._replace(site_cycles=cost.site_cycles + 16 * lines)

    def layouts(self, slab: Slab) -> list[Pixel | None]:
        pitch = slab.channels * self.problem.item
        return [super().layouts(slab)[0], Pixel(pitch, pitch, self.problem.item)]

    def stage(self, slab: Slab, tiling: Tiling, tables: Tables, scratch: Scratch) -> Stage:
        # Sites side by side overlap, and a load that straddles a recent store would stall.
        return super().stage(slab, tiling, tables, scratch)._replace(by_columns=True)

    def products(
        self, slab: Slab, weights: int, sides: list[Side], pixels: list[Pixel], tables: Tables
    ) -> tuple[list[Packing], list[Multiplication], int]:
        p, length = self.problem, self.along(self.problem, slab)
        row = round_up(length, self.lanes) * p.item
        back, down, across = (
            Loop(w.axis.kernel, 0, w.dilation * pitch, stride)
            for w, pitch, stride in zip(self.walks, sides[1].pitches, p.w.spatial, strict=True)
        )
        back = back._replace(packed=down.steps * p.m * row)
        down, term = down._replace(packed=p.m * row), Loop(p.m, pixels[0].channel, 0, p.w.m, row)
        boxes = [(p.c, p.item, p.w.c), (across.steps, across.other, across.weights)]
        boxes += [(loop.steps, loop.packed, loop.weights) for loop in (term, down, back)]
        products = []
        for kind in self.panels(length):
            start, step = kind.start * p.item, kind.real * p.item
            calls = [back, down, Loop(kind.copies, 0, step, 0, step)]
            products.append(self.product(kind, Loop(1, 0, start, 0, weights + start), calls, [term], tables))
        return [tables.packing(weights, 0, boxes)], products, self.weight_bytes(slab)
