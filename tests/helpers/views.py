"""Random chains of views, each applied to a traced tensor and to a NumPy array."""

import numpy as np
from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import ReturnOp
from xdsl.ir import Block

from algebra import value_of
from ap_dialects.expr import ceil_div, expr, product
from ap_dialects.program import make_main
from ap_dialects.shape_manager import ShapeManager
from ap_dialects.support.locations import named_location
from ap_dialects.tensors import tensor_type
from ap_passes.decompose import Tensor, Tracer
from ap_passes.tracing.contents import Contents
from ap_passes.tracing.tensor import concat


def transpose(rng, x):
    order = rng.sample(range(x.rank), x.rank)
    return x.transpose(*order), lambda a, _: a.transpose(order)


def reshape(rng, x):
    """Deals the factors of the sizes out to new axes."""
    factors = []
    for size in x.shape:
        halves = size.terms and all(factor % 2 == 0 for factor in size.terms.values())
        factors += [expr(2), size // 2] if halves and rng.random() < 0.7 else [size]
    if rng.random() < 0.3:
        rng.shuffle(factors)
    cuts = sorted(rng.choices(range(len(factors) + 1), k=rng.randrange(4)))
    ends = zip([0, *cuts], [*cuts, len(factors)], strict=True)
    shape = [product(factors[low:high]) for low, high in ends]
    return x.reshape(shape), lambda a, sizes: a.reshape([value_of(s, sizes) for s in shape])


def flip(rng, x):
    size = x.shape[axis := rng.randrange(x.rank)]
    return x.along(axis, lambda i: size - 1 - i, size), lambda a, _: np.flip(a, axis)


def strided_slice(rng, x):
    axis, step = rng.randrange(x.rank), rng.choice([2, 3])
    start = rng.randrange(step)
    result = x.along(axis, lambda i: start + i * step, ceil_div(x.shape[axis] - start, step))
    return result, lambda a, _: a[(slice(None),) * axis + (slice(start, None, step),)]


def broadcast(rng, x):
    return x.broadcast_to((expr(2), *x.shape)), lambda a, _: np.broadcast_to(a, (2, *a.shape))


def repeat(rng, x):
    axis = rng.randrange(x.rank)
    return x.along(axis, lambda i: i // 2, x.shape[axis] * 2), lambda a, _: a.repeat(2, axis)


def pad(rng, x):
    axis, ends = rng.randrange(x.rank), (rng.randrange(3), rng.randrange(3))
    widths = [ends if other == axis else (0, 0) for other in range(x.rank)]
    return x.pad(axis, *ends, -1), lambda a, _: np.pad(a, widths, constant_values=-1)


def doubled(rng, x):
    axis = rng.randrange(x.rank)
    return concat([x, x + 1000], axis), lambda a, _: np.concatenate([a, a + 1000], axis)


MOVES = (transpose, reshape)
VIEWS = (*MOVES, *MOVES, flip, strided_slice, broadcast, repeat)
JOINS = (*VIEWS, pad, doubled)


def random_chain(rng, kinds):
    """A module with one int64 input, and a function of that input and the sizes that is equal."""
    shapes, steps = ShapeManager(), []
    shape = [
        rng.choice([1, 2, 3, 4, 6, 0, 0, 0]) or shapes.fresh() for _ in range(rng.randint(1, 3))
    ]
    block = Block(arg_types=[tensor_type(shape, "int64")])
    x = Tensor(Tracer(shapes, Contents(), named_location("view"), block.add_op), block.args[0])
    for _ in range(rng.randint(1, 5)):
        x, step = rng.choice(kinds)(rng, x)
        steps.append(step)
    block.add_op(ReturnOp(x.value))
    module = ModuleOp([make_main(block, ["x"], ["y"])])
    shapes.save(module)

    def in_numpy(array, sizes):
        for step in steps:
            array = step(array, sizes)
        return array

    return module, in_numpy
