"""Long programs of Paddle ops as IR text, each with its meaning in NumPy."""

import numpy as np

from apc.modules import parse_module

_ELEMENTS = {"float32": "f32", "int64": "i64", "bool": "i1"}


class Text:
    """Writes a function, with `?` for every size that inference can find."""

    def __init__(self):
        self.arguments, self.lines, self.types = [], [], {}

    def input(self, *shape):
        name = f"%x{len(self.arguments)}"
        self.types[name] = _type(shape, "float32")
        self.arguments.append(f"{name}: {self.types[name]}")
        return name

    def line(self, text, shape, dtype):
        name = f"%v{len(self.lines)}"
        self.types[name] = _type(shape, dtype)
        self.lines.append(f"{name} = {text} : {self.types[name]}")
        return name

    def op(self, name, *operands, rank=2, dtype="float32", **attributes):
        listed = ", ".join(f"[{', '.join(o)}]" if isinstance(o, list) else o for o in operands)
        settings = ", ".join(f"{key} = {_literal(value)}" for key, value in attributes.items())
        return self.line(f"pd_op.{name}({listed}) {{{settings}}}", [None] * rank, dtype)

    def ints(self, *values):
        return self.op("full_int_array", rank=1, dtype="int64", value=list(values))

    def constant(self, array):
        literal = f'dense<"0x{array.tobytes().hex()}"> : {_type(array.shape, array.dtype.name)}'
        return self.line(f"ap.constant({literal})", array.shape, array.dtype.name)

    def module(self, *outputs):
        types = ", ".join(self.types[output] for output in outputs)
        head = f"func.func @main({', '.join(self.arguments)}) -> ({types}) {{"
        end = f"func.return {', '.join(outputs)} : {types}"
        return parse_module("\n".join([head, *self.lines, end, "}"]))


def _type(shape, dtype):
    return f"tensor<{''.join(f'{size or chr(63)}x' for size in shape)}{_ELEMENTS[dtype]}>"


def _literal(value):
    return f'"{value}"' if isinstance(value, str) else str(value).lower()


# Each step takes a matrix of 60 columns as text and as an array, and gives both.


def shuffle(t, x, array, step):
    groups = 2 + step % 3
    x = t.op("reshape", x, t.ints(-1, groups, 60 // groups), rank=3)
    x = t.op("reshape", t.op("transpose", x, rank=3, perm=[0, 2, 1]), t.ints(-1, 60))
    return x, array.reshape(-1, groups, 60 // groups).transpose(0, 2, 1).reshape(-1, 60)


def shuffle_rows(t, x, array, step):
    """The divisors are the unknown size."""
    return t.op("reshape", t.op("transpose", x, perm=[1, 0]), t.ints(-1, 60)), array.T.reshape(
        -1, 60
    )


def flip_and_shuffle(t, x, array, step):
    return shuffle(t, t.op("flip", x, axis=[step % 2]), np.flip(array, step % 2), step)


def roll(t, x, array, step):
    shift, axis = 1 + step % 5, step % 2
    return t.op("roll", x, t.ints(shift), axis=[axis]), np.roll(array, shift, axis)


def tile_and_slice(t, x, array, step):
    x = t.op("tile", x, t.ints(1, 7))
    x = t.op("strided_slice", x, t.ints(step % 7), t.ints(420), t.ints(7), axes=[1])
    return x, np.tile(array, (1, 7))[:, step % 7 :: 7]


def pad_and_slice(t, x, array, step):
    zero = t.op("full", rank=1, shape=[1])
    x = t.op("slice", t.op("pad", x, zero, paddings=[0, 3, 0, 0]), t.ints(1), t.ints(9), axes=[0])
    return t.op("flip", x, axis=[0]), np.pad(array, [(0, 3), (0, 0)])[1:9][::-1]


def concat_halves(t, x, array, step):
    """The size of each step uses that of the last twice."""
    halves = [
        t.op("strided_slice", x, t.ints(start), t.ints(1000), t.ints(2), axes=[0])
        for start in (1, 0)
    ]
    return t.op("concat", halves, t.ints(0)), np.concatenate([array[1::2], array[::2]])


def resize(t, x, array, step):
    """Up by 2, and down by a stride of 3 or not at all."""
    x = t.op("reshape", x, t.ints(1, 1, -1, 60), rank=4)
    absent = ["none"] * 3
    x = t.op("nearest_interp", x, *absent, rank=4, scale=[2.0, 1.0], align_corners=False)
    stride = (3, 1, 3)[step % 3]
    x = t.op("reshape", x, t.ints(-1, 60))
    x = t.op("strided_slice", x, t.ints(0), t.ints(2**40), t.ints(stride), axes=[0])
    return x, array.repeat(2, axis=0)[::stride]


STEPS = (
    shuffle,
    shuffle_rows,
    flip_and_shuffle,
    roll,
    tile_and_slice,
    pad_and_slice,
    concat_halves,
    resize,
)


def chain(t, x, array, step, count, between=False):
    for number in range(count):
        x, array = step(t, x, array, number)
        if between:
            x, array = t.op("add", x, t.op("full", rank=0, value=1.0)), array + 1
    return x, array


def layers(t, inputs, seed=0):
    """A linear layer on each input, with the weights."""
    weights = np.random.default_rng(seed).integers(-2, 3, (len(inputs), 4, 4)).astype(np.float32)
    pairs = zip(inputs, weights, strict=True)
    return [t.op("matmul", x, t.constant(weight)) for x, weight in pairs], weights
