"""Runs a graph on intervals, which hold every result that a right compiler may give.

An elementwise op rounds as IEEE says, so an exact operand has one right result. A sum may be taken
in any order, so it gets room for the rounding of its own terms and of nothing else, unless every
order is exact. Where an interval leaves a comparison open, both answers are right.
"""

from dataclasses import dataclass, replace

import numpy as np

from ap_dialects import ap
from ap_dialects.interpreter import bind_sizes, make_interpreter
from ap_dialects.program import main_of, return_of
from ap_dialects.shape_manager import ShapeManager

SUM_ERROR = 1e-5
"""As a share of the sum of the terms' sizes."""
WINOGRAD_ERROR = 2e-5
"""The same for a window's inputs at their mean weight: 16 times the rounding of a tile."""
FUNCTION_ERROR = 1e-6
REGROUPING_ERROR = 2.5e-7
"""For each step after a trained layer, whose scales and shifts may be combined."""
TINY = 3e-38
"""What underflow may lose."""
HUGE = 1e38
"""A sum of sizes past this may overflow in one order and not in another."""

INCREASING = (ap.ExpOp, ap.LogOp, ap.SqrtOp, ap.TanhOp, ap.ErfOp, ap.FloorOp, ap.RoundOp)
APPROXIMATED = (ap.ExpOp, ap.LogOp, ap.TanhOp, ap.ErfOp)
ARITHMETIC = (ap.AddOp, ap.SubOp, ap.MulOp, ap.DivOp)
MONOTONIC = (
    *ARITHMETIC,
    *INCREASING,
    *(ap.MaxOp, ap.MinOp, ap.LessOp, ap.LessEqualOp, ap.CastOp, ap.AndOp, ap.OrOp, ap.XorOp),
)


@dataclass(frozen=True)
class Bounds:
    """Both ends are NaN where the result must be. Anything is right where `is_free`."""

    low: np.ndarray
    high: np.ndarray
    is_free: np.ndarray
    follows_layer: bool = False

    @staticmethod
    def exactly(array):
        return Bounds(array, array, np.zeros(array.shape, bool))

    @property
    def is_pinned(self):
        return ~self.is_free & ((self.low == self.high) | (self.low != self.low))

    @property
    def size(self):
        return np.maximum(np.abs(self.low), np.abs(self.high)).astype(np.float64)

    def holds(self, array):
        inside = (self.low <= array) & (array <= self.high)
        return self.is_free | inside | ((self.low != self.low) & (array != array))

    def widened(self, room):
        """By an absolute amount, where the ends are finite."""
        ends = (
            np.where(np.isfinite(end), end + sign * room, end).astype(end.dtype)
            for end, sign in ((self.low, -1), (self.high, 1))
        )
        return Bounds(*ends, self.is_free)


def assert_within(result, bounds, case=""):
    assert (result.shape, result.dtype) == (bounds.low.shape, bounds.low.dtype)
    wrong = ~bounds.holds(result)
    found, low, high = (array[wrong][:4] for array in (result, bounds.low, bounds.high))
    assert not wrong.any(), f"{case}: {wrong.sum()} of {wrong.size}: {found} not in {low}..{high}"


def bounds_of(module, feed):
    """Of each output. Raises where the interpreter does."""
    main = main_of(module)
    interpreter = make_interpreter(module, bind_sizes(module, ShapeManager.load(module), feed))
    known = dict(zip(main.args, map(Bounds.exactly, feed), strict=True))
    for op in main.body.block.ops:
        if isinstance(op, ap.Primitive):
            operands = [known[value] for value in op.operands]
            with np.errstate(all="ignore"):
                result = Step(interpreter, op).bounds(operands)
                follows = isinstance(op, ap.MatmulOp | ap.ConvOp) and _is_random(operands[1])
            follows |= any(operand.follows_layer for operand in operands)
            known[op.result] = replace(result, follows_layer=follows)
    return [known[value] for value in return_of(main).operands]


