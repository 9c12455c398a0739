"""Random graphs of primitives."""

import math
import random

import numpy as np

from ap_dialects import ap
from ap_dialects.errors import InvalidProgram
from ap_dialects.expr import maximum, minimum, product
from ap_dialects.expr.indexing import coordinates, replaced
from ap_passes.tracing.tensor import concat
from graphs import Graph

STATIC_SIZES = (1, 1, 2, 3, 4, 5, 7, 8, 12, 16, 19, 24, 33)
DYNAMIC_SIZES = (0, 1, 1, 2, 3, 5, 8, 9, 17, 35)


class RandomGraph(Graph):
    def __init__(self, seed):
        super().__init__(seed)
        self.random = random.Random(seed)
        self.pick = self.random.choice
        self.symbols = [self.size() for _ in range(3)]
        self.input(*self.symbols[:2]), self.input(self.symbols[2])
        shape = [
            self.pick([*self.symbols, *STATIC_SIZES[::2]])
            for _ in range(self.pick((1, 2, 3, 3, 4, 4)))
        ]
        self.values = [self.input(*shape)]

    def grow(self, count):
        steps = [getattr(self, name) for name in dir(self) if name.startswith("op_")]
        steps += [self.op_binary, self.op_binary, self.op_unary, self.op_transpose]
        while count:
            x = self.values[-1] if self.random.random() < 0.75 else self.pick(self.values)
            try:
                y = self.pick(steps)(x)
            except InvalidProgram:
                continue
            if y is not None and y.rank <= 5 and self.volume(y) <= 3_000_000:
                self.values.append(y)
                count -= 1
        return [self.values[-1], *self.random.sample(self.values, self.pick((0, 1, 2)))]

    def volume(self, x):
        return int(product(x.shape).substitute(dict.fromkeys(self.shapes.minimum, 35)))

    def axis(self, x):
        return self.random.randrange(x.rank)

    def other(self, shape):
        """A tensor that broadcasts to `shape`, or may do so."""
        same = [value for value in self.values if value.shape == tuple(shape)]
        if same and self.random.random() < 0.5:
            return self.pick(same)
        sizes = [1 if self.random.random() < 0.4 else size for size in shape]
        sizes = sizes[self.pick(range(len(sizes) + 1)) :] if self.random.random() < 0.3 else sizes
        if all(size == 1 or not size.symbols for size in sizes) and self.random.random() < 0.6:
            return self.weight(*sizes)
        return self.input(*(self.twin(size) for size in sizes))

    def twin(self, size):
        if size in self.symbols and self.random.random() < 0.3:
            self.twins = {**getattr(self, "twins", {}), str(twin := self.size()): str(size)}
            return twin
        return size

    def sizes(self):
        sizes = {str(symbol): self.pick(DYNAMIC_SIZES) for symbol in self.symbols}
        for twin, original in getattr(self, "twins", {}).items():
            sizes[twin] = sizes[original] if self.random.random() < 0.7 else self.pick((1, 1, 3))
        return [sizes[name] for name in self.shapes.minimum]

    def op_unary(self, x):
        return self.pick(
            (
                lambda: x.maximum(0),
                lambda: x * 0.5 + 0.25,
                lambda: x.apply(ap.TanhOp),
                lambda: x.apply(ap.ErfOp),
                lambda: x.minimum(2).apply(ap.ExpOp),
                lambda: (x * x + 1).apply(self.pick((ap.LogOp, ap.SqrtOp))),
                lambda: (x < 0).where(x * 0.25, x),
                lambda: x.cast(np.dtype("float64")).apply(ap.AbsOp).cast(x.dtype),
            )
        )()

    def op_binary(self, x):
        y = self.other(x.shape)
        x, y = self.random.sample((x, y), 2)
        return self.pick((lambda: x + y, lambda: x - y, lambda: x * y, lambda: x.maximum(y)))()

    def op_mask(self, x):
        if x.rank >= 2 and self.random.random() < 0.5:
            *_, row, column = coordinates(x.rank)
            return (self.tracer.iota(column - row, x.shape) > 0).where(x, 0)
        flags = self.input(
            *x.shape[-1:], dtype=self.pick(("bool", "uint8", "int8", "int32", "int64"))
        )
        return flags.cast(np.dtype("bool")).where(x, (flags.cast(x.dtype) / 64))

    def op_transpose(self, x):
        return x.transpose(*self.random.sample(range(x.rank), x.rank))

    def op_reshape(self, x):
        if x.rank == 0:
            return x.unsqueeze(0)
        axis, sizes = self.axis(x), list(x.shape)
        factors = [f for f in (1, 2, 3, 4, 8) if sizes[axis] % f == 0]
        if axis and self.random.random() < 0.5:
            sizes[axis - 1 : axis + 1] = [sizes[axis - 1] * sizes[axis]]
        else:
            factor = self.pick(factors)
            sizes[axis : axis + 1] = self.random.sample([sizes[axis] // factor, factor], 2)
        return x.reshape(sizes)

    def op_slice(self, x):
        if x.rank:
            axis, start, step = self.axis(x), self.pick((0, 1, 2, 8)), self.pick((1, 1, 2, 3))
            size = x.shape[axis]
            count = self.tracer.size(maximum(size - start + step - 1, 0) // step)
            index = self.pick((lambda i: start + i * step, lambda i: size - 1 - start - i * step))
            return None if count == 0 else x.along(axis, index, count)

    def op_repeat(self, x):
        if x.rank:
            axis, times = self.axis(x), self.pick((2, 3))
            size = x.shape[axis]
            return x.along(
                axis, self.pick((lambda i: i // times, lambda i: i % size)), size * times
            )

    def op_concat(self, x):
        if x.rank:
            axis = self.axis(x)
            if self.random.random() < 0.3:
                return x.pad(axis, self.pick((0, 1, 3)), self.pick((0, 2)), 0.5)
            size = self.pick([*self.symbols, *STATIC_SIZES])
            other = self.input(*x.shape[:axis], size, *x.shape[axis + 1 :])
            parts = [x, self.pick((other, self.op_unary(x))), other][: self.pick((2, 3))]
            return concat(self.random.sample(parts, len(parts)), axis)

    def op_gather(self, x):
        if x.rank:
            axis = self.axis(x)
            positions = self.input(self.pick([*self.symbols, 3]), dtype="int64").maximum(0)
            self.tracer.at_least(x.shape[axis], 1)
            return x.take(positions.minimum(x.shape[axis] - 1), axis)

    def op_scatter(self, x):
        if x.rank:
            axis, count = self.axis(x), self.pick([*self.symbols, 3])
            positions = self.input(count, dtype="int64").clamp(0, x.shape[axis] - 1)
            self.tracer.at_least(x.shape[axis], 1)
            updates = self.other(replaced(x.shape, axis, count)) * 0.5
            return x.scatter(positions, updates, axis, self.pick(("replace", "add", "max", "min")))

    def op_scan(self, x):
        if x.rank:
            return x.scan(self.pick(("add", "max", "min", "logaddexp")), self.axis(x))

    def op_sort(self, x):
        """By an input, since rounding would change the order of computed values."""
        if x.rank:
            axis, keys = self.axis(x), self.input(*x.shape[::-1]).transpose(*range(x.rank)[::-1])
            count = minimum(x.shape[axis], self.pick([*self.symbols, 1, 3, 99]))
            order = (keys * 2).argsort(axis, self.pick((False, True)), count)
            return self.pick((lambda: x.take_along(order, axis), lambda: order.cast(x.dtype) / 8))()

    def axes(self, x):
        if self.random.random() < 0.4:
            return [x.rank - 1]
        return self.random.sample(range(x.rank), self.pick(range(1, x.rank + 1)))

    def op_reduce(self, x):
        if x.rank:
            axes, combiner = self.axes(x), self.pick(("add", "add", "max", "min"))
            y = x.reduce(combiner, axes)
            y = (
                y / (product(x.shape[a] for a in axes) + 1)
                if combiner == "add"
                else y.maximum(-9).minimum(9)
            )
            return self.pick((lambda: y, lambda: y.squeeze(axes), lambda: x - y))()

    def op_normalise(self, x):
        if x.rank:
            axes = self.axes(x)
            if self.random.random() < 0.5:
                return self.softmax(x.maximum(-4).minimum(4), axes)
            centred = x - x.mean(axes)
            return centred / ((centred * centred).mean(axes) + 1).apply(ap.SqrtOp)

    def op_matmul(self, x):
        if x.rank >= 2:
            depth, columns = x.shape[-1], self.pick([*self.symbols, *STATIC_SIZES, 50, 70])
            if not depth.symbols and isinstance(columns, int) and self.random.random() < 0.7:
                return self.matmul(x, self.weight(depth, columns, fan_in=int(depth)))
            batch = self.pick(((), x.shape[:-2]))
            if self.random.random() < 0.5:
                return self.matmul(x, self.input(*batch, depth, columns)) * 0.25
            return self.matmul(x, self.input(*batch, columns, depth).move_axis(-1, -2) * 0.25)

    def op_attention(self, x):
        if x.rank >= 3:
            batch, keys = x.shape[:-2], self.pick([*self.symbols, 7, 16, 40])
            scores = self.matmul(
                x.apply(ap.TanhOp), self.input(*batch, keys, x.shape[-1]).move_axis(-1, -2)
            )
            weights = self.softmax(scores * 0.125 + self.other(scores.shape), [-1])
            return self.matmul(
                weights, self.input(*weights.shape[:-2], weights.shape[-1], self.pick(STATIC_SIZES))
            )

    def slides(self, x):
        slides, sizes = [], []
        is_plain = self.random.random() < 0.3
        for length in x.shape[1:-1]:
            size, stride, dilation = (
                self.pick((1, 2, 3, 3, 5, 13)),
                self.pick((1, 1, 2)),
                self.pick((1, 1, 2)),
            )
            size, stride, dilation = (3, 1, dilation) if is_plain else (size, stride, dilation)
            reach = (size - 1) * dilation
            before = self.pick((0, reach // 2, reach))
            slides.append(ap.Slide(size, stride, dilation, length * 0 + before))
            sizes.append(
                self.tracer.size(maximum(length + before - reach // 2 + stride - 1, 0) // stride)
            )
        return (
            (slides, tuple(sizes))
            if 0 not in sizes and math.prod(s.size for s in slides) < 80
            else (None, None)
        )

    def op_convolution(self, x):
        if x.rank in (3, 4) and not x.shape[-1].symbols and x.shape[-1] != 0:
            (slides, sizes), channels = self.slides(x), int(x.shape[-1])
            if slides:
                groups = self.pick(
                    [g for g in (1, 1, 1, 2, 4, channels, channels) if channels % g == 0]
                )
                outputs = groups if 1 < groups == channels else groups * self.pick(STATIC_SIZES)
                shape = [*(slide.size for slide in slides), channels // groups, outputs]
                fan_in = math.prod(shape[:-1])
                filter = (
                    self.weight(*shape, fan_in=fan_in)
                    if self.random.random() < 0.85
                    else self.input(*shape) / fan_in
                )
                return self.tracer.emit(ap.ConvOp(x.value, filter.value, slides, sizes, groups))

    def op_pool(self, x):
        if x.rank in (3, 4):
            slides, sizes = self.slides(x)
            if slides:
                return self.tracer.emit(
                    ap.WindowOp(x.value, self.pick(("add", "max")), slides, sizes)
                ).maximum(-9)


class AwkwardGraph(RandomGraph):
    """With what tempts a compiler: hand-made weights, wide constants, and results that show their
    last bit."""

    def __init__(self, seed):
        super().__init__(seed)
        if seed % 5 == 0:
            image = self.input(self.pick((1, 2)), *self.symbols[1:], self.pick((8, 16, 19, 24)))
            size = self.pick((3, 3, 5))
            self.values = [self.conv(image, self.pick((16, 24, 33)), size)]

    def grow(self, count):
        results = super().grow(count)
        return [*results, *map(self.ending, results)]

    def weight(self, *shape, fan_in=1):
        shape = [int(size) for size in shape]
        if self.random.random() < 0.7:
            return super().weight(*shape, fan_in=fan_in)
        values = self.pick((np.ones(shape), self.rng.integers(-2, 3, shape)))
        return self.tracer.constant(np.asarray(values, np.float32))

    def op_affine(self, x):
        number = self.pick((3, 7, 41, 49, 0.1, 255, 1e-12, 1e12))
        large = self.pick((12582912, 8_640_000, 3e4))
        return self.pick(
            (
                lambda: x / number,
                lambda: x * number + self.pick((0.5, -1, 0)),
                lambda: (x + large) - large,
                lambda: x - large,
            )
        )()

    op_affine_again = op_affine

    def ending(self, x):
        x = self.pick((x, x, x / self.pick((3, 9, 49))))
        return self.pick(
            (
                lambda: x.equals(self.pick((0, 0, 1))),
                lambda: x > 0,
                lambda: x.apply(ap.FloorOp),
                lambda: x.apply(ap.RoundOp),
                lambda: x.is_nan().where(0, x).clamp(-1e9, 1e9).cast(np.dtype("int32")),
            )
        )()
