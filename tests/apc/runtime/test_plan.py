"""The generated size arithmetic against Python's integers."""

import math
import random
from collections import Counter

import pytest

import apc
from algebra import FUNCTIONS, SIZES, VALUES, formula, value_of
from ap_dialects import host
from ap_dialects.expr import expr, maximum, minimum, symbol, total, varies
from ap_dialects.target import CUDA
from ap_passes.host.builder import HostBuilder
from apc.runtime.image import LoadedImage
from apc.runtime.plan import Plan
from host_programs import declare_symbol, declare_tensor, gpu_variant

TOO_LARGE = 2**63
HUGE = (2**20, 2**21 - 1, 2**31 - 1, 2**31, 2**31 + 1, 2**32, 3 * 2**38, 2**40)
SAFE_FUNCTIONS = FUNCTIONS | {
    "floordiv": lambda a, b: a // max(b, 1),
    "mod": lambda a, b: a % max(b, 1),
    "broadcast": lambda a, b: b if a == 1 else a,
}
"""A plan is computed before its conditions are known to hold, so it is defined everywhere."""
A, B, C = map(symbol, SIZES)


def plan_for(sizes):
    """Each symbol is the length of an input, and the sizes are the shape of the one output."""
    k = HostBuilder(CUDA, SIZES)
    for number, name in enumerate(SIZES):
        declare_symbol(k, name)
        declare_tensor(k, host.InputOp, name.lower(), number, [symbol(name)])
    declare_tensor(k, host.OutputOp, "y", 0, sizes)
    variant = gpu_variant(k)
    return Plan(variant.signature, LoadedImage(variant.host_image()))


def largest_step(size, values):
    """A bound on all that is computed on the way, in whatever order."""

    def of_atom(atom):
        inner = [largest_step(argument, values) for argument in atom.args]
        return max(inner) if inner else values[atom]

    terms = size.terms.items()
    return sum(abs(f) * math.prod(max(of_atom(atom), 1) for atom in atoms) for atoms, f in terms)


@pytest.mark.parametrize("seed", range(3))
def test_sizes_are_right_or_refused_and_never_wrap(seed):
    rng = random.Random(seed)
    counts = Counter()
    special = [-A * B, A * B * C - A * A * B, varies(minimum(A * B, C)), A * 2**31 * B]
    for extra in [*special, total(A // divisor for divisor in range(2, 300))]:
        sizes = [extra, *(formula(rng, depth=4).symbolic for _ in range(10))]
        plan = plan_for(sizes)
        for _ in range(100):
            values = {name: rng.choice(rng.choice([VALUES, HUGE])) for name in SIZES}
            is_accepted = plan.accepts([(value,) for value in values.values()])
            steps = [largest_step(size, values) for size in sizes]
            assert is_accepted or max(steps) >= TOO_LARGE, values
            for size, step, computed in zip(sizes, steps, plan.output_shape(0), strict=True):
                if is_accepted or step < TOO_LARGE:
                    assert computed == size.evaluate(values, SAFE_FUNCTIONS), (size, values)
                    counts["huge and right" if abs(computed) > 2**53 else "right"] += 1
            counts["refused"] += not is_accepted
    assert min(counts.values()) > 20 and len(counts) == 3, counts


def test_every_64_bit_integer_is_exact():
    largest = 2**63 - 1
    sizes = [minimum(A, largest), largest - A, maximum(A, -largest - 1), -A * 2**23, A * 2**22 + B]
    plan = plan_for(sizes)
    plan.update([(2**40,), (1,), (0,)])
    assert plan.output_shapes == [(2**40, largest - 2**40, 2**40, -(2**63), 2**62 + 1)]
    for size in (expr(2**63), A * 2**23, largest + B):
        assert not plan_for([size]).accepts([(2**40,), (1,), (0,)])


def test_only_a_size_that_overflows_is_refused():
    size = A * B // (C + 1)
    plan = plan_for([size])
    for lengths in [(0, 2**40, 0), (2**31, 2**30 + 1, 0), (2**30, 2**31, 6)]:
        plan.update([(length,) for length in lengths])
        assert plan.output_shapes == [(value_of(size, dict(zip(SIZES, lengths, strict=True))),)]
    with pytest.raises(apc.InputError, match=r"not enough memory for the inputs 's0' \(4294967296"):
        plan.update([(2**32,), (2**32,), (2**40,)])  # the product would wrap to 0


def test_a_lost_size_does_not_decide_a_flag():
    plan = plan_for([varies(minimum(A * B, C))])
    assert plan.accepts([(2,), (2,), (1,)]) and plan.output_shape(0) == (0,)
    assert not plan.accepts([(2**40,), (2**40,), (1,)])