def _is_random(weights):
    return bool(_off_grid(weights).any())


def _off_grid(bounds):
    """1 where an element may not be a multiple of 1/64, and else 0."""
    steps = bounds.low.astype(np.float64) * 64
    return 1.0 - (bounds.is_pinned & (steps == np.round(steps)))


@dataclass
class Step:
    interpreter: object
    op: ap.Primitive

    def run(self, *arrays):
        return np.asarray(self.interpreter.run_op(self.op, tuple(map(np.asarray, arrays)))[0])

    def bounds(self, operands):
        op = self.op
        kind = getattr(getattr(op, "kind", None), "data", None)
        if not operands:
            return Bounds.exactly(self.run())
        if isinstance(op, ap.SelectOp):
            return self.select(*operands)
        if isinstance(op, ap.ElementwiseOp):
            return self.elementwise(operands)
        if isinstance(op, ap.MatmulOp | ap.ConvOp):
            return self.layer(*operands)
        if isinstance(op, ap.SortOp):
            assert operands[0].is_pinned.all()
            return Bounds.exactly(self.run(operands[0].low))
        if isinstance(op, ap.ScatterOp):
            kind = op.update
        if isinstance(op, ap.ScanOp):
            kind = op.accumulation
        return self.increasing(operands, kind)

    def each(self, operands, pick):
        """The op on one array from each operand, but for positions, which are exact."""
        has_positions = isinstance(self.op, ap.GatherOp | ap.ScatterOp)
        return self.run(
            *(x.low if has_positions and n == 1 else pick(x) for n, x in enumerate(operands))
        )

    def reaches(self, operands, pick):
        """The results that take something from the elements where `pick` is true."""
        marked = self.each(operands, lambda x: np.where(pick(x), np.nan, 0).astype(np.float32))
        return np.isnan(marked)

    def increasing(self, operands, kind):
        """Moves, extremes and sums."""
        ends = (self.each(operands, pick) for pick in (lambda x: x.low, lambda x: x.high))
        result = Bounds(*ends, self.reaches(operands, lambda x: x.is_free))
        if kind == "logaddexp":
            is_free = result.is_free | self.reaches(operands, lambda x: ~(x.size < HUGE))
            return replace(result.widened(10 * SUM_ERROR * (1 + result.size)), is_free=is_free)
        if kind != "add" or self.op.dtype.kind != "f":
            return result
        terms = self.each(operands, lambda x: np.nan_to_num(x.size, posinf=0).astype(np.float32))
        is_exact = (self.each(operands, _off_grid) == 0) & (terms < 2**17)
        room = np.where(is_exact, 0, SUM_ERROR * terms)
        is_free = self.reaches(operands, _may_be_infinite) | (terms > HUGE)
        return replace(result.widened(room), is_free=is_free)

    def layer(self, x, weights):
        def finite(array):
            return np.nan_to_num(array.astype(np.float64), posinf=0, neginf=0).astype(np.float32)

        def middle(bounds):
            return np.where(bounds.is_pinned, bounds.low, bounds.low / 2 + bounds.high / 2)

        def radius(bounds):
            return finite(bounds.high.astype(np.float64) - bounds.low)

        def touches(left, right):
            """The results that have a term with a marked element of either operand."""
            by_left = self.run(np.float32(left), np.ones_like(factors))
            return by_left + self.run(np.ones_like(sizes), np.float32(right)) > 0

        sizes = finite(x.size)
        factors = finite(weights.size)
        centre = self.run(middle(x), middle(weights))
        terms = self.run(sizes, factors).astype(np.float64)
        is_exact = ~touches(_off_grid(x), _off_grid(weights)) & (terms < 2**11)
        room = SUM_ERROR * terms
        if isinstance(self.op, ap.ConvOp) and self.op.groups == 1 and _is_random(weights):
            # Winograd's error follows the largest input in a window, whatever its weight.
            window = self.run(sizes, np.ones_like(factors)) * factors.mean()
            room = np.maximum(room, WINOGRAD_ERROR * window)
        room += TINY * touches(sizes > 0, np.zeros_like(factors))
        room = np.where(is_exact, 0, room)
        room += self.run(radius(x), factors) + self.run(sizes, radius(weights))
        is_free = touches(_may_be_infinite(x), _may_be_infinite(weights)) | ~(terms + room < HUGE)
        is_wild = ~np.isfinite(weights.size)
        if isinstance(self.op, ap.ConvOp):  # such a weight may or may not meet the padding
            is_free |= is_wild.any(axis=tuple(range(is_wild.ndim - 1)))
        elif is_wild.any():  # or a factor that may or may not be 0
            is_free |= self.run(np.float32(~x.is_pinned), np.float32(is_wild)) > 0
        if x.follows_layer:  # composed layers may give an infinity for the NaN of inf - inf
            is_free |= touches(np.isinf(x.size) | np.isnan(x.size), np.zeros_like(factors))
        return replace(Bounds.exactly(centre).widened(room), is_free=is_free)

    def select(self, condition, chosen, otherwise):
        ends = [self.run(condition.low, a, b) for a, b in _ends(chosen, otherwise)]
        is_free = np.where(condition.low, chosen.is_free, otherwise.is_free)
        is_open = ~condition.is_pinned
        low = np.where(is_open, np.minimum(chosen.low, otherwise.low), ends[0])
        high = np.where(is_open, np.maximum(chosen.high, otherwise.high), ends[1])
        is_free |= is_open & (chosen.is_free | otherwise.is_free | (low != low))
        return Bounds(low, high, is_free)

    def elementwise(self, operands):
        """Each of these has its extremes at the corners, but for the cases that are named."""
        op = self.op
        x, y = operands[0], operands[-1]
        pairs = [(a, b) for a in (x.low, x.high) for b in (y.low, y.high)]
        corners = np.array([self.run(*pair[: len(operands)]) for pair in pairs])
        low, high = corners.min(axis=0), corners.max(axis=0)
        is_open = ~(x.is_pinned & y.is_pinned)
        is_free = x.is_free | y.is_free | (is_open & (corners != corners).any(axis=0))
        spans_zero = [~z.is_pinned & (z.low <= 0) & (z.high >= 0) for z in (x, y)]
        if isinstance(op, ap.EqualOp):
            high = high | (is_open & (x.low <= y.high) & (y.low <= x.high))
        elif isinstance(op, ap.AbsOp):
            low = np.where(spans_zero[0], 0, low).astype(op.dtype)
        elif isinstance(op, ap.DivOp):
            is_free |= spans_zero[1]
        elif isinstance(op, ap.MulOp):
            is_free |= (spans_zero[0] | spans_zero[1]) & np.isinf(corners).any(axis=0)
        elif isinstance(op, ap.CastOp) and op.dtype.kind == "b":
            low = low & ~spans_zero[0]
        else:
            assert isinstance(op, MONOTONIC) or not is_open.any(), op.name
        result = Bounds(low, high, is_free)
        if isinstance(op, APPROXIMATED):
            return result.widened(FUNCTION_ERROR * result.size + TINY)
        follows_layer = x.follows_layer or y.follows_layer
        if isinstance(op, ARITHMETIC) and op.dtype.kind == "f" and follows_layer:
            result = replace(result, is_free=is_free | ((result.size > HUGE) & is_open))
            return result.widened(REGROUPING_ERROR * result.size + TINY * is_open)
        return result


def _ends(*operands):
    return [x.low for x in operands], [x.high for x in operands]


def _may_be_infinite(x):
    """Where it is not known whether an element is finite."""
    return x.is_free | (~x.is_pinned & ~np.isfinite(x.size))
